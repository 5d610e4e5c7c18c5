"""Splits, class names and image sizes, from the files that lie around the labels."""

import io
import json

import pytest
from PIL import Image

import detmap
from tests.support import format_writers as to
from tests.support.format_figures import assert_right, expected
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS, SIZES, write


def test_yolo_against_yolo_needs_no_names_and_no_sizes(tmp_path):
    gt, dt = to.yolo(tmp_path / "gt", OBJECTS), to.yolo(tmp_path / "dt", DETECTIONS)
    result = detmap.evaluate(gt, dt)
    assert list(result.stats[:3]) == pytest.approx(expected()[:3], rel=0, abs=1e-12)
    assert list(result.stats[3:6]) == [-1] * 3
    with pytest.raises(detmap.InputError, match="image_sizes="):
        detmap.evaluate(gt, dt, protocol="voc12")


def draw_pictures(folder, turned=False):
    exif = Image.Exif()
    exif[0x0112] = 6 if turned else 1
    picture = io.BytesIO()
    size = (to.HEIGHT, to.WIDTH) if turned else (to.WIDTH, to.HEIGHT)
    Image.new("L", size).save(picture, "JPEG", exif=exif)
    return to.write_all(folder, dict.fromkeys(SIZES, picture.getvalue()))


@pytest.mark.parametrize("turned", [False, True])
def test_sizes_come_from_pictures_as_they_are_shown(turned, tmp_path):
    gt, dt = to.yolo(tmp_path / "gt", OBJECTS), to.text(tmp_path / "dt", DETECTIONS)
    assert_right(gt, dt, names=NAMES, images=draw_pictures(tmp_path / "images", turned))


@pytest.mark.parametrize(
    ("settings", "split"),
    [
        ("val: images/val", None),
        ("path: /content/elsewhere\ntest: ../images/val", "test"),
        ("path: .\nval: [images/val]", None),
        ("val: val.txt", None),
        ("val: images/val", "valid"),
        ("path: null\nvalid: images/val\ntest:\nkpt_shape:", None),
        ("val: /content/cars/images/val", None),
        ("val: C:\\Users\\me\\cars\\images\\val", None),
        ("Validation: moved.txt", None),
    ],
)
def test_data_yaml(settings, split, tmp_path):
    to.yolo(tmp_path / "labels/val", OBJECTS)
    to.yolo(tmp_path / "labels/train", OBJECTS[:9])
    draw_pictures(tmp_path / "images/val")
    write(tmp_path / "val.txt", "".join(f"./images/val/{name}\r\n" for name in SIZES))
    write(tmp_path / "moved.txt", "".join(f"data/images/val/{name}\n" for name in SIZES))
    write(tmp_path / "data.yaml", f"train: images/train\n{settings}\nnames: {NAMES}\n")
    assert_right(tmp_path / "data.yaml", to.text(tmp_path / "dt", DETECTIONS), split=split)


def test_split_of_a_voc_folder(tmp_path):
    others = [box._replace(image=f"train{box.image}") for box in OBJECTS]
    to.voc(tmp_path / "VOC/Annotations", OBJECTS + others)
    write(tmp_path / "VOC/ImageSets/Main/test.txt", "\n".join(IMAGES))
    to.write_all(tmp_path / "VOC/ImageSets/Main", {f"{n}_test.txt": "a -1" for n in range(20)})
    dt = to.per_class(tmp_path / "results", DETECTIONS)
    assert_right(tmp_path / "VOC", dt, split="test")
    assert_right(tmp_path / "VOC/Annotations", dt, split="test")
    with pytest.raises(detmap.InputError, match=r"split=.* needs"):
        detmap.evaluate(to.dataset(OBJECTS), dt, split="test")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("obj.names", "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n"),
        ("numbered.txt", "".join(f"{number}: {name}\n" for number, name in enumerate(NAMES))),
        ("names.json", json.dumps(NAMES)),
        ("names.json", json.dumps(dict(enumerate(NAMES)), indent="\t")),
        ("names.csv", "".join(f"{number},{name}\n" for number, name in enumerate(NAMES))),
        ("names.csv", "Classes\nid;name;\n" + "".join(f"{n};{x};\n" for n, x in enumerate(NAMES))),
        ("names.tsv", "name\tid\n" + "".join(f"{x}\t{n}\n \n" for n, x in enumerate(NAMES))),
        ("wide.csv", "hue,Name,ID\n" + "".join(f",{x},{n}\n" for n, x in enumerate(NAMES))),
        ("gaps.txt", "".join(f"{n} {name}\n" for n, name in [*enumerate(NAMES), (9, "bus")])),
        ("spaced.txt", "\r\r\n".join(NAMES)),
        ("names.json", json.dumps({name: number for number, name in enumerate(NAMES)})),
        ("config.json", json.dumps({"layers": 6, "id2label": dict(enumerate(NAMES))})),
        ("notes.json", json.dumps({"categories": [{"id": n, "name": NAMES[n]} for n in range(6)]})),
        (
            "map.pbtxt",
            "".join(
                f"item {{\n name: '/m/{n}' id: {n} display_name: {x!r}}}\n"
                for n, x in enumerate(NAMES)
            ),
        ),
        ("data.yaml", f"names: {dict(enumerate(NAMES))}"),
    ],
)
def test_files_of_names(name, content, tmp_path):
    dt = to.yolo(tmp_path / "dt", DETECTIONS)
    assert_right(to.dataset(OBJECTS), dt, dt_names=write(tmp_path / name, content))


