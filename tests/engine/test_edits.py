"""Each option that edits the data gives pycocotools' figures on data edited to match."""

import json

import numpy as np
import pytest
from pycocotools import mask

import detmap
from tests.support.oracles import assert_same_arrays, random_coco, run_pycocotools
from tests.support.per_image_data import assert_same_result, per_image
from tests.support.random_shapes import random_masks
from tests.support.scenes import changed, scene

SEEDS = range(6)
OUTSIDE_EVERY_RANGE = 1e11


def with_attributes(seed):
    gt, dt = random_coco(seed)
    spellings = [True, "true", 1, "Yes", False, "0", None]
    for index, record in enumerate(gt["annotations"]):
        record["attributes"] = {"pose": ["left", "Right"][index % 2], "truncation": index % 10 / 10}
        if (value := spellings[index % 7]) is not None:
            record["attributes"]["occluded"] = value
    return gt, dt


def ignoring(gt, fits):
    records = [
        each | {"area": OUTSIDE_EVERY_RANGE} if fits(index, each) else each
        for index, each in enumerate(gt["annotations"])
    ]
    return gt | {"annotations": records}


@pytest.mark.parametrize(
    ("rules", "fits"),
    [
        ("occluded=true", lambda index, _: index % 7 < 4),
        ("object.occluded", lambda index, _: index % 7 < 4),
        ("occluded != true", lambda index, _: index % 7 in (4, 5)),
        ("pose=right", lambda index, _: index % 2),
        ("truncation>=0.7", lambda index, _: index % 10 >= 7),
        ("height<25", lambda _, record: record["bbox"][3] < 25),
        (["width>60", "area<=400"], lambda _, each: each["bbox"][2] > 60 or each["area"] <= 400),
    ],
)
def test_ignored_objects_are_as_outside_every_size_range(rules, fits):
    for seed in SEEDS[:3]:
        gt, dt = with_attributes(seed)
        result = detmap.evaluate(gt, dt, ignore=rules)
        assert_same_arrays(result, run_pycocotools(ignoring(gt, fits), dt))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("ocluded=true", "no object .* 'ocluded'. They have: height, width, area, .*occluded"),
        ("height<tall", "needs a number"),
        ("pose<3", "pose has values such as 'left'"),
        ("1<height<9", "one attribute, comparison and value"),
        ("__import__('os').getpid()", "no object"),
    ],
)
def test_a_bad_rule_is_refused(rule, cause):
    with pytest.raises(detmap.InputError, match=cause):
        detmap.evaluate(*with_attributes(1), ignore=rule)


