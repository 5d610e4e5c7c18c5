import json
import math

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detmap


def test_lrp_by_hand():
    gt = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], "labels": [1, 1, 2]}]
    boxes = [[0, 0, 10, 9], [60, 0, 70, 10], [20, 0, 30, 10], [80, 0, 90, 10]]
    lrp = detmap.evaluate(
        gt, [{"boxes": boxes, "labels": [1] * 4, "scores": [0.9, 0.8, 0.7, 0.6]}]
    ).lrp()
    assert lrp.per_class["1"] == pytest.approx(((0.1 / 0.5 + 1) / 3, 0.05, 1 / 3, 0, 0.7))
    assert lrp.per_class["2"] == pytest.approx((1, math.nan, math.nan, 1, math.nan), nan_ok=True)
    assert (lrp.olrp, lrp.localisation, lrp.fn) == pytest.approx((0.7, 0.05, 0.5))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_every_class_equals_the_authors_evaluator(shared, iou_type):
    case = json.loads((shared / "data/lrp/expected.json").read_text())["cases"][iou_type]
    files = shared / "data/coco-segm/gt.json", shared / "data" / case["detections"]
    lrp = detmap.evaluate(*files, iou_type=iou_type).lrp()
    rows = np.array(list(case["per_class"].values()), float)
    np.testing.assert_allclose(
        list(lrp.per_class.values()), rows[~np.isnan(rows[:, 0])], atol=1e-12
    )
    assert list(lrp.by_size.values()) == pytest.approx(list(case["figures"].values())[-3:])


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_every_class_equals_the_formula_on_the_matches_of_pycocotools(sample, iou_type):
    truth = COCO(sample / "gt.json")
    reference = COCOeval(truth, truth.loadRes(str(sample / "dt.json")), iou_type)
    reference.evaluate()
    found = detmap.evaluate(sample / "gt.json", sample / "dt.json", iou_type=iou_type).lrp()
    for label, category in truth.cats.items():
        rows, objects = [], len(truth.getAnnIds(catIds=label))
        for cell in filter(None, reference.evalImgs):
            if cell["category_id"] == label and cell["aRng"] == reference.params.areaRng[0]:
                ids = truth.getAnnIds(cell["image_id"], label)
                ious = reference.ious[cell["image_id"], label]
                for at, (score, match) in enumerate(
                    zip(cell["dtScores"], cell["dtMatches"][0], strict=True)
                ):
                    rows.append((score, ious[at, ids.index(match)] if match else None))
        rows.sort(key=lambda row: -row[0])
        errors = []
        for kept in range(1, len(rows) + 1):
            hits = [iou for _, iou in rows[:kept] if iou is not None]
            wrong = kept + objects - 2 * len(hits)
            errors.append((sum(1 - iou for iou in hits) / 0.5 + wrong) / (wrong + len(hits)))
        assert found.per_class[category["name"]].olrp == pytest.approx(min(errors), abs=1e-12)
