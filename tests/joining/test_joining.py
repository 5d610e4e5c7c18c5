"""Images and classes are paired with those of the other side."""

import pytest

import detmap
from tests.support import format_writers as to
from tests.support.format_figures import assert_right
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS, SIZES, rewrite


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("writer", [to.coco, to.yolo, to.voc])
def test_ultralytics_predictions_count_from_zero_or_one(writer, first, tmp_path):
    gt = writer(tmp_path / "gt", OBJECTS)
    dt = to.ultralytics(tmp_path / "predictions", DETECTIONS, lambda label: label + first)
    options = {"image_sizes": SIZES, "names": NAMES if writer is to.voc else None}
    assert_right(gt, dt, dt_format="ultralytics", **options)
    codes = ["image-ids-read-as-names"] * (writer is to.coco)
    codes = ["class-ids-renumbered"] * (first != (writer is to.coco)) + codes
    assert_right(gt, dt, codes, **options)


def test_ultralytics_predictions_with_coco_ids_up_to_90(tmp_path):
    indices, ids = [0, 11, 24, 40, 61, 79], [1, 13, 27, 46, 70, 90]
    gt = to.yolo(tmp_path / "gt", [box._replace(label=indices[box.label]) for box in OBJECTS])
    dt = to.ultralytics(tmp_path / "predictions", DETECTIONS, ids.__getitem__)
    assert_right(gt, dt, dt_format="ultralytics", image_sizes=SIZES)


def test_ids_that_are_also_other_images_names():
    gt = to.dataset(OBJECTS)
    for image in gt["images"]:
        image["file_name"] = f"{len(IMAGES) + 1 - image['id']}.jpg"
    assert_right(gt, to.results(DETECTIONS))
    by_stem = to.results(DETECTIONS, lambda image: len(IMAGES) - IMAGES.index(image))
    assert "image-ids-look-like-names" in dict(detmap.evaluate(gt, by_stem).warnings)
    assert_right(gt, by_stem, dt_format="ultralytics")


def test_two_datasets_join_by_name_whatever_their_ids():
    dt = to.dataset(DETECTIONS)
    for key, reference in (("images", "image_id"), ("categories", "category_id")):
        for record in dt[key]:
            record["id"] = len(dt[key]) + 1 - record["id"]
        for record in dt["annotations"]:
            record[reference] = len(dt[key]) + 1 - record[reference]
    assert_right(to.dataset(OBJECTS), dt)


def test_subfolders_tell_images_of_one_name_apart(tmp_path):
    def nested(boxes):
        return [box._replace(image=f"{box.image}/frame") for box in boxes]

    gt, dt = to.voc(tmp_path / "gt", nested(OBJECTS)), to.text(tmp_path / "dt", nested(DETECTIONS))
    assert_right(gt, dt)


@pytest.mark.parametrize("name", ["Town_House", "town house.", "\uff54own house"])
def test_class_names_spelled_otherwise_join_with_a_warning(name, tmp_path):
    dt = to.text(tmp_path / "dt", DETECTIONS)
    rewrite(dt, lambda content: content.replace(b"town house", name.encode()))
    assert_right(to.dataset(OBJECTS), dt, ["class-names-respelled"])


def test_a_missing_label_file_is_an_image_without_objects(tmp_path):
    kept = [box for box in OBJECTS if box.image != IMAGES[0]]
    result = detmap.evaluate(to.text(tmp_path / "gt", kept), to.text(tmp_path / "dt", DETECTIONS))
    reference = detmap.evaluate(to.dataset(kept), to.results(DETECTIONS))
    assert list(result.stats) == pytest.approx(list(reference.stats), rel=0, abs=1e-12)


def test_ultralytics_predictions_beside_a_category_0_without_objects(tmp_path):
    gt = to.dataset(OBJECTS)
    gt["categories"].insert(0, {"id": 0, "name": "things"})
    assert_right(gt, to.ultralytics(tmp_path / "dt", DETECTIONS, int), dt_format="ultralytics")


