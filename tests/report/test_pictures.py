import shutil
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

import detmap
from detmap.formats.pictures import picture_sizes
from detmap.joining.pictures import PictureFolder
from tests.support.report_data import scene

RED, BLUE = (255, 0, 0), (0, 0, 255)
UNLABELLED = -32768


def drawn(page):
    """The points of the object and of the detection of a `scene`, in pixels."""
    data = page.data
    step = np.array([80, 60]) / [data["images"]["width"][0], data["images"]["height"][0]]
    for table in (data["objects"], data["models"][0]["detections"]):
        if table["rings"]:
            points = table["rings"]["moves"].reshape(-1, 2).cumsum(axis=0, dtype=np.int16)
            points = points[points[:, 0] != UNLABELLED]
        else:
            x, y, width, height = (table[name][0] for name in ("x", "y", "width", "height"))
            points = np.array([[x, y], [x + width, y + height]])
        yield set(map(tuple, (points * step).round(1).tolist()))


@pytest.fixture
def folder(tmp_path):
    """Blue pictures inside, and red ones outside."""
    folder = tmp_path / "images"
    (folder / "deep").mkdir(parents=True)
    Image.new("RGB", (80, 60), RED).save(tmp_path / "secret.png")
    Image.new("RGB", (80, 60), BLUE).save(folder / "deep" / "fine.png")
    Image.new("RGB", (40, 30), BLUE).save(folder / "half.png")
    Image.new("RGB", (60, 80), BLUE).save(folder / "tall.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (60, 80), BLUE).save(folder / "turned.jpg", exif=turned)
    (folder / "broken.png").write_bytes((folder / "half.png").read_bytes()[:50])
    (folder / "inward.png").symlink_to(folder / "deep" / "fine.png")
    (folder / "outward.png").symlink_to(tmp_path / "secret.png")
    (folder / "loop.png").symlink_to(folder / "loop.png")
    (tmp_path / "elsewhere").mkdir()
    Image.new("RGB", (80, 60), RED).save(tmp_path / "elsewhere" / "hidden.png")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    return folder


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("../secret.png", "image-missing"),
        ("deep/../../secret.png", "image-missing"),
        ("{outside}/secret.png", "image-missing"),
        ("linked/hidden.png", "image-outside-folder"),
        ("outward.png", "image-outside-folder"),
        ("loop.png", "image-missing"),
        ("absent\0.png", "image-missing"),
        ("broken.png", "image-unreadable"),
    ],
)
def test_an_image_that_cannot_be_had_has_no_picture(write, folder, name, code):
    page = write(scene(name.format(outside=folder.parent)), images=folder)
    assert not page.pictures()
    assert [each for each in page.codes if each.startswith("image-")] == [code]
    assert code in page.texts


@pytest.mark.parametrize(
    ("name", "scale"),
    [("deep/fine.png", 1), ("C:\\old\\fine.jpg", 1), ("inward", 1), ("turned", 1), ("half", 0.5)],
)
def test_shapes_lie_on_the_picture_that_the_name_means(write, folder, name, scale):
    page = write(scene(name), images=folder)
    assert not [each for each in page.codes if each.startswith("image-")]
    picture = page.pictures()[0]
    assert picture.size == (80 * scale, 60 * scale)
    assert picture.getpixel((5, 5)) == pytest.approx(BLUE, abs=3)
    assert list(drawn(page)) == [{(10, 10), (30, 30)}, {(50, 30), (70, 50)}]


def test_a_picture_of_other_proportions_is_named(write, folder):
    assert "image-size-differs" in write(scene("tall.png"), images=folder).codes


DIAMOND = [20, 10, 30, 20, 20, 30, 10, 20]
ELL = [10, 10, 30, 10, 30, 20, 20, 20, 20, 30, 10, 30]


@pytest.mark.parametrize(
    ("iou_type", "key", "numbers"),
    [("obb", "obb", DIAMOND), ("polygon", "segmentation", ELL), ("segm", "segmentation", ELL)],
)
def test_regions_are_drawn_in_their_own_geometry(write, folder, iou_type, key, numbers):
    shapes = [np.reshape(numbers, (-1, 2)) + shift for shift in ([0, 0], [40, 20])]
    flat = [each.ravel().tolist() for each in shapes]
    records = [{key: each if key == "obb" else [each]} for each in flat]
    page = write(scene("fine.png", *records, iou_type=iou_type), images=folder)
    assert list(drawn(page)) == [set(map(tuple, each.tolist())) for each in shapes]


