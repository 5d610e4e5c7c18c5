import json

import numpy as np
import pytest

import detmap
from detmap.api.result import evaluation_of
from detmap.verification import verify
from tests.support.oracles import random_coco
from tests.support.random_shapes import random_poses


def verdict(gt, dt, **keywords):
    return verify(evaluation_of(detmap.evaluate(gt, dt, **keywords)), gt, dt)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--iou", "0.3,0.5"],
        ["--max-dets", "all"],
        ["--max-dets", "2,5,100,300"],
        ["--only-classes", "1,3", "--only-images", "scene_01,scene_02,scene_09"],
        ["--class-agnostic", "--only-classes", "2,3,4"],
        ["--dt-boxes", "cxcywh", "--class-agnostic"],
    ],
)
def test_options_reach_pycocotools(cli, sample, options):
    run = cli("eval", sample / "gt.json", sample / "dt.json", "--verify", "--json", *options)
    found = run.json["verify"]
    assert (run.status, found["faults"], found["pycocotools"]) == (0, [], run.json["summary"])
    assert found["input"] == ("converted" if "--dt-boxes" in options else "original")


def test_a_wrong_figure_is_not_confirmed():
    gt, dt = random_coco(1)
    gt["annotations"][0]["id"] = 0
    evaluation = evaluation_of(detmap.evaluate(gt, dt))
    metrics = evaluation.scoring.summary.metric_values
    metrics[2] = metrics[2]._replace(value=metrics[2].value + 1e-9)
    found = verify(evaluation, gt, dt)
    assert not found.passed
    assert "Not confirmed" in str(found)


def test_several_faults_are_each_named_and_proved(sample):
    gt, dt = (json.loads((sample / name).read_text()) for name in ("gt.json", "dt.json"))
    for index, record in enumerate(gt["annotations"]):
        record["id"] = index % 150
    for record in dt[::2]:
        record["category_id"] = str(record["category_id"])
    found = verdict(gt, dt, max_dets=(1, 10, 50))
    assert found.passed
    assert {"no-cap-of-100", "repeated-annotation-ids", "mistyped-ids"} <= set(found.faults)
    assert found.theirs["AP50"] != found.ours["AP50"] == found.corrected["AP50"]


def test_a_fault_that_moves_nothing_is_not_named():
    gt, dt = random_coco(2)
    gt["annotations"].append(gt["annotations"][0] | {"id": 0, "bbox": [900, 900, 5, 5]})
    assert list(verdict(gt, dt, max_dets=(1, 2, 3)).faults) == ["no-cap-of-100"]


def test_other_rules_are_refused(cli, sample):
    run = cli("eval", sample / "gt.json", sample / "dt.json", "--verify", "--protocol", "voc12")
    assert (run.status, "only COCO's rules" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("folder", "iou_type"), [("coco-segm", "segm"), ("coco-keypoints/four-images", "keypoints")]
)
def test_shapes_survive_conversion(shared, folder, iou_type):
    gt, dt = (
        json.loads((shared / "data" / folder / f"{s}.json").read_text()) for s in ("gt", "dt")
    )
    images = sorted({each["image_id"] for each in dt})[:10]
    found = verdict(gt, {"annotations": dt}, iou_type=iou_type, only_images=images)
    assert found.converted_because
    assert (found.passed, found.ours["AP"] > 0) == (True, True)


def test_pycocotools_matches_no_poses_without_classes():
    found = verdict(*random_poses(1), iou_type="keypoints", class_agnostic=True)
    assert (found.passed, found.theirs["AP"]) == (True, 0)
    assert "class-agnostic-keypoints" in found.faults


def test_masks_in_arrays_are_not_taken_for_their_boxes():
    square = np.ones((1, 20, 20), bool)
    gt = [{"masks": square, "labels": np.array([1])}]
    dt = [{"masks": np.tril(square), "labels": np.array([1]), "scores": np.array([0.9])}]
    found = verdict(gt, dt, iou_type="segm")
    assert (found.passed, found.theirs["AP"]) == (True, pytest.approx(0.1))
