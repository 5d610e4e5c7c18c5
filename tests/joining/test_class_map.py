"""A class map gives the figures that pycocotools gives on data edited to match."""

import json

import numpy as np
import pytest

import detmap
from detmap.formats.names import read_names
from detmap.options import Options
from detmap.pipeline import load
from tests.support import format_writers as to
from tests.support.format_figures import reference_stats
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS, SIZES, write

# Merges car and cloud, swaps two names, and drops the kites.
MAP = {"car": "thing", "cloud": "thing", "tree": "town house", "town house": "tree", NAMES[5]: None}
NEW_LABEL = {0: 1, 1: 0, 2: 2, 3: 2, 4: 4}


def edited(boxes):
    return [box._replace(label=NEW_LABEL[box.label]) for box in boxes if box.label in NEW_LABEL]


def arrays(boxes):
    def image(own):
        scores = {"scores": [box.score for box in own]} if boxes is DETECTIONS else {}
        return {
            "boxes": [box.corners for box in own],
            "labels": [box.label for box in own],
            **scores,
        }

    return [image([box for box in boxes if box.image == name]) for name in IMAGES]


def assert_as_edited(result):
    expected = reference_stats(edited(OBJECTS), edited(DETECTIONS))
    assert list(result.stats) == pytest.approx(expected, rel=0, abs=1e-12)
    assert result.warnings == []


@pytest.mark.parametrize("gt_writer", [to.coco, to.voc, to.yolo, to.comma_separated])
@pytest.mark.parametrize("dt_writer", [to.yolo, to.text])
def test_merge_rename_and_drop(gt_writer, dt_writer, tmp_path):
    gt, dt = gt_writer(tmp_path / "gt", OBJECTS), dt_writer(tmp_path / "dt", DETECTIONS)
    result = detmap.evaluate(gt, dt, names=NAMES, image_sizes=SIZES, class_map=MAP)
    assert_as_edited(result)
    assert set(result.per_class) == {"tree", "town house", "thing", NAMES[4]}
    assert result.per_class["tree"]["objects"] == sum(box.label == 1 for box in OBJECTS)


@pytest.mark.parametrize("class_map", [MAP, {1: 2, 2: 1, 4: 3, 6: None}, {"4": "car", "6": None}])
def test_coco_results_have_only_ids(class_map):
    assert_as_edited(
        detmap.evaluate(to.dataset(OBJECTS), to.results(DETECTIONS), class_map=class_map)
    )


def test_arrays_with_and_without_names():
    gt, dt = arrays(OBJECTS), arrays(DETECTIONS)
    assert_as_edited(detmap.evaluate(gt, dt, names=NAMES, class_map=MAP))
    numbered = detmap.evaluate(gt, dt, class_map={0: 1, 1: 0, 2: 9, 3: 9, 5: None})
    assert_as_edited(numbered)
    assert [*numbered.per_class] == ["0", "1", "4", "9"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.json", json.dumps(MAP)),
        ("map.yaml", f"# comment\ncar: thing\ncloud: thing\n'{NAMES[5]}': null\n"),
        ("map.yml", f"\ufeffCar: thing\r\ncloud: thing\r\n{NAMES[5]}:\r\n"),
    ],
)
def test_files(name, content, tmp_path):
    path = write(tmp_path / name, content)
    assert_as_edited(detmap.evaluate(to.dataset(OBJECTS), to.results(DETECTIONS), class_map=path))


def test_a_model_with_finer_classes_than_the_labels():
    """The two share no name, and their ids agree only by chance."""
    gt, dt = to.dataset([box._replace(label=0) for box in OBJECTS]), to.dataset(DETECTIONS)
    for number, category in enumerate(gt["categories"]):
        category["name"] = f"unused {number}" if number else "thing"
    result = detmap.evaluate(gt, dt, class_map=dict.fromkeys(NAMES[:5], "thing") | {NAMES[5]: None})
    kept = [box._replace(label=0) for box in DETECTIONS if box.label != 5]
    expected = reference_stats([box._replace(label=0) for box in OBJECTS], kept)
    assert (list(result.stats), result.warnings) == (pytest.approx(expected, abs=1e-12), [])


def test_rows_keep_their_positions():
    options = Options.of({"class_map": MAP})
    dataset = load(to.dataset(OBJECTS), to.results(DETECTIONS), options)
    for table, boxes in ((dataset.detections, DETECTIONS), (dataset.objects, OBJECTS)):
        assert table.positions().tolist() == [n for n, box in enumerate(boxes) if box.label != 5]


def test_names_that_match_nothing_are_reported(tmp_path):
    gt = to.voc(tmp_path / "gt", [box for box in OBJECTS if box.name != "car"])
    dt = to.text(tmp_path / "dt", DETECTIONS)
    warnings = dict(detmap.evaluate(gt, dt, class_map={"clouds": None, "car": "tre"}).warnings)
    assert "'clouds'" in warnings["class-map-unmatched"]
    assert "Did you mean cloud?" in warnings["class-map-unmatched"]
    assert "'tre'" in warnings["class-map-unlabelled"]


def test_dropping_every_class_leaves_no_figure():
    class_map = dict.fromkeys(NAMES)
    result = detmap.evaluate(to.dataset(OBJECTS), to.results(DETECTIONS), class_map=class_map)
    assert np.isnan(result.map) and "no-objects" in dict(result.warnings)


@pytest.mark.parametrize("class_map", [["car"], {"car": ["a", "b"]}, {"car": True}, {None: "a"}])
def test_a_faulty_map_is_refused(class_map):
    with pytest.raises(detmap.InputError, match="class_map"):
        detmap.evaluate(to.dataset(OBJECTS), to.results(DETECTIONS), class_map=class_map)


def test_known_names(shared):
    coco80, coco91, voc = map(read_names, ("coco80", "coco91", "voc"))
    assert (len(coco80), len(coco91), len(voc)) == (80, 91, 20)
    assert [*voc.values()] == sorted(voc.values()) and voc[14] == "person"
    listings = (json.loads(path.read_bytes()) for path in shared.glob("data/coco*/gt.json"))
    categories = next(each["categories"] for each in listings if len(each["categories"]) == 80)
    assert [*coco80.values()] == [each["name"] for each in categories]
    assert all(coco91[each["id"]] == each["name"] for each in categories)


def test_known_names_join_a_model_to_labels(tmp_path):
    gt = write(tmp_path / "gt/a.txt", "toothbrush 10 10 50 50\nstop sign 60 60 90 90")
    for names, first, second in (("coco80", 79, 11), ("coco91", 90, 13)):
        dt = write(tmp_path / "dt/a.txt", f"{first} 0.9 10 10 50 50\n{second} 0.8 60 60 90 90")
        assert detmap.evaluate(gt, dt, dt_names=names).map == pytest.approx(1)
