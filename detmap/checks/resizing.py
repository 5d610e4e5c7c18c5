"""Detections that were left in the pixels of the network's input."""

import functools
from dataclasses import replace

import numpy as np

from detmap.checks.evidence import Evidence, Hypothesis
from detmap.data.tables import Dataset, Table, convert_boxes
from detmap.native import FloatGrid, Floats

RESIZED = "boxes-look-resized"
USUAL_SIDES = (224, 256, 300, 320, 384, 416, 448, 512, 608, 640, 768, 800, 896, 960, 1024, 1280)
OVERHANG = 1.05
SHIFTS = (0.25, -0.25)  # as shares of a box's size


def resizings(evidence: Evidence) -> list[Hypothesis]:
    """The usual ways to fit an image in a square, for the likeliest squares."""
    unfiltered, table, origin = evidence.unfiltered, evidence.dt.table, evidence.dt.origin
    sizes = unfiltered.images.sizes
    if sizes is None or not unfiltered.in_pixels or np.isnan(sizes).any():
        return []
    if not len(table) or not len(unfiltered.objects):
        return []
    # The boxes reach the square's edge, or else go as far in it as the objects do in their images.
    reach = _reach(evidence, table, np.ones(len(sizes)))
    share = _reach(evidence, unfiltered.objects, sizes.max(axis=1))
    sides = [each for each in USUAL_SIDES if reach <= each * OVERHANG]
    likeliest = sides[:1] + sorted(sides, key=lambda each: abs(each * share - reach))[:1]
    hypotheses = []
    for side in dict.fromkeys(likeliest):
        uniform, unpadded = side / sizes.max(axis=1, keepdims=True), np.zeros_like(sizes)
        ways = {
            f"stretched to {side} x {side}": (side / sizes, unpadded),
            f"scaled to a longer side of {side}": (uniform, unpadded),
            f"letterboxed to {side} x {side}": (uniform, (side - sizes * uniform) / 2),
        }
        hypotheses += [
            Hypothesis(
                RESIZED,
                f"The boxes of {origin.source} seem to be those of images {way}",
                "mapped back to the original images,",
                functools.partial(_restored, np.broadcast_to(scale, sizes.shape), padding),
            )
            for way, (scale, padding) in ways.items()
        ]
    return hypotheses


def shift_explains(evidence: Evidence, resized_map: float) -> bool:
    """A slight scaling also helps a detector whose boxes are all off by a share of their size."""
    unfiltered = evidence.unfiltered
    boxes = unfiltered.detections.boxes_as("xywh")
    sizes = np.column_stack([boxes[:, 2:], np.zeros((len(boxes), 2))])
    tables = (
        replace(unfiltered.detections, boxes=boxes + shift * sizes, box_format="xywh")
        for shift in SHIFTS
    )
    return any(
        evidence.rescore(replace(unfiltered, detections=table)).summary.map >= resized_map
        for table in tables
    )


def _reach(evidence: Evidence, table: Table, units: Floats) -> float:
    """How far right or down all but a few boxes go, in each image's unit."""
    corners = convert_boxes(evidence.sample(table.boxes), table.box_format, "xyxy")
    furthest = corners[:, 2:].max(axis=1) / units[evidence.sample(table.image)]
    return float(np.sort(furthest)[len(furthest) * 99 // 100])


def _restored(scale: FloatGrid, padding: FloatGrid, dataset: Dataset) -> Dataset:
    table = dataset.detections
    scale, padding = (np.tile(each, 2)[table.image] for each in (scale, padding))
    boxes = (table.boxes_as("xyxy") - padding) / scale
    return replace(dataset, detections=replace(table, boxes=boxes, box_format="xyxy"))
