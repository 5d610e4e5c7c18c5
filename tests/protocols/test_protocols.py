import copy
import functools
import json
import sys
import types
from dataclasses import replace

import numpy as np
import pytest

import detmap
from detmap.api import evaluate_dataset
from detmap.data import ImageClassPairs
from detmap.options import Options
from detmap.pipeline import load
from detmap.protocols import GENERAL_PRESETS, PROTOCOLS, MetricSpec, SizeRange
from tests.support import plain_protocols as plain
from tests.support.derived_protocols import OPEN_IMAGES_V2
from tests.support.oracles import random_coco

LABELS = (0, 1, 2)
FLAGS = ("difficult", "group_of", "iscrowd")
ULTRALYTICS = {
    "ultralytics-8.0": {"drops": False, "best_free": False},
    "ultralytics-8.4.37": {"drops": True, "best_free": False},
    "ultralytics-8.4.176": {"drops": True, "best_free": True},
}
every_protocol = pytest.mark.parametrize("name", GENERAL_PRESETS)


def random_scene(seed, scores=(-11, -0.5, 0, 0.2, 0.4, 0.6, 0.8, 1), flag_share=0.2):
    """Small whole-number boxes, so that overlaps often tie or land exactly on a threshold."""
    rng = np.random.default_rng(seed)

    def record():
        corner, sides = rng.integers(0, 5, 2), rng.integers(2, 9, 2)
        return {"label": int(rng.choice(LABELS)), "shape": [*corner, *(corner + sides)]}

    scene = []
    for index in range(4):
        objects = [record() for _ in range(rng.integers(0 if index else 4, 12))]
        detections = [record() for _ in range(rng.integers(6))]
        for each in objects:
            each.update({flag: rng.random() < flag_share for flag in FLAGS})
            for _ in range(rng.integers(3)):
                moved = each["shape"] + rng.choice([-1, 0, 0, 0, 1], 4)
                detections.append({"label": each["label"], "shape": list(moved)})
        for each in detections:
            each["score"] = rng.random() if scores is None else float(rng.choice(scores))
        verified = [label for label in LABELS if rng.random() < 0.5]
        scene.append({"objects": objects, "detections": detections, "verified": verified})
    return scene


def sheared(scene):
    """Quadrilaterals with the boxes' own overlaps, in numbers that stay exact."""
    scene = copy.deepcopy(scene)
    for image in scene:
        for each in image["objects"] + image["detections"]:
            left, top, right, bottom = each["shape"]
            corners = (left, top), (right, top), (right, bottom), (left, bottom)
            each["shape"] = [(x - y, x + y) for x, y in corners]
    return scene


def evaluate_scene(scene, protocol):
    protocol = PROTOCOLS.get(protocol, protocol)
    if protocol.iou_type == "obb":
        scene = sheared(scene)

    def arrays(records, **keys):
        keys |= {"boxes": "shape", "labels": "label"}
        return {name: np.array([each[key] for each in records]) for name, key in keys.items()}

    gt = [arrays(image["objects"], **dict(zip(FLAGS, FLAGS, strict=True))) for image in scene]
    dt = [arrays(image["detections"], scores="score") for image in scene]
    dataset = load(gt, dt, Options(protocol))
    cells = [
        (index, dataset.classes.ids.index(label))
        for index, image in enumerate(scene)
        for label in image["verified"]
        if label in dataset.classes.ids
    ]
    verified = ImageClassPairs(*np.array(cells, np.int32).reshape(-1, 2).T.copy())
    return detmap.Result(evaluate_dataset(replace(dataset, verified=verified), Options(protocol)))


def all_verified(scene):
    return [image | {"verified": LABELS} for image in scene]


