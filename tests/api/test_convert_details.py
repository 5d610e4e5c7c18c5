"""What `convert` keeps beside the figure, and what the target's own tools ask of its output."""

import json
import os
import stat
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import yaml
from pycocotools import mask as coco_mask

import detmap
from detmap import output
from detmap.formats.export import clipped, joined
from tests.support.exact_areas import exact_overlap
from tests.support.format_writers import write, write_all


def labels(boxes, names=("a.jpg",), classes=("cat",), **more):
    """COCO labels with these boxes in turn on each image and of each class."""
    records = [
        {
            "id": at + 1,
            "image_id": at % len(names) + 1,
            "category_id": at % len(classes) + 1,
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": 0,
            **more,
        }
        for at, box in enumerate(boxes)
    ]
    size = {"width": 100, "height": 100}
    return {
        "images": [{"id": at, "file_name": name, **size} for at, name in enumerate(names, 1)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes, 1)],
        "annotations": records,
    }


def converted(source, to, folder, **options):
    """The output's path, and its warnings as one text."""
    path = folder / {"coco": "out.json", "csv": "out.csv"}.get(to, "out")
    done = detmap.convert(source, to, path, **options)
    return path, " ".join(message for _, message in done.warnings)


def test_coco_to_coco_changes_nothing(tmp_path):
    extra = {"segmentation": [[1, 1, 9, 1, 9, 9]], "track": 3, "caption": ["a", "b"]}
    gt = labels([[1.5, 1, 8, 8]], **extra, keypoints=[1, 1, 2], attributes={"rotation": 0})
    gt |= {"info": {"year": 2020}, "licenses": [{"id": 1, "name": "CC"}], "videos": [{"id": 4}]}
    gt["categories"][0] |= {"supercategory": "pet", "keypoints": ["nose"], "skeleton": [[1, 1]]}
    gt["images"][0] |= {"license": 1, "camera": {"make": "x"}}
    for source in (gt, write(tmp_path / "gt.json", json.dumps(gt))):
        path, warned = converted(source, "coco", tmp_path, strict=True)
        assert (json.loads(path.read_text()), warned) == (gt, "")
    results = [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2], "score": 0.5, "track": 7}]
    assert json.loads(converted(results, "coco", tmp_path)[0].read_text()) == results


def test_a_class_map_moves_the_lists_of_lvis(tmp_path):
    gt = labels([[0, 0, 9, 9]], classes=("cat", "wolf", "dog", "fox"))
    gt["images"][0] |= {"neg_category_ids": [2, 3, 4], "not_exhaustive_category_ids": [1]}
    path, _ = converted(gt, "coco", tmp_path, class_map={"wolf": "dog", "fox": None})
    (image,) = json.loads(path.read_text())["images"]
    assert (image["neg_category_ids"], image["not_exhaustive_category_ids"]) == ([3], [1])
    assert "LVIS's" in converted(gt, "csv", tmp_path)[1]


@pytest.mark.parametrize("to", ["csv", "voc", "coco"])
def test_attributes_named_like_the_formats_own_come_back(to, tmp_path):
    stated = {"label": "big", "x": 5, "score": 0.5, "rotation": 30, "w": 3, "truncated": 0.25}
    stated |= {"image": "other", "name": "Tom", "pose": "left", "crowd": 7, "difficult": "a bit"}
    inner = "".join(
        f"<attribute><name>attribute:{name}</name><value>{value}</value></attribute>"
        for name, value in stated.items()
    )
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>9</ymax></bndbox>"
    text = f"<annotation><object><name>cat</name>{box}<attributes>{inner}</attributes></object>"
    path, warned = converted(write(tmp_path / "a.xml", f"{text}</annotation>"), to, tmp_path)
    dt = [{"image_id": "a", "labels": ["cat"], "boxes": [[1, 2, 30, 9]], "scores": [1]}]
    result = detmap.evaluate(path, dt, iou_type="obb")
    assert (result.map, warned) == (pytest.approx(1), "")
    for name, value in stated.items():
        assert [*result.slices(f"object.{name}").by[f"object.{name}"]] in ([value], [str(value)])


def test_csv_keeps_the_images_with_their_attributes(tmp_path):
    gt = labels([[0, 0, 9, 9]], names=("a.jpg", "b.jpg"), attributes={"weather": "wet"})
    for image, weather in zip(gt["images"], ("sun", "fog"), strict=True):
        image |= {"weather": weather, "label": weather.upper(), "site": weather[0]}
    path, warned = converted(gt, "csv", tmp_path)
    result = detmap.evaluate(path, [{"image_id": 2, "category_id": 1, "bbox": [0] * 4, "score": 1}])
    assert warned == ""
    assert {
        name: sorted(each) for name, each in result.slices(["weather", "label", "site"]).by.items()
    } == {
        "weather": ["fog", "sun"],
        "label": ["FOG", "SUN"],
        "site": ["f", "s"],
    }
    assert [*result.slices("object.weather").by["object.weather"]] == ["wet"]