def test_numbers_as_text_find_names_with_leading_zeros(tmp_path):
    dt = to.results(DETECTIONS, lambda image: str(int(image)), NAMES.__getitem__)
    assert_right(to.voc(tmp_path / "gt", OBJECTS), dt)


def test_files_named_after_classes_get_a_hint(tmp_path):
    gt, dt = to.voc(tmp_path / "gt", OBJECTS), to.per_class(tmp_path / "dt", DETECTIONS, "")
    with pytest.raises(detmap.InputError, match=r"dt_format=.*per-class"):
        detmap.evaluate(gt, dt)
    assert_right(gt, dt, dt_format="per-class")


def test_missing_label_files_get_a_warning_and_empty_ones_do_not(tmp_path):
    gt = to.text(tmp_path / "gt", [box for box in OBJECTS if box.image in IMAGES[:4]])
    dt = to.text(tmp_path / "dt", DETECTIONS)
    chosen = detmap.evaluate(gt, dt, only_images=IMAGES[:4])
    [(code, message)] = detmap.evaluate(gt, dt).warnings
    assert (code, chosen.warnings) == ("labels-cover-few-images", [])
    assert message.startswith("8 of 12 images") and f"would be {chosen.map:.3f}" in message
    to.write_all(gt, {f"{image}.txt": "" for image in IMAGES[4:]})
    assert detmap.evaluate(gt, dt).warnings == []


HASH = "0123456789abcdef" * 2


@pytest.mark.parametrize("changed_side", [0, 1])
@pytest.mark.parametrize(
    ("pattern", "codes"),
    [
        ("my%20photo%20{}", []),
        ("0a1b{0:.2}cd-my_photo_{0}", ["image-names-changed"]),
        (f"my-photo-{{}}_JPG.rf.{HASH}", ["image-names-changed"]),
    ],
)
def test_names_that_a_tool_changed(pattern, codes, changed_side, tmp_path):
    patterns = ["my photo {}", "my photo {}"]
    patterns[changed_side] = pattern
    gt, dt = (
        to.text(
            tmp_path / str(side), [b._replace(image=patterns[side].format(b.image)) for b in boxes]
        )
        for side, boxes in enumerate((OBJECTS, DETECTIONS))
    )
    assert_right(gt, dt, codes)


def test_names_that_only_look_changed_stay_apart(tmp_path):
    gt = to.write_all(tmp_path / "gt", {"a.txt": "car 1 1 9 9", "20240101-cam.txt": "car 1 1 9 9"})
    dt = to.write_all(tmp_path / "dt", {"a.txt": "", "20240102-cam.txt": "car 0.9 1 1 9 9"})
    assert detmap.evaluate(gt, dt).map == 0
    copies = {f"b_jpg.rf.{HASH[:-1]}{last}.txt": "car 1 1 9 9" for last in "01"}
    with pytest.raises(detmap.InputError, match="2 of Roboflow's copies"):
        detmap.evaluate(to.write_all(gt, copies), to.write_all(dt, {"b.txt": "car 0.9 1 1 9 9"}))


@pytest.mark.parametrize(
    ("shape", "iou_type"),
    [({"segmentation": [[1, 1, 9, 1, 9, 9, 1, 9]]}, "segm"), ({"rbox": [5, 5, 8, 8, 0]}, "obb")],
)
def test_results_without_boxes_get_a_warning(shape, iou_type):
    record = {"image_id": 1, "category_id": 1}
    gt, dt = {"annotations": [record | {"bbox": [1, 1, 8, 8]}]}, [record | shape | {"score": 0.9}]
    result = detmap.evaluate(gt, dt)
    assert result.map == pytest.approx(1)
    assert iou_type in dict(result.warnings)["shapes-scored-as-boxes"]
    assert detmap.evaluate(gt, dt, iou_type="bbox").warnings == []