@pytest.mark.parametrize(
    ("protocol", "reference"),
    [
        ("voc07", plain.voc07),
        ("voc12", plain.voc12),
        ("dota", lambda scene, label: plain.dota(sheared(scene), label)),
        ("openimages", plain.open_images),
        (OPEN_IMAGES_V2, lambda scene, label: plain.open_images(all_verified(scene), label, 0)),
    ],
)
def test_class_aps_agree_with_the_plain_rules(protocol, reference):
    for seed in range(25):
        scene = random_scene(seed)
        result = evaluate_scene(scene, protocol)
        expected = [reference(scene, int(label)) for label in result.per_class]
        ours = [row["AP"] for row in result.per_class.values()]
        np.testing.assert_allclose(ours, expected, atol=1e-12, err_msg=f"seed {seed}")
        assert result.map == pytest.approx(np.nanmean(expected), abs=1e-12)


@pytest.mark.parametrize("name", ULTRALYTICS)
def test_ultralytics_figures_agree_with_the_plain_rules(name):
    for seed in range(10):
        scene = random_scene(seed, None if seed % 2 else (0.1, 0.3, 0.5, 0.9))
        expected = plain.ultralytics(scene, LABELS, **ULTRALYTICS[name])
        assert evaluate_scene(scene, name).summary == pytest.approx(expected, abs=1e-12), seed


def in_a_row(objects, hits, scores):
    """Objects apart from each other, and detections that each find one or nothing."""
    boxes = [[20 * place, 0, 20 * place + 10, 10] for place in range(objects + len(hits))]
    found = [boxes[index if is_tp else objects + index] for index, is_tp in enumerate(hits)]
    gt = [{"boxes": boxes[:objects], "labels": [1] * objects}]
    return gt, [{"boxes": found, "labels": [1] * len(found), "scores": scores}]


@pytest.mark.parametrize("name", ULTRALYTICS)
def test_ultralytics_by_hand(name):
    score = functools.partial(detmap.evaluate, protocol=name)
    summary = score(*in_a_row(10, [0, 1, 1, 0, 1, 1, 1, 1], [0.8] * 8)).summary
    assert (summary["P"], summary["R"]) == pytest.approx((0.75, 0.6))
    assert score(*in_a_row(2, [1, 1], [0.9, 0.8])).map == pytest.approx(0.995)
    half = 0.495 if ULTRALYTICS[name]["drops"] else 0.75
    assert score(*in_a_row(2, [1], [0.9])).map == pytest.approx(half)


@pytest.mark.parametrize(
    ("name", "ap"),
    [("voc07", (3 + 2 * 0.8 + 0.75) / 11), ("voc12", 0.2 * (1 + 0.8 + 0.75))],  # 6 * 0.1 > 0.6
)
def test_six_right_of_eight_among_ten_objects(name, ap):
    gt, dt = in_a_row(10, [1, 1, 0, 1, 1, 0, 1, 1], np.linspace(0.9, 0.2, 8))
    result = detmap.evaluate(gt, dt, protocol=name)
    point = result.thresholds(confidence=0).to_dict()["overall"]
    assert (point["precision"], point["recall"]) == (0.75, 0.6)
    assert result.map == pytest.approx(ap)


@pytest.mark.parametrize(("name", "ap"), [("voc12", 0.5), ("dota", 0.5), ("coco", 1)])
def test_equal_scores_rank_by_line_in_the_devkits_and_by_image_in_coco(name, ap):
    hit = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.5}
    truth = {"images": [{"id": 1}, {"id": 2}], "annotations": [hit]}
    result = detmap.evaluate(truth, [hit | {"image_id": 2}, hit], protocol=name)
    assert result.map == pytest.approx(ap)


@pytest.mark.parametrize("name", ["lvis", *ULTRALYTICS])
def test_only_an_images_best_300_count(name):
    gt, dt = in_a_row(301, [0] * 300 + [1], np.linspace(1, 0.1, 301))
    assert detmap.evaluate(gt, dt, protocol=name).map == 0
    assert detmap.evaluate(gt, dt, protocol=name, max_dets=301).map > 0


def test_voc07_misses_the_level_at_a_recall_of_exactly_three_tenths():
    result = detmap.evaluate(*in_a_row(10, [1, 1, 1], [0.9] * 3), protocol="voc07")
    assert result.map == pytest.approx(3 / 11)


