"""Pairs of rotated boxes or polygons as input, and the overlap measured for each."""

import numpy as np

from detmap.geometry import geometry
from detmap.options import Options
from detmap.pipeline import load
from detmap.protocols import resolve_protocol

SQUARE = [0, 0, 10, 0, 10, 10, 0, 10]


def prepared(gt, dt, iou_type):
    return load(gt, dt, Options(resolve_protocol("coco", iou_type)))


def measured(gt, dt, iou_type="obb", by_area=False):
    """The overlap of each detection with the object in the same row."""
    dataset = prepared(gt, dt, iou_type)
    rows = np.arange(len(dataset.objects), dtype=np.int32)
    return geometry(iou_type).measure(dataset, rows, rows, np.full(len(rows), by_area))


def as_arrays(truth, found, key="boxes"):
    gt = [{key: truth, "labels": [1] * len(truth)}]
    return gt, [{key: found, "labels": [1] * len(found), "scores": [0.5] * len(found)}]


def as_coco(truth, found):
    place = {"image_id": 1, "category_id": 1}
    gt = {"images": [{"id": 1}], "annotations": [place | each for each in truth]}
    return gt, [place | {"score": 0.5} | each for each in found]