@pytest.mark.parametrize("to", ["coco", "csv", "voc", "yolo"])
@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (("a.jpg", "x/a.jpg", "x/y/a.jpg"), ("cat",)),
        (("README.jpg", "classes.jpg", "val.jpg", "readme2.png"), ("cat",)),
        (("a.jpg",), (" cat", "cat ", "cat", "c  at", " ")),
        (("a.jpg",), ("7", "007", "7.0")),
        (("a.jpg",), ("null", "NaN", "None", "no")),
        (("~$a.jpg", ".b.jpg", "1.jpg", "01.jpg"), ("cat", "Cat")),
    ],
)
@pytest.mark.heavy
def test_awkward_names_are_read_back(names, classes, to, tmp_path):
    gt = labels([[at * 5, 0, 5, 9 + at] for at in range(13)], names, classes)
    dt = [each | {"score": 1 / each["id"]} for each in gt["annotations"][::2]]
    for each in dt[1::3]:
        each["category_id"] = each["category_id"] % len(classes) + 1
    (tmp_path / "dt").mkdir()
    paths, warned = zip(
        converted(gt, to, tmp_path), converted(dt, to, tmp_path / "dt", gt=gt), strict=True
    )
    assert "read this" not in str(warned)
    assert detmap.evaluate(*paths).map == pytest.approx(detmap.evaluate(gt, dt).map)


def test_what_would_be_misread_is_named(tmp_path):
    gt = labels([[0, 0, 0, 0], [5, 5, 9, 9]], names=("a.jpg", "b.jpg"))
    assert "with 1 objects rather than 2" in converted(gt, "csv", tmp_path)[1]
    assert "in fractions" in converted(labels([[0.1, 0.1, 0.5, 0.5]]), "csv", tmp_path)[1]


@pytest.mark.parametrize("to", ["coco", "yolo"])
@pytest.mark.parametrize("iou_type", ["polygon", "segm"])
def test_a_hole_stays_a_hole(iou_type, to, tmp_path):
    shell, sizes = shapely.box(10, 10, 90, 90), {"0": (100, 100)}
    gt = [{"labels": [1], "polygons": [shell - shapely.box(15, 15, 85, 85)]}]
    path, _ = converted(gt, to, tmp_path, iou_type="polygon", image_sizes=sizes)
    if to == "yolo":
        path, _ = converted(path, "coco", tmp_path, iou_type="polygon", image_sizes=sizes)
    (record,) = json.loads(path.read_text())["annotations"]
    mask = coco_mask.merge(coco_mask.frPyObjects(record["segmentation"], 100, 100))
    assert coco_mask.area(mask) == record["area"] == 80**2 - 70**2
    filled = {"segmentation": [[10, 10, 90, 10, 90, 90, 10, 90]], "score": 1}
    assert detmap.evaluate(path, [record | filled], iou_type=iou_type).map == 0


def test_joined_and_clipped_rings_cover_what_they_should():
    rng, square = np.random.default_rng(0), [[[(0, 0), (1, 0), (1, 1), (0, 1)]]]
    for _ in range(30):
        rings = [*rng.uniform(-0.5, 1.5, (3, 4, 2))]
        assert exact_overlap([rings], [[joined(rings)]]) == 1
        inside = exact_overlap([[rings[0]]], square, by_area=True)
        cut = clipped(rings[0])
        assert ((cut >= 0) & (cut <= 1)).all()
        assert inside == pytest.approx(exact_overlap([[cut]], square) if len(cut) else 0, abs=1e-12)


def test_yolo_labels_stay_inside_their_image(tmp_path):
    gt = labels([[-10, 20, 130, 10], [90, 90, 10.5, 5], [200, 0, 5, 5]])
    path, warned = converted(gt, "yolo", tmp_path)
    rows = np.loadtxt(path / "labels" / "a.txt")
    np.testing.assert_allclose(rows, [[0, 0.5, 0.25, 1, 0.1], [0, 0.9525, 0.925, 0.105, 0.05]])
    assert "1 were cut at its edge" in warned
    assert "1 were left out" in warned


@pytest.mark.parametrize("iou_type", ["polygon", "obb", "keypoints"])
def test_and_so_do_its_shapes(iou_type, tmp_path):
    shapes = {
        "segmentation": [[-20, 50, 50, 10, 120, 50, 50, 90]],
        "keypoints": [130, 5, 2, 5, 5, 2],
    }
    options = {"iou_type": iou_type, "sigmas": [0.1, 0.2] if iou_type == "keypoints" else None}
    path, warned = converted(labels([[0, 10, 100, 80]], **shapes), "yolo", tmp_path, **options)
    numbers = np.loadtxt(path / "labels" / "a.txt")[1:]
    if iou_type == "keypoints":
        assert numbers[4:].tolist() == [0, 0, 0, 0.05, 0.05, 2]
        assert yaml.safe_load((path / "data.yaml").read_text())["kpt_oks_sigmas"] == [0.1, 0.2]
        assert "--sigmas 0.1,0.2" in converted(
            path, "coco", tmp_path, iou_type=iou_type, image_sizes={"a": (100, 100)}
        )[1].replace("sigmas='", "--sigmas ")
    else:
        assert (numbers.min(), numbers.max()) == (0, 1)
    assert "their image" in warned