@pytest.mark.parametrize("joints", [3, 17])
def test_poses_are_drawn_without_their_unlabelled_points(write, folder, joints):
    pose = np.array([[10 + joint, 10 + joint % 4, 2] for joint in range(joints)])
    guess = pose + np.array([40, 30, 0])
    pose[1] = 0
    records = [{"keypoints": each.ravel().tolist()} for each in (pose, guess)]
    result = scene("fine.png", *records, iou_type="keypoints", sigmas=[0.05] * joints)
    page = write(result, images=folder)
    points = [{(x, y) for x, y, shown in each.tolist() if shown} for each in (pose, guess)]
    assert list(drawn(page)) == points
    assert len(page.data["skeleton"]) == (16 if joints == 17 else 0)
    assert "OKS" in page.text


def test_outlines_past_their_budget_give_way_to_boxes(write, monkeypatch):
    monkeypatch.setattr("detmap.report.shapes.MAX_POINTS", 3)
    data = write(scene("a.png", {"obb": DIAMOND}, {"obb": DIAMOND}, iou_type="obb")).data
    objects, detections = data["objects"], data["models"][0]["detections"]
    assert [each["rings"]["ringCounts"].tolist() for each in (objects, detections)] == [[1], [0]]
    assert detections["width"] == objects["width"] > 0


def test_a_small_budget_still_gives_each_list_an_example(sample, write):
    result = detmap.evaluate(sample / "gt.json", sample / "dt.json")
    page = write(result, images=sample / "images", picture_budget=0.13)
    assert 0.11e6 < sum(len(each or "") for each in page.data["pictures"]) <= 0.13e6
    assert page.report.pictures == len(page.pictures()) == 40 - page.report.pictures_left_out < 20
    assert f"left out {page.report.pictures_left_out}" in page.data["pictureNote"]

    names = zip(page.data["images"]["names"], page.data["pictures"], strict=True)
    shown = {name for name, picture in names if picture}
    rows = [row for row in result.matches().to_list() if row["outcome"] in ("fp", "fn")]
    pictured = [row for row in rows if row["image"] in shown]
    for column in ("class", "error"):
        assert {row[column] for row in pictured} == {row[column] for row in rows}
    pairs = {(row["object_class"], row["class"]) for row in pictured}
    assert {cell[:2] for cell in result.confusion().pairs} <= pairs


def test_links_are_relative_and_what_a_browser_cannot_show_is_copied(write, folder, tmp_path):
    name = "a #1 100%&.png"
    shutil.copy(folder / "half.png", folder / name)
    (link,) = write(scene(name), images=folder, link_images=True).data["pictures"]
    assert unquote(link) == f"images/{name}"
    assert not set(link) & set(" #&")
    assert "image-size-differs" not in write(scene("turned"), images=folder, link_images=True).codes
    Image.new("RGB", (80, 60), BLUE).save(folder / "scan.tif")
    assert write(scene("scan"), images=folder, link_images=True).pictures()[0].size == (80, 60)


def test_pictures_come_from_an_archive_too(write, folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "zip", folder / "deep")
    assert write(scene("fine.png"), images=archive).pictures()[0].size == (80, 60)
    with pytest.raises(detmap.InputError, match="not an archive"):
        write(scene("fine.png"), images=archive, link_images=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_picture_has_one_size_everywhere(orientation, suffix, tmp_path):
    exif, name = Image.Exif(), f"a.{suffix}"
    exif[0x0112] = orientation
    Image.new("RGB", (60, 80), BLUE).save(tmp_path / name, exif=exif)
    expected, folder = (80, 60) if orientation > 4 else (60, 80), PictureFolder(tmp_path)
    assert folder.size(name, name) == folder.open(name, name).size == expected
    assert picture_sizes([str(tmp_path / name)], np.ones(1, bool)).tolist() == [list(expected)]
