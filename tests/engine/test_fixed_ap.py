"""LVIS fixed AP, against the plain LVIS rules on results that are cut beforehand."""

import copy

import numpy as np
import pytest

import detmap
from tests.support.oracles import random_coco
from tests.support.random_shapes import random_masks


def federated(seed):
    gt, dt = random_masks(seed)
    rng, classes = np.random.default_rng(seed), [each["id"] for each in gt["categories"]]
    for image in gt["images"]:
        image["neg_category_ids"] = [each for each in classes if rng.random() < 0.4]
        image["not_exhaustive_category_ids"] = [each for each in classes if rng.random() < 0.2]
    for category, letter in zip(gt["categories"], "rcf" * len(classes), strict=False):
        category["frequency"] = letter
    # Ties, and boxes whose areas lie in another size range than their masks'.
    dt = [each | {"score": round(each["score"], 1)} for each in dt]
    return gt, [each | {"bbox": [*each["bbox"][:2], 99, 99]} for each in dt[:1] + dt[1::2]] + dt[
        2::2
    ]


def cut(dt, cap):
    best_first = sorted(range(len(dt)), key=lambda row: -dt[row]["score"])
    by_class = {each["category_id"]: [] for each in dt}
    for row in best_first:
        by_class[dt[row]["category_id"]].append(row)
    return [dt[row] for row in sorted(row for rows in by_class.values() for row in rows[:cap])]


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("seed", range(3))
def test_the_cut_comes_first_and_masks_decide_sizes(seed, iou_type):
    gt, dt = federated(seed)
    kept = copy.deepcopy(cut(dt, 3))
    assert len(kept) < len(dt)
    for each in kept if iou_type == "segm" else ():
        del each["bbox"]
    for options in ({}, {"only_images": [each["id"] for each in gt["images"][::2]]}):
        options["iou_type"] = iou_type
        fixed = detmap.evaluate(gt, dt, protocol="lvis-fixed", max_dets=3, **options)
        expected = detmap.evaluate(gt, kept, protocol="lvis", max_dets="all", **options)
        np.testing.assert_equal(fixed.summary, expected.summary)


def test_a_saved_result_keeps_what_the_cap_cut(tmp_path):
    gt, dt = federated(0)
    detmap.evaluate(gt, dt, protocol="lvis-fixed", max_dets=3).save(tmp_path / "a.npz")
    again = detmap.compare(None, tmp_path / "a.npz", tmp_path / "a.npz", max_dets=30, resamples=4)
    assert again.a.value == detmap.evaluate(gt, dt, protocol="lvis-fixed", max_dets=30).map


def test_each_protocol_warns_of_the_others_results():
    gt, dt = federated(0)
    full = [dt[0] | {"category_id": each["id"]} for each in gt["categories"]] * 1000

    def codes(results, protocol, **options):
        return dict(detmap.evaluate(gt, results, protocol=protocol, **options).warnings)

    assert "looks-like-lvis-fixed" in codes(full, "lvis")
    assert "looks-like-lvis-fixed" not in codes(dt + full[:400], "lvis")
    assert "classes-under-cap" in codes(dt, "lvis-fixed")
    assert "classes-under-cap" not in codes(full, "lvis-fixed", max_dets=1000)


def test_explain_names_the_cap_and_two_caps_are_refused():
    gt, dt = federated(0)
    steps = detmap.explain(gt, dt, "lvis", "lvis-fixed", iou_type="segm").steps
    assert [step.rule for step in steps] == ["file-cap", "image-cap", "mask-sizes"]
    with pytest.raises(detmap.InputError, match="one cap, per class"):
        detmap.evaluate(gt, dt, protocol="lvis-fixed", max_dets=[1, 2])


def test_ignore_regions_do_not_make_the_scores_look_cut():
    gt, dt = random_coco(3, images=30, classes=5, objects=200, detections=3000)
    dt = [each | {"score": row % 2} for row, each in enumerate(dt)]
    options = {"protocol": "lvis-fixed", "ignore_regions": gt["categories"][0]["name"]}
    cut, whole = (detmap.evaluate(gt, dt, max_dets=cap, **options) for cap in (20, len(dt)))
    assert cut.map != whole.map
    assert "scores-all-equal" not in dict(cut.warnings)
