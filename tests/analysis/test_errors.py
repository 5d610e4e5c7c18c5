import json
import math
import sys
from unittest import mock

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

import detmap
from tests.support.oracles import random_coco
from tests.support.outcomes import count, outcomes

TIDE = detmap.PROTOCOLS["coco"].derive(
    "tide",
    max_dets=[None],
    max_per_image=100,
    ties="first",
    recall_levels=[level / 100 for level in range(101)],
)


@pytest.fixture
def tidecv(monkeypatch):
    """The package without its drawing and downloading, so that `--no-deps` is enough."""
    for unused in ("cv2", "tidecv.plotting", "tidecv.datasets"):
        monkeypatch.setitem(sys.modules, unused, mock.MagicMock())
    return pytest.importorskip("tidecv")


@pytest.fixture
def result(sample):
    return detmap.evaluate(sample / "gt.json", sample / "dt.json")


def read(folder):
    return (json.loads((folder / name).read_text()) for name in ("gt.json", "dt.json"))


def assert_equals_tidecv(tidecv, truth, results):
    """On input without what docs/errors.md lists as differing: crowds, empty classes and ties."""
    objects = [each for each in truth["annotations"] if not each.get("iscrowd")]
    classes = {each["category_id"] for each in objects}
    ranked = sorted(results, key=lambda each: each["score"])
    results = [
        each | {"score": place / len(ranked)}
        for place, each in enumerate(ranked)
        if each["category_id"] in classes
    ]
    gt, dt = tidecv.Data("gt"), tidecv.Data("dt")
    for image in truth["images"]:
        gt.add_image(image["id"], "")
    for each in objects:
        gt.add_ground_truth(each["image_id"], each["category_id"], each["bbox"])
    for each in results:
        dt.add_detection(each["image_id"], each["category_id"], each["score"], each["bbox"])
    run = tidecv.TIDE().evaluate(gt, dt)

    ours = detmap.evaluate(truth | {"annotations": objects}, results, protocol=TIDE).errors()
    assert ours.map == pytest.approx(run.ap / 100, abs=1e-12)
    for kind, cost in run.fix_main_errors().items():
        loss = ours.errors[kind.short_name.lower()]
        assert loss == (len(run.error_dict[kind]), pytest.approx(cost / 100, abs=1e-12)), kind


def test_random_sets_equal_tidecv(tidecv):
    for seed in range(60):
        truth, results = random_coco(seed, images=1 + seed % 7, objects=60, detections=250)
        if len(truth["annotations"]) > 3 and len(results) > 3:
            assert_equals_tidecv(tidecv, truth, results)


def test_the_sample_equals_tidecv(tidecv, sample):
    assert_equals_tidecv(tidecv, *read(sample))


def test_a_real_set_equals_tidecv(tidecv, shared):
    assert_equals_tidecv(tidecv, *read(shared / "data/coco-bbox"))


def scene(objects, detections, **options):
    """One image of boxes 10 wide in a row, as (left, class, is crowd) and (left, class, score)."""

    def record(left, label):
        return {"image_id": 1, "category_id": label, "bbox": [left, 0, 10, 10], "area": 100}

    truth = {
        "images": [{"id": 1, "file_name": "row.jpg"}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            record(left, label) | {"id": index, "iscrowd": crowd}
            for index, (left, label, crowd) in enumerate(objects, 1)
        ],
    }
    results = [record(left, label) | {"score": score} for left, label, score in detections]
    return detmap.evaluate(truth, results, **options)


def test_one_error_of_each_type_by_hand():
    objects = [(0, 1, 0), (100, 1, 0), (200, 1, 0), (300, 1, 0), (400, 2, 0)]
    bkg, found, dupe, loc = (900, 1, 0.9), (0, 1, 0.8), (1, 1, 0.7), (106, 1, 0.6)
    cls, both, dog = (200, 2, 0.95), (306, 2, 0.2), (400, 2, 0.5)
    areas = detmap.PROTOCOLS["coco"].derive("areas", integration="area")
    errors = scene(objects, [bkg, found, dupe, loc, cls, both, dog], protocol=areas).errors(
        confidence=0.5
    )

    assert errors.class_ap == pytest.approx({"cat": 1 / 8, "dog": 1 / 2})
    cat_costs = {"cls": 5 / 12 - 1 / 8, "loc": 1 / 8, "bkg": 1 / 8, "miss": 1 / 6 - 1 / 8}
    for kind, loss in errors.errors.items():
        cat, dog = cat_costs.get(kind, 0), 0.5 * (kind == "cls")
        assert loss == (1, pytest.approx((cat + dog) / 2))
        assert errors.per_class["cat"][kind] == (kind not in ("cls", "both"), pytest.approx(cat))
    assert errors.examples("cls") == [("row.jpg", "dog", "cat", 0.95, [200, 0, 210, 10], 4, 2)]
    assert [each.box[0] for each in errors.examples("miss")] == [300]
    assert [each.box[0] for each in errors.missing_labels] == [900]
    assert errors.worst_images == [("row.jpg", 2, 4, 3)]
    assert errors.confusion.matrix.tolist() == [[1, 1, 2], [0, 1, 0], [3, 0, 0]]
    assert errors.confusion.pairs == [("cat", "dog", 1)]


