"""Awkward random COCO data, and pycocotools' verdict on it."""

import contextlib
import copy
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def random_coco(seed, images=6, classes=3, objects=30, detections=120):
    """A set full of tied scores, tied overlaps, crowds, boundary areas and unsorted records."""
    rng = np.random.default_rng(seed)
    image_ids = rng.choice(1000, images, replace=False).tolist()
    class_ids = rng.choice(50, classes, replace=False).tolist()
    grain = rng.choice([16, 8, 0.1])

    def box():
        corner = rng.integers(0, 64 / grain, 2) * grain
        return [*corner.tolist(), *rng.choice([16.0, 32.0, 40.0, 96.0, 112.0], 2).tolist()]

    def place():
        return {"image_id": int(rng.choice(image_ids)), "category_id": int(rng.choice(class_ids))}

    annotations = []
    for index in range(rng.integers(1, objects + 1)):
        record = place() | {"bbox": box()}
        if annotations and rng.random() < 0.25:
            record = dict(annotations[rng.integers(len(annotations))])
        area = rng.choice([record["bbox"][2] * record["bbox"][3], 1024, 9216], p=[0.8, 0.1, 0.1])
        crowd = int(rng.random() < 0.15)
        annotations.append(record | {"id": index + 1, "area": float(area), "iscrowd": crowd})

    results, score_levels = [], rng.choice([3, 20, 10**6])
    for _ in range(rng.integers(1, detections + 1)):
        record = place() | {"bbox": box()}
        if rng.random() < 0.6:
            target = annotations[rng.integers(len(annotations))]
            moved = target["bbox"] + rng.integers(-1, 2, 4) * rng.choice([0, 2, 8, 3.3])
            record = {key: target[key] for key in record} | {"bbox": moved.tolist()}
        results.append(record | {"score": float(rng.integers(score_levels) / score_levels)})

    truth = {
        "info": {},
        "images": [{"id": each, "width": 200, "height": 200} for each in image_ids],
        "categories": [{"id": each, "name": f"class {each}"} for each in class_ids],
        "annotations": annotations,
    }
    return truth, results


def run_pycocotools(truth, results, iou_type="bbox", **params):
    with contextlib.redirect_stdout(io.StringIO()):
        gt = COCO()
        gt.dataset = copy.deepcopy(truth)
        gt.createIndex()
        evaluation = COCOeval(gt, gt.loadRes(copy.deepcopy(results)), iou_type)
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
        if len(evaluation.params.maxDets) >= 3 or iou_type == "keypoints":
            evaluation.summarize()
    return evaluation


def assert_same_arrays(result, reference):
    for name in ("precision", "recall", "scores"):
        ours = np.nan_to_num(getattr(result, name), nan=-1)
        np.testing.assert_array_equal(ours, reference.eval[name], err_msg=name)
