"""Coordinates in thousandths of the image, and corners that both sides give as sizes."""

import functools
from dataclasses import replace

import numpy as np

from detmap.checks.evidence import LEAST_AP_RATIO, Evidence, Hypothesis, SideTable, Warnings
from detmap.data.tables import Dataset
from detmap.native import FloatGrid
from detmap.utils.exceptions import InputWarning

THOUSANDTHS = "boxes-look-like-thousandths"
FULL_SIDE = 1000
NEAR_FULL_SIDE = 800
FAR_SHARE = 0.005  # of the boxes; fewer are strays that overhang a smaller image
NEAR_SIZE = 0.1
LEAST_GAIN = 0.05
FEWEST_BOXES = 15
NEAR_ONE = 0.6


def thousandths(evidence: Evidence) -> list[Hypothesis]:
    """Vision-language models write 0 to 1000 on both axes, and some put y first."""
    sizes, table = evidence.unfiltered.images.sizes, evidence.dt.table
    if sizes is None or not evidence.unfiltered.in_pixels or not len(table):
        return []
    boxes = evidence.sampled_boxes(evidence.dt)
    reaches_far = np.count_nonzero(boxes >= NEAR_FULL_SIDE) >= FAR_SHARE * len(boxes)
    if not (reaches_far or evidence.is_poor) or boxes.max() > FULL_SIDE:
        return []
    if np.isnan(sizes).any(axis=1)[table.image].any():
        return []
    claim = f"The boxes of {evidence.dt.origin.source} seem to run from 0 to 1000 on both axes"
    remedy = "divided by 1000,"
    if evidence.dt.origin.format == "qwen":
        remedy = "with --dt-format qwen3"
    orders = {remedy: [0, 1, 2, 3], "divided by 1000 and with x and y exchanged,": [1, 0, 3, 2]}
    return [
        Hypothesis(THOUSANDTHS, claim, how, functools.partial(_in_pixels, sizes, order))
        for how, order in orders.items()
    ]


def nearly_pixels(evidence: Evidence) -> Warnings:
    """In images of about 1000 pixels, thousandths still match at loose thresholds."""
    sizes = evidence.unfiltered.images.sizes
    if sizes is None or not evidence.geometry.is_box or len(evidence.gt.table) < FEWEST_BOXES:
        return
    is_near = np.abs(evidence.sample(sizes) / FULL_SIDE - 1) < NEAR_SIZE
    if 2 * np.count_nonzero(is_near[:, 0] & is_near[:, 1]) <= len(is_near):
        return
    for hypothesis in thousandths(evidence)[:1]:
        scoring = evidence.rescore(hypothesis.apply(evidence.unfiltered))
        before = evidence.scoring.summary.map
        if scoring.summary.map >= max(before * LEAST_AP_RATIO, before + LEAST_GAIN):
            message = f"{hypothesis.claim}; {hypothesis.remedy} {evidence.would_be(scoring)}."
            yield InputWarning(THOUSANDTHS, message)


def _in_pixels(sizes: FloatGrid, order: list[int], dataset: Dataset) -> Dataset:
    table = dataset.detections
    boxes = table.boxes.take(order, axis=1) * np.tile(sizes, 2)[table.image] / FULL_SIDE
    return replace(dataset, detections=replace(table, boxes=boxes))


def has_corners_as_sizes(evidence: Evidence, side: SideTable) -> bool:
    """For images of unknown size: x / w and y / h often come near 1, but never pass it.

    Large objects also have w above x, but those ratios thin out well before 1.
    """
    boxes = evidence.sampled_boxes(side)
    if side.table.box_format != "xywh" or len(boxes) < FEWEST_BOXES:
        return False
    corners, sizes = boxes[:, :2], boxes[:, 2:]
    is_ordered = (corners <= sizes).all(axis=1).mean() >= 0.99
    return bool(is_ordered and ((corners > NEAR_ONE * sizes).mean(axis=0) >= 0.25).all())