def test_a_pose_is_not_taken_for_an_outline_nor_an_outline_for_a_pose(tmp_path):
    line = "0 0.2 0.2 0.8 0.3 0.7 0.9 0.1 0.8\n"
    source, sizes = write_all(tmp_path / "obb", {"a.txt": line}), {"a": (100, 100)}
    (record,) = json.loads(converted(source, "coco", tmp_path, image_sizes=sizes)[0].read_text())[
        "annotations"
    ]
    assert "keypoints" not in record
    assert len(record["segmentation"][0]) == 8


def test_labels_have_the_keys_that_cvat_and_yolox_require(tmp_path):
    gt = labels([[1.25, 2.5, 8.5, 9]], attributes={"truncated": 0.3})
    (record,) = json.loads(converted(gt, "coco", tmp_path)[0].read_text())["annotations"]
    assert record["segmentation"] == []
    path, warned = converted(gt, "voc", tmp_path)
    element = ElementTree.parse(path / "a.xml").find("object")
    assert [int(each.text) for each in element.find("bndbox")] == [1, 2, 10, 12]
    assert [element.findtext(tag) for tag in ("pose", "truncated")] == ["Unspecified", "1"]
    assert "1 boxes rounded" in warned

    def read_again():
        return json.loads(converted(path, "coco", tmp_path)[0].read_text())["annotations"][0][
            "bbox"
        ]

    assert read_again() == [1.25, 2.5, 8.5, 9]
    write(path / "a.xml", (path / "a.xml").read_text().replace("<xmax>10", "<xmax>21"))
    assert read_again() == [1, 2, 20, 10]


def test_a_huge_class_number_is_renumbered(tmp_path):
    source = write_all(tmp_path / "in", {"a.txt": "900123 0.5 0.5 0.2 0.2\n3 0.5 0.5 0.4 0.4\n"})
    path, warned = converted(source, "yolo", tmp_path)
    assert yaml.safe_load((path / "data.yaml").read_text())["names"] == {0: "3", 1: "900123"}
    assert "900123" in warned
    assert "read this" not in warned


FILES = {f"{number}.xml": "<annotation/>" for number in range(9)}


@pytest.mark.parametrize("is_working_folder", [False, True])
@pytest.mark.parametrize("step", ["write_bytes", "rename"])
@pytest.mark.parametrize("after", [0, 1, 5])
def test_an_interrupted_folder_is_whole_or_empty(
    after, step, is_working_folder, tmp_path, monkeypatch
):
    (target := tmp_path / "out").mkdir()
    monkeypatch.chdir(target if is_working_folder else tmp_path)
    real, calls = getattr(Path, step), []

    def interrupted(*arguments):
        if len(calls) == after and len(list(target.glob("*.xml"))) > 0:
            with pytest.raises(detmap.InputError, match="never written to the end"):
                detmap.check(target)  # as if the process had been killed here
        calls.append(arguments)
        if len(calls) == after + 1:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(Path, step, interrupted)
    try:
        output.write_folder(target, FILES)
    except KeyboardInterrupt:
        assert os.listdir(target) == []
    else:
        assert sorted(os.listdir(target)) == sorted(FILES)
    assert os.listdir(tmp_path) == ["out"]


def test_an_empty_mount_point_is_filled(tmp_path, monkeypatch):
    (target := tmp_path / "disk").mkdir()
    (target / "lost+found").mkdir()
    real = Path.rename

    def rename(source, destination):
        if (target in source.parents) != (target in destination.parents):
            raise OSError(18, "Invalid cross-device link")
        return real(source, destination)

    monkeypatch.setattr(Path, "rename", rename)
    output.write_folder(target, FILES)
    assert sorted(os.listdir(target)) == [*FILES, "lost+found"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_private_folder_stays_private(tmp_path):
    (target := tmp_path / "out").mkdir(mode=0o700)
    output.write_folder(target, FILES)
    assert stat.S_IMODE(target.stat().st_mode) == 0o700


def test_coco_is_written_in_ascii_and_without_nan(tmp_path):
    source = labels([[1, 2, 3, 4]], classes=("猫 \U0001f600",))
    source["annotations"][0] |= {"blur": float("nan"), "depth": np.float32(0.5)}
    detmap.convert(source, "coco", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text("ascii"))
    assert written["categories"][0]["name"] == "猫 \U0001f600"
    assert (written["annotations"][0]["blur"], written["annotations"][0]["depth"]) == (None, 0.5)


@pytest.mark.parametrize("odd", [0, 2**70, "\udc80"])
def test_masks_as_pycocotools_encodes_them_are_written_as_text(tmp_path, odd):
    source = labels([[0, 0, 3, 4]])
    size = [source["images"][0][side] for side in ("height", "width")]
    mask = coco_mask.encode(np.ones(size, np.uint8, order="F"))
    source["annotations"][0] |= {"segmentation": mask, "odd": odd}
    detmap.convert(source, "coco", tmp_path / "out.json")
    [record] = json.loads((tmp_path / "out.json").read_text())["annotations"]
    assert (record["segmentation"]["counts"], record["odd"]) == (mask["counts"].decode(), odd)