def test_ignored_detections_and_uncounted_objects_are_not_errors():
    on_crowd, capped = (100, 1, 0.9), (500, 1, 0.1)
    result = scene(
        [(0, 1, 0), (100, 1, 1), (200, 2, 1)], [on_crowd, (0, 1, 0.8), capped], max_dets=2
    )
    assert {loss.count for loss in result.errors().errors.values()} == {0}
    assert result.confusion(confidence=0).cells == [("cat", "cat", 1)]


@pytest.mark.parametrize("protocol", ["coco", "voc07", "lvis", "openimages", "ultralytics-8.0"])
@pytest.mark.heavy
def test_the_analyses_agree_with_the_evaluation_and_each_other(protocol):
    for seed in range(8):
        truth, results = random_coco(seed)
        for image in truth["images"]:
            image |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
        result = detmap.evaluate(truth, results, protocol=protocol)
        errors, everything = result.errors(confidence=0.3), result.thresholds(confidence=-1).overall
        expected = [row["AP50"] for row in result.per_class.values()]
        np.testing.assert_array_equal(list(errors.class_ap.values()), expected)
        counts = {kind: loss.count for kind, loss in errors.errors.items()}
        assert counts.pop("miss") <= everything.fn and sum(counts.values()) == everything.fp

        rows = result.thresholds(confidence=0.3).per_class.values()
        tp, fp, fn = np.transpose([(row.tp, row.fp, row.fn) for row in rows])
        matrix = errors.confusion.matrix
        np.testing.assert_array_equal(matrix.diagonal(), [*tp, 0])
        np.testing.assert_array_equal(matrix.sum(axis=0)[:-1], tp + fp)
        np.testing.assert_array_equal(matrix.sum(axis=1)[:-1], tp + fn)
        assert [each.sum() for each in errors.per_image] == [tp.sum(), fp.sum(), fn.sum()]


@pytest.mark.parametrize("kind", ["both", "dupe", "bkg"])
def test_a_cost_is_the_gain_from_deleting_those_detections(sample, result, kind):
    truth, results = read(sample)
    errors = result.errors()
    wrong = {each.detection_row for each in errors.examples(kind, top=len(results))}
    cleaned = detmap.evaluate(truth, [each for row, each in enumerate(results) if row not in wrong])
    gain = cleaned.summary["AP50"] - result.summary["AP50"]
    assert errors.errors[kind] == (len(wrong), pytest.approx(gain))


def test_calibration_and_miss_rate_equal_plain_versions(sample, result):
    detections, objects = outcomes(*read(sample))
    _, _, scores, hits = zip(*detections, strict=True)
    precision, confidence = calibration_curve(hits, scores, n_bins=7)
    sizes = np.histogram(scores, 7, (0, 1))[0]
    table = result.calibration(bins=7)
    expected = np.transpose([sizes, confidence, precision])
    np.testing.assert_allclose([each[2:] for each in table.bins], expected)
    gaps = np.abs(confidence - precision)
    assert table.expected_error == pytest.approx(np.average(gaps, weights=sizes))

    _, fp, fn = np.transpose([count(detections, objects, each) for each in (2, *scores)])
    rates = [fn[fp / 40 <= budget].min() / len(objects) for budget in np.logspace(-2, 0, 9)]
    assert [each.miss_rate for each in result.miss_rate().references] == rates
    assert result.miss_rate().log_average == pytest.approx(np.exp(np.log(rates).mean()))
    cars = detmap.evaluate(*read(sample), only_classes=["car"])
    assert result.miss_rate().per_class["car"] == cars.miss_rate().log_average


