"""Classes whose names are numerals are not confused with indices and ids."""

import json

import pytest

import detmap
from tests.support import format_writers as to
from tests.support.format_figures import expected
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS, SIZES, write

LISTS = {
    "dice": ["1", "2", "3", "4", "5", "6"],
    "shuffled": ["0", "1", "5", "2", "3", "4"],
    "signs": ["30", "50", "60", "80", "100", "120"],
    "padded": ["05", "04", "03", "02", "01", "00"],
}


@pytest.fixture(params=LISTS)
def names(request, monkeypatch):
    """The sample's classes take these names."""
    expected()
    monkeypatch.setattr(to, "NAMES", LISTS[request.param])
    return LISTS[request.param]


def data_yaml(place, boxes):
    to.yolo(place / "labels/val", boxes)
    return write(place / "data.yaml", f"val: images/val\nnames: {to.NAMES}")


def table_of_indices(place, boxes):
    return to.sheet(
        place.with_suffix(".csv"), to.columns(boxes) | {"label": [b.label for b in boxes]}
    )


def assert_right(gt, dt, names, /, **options):
    result = detmap.evaluate(gt, dt, image_sizes=SIZES, **options)
    assert (result.map, result.warnings) == (pytest.approx(expected()[0], abs=1e-12), [])
    counts = {name: sum(box.name == name for box in OBJECTS) for name in names}
    assert {name: row["objects"] for name, row in result.per_class.items()} == counts


@pytest.mark.parametrize("gt_writer", [to.coco, data_yaml])
@pytest.mark.parametrize("dt_writer", [to.voc, to.comma_separated, to.text, to.coco])
@pytest.mark.heavy
def test_names_on_both_sides(gt_writer, dt_writer, names, tmp_path):
    assert_right(gt_writer(tmp_path / "gt", OBJECTS), dt_writer(tmp_path / "dt", DETECTIONS), names)


@pytest.mark.parametrize("option", ["names", "dt_names"])
@pytest.mark.parametrize("gt_writer", [to.coco, to.voc, to.comma_separated, data_yaml])
@pytest.mark.parametrize("dt_writer", [to.yolo, table_of_indices])
@pytest.mark.heavy
def test_indices_with_a_list(gt_writer, dt_writer, option, names, tmp_path):
    gt, dt = gt_writer(tmp_path / "gt", OBJECTS), dt_writer(tmp_path / "dt", DETECTIONS)
    if gt_writer is to.comma_separated and dt_writer is table_of_indices and names[0] == "05":
        # Reversing both sides' classes changes no match, so the boxes cannot show which is which.
        result = detmap.evaluate(gt, dt, **{option: names})
        assert result.map == pytest.approx(expected()[0])
    else:
        assert_right(gt, dt, names, **{option: names})


def test_yolo_predictions_are_indices(names, tmp_path):
    assert_right(data_yaml(tmp_path / "gt", OBJECTS), to.yolo(tmp_path / "dt", DETECTIONS), names)


def test_ultralytics_json_against_voc(names, tmp_path):
    gt, dt = to.voc(tmp_path / "gt", OBJECTS), to.ultralytics(tmp_path / "dt", DETECTIONS)
    assert_right(gt, dt, names, dt_names=names, dt_format="ultralytics")


def test_arrays_of_names_against_arrays_of_indices():
    box = [[10, 10, 50, 50]]
    gt, dt = [{"boxes": box, "labels": ["1"]}], [{"boxes": box, "labels": [0], "scores": [0.9]}]
    assert detmap.evaluate(gt, dt, names=["1", "2"]).map == pytest.approx(1)


def test_voc_converted_from_indices_takes_a_list(monkeypatch, tmp_path):
    expected()
    monkeypatch.setattr(to, "NAMES", [*"012345"])
    gt, dt = to.voc(tmp_path / "gt", OBJECTS), to.yolo(tmp_path / "dt", DETECTIONS)
    assert_right(gt, dt, to.NAMES)
    result = detmap.evaluate(gt, dt, names=NAMES, image_sizes=SIZES)
    assert (result.map, [*result.per_class]) == (pytest.approx(expected()[0]), NAMES)


@pytest.mark.parametrize("kind", ["dice", "signs"])
def test_indices_without_a_list_are_not_silent(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(to, "NAMES", LISTS[kind])
    gt, dt = to.voc(tmp_path / "gt", OBJECTS), to.yolo(tmp_path / "dt", DETECTIONS)
    assert "class-numbers-read-as-names" in dict(detmap.evaluate(gt, dt).warnings)


def test_a_column_that_the_boxes_do_not_settle_gets_a_warning(tmp_path):
    gt = write(tmp_path / "gt/a.txt", "0 0.2 0.2 0.1 0.1\n1 0.6 0.6 0.1 0.1")
    dt = write(tmp_path / "dt.csv", "image,label,score,x1,y1,x2,y2\na,0,0.9,80,80,90,90")
    result = detmap.evaluate(gt, dt, names=["1", "0"], image_sizes={"a": [100, 100]})
    assert "class-numerals-ambiguous" in dict(result.warnings)


def test_a_file_that_maps_numerals_to_indices(tmp_path):
    path = write(tmp_path / "names.json", json.dumps({"1": 0, "2": 1}))
    gt = write(tmp_path / "gt/a.txt", "0 0.2 0.2 0.1 0.1")
    assert detmap.check(gt, names=path).per_class["1"]["objects"] == 1
