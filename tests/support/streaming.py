"""Per-image records of every geometry, and ways to feed them to an `Evaluator`."""

import functools
import os
import socket
import subprocess
import sys

import numpy as np
import shapely

import detmap
from detmap import Evaluator
from tests.conftest import ROOT
from tests.support.oracles import random_coco
from tests.support.per_image_data import per_image, with_masks

SIGMAS = [0.05, 0.1, 0.2, 0.1]


def corners(record):
    left, top, width, height = record["boxes"].T
    right, bottom = left + width, top + height
    return np.stack([left, top, right, top, right, bottom, left, bottom], 1).reshape(-1, 4, 2)


def turned(record):
    return {"boxes": np.pad(record["boxes"], ((0, 0), (0, 1)), constant_values=0.3)}


SHAPES = {
    "masks": ("segm", lambda record: with_masks([record])[0]),
    "keypoints": ("keypoints", lambda record: {"keypoints": corners(record)}),
    "angles": ("obb", turned),
    "corners": ("obb", lambda record: {"boxes": corners(record)}),
    "rings": ("polygon", lambda record: {"polygons": list(corners(record)[:, :3])}),
    "shapely": ("polygon", lambda record: {"polygons": shapely.polygons(corners(record))}),
}


@functools.cache
def shaped(kind, seed=4):
    ids, *sides = per_image(*random_coco(seed, detections=40))
    iou_type, shape = SHAPES[kind]
    predictions, targets = ([record | shape(record) for record in side] for side in sides)
    predictions[1] = targets[2] = {"labels": []}
    options = {"iou_type": iou_type, "sigmas": SIGMAS if iou_type == "keypoints" else None}
    return ids, predictions, targets, options


def streamed(ids, predictions, targets, order=None, size=2, **options):
    evaluator = Evaluator(box_format="xywh", **options)
    order = list(range(len(ids)) if order is None else order)
    for start in range(0, len(order), size):
        found, truth, some = (
            [each[index] for index in order[start : start + size]]
            for each in (predictions, targets, ids)
        )
        evaluator.update(found, truth, image_ids=some)
    return evaluator


def at_once(predictions, targets, ids=None, **options):
    if ids is not None:
        predictions, targets = (
            [record | {"image_id": image} for record, image in zip(side, ids, strict=True)]
            for side in (predictions, targets)
        )
    return detmap.evaluate(targets, predictions, gt_boxes="xywh", dt_boxes="xywh", **options)


def class_names(truth):
    return {category["id"]: category["name"] for category in truth["categories"]}


def saved(evaluator, path):
    evaluator.save(path)
    return Evaluator.load(path)


def run_two_ranks(module, folder):
    """Run a worker as both ranks of a gloo group on the loopback interface."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", module]
    ranks = [subprocess.Popen([*command, rank, folder], cwd=ROOT, env=environment) for rank in "01"]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