@pytest.fixture
def lvis(monkeypatch):
    """The release on PyPI needs an alias that NumPy has dropped, and OpenCV only to draw."""
    monkeypatch.setattr(np, "float", float, raising=False)
    monkeypatch.setitem(sys.modules, "lvis.vis", types.SimpleNamespace(LVISVis=None))
    return pytest.importorskip("lvis")


def random_lvis(seed):
    rng = np.random.default_rng(seed)
    truth, results = random_coco(seed, images=4, classes=6, objects=40, detections=200)
    class_ids = [category["id"] for category in truth["categories"]]
    for index, category in enumerate(truth["categories"]):
        category["frequency"] = "rcf"[index % 3]
    for image in truth["images"]:
        for key in ("neg_category_ids", "not_exhaustive_category_ids"):
            image[key] = [each for each in class_ids if rng.random() < 0.3]
    for record in truth["annotations"]:
        record["ignore"] = int(rng.random() < 0.1)
        record["area"] *= rng.random() > 0.1
    for record in results:
        record["bbox"][2] *= rng.random() > 0.05
    return truth, results


@pytest.mark.filterwarnings("ignore:The 'warn' method")
@pytest.mark.parametrize("seed", range(12))
def test_lvis_equals_the_lvis_package(lvis, seed, tmp_path):
    truth, results = random_lvis(seed)
    cap = 300 if seed % 2 else 15
    path = tmp_path / "gt.json"
    path.write_text(json.dumps(truth))
    gt = lvis.LVIS(str(path))
    reference = lvis.LVISEval(gt, lvis.LVISResults(gt, copy.deepcopy(results), cap), "bbox")
    reference.params.max_dets = cap
    reference.run()

    result = detmap.evaluate(path, results, protocol="lvis", max_dets=cap)
    for name in ("precision", "recall"):
        ours = np.nan_to_num(getattr(result, name)[..., 0], nan=-1)
        np.testing.assert_array_equal(ours, reference.eval[name])
    assert list(result.summary) == list(reference.results)
    np.testing.assert_allclose(result.stats, list(reference.results.values()), rtol=0, atol=1e-15)


def public_cases(shared, name):
    return json.loads((shared / "data" / name / "expected.json").read_text())["cases"]


def test_ultralytics_figures_on_public_data(shared):
    folder = shared / "data" / "voc-cartucho"
    cases = [each for each in public_cases(shared, folder.name) if each["protocol"] in ULTRALYTICS]
    assert len(cases) == 6
    for case in cases:
        files = folder / "ground-truth", folder / case["detections"]["path"]
        summary = detmap.evaluate(*files, protocol=case["protocol"]).summary
        assert summary == pytest.approx(case["figures"], abs=1e-6)  # as in checks.json


def test_dota_classes_on_public_data(shared):
    folder = shared / "data" / "dota"
    protocols = PROTOCOLS["dota"], PROTOCOLS["dota"].derive("dota-area", integration="area")
    for protocol, case in zip(protocols, public_cases(shared, "dota"), strict=True):
        result = detmap.evaluate(folder / "labelTxt", folder / "dets", protocol=protocol)
        ours = {name: row["AP"] for name, row in result.per_class.items() if row["objects"]}
        assert ours == pytest.approx(case["figures"]["per_class"], abs=1e-12)
        assert result.map == pytest.approx(case["figures"]["mAP"], abs=1e-12)


def test_lvis_boxes_on_public_data(shared):
    folder, figures = shared / "data" / "lvis", public_cases(shared, "lvis")[0]["figures"]
    result = detmap.evaluate(folder / "gt.json", folder / "dt_bbox.json", protocol="lvis")
    expected = {name: row["AP"] for name, row in figures.pop("per_class").items()}
    assert result.summary == pytest.approx(figures, abs=1e-15)
    ours = {name: result.per_class[name]["AP"] for name in expected}
    assert ours == pytest.approx(expected, abs=1e-14)


def changed(scene, change):
    return [image | {"detections": change(image)} for image in scene]


@every_protocol
def test_order_does_not_matter_when_scores_differ(name):
    scene = random_scene(0, scores=None)
    backwards = changed(scene[::-1], lambda image: image["detections"][::-1])
    expected = evaluate_scene(scene, name).stats
    np.testing.assert_array_equal(evaluate_scene(backwards, name).stats, expected)