def test_a_value_that_no_object_has_is_reported():
    warnings = dict(detmap.evaluate(*with_attributes(1), ignore="pose=rihgt").warnings)
    assert "'left', 'right'" in warnings["ignore-matches-nothing"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_region_is_a_crowd_of_every_class(seed):
    gt, dt = random_coco(seed)
    regions = [
        {"image_id": image["id"], "bbox": [0, 0, 90, 120], "area": 10800, "iscrowd": 0}
        for image in gt["images"][::2]
    ]
    crowds = [
        region | {"category_id": category["id"], "iscrowd": 1}
        for region in regions
        for category in gt["categories"]
    ]

    def with_more(records, categories):
        records = [each | {"id": at} for at, each in enumerate(gt["annotations"] + records, 1)]
        return gt | {"annotations": records, "categories": gt["categories"] + categories}

    given = with_more(
        [each | {"category_id": 999} for each in regions], [{"id": 999, "name": "skip"}]
    )
    result = detmap.evaluate(given, dt, ignore_regions="skip")
    assert_same_arrays(result, run_pycocotools(with_more(crowds, []), dt))
    assert dict(result.warnings).keys() <= dict(detmap.check(gt, dt).warnings).keys()


def plain_nms(dt, limit, key):
    kept = []
    for index in sorted(range(len(dt)), key=lambda index: -dt[index]["score"]):
        own = dt[index]
        rivals = [
            dt[other][key]
            for other in kept
            if all(dt[other][name] == own[name] for name in ("image_id", "category_id"))
        ]
        if not rivals or mask.iou([own[key]], rivals, [0] * len(rivals)).max() <= limit:
            kept.append(index)
    return [dt[index] for index in sorted(kept)]


@pytest.mark.parametrize(("seed", "limit"), list(enumerate([0.5, 0, 0.3, 0.7, 1])))
def test_nms_and_the_least_score_equal_filtering_the_file(seed, limit):
    gt, dt = random_coco(seed)
    least = sorted(each["score"] for each in dt)[len(dt) // 4]
    edited = plain_nms([each for each in dt if each["score"] >= least], limit, "bbox")
    result = detmap.evaluate(gt, dt, nms=limit, min_score=least)
    assert_same_arrays(result, run_pycocotools(gt, edited))
    assert result.to_dict()["options"] == {"min_score": least, "nms": limit}


def test_nms_of_masks_goes_by_the_masks():
    gt, dt = random_masks(2)
    edited = plain_nms(dt, 0.3, "segmentation")
    assert len(edited) < len(dt)
    result = detmap.evaluate(gt, dt, iou_type="segm", nms=0.3)
    assert result.summary == pytest.approx(
        detmap.evaluate(gt, edited, iou_type="segm").summary, nan_ok=True
    )


@pytest.mark.parametrize("sizes", ["small=0:20, rest=20:", {"small": (0, 20), "rest": (20, None)}])
def test_sizes_add_figures_and_leave_the_usual_ones(sizes):
    gt, dt = random_coco(4)
    summary = detmap.evaluate(gt, dt, sizes=sizes).summary
    ranges = [[0, 1e10], [0, 400], [400, 1e10], [0, 0]]
    theirs = run_pycocotools(gt, dt, areaRng=ranges).stats
    assert [summary[name] for name in ("AP_small", "AP_rest", "AR_small", "AR_rest")] == list(
        theirs[[3, 4, 9, 10]]
    )
    np.testing.assert_array_equal(
        list(summary.values())[:12], list(detmap.evaluate(gt, dt).summary.values())
    )


@pytest.mark.parametrize("sizes", ["tiny", "tiny=20:10", "a=0:5,a=5:", "=0:9", "a=-4:2", "a=0:nan"])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(detmap.InputError, match="sizes"):
        detmap.evaluate([], [], sizes=sizes)


def test_shared_classes_are_those_of_the_labels_and_of_every_model(sample):
    gt, a = (json.loads((sample / f"{name}.json").read_text()) for name in ("gt", "dt"))
    a = [each | {"category_id": 77} if each["category_id"] == 1 else each for each in a]
    b = [each for each in a if each["category_id"] != 3]
    result = detmap.evaluate(gt, a, shared_classes=True, strict=True)
    assert result.map == run_pycocotools(gt, a, catIds=[2, 3, 4, 5, 6]).stats[0]
    assert result.options["left_out_classes"] == ["tree", "77"]
    assert "lack: tree, 77." in str(result)
    comparison = detmap.compare(gt, a, b, shared_classes=True, resamples=2)
    expected = run_pycocotools(gt, a, catIds=[2, 4, 5, 6]).stats[0]
    assert comparison.a.value == comparison.b.value == expected
    with pytest.raises(detmap.InputError, match="leaves nothing"):
        detmap.evaluate(gt, [], shared_classes=True)


def test_an_evaluator_takes_the_options_and_stores_them(tmp_path):
    _, predictions, targets = per_image(*random_coco(5))
    for index, target in enumerate(targets[1:]):
        target["occluded"] = np.arange(len(target["labels"])) % 3 == index % 3
    options = {
        "ignore": ["height<25", "occluded"],
        "nms": 0.6,
        "min_score": 0.2,
        "sizes": "tiny=0:20",
    }
    expected = detmap.evaluate(targets, predictions, gt_boxes="xywh", dt_boxes="xywh", **options)
    early, late = (
        detmap.Evaluator(box_format="xywh", **options),
        detmap.Evaluator(box_format="xywh"),
    )
    for evaluator in (early, late):
        evaluator.update(predictions, targets)
    early.save(tmp_path / "state.npz")
    loaded = detmap.Evaluator.load(tmp_path / "state.npz")
    for result in (early.compute(), late.compute(**options), loaded.compute()):
        assert_same_result(result, expected)
    with pytest.raises(detmap.InputError, match="differ in selection"):
        early.merge(late)


def test_shared_classes_keep_the_warnings_and_the_types_of_error():
    gt, dt = scene(range(1, 9))
    gt["categories"].append({"id": 9, "name": "synonym"})
    dt = changed(dt, "category_id", lambda label: {3: 9, 4: 5}.get(label, label))
    narrowed, whole = detmap.evaluate(gt, dt, shared_classes=True), detmap.evaluate(gt, dt)
    assert "classes-look-mixed-up" in dict(narrowed.warnings)
    errors = [
        each.errors(confidence=0).per_class["thing 5"]["cls"].count for each in (narrowed, whole)
    ]
    assert errors[0] == errors[1] > 10