@pytest.mark.parametrize("name", ["classes.txt", "obj.names", "_darknet.labels"])
def test_names_that_lie_beside_the_labels(name, tmp_path):
    to.yolo(tmp_path / "gt/labels", OBJECTS)
    write(tmp_path / "gt" / name, "\n".join(NAMES))
    assert_right(tmp_path / "gt", to.text(tmp_path / "dt", DETECTIONS), image_sizes=SIZES)


def test_splits_read_together_get_a_warning(tmp_path):
    to.text(tmp_path / "gt/val", [box for box in OBJECTS if box.image != IMAGES[0]])
    to.text(tmp_path / "gt/train", [box for box in OBJECTS if box.image == IMAGES[0]])
    assert_right(tmp_path / "gt", to.text(tmp_path / "dt", DETECTIONS), ["several-splits"])


def test_names_may_start_with_numbers(tmp_path):
    coins = ["1 euro", "2 euro"]
    gt = write(tmp_path / "gt/a.txt", "0 10 10 50 50\n1 60 60 90 90")
    assert [*detmap.check(gt, names=write(tmp_path / "n.txt", "\n".join(coins))).per_class] == coins


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("names.txt", "cat\ndog\n\nbird", "empty line after 'dog'"),
        ("map.pbtxt", "item {\n name: 'cat'\n}", "item 1 of the label map"),
        ("names.csv", "0,cat\n1,\n2,bird", "one row is"),
        ("data.yaml", "names:\n  0: cat\n  1:", "class 1 has no name"),
    ],
)
def test_names_that_would_shift_the_classes_are_refused(name, content, message, tmp_path):
    gt = write(tmp_path / "gt/a.txt", "1 10 10 50 50")
    with pytest.raises(detmap.InputError, match=message):
        detmap.check(gt, names=write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sizes.csv", "Height;File name;Width\n" + "".join(f"256;{each};512\n" for each in SIZES)),
        ("coco.json", json.dumps(to.dataset([]))),
    ],
)
def test_files_of_sizes(name, content, tmp_path):
    gt, dt = to.yolo(tmp_path / "gt", OBJECTS), to.text(tmp_path / "dt", DETECTIONS)
    assert_right(gt, dt, names=NAMES, image_sizes=write(tmp_path / name, content))


def test_linked_subfolders_are_read_once(tmp_path):
    to.text(tmp_path / "gt/a", [box for box in OBJECTS if box.image != IMAGES[0]])
    elsewhere = to.text(tmp_path / "disk", [box for box in OBJECTS if box.image == IMAGES[0]])
    (tmp_path / "gt/b").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(tmp_path / "gt")
    assert_right(tmp_path / "gt", to.text(tmp_path / "dt", DETECTIONS))


@pytest.mark.parametrize("mark", [" - Copy", " copy 2", " (1)"])
def test_copies_of_label_files_get_a_warning(mark, tmp_path):
    gt = to.text(tmp_path / "gt", OBJECTS)
    write(gt / f"{IMAGES[0]}{mark}.txt", (gt / f"{IMAGES[0]}.txt").read_bytes())
    assert "copied-files" in dict(detmap.check(gt).warnings)
    write(gt / f"{IMAGES[0]}{mark}.txt", "car 1 1 9 9")
    assert detmap.check(gt).warnings == []


@pytest.mark.parametrize(
    ("width", "height", "cause"), [(256, 512, "EXIF"), (640, 480, "640 x 480")]
)
def test_the_picture_overrides_a_stated_size(width, height, cause, tmp_path):
    gt, dt = to.dataset(OBJECTS), to.yolo(tmp_path / "dt", DETECTIONS)
    gt["images"][2] |= {"width": width, "height": height}
    options = {"dt_names": NAMES, "images": draw_pictures(tmp_path / "images")}
    write(tmp_path / "images" / f"{IMAGES[0]}.jpg", "not a picture, and its size is stated")
    assert cause in assert_right(gt, dt, ["image-sizes-differ"], **options).warnings[0][1]
    assert_right(gt, dt, image_sizes=SIZES, **options)