@every_protocol
def test_only_the_order_of_scores_matters(name):
    scene = random_scene(1, scores=None)
    squared = changed(
        scene, lambda image: [each | {"score": each["score"] ** 2} for each in image["detections"]]
    )
    assert evaluate_scene(squared, name).map == evaluate_scene(scene, name).map


@every_protocol
def test_the_objects_themselves_score_full_marks_and_nothing_scores_zero(name):
    scene = random_scene(2, flag_share=0)
    perfect = changed(scene, lambda image: [each | {"score": 1} for each in image["objects"]])
    assert evaluate_scene(perfect, name).map == pytest.approx(0.995 if name in ULTRALYTICS else 1)
    assert evaluate_scene(changed(scene, lambda _: []), name).map == 0


@every_protocol
def test_a_confident_false_positive_costs_and_a_class_without_objects_does_not(name):
    scene = all_verified(random_scene(3, scores=None))
    stray = {"shape": [50, 50, 60, 60], "score": 1}

    def with_stray(label):
        strayed = changed(scene, lambda image: [*image["detections"], stray | {"label": label}])
        return evaluate_scene(strayed, name).map

    assert with_stray(0) < with_stray(99) == evaluate_scene(scene, name).map


def test_a_derived_protocol_has_its_own_sizes_and_figures():
    protocol = PROTOCOLS["coco"].derive(
        "aerial",
        size_ranges=[SizeRange("all", 0, 1e10), SizeRange("tiny", 0, 16**2)],
        summary=[
            MetricSpec("AP"),
            MetricSpec("APtiny", size="tiny"),
            MetricSpec("AR90", "AR", iou=0.9),
        ],
    )
    gt = [{"boxes": [[0, 0, 10, 10], [20, 20, 60, 60]], "labels": [1, 1]}]
    dt = [{"boxes": [[0, 0, 10, 10]], "labels": [1], "scores": [1]}]
    summary = detmap.evaluate(gt, dt, protocol=protocol).summary
    assert summary == pytest.approx({"AP": 51 / 101, "APtiny": 1, "AR90": 0.5})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"iou_threshold": 0.5}, "no field 'iou_threshold'"),
        ({"matching": "hungarian"}, "matching must be one of"),
        ({"iou_thresholds": [50]}, "from 0 to 1"),
        ({"max_dets": [0]}, "whole numbers from 1"),
        ({"crowd": False}, "crowd must be a Role"),
        ({"min_score": None}, "min_score must be a number"),
        ({"union_epsilon": float("nan")}, "union_epsilon must be a number"),
        ({"float32": "no"}, "float32 must be True or False"),
        ({"iou_type": ["bbox", "segm"]}, "iou_type must be text"),
        ({"summary": ["AP"]}, "must be a MetricSpec"),
        ({"summary": [MetricSpec("AP"), MetricSpec("F1", "F1")]}, "must be a MetricSpec"),
        ({"summary": [MetricSpec("AP"), MetricSpec("AP{x}")]}, "braces"),
        ({"summary": [MetricSpec("AR", "AR")]}, "needs an AP"),
        ({"size_ranges": [("all", 5, 1)]}, "low to high"),
        ({"size_ranges": [("all", "0", "5")]}, "low to high"),
        ({"min_score": None}, "min_score must be a number"),
        ({"strict": "no"}, "strict must be True or False"),
        ({"union_epsilon": -1}, "union_epsilon must be numbers from 0 to 1"),
        ({"summary": [MetricSpec("AP", cap=0.5)]}, "cap must be a whole number"),
        ({"max_dets": range(1, 1002)}, "at most 1,000"),
    ],
)
def test_a_wrong_derivation_is_refused(changes, cause):
    with pytest.raises(detmap.InputError, match=cause):
        PROTOCOLS["coco"].derive("mine", **changes)


def test_a_lone_value_stands_for_a_list_of_one():
    protocol = PROTOCOLS["coco"].derive("mine", iou_thresholds=0.3, max_dets=500)
    assert (protocol.iou_thresholds, protocol.max_dets) == ((0.3,), (500,))