def test_scores_that_are_not_probabilities_have_no_calibration():
    errors = scene([(0, 1, 0)], [(0, 1, 7.5)]).errors()
    assert math.isnan(errors.calibration.expected_error) and "outside 0 to 1" in str(errors)


@pytest.mark.parametrize(("objects", "detections"), [(0, 0), (1, 0), (0, 1)])
def test_empty_sides_print_and_serialise(objects, detections):
    result = scene([(0, 1, 0)] * objects, [(0, 1, 0.5)] * detections)
    errors = result.errors()
    assert (errors.errors["miss"].count, errors.errors["bkg"].count) == (objects, detections)
    for findings in (errors, result.thresholds(), result.slices(tags={"row": "a"})):
        assert json.dumps(findings.to_dict(), allow_nan=False) and "nan" not in str(findings)


def test_printouts_fit_the_screen_and_keep_names_as_text():
    truth, results = random_coco(5, classes=30, objects=300, detections=600)
    for category in truth["categories"]:
        category["name"] = f"<b>{category['id']}\x1b[31m" + "long" * 30
    result = detmap.evaluate(truth, results)
    for findings in (
        result.errors(),
        result.thresholds(beta=0.5),
        result.thresholds(confidence=0.5),
    ):
        assert max(map(len, str(findings).splitlines())) <= 80
        assert "\x1b" not in repr(findings) and "<b>" not in findings._repr_html_()


def test_the_command_prints_the_librarys_json(sample, cli, result):
    files = (sample / "gt.json", sample / "dt.json")
    document = cli("errors", *files, "--confidence=0.4", "--by=lighting", "--json").json
    assert document.pop("slices") == result.slices("lighting", confidence=0.4).to_dict()["slices"]
    assert document == result.errors(confidence=0.4).to_dict() | {"warnings": []}
    keys = {kind: set(loss) for kind, loss in document["errors"].items()}
    assert keys == {k: {"count", "cost"} for k in ("cls", "loc", "both", "dupe", "bkg", "miss")}


@pytest.mark.parametrize("iou_type", ["segm", "polygon", "obb"])
def test_other_geometries_measure_their_own_overlaps(iou_type):
    """Two thin bars that cross have one bounding box, and almost no area in common."""
    falling, rising = [[5, 0, 100, 95, 95, 100, 0, 5]], [[95, 0, 100, 5, 5, 100, 0, 95]]
    place = {"image_id": 1, "bbox": [0, 0, 100, 100], "area": 950}
    truth = {
        "images": [{"id": 1, "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [place | {"id": 1, "category_id": 1, "segmentation": falling}],
    }
    results = [
        place | {"category_id": 2, "segmentation": shape, "score": score}
        for shape, score in ((rising, 0.9), (falling, 0.8))
    ]
    errors = detmap.evaluate(truth, results, iou_type=iou_type).errors()
    assert {kind for kind, loss in errors.errors.items() if loss.count == 1} == {"cls", "bkg"}
    assert errors.errors["cls"].cost == pytest.approx(1)
    assert errors.confusion.pairs == [("cat", "dog", 1)]
    assert detmap.evaluate(truth, results).errors().errors["cls"].count == 2


def test_choosing_classes_changes_no_type_and_no_cost(sample, result):
    everything = result.errors(confidence=0.3, top=1000)
    cars = detmap.evaluate(*read(sample), only_classes="car").errors(confidence=0.3, top=1000)
    assert cars.errors == everything.per_class["car"] and cars.errors["cls"].count
    assert cars.missing_labels == [e for e in everything.missing_labels if e.predicted == "car"]
    assert cars.confusion.cells == [cell for cell in everything.confusion.cells if "car" in cell]
    assert str(cars).startswith(f"coco, bbox, IoU 0.5: AP50 {cars.class_ap['car']:.3f}")


def test_a_budget_of_false_positives_that_is_met_exactly_counts():
    """One false positive in ten images is within 0.1 per image."""
    box, far = [0, 0, 10, 10], [50, 50, 60, 60]
    gt = [{"boxes": [box], "labels": [1]}] * 10
    dt = [{"boxes": [box], "labels": [1], "scores": [0.5]}] * 9
    dt.append({"boxes": [far], "labels": [1], "scores": [0.9]})
    references = detmap.evaluate(gt, dt).miss_rate().references
    assert [each.miss_rate for each in references] == [1] * 4 + [0.1] * 5
    assert references[4].fppi == 0.1
