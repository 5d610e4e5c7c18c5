"""Boxes and outlines as 16-bit steps from each image's top left corner."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import IGNORE_REGION, Table
from detmap.geometry.base import EXTENT, Geometry
from detmap.native import Flags, FloatGrid, Indices
from detmap.report.rows import Rows

STEPS_PER_PIXEL = 4
FEWEST_STEPS, MOST_STEPS = 2048, 16384  # along an image's longer side
LOWEST, HIGHEST = -8000, 24000  # so that a width still fits in 16 bits
UNLABELLED = -32768  # in place of a keypoint's coordinates
USUAL_ASPECT = (640, 480)
MARGIN = 0.05  # around the shapes of an image whose size is unknown

MAX_OUTLINES = 100_000
MAX_POINTS_PER_SHAPE = 2000
# Either takes about 3 MB. A mask's outline moves a pixel at a time, so it compresses better.
MAX_POINTS, MAX_MASK_POINTS = 800_000, 2_500_000

COCO_JOINTS = 17
COCO_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


class Frames(NamedTuple):
    """Each image's rectangle. All have the shape (images, 2)."""

    corner: FloatGrid  # in the data's coordinates
    scale: FloatGrid  # steps per unit of those
    size: np.ndarray  # in steps

    def steps(self, points: FloatGrid, image: Indices) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            steps = (points - self.corner.take(image, 0)) * self.scale.take(image, 0)
        steps[np.isnan(steps)] = 0
        return np.rint(steps.clip(LOWEST, HIGHEST, steps), steps).astype(np.int16)


def extents(table: Table) -> FloatGrid:
    return np.asarray(table.shapes[EXTENT]) if EXTENT in table.shapes else table.boxes_as("xyxy")


def make_frames(
    sizes: FloatGrid,
    picture_sizes: FloatGrid,
    tables: Sequence[Rows],
    are_nominal: bool,
    is_ground_plan: bool,
) -> Frames:
    """Size each image as the labels state, or else as its picture, or else as its shapes.

    Sizes that `are_nominal` scale the coordinates, and say nothing of the image's proportions.
    """
    corner = np.zeros_like(sizes)
    size = np.where(np.isnan(sizes), picture_sizes, sizes)
    if (unknown := np.isnan(size[:, 0]) | is_ground_plan).any():
        low, high = _bounds(tables, unknown)
        room = MARGIN * (high - low).max(axis=1, keepdims=True)
        room[room == 0] = 1
        corner[unknown], size[unknown] = low - room, high - low + 2 * room
    shape = np.where(np.isnan(picture_sizes), USUAL_ASPECT if are_nominal else size, picture_sizes)
    longer = shape.max(axis=1, keepdims=True)
    steps = np.clip(STEPS_PER_PIXEL * longer, FEWEST_STEPS, MOST_STEPS)
    size_in_steps = np.maximum(np.rint(shape / longer * steps), 1)
    scale = size_in_steps / size
    if is_ground_plan:  # its second coordinate runs up the screen
        corner[:, 1], scale[:, 1] = corner[:, 1] + size[:, 1], -scale[:, 1]
    return Frames(corner, scale, size_in_steps.astype(np.int16))


def _bounds(tables: Sequence[Rows], is_wanted: Flags) -> tuple[FloatGrid, FloatGrid]:
    """Give the corners around the shapes of each wanted image."""
    low, high = np.full((2, len(is_wanted)), np.inf), np.full((2, len(is_wanted)), -np.inf)
    for rows in tables:
        boxes = extents(rows.table)[rows.order]
        # A diverged model's box would shrink everything else to a dot.
        is_used = is_wanted[rows.image] & (np.abs(boxes) < 1e9).all(axis=1)
        is_used &= ~rows.table.flagged(IGNORE_REGION)[rows.order]  # KITTI puts those 1 km away
        image, boxes = rows.image[is_used], boxes[is_used]
        for axis in (0, 1):
            np.minimum.at(low[axis], image, boxes[:, axis])
            np.maximum.at(high[axis], image, boxes[:, 2 + axis])
    is_empty = ~(low <= high).all(axis=0)
    low[:, is_empty], high[:, is_empty] = 0, np.array(USUAL_ASPECT)[:, None]
    return low.T[is_wanted], high.T[is_wanted]


def box_columns(rows: Rows, frames: Frames) -> dict[str, np.ndarray]:
    boxes = extents(rows.table).take(rows.order, 0)
    first, last = frames.steps(boxes[:, :2], rows.image), frames.steps(boxes[:, 2:], rows.image)
    (x, y), (width, height) = np.minimum(first, last).T, np.abs(last - first).T
    return {"x": x, "y": y, "width": width, "height": height}


def outline_columns(
    tables: Sequence[Rows], urgency: Sequence[np.ndarray], frames: Frames, shape: Geometry
) -> list[dict[str, Any] | None]:
    """Give the outlines of as many rows as fit, those with the lowest `urgency` first."""
    if shape.is_box:
        return [None] * len(tables)
    which = np.repeat(np.arange(len(tables)), [len(each.order) for each in tables])
    row = np.concatenate([np.arange(len(each.order)) for each in tables])
    wanted = np.argsort(np.concatenate(urgency), kind="stable")[:MAX_OUTLINES]
    room = MAX_MASK_POINTS if shape.is_raster else MAX_POINTS
    drawn: list[dict[int, list[FloatGrid]]] = [{} for _ in tables]
    for index, place in zip(which[wanted].tolist(), row[wanted].tolist(), strict=True):
        rows = tables[index]
        rings = drawn[index][place] = _rings(shape, rows.table, int(rows.order[place]))
        if (room := room - sum(map(len, rings))) < 0:
            break
    return [_packed_rings(*each, frames) for each in zip(tables, drawn, strict=True)]


def _rings(shape: Geometry, table: Table, row: int) -> list[FloatGrid]:
    """Give a row's rings.

    A pose is one ring with a place for every keypoint, and NaN for the unlabelled.
    """
    if shape.is_pose:
        pose = np.asarray(table.shapes["keypoints"])[row]
        is_labelled = (pose[:, 2:] > 0) | (table.scores is not None)
        return [np.where(is_labelled, pose[:, :2], math.nan)]
    rings = shape.outlines(table, row)
    step = sum(map(len, rings)) // MAX_POINTS_PER_SHAPE + 1
    return [ring[::step] for ring in rings if len(ring) >= step]


def _packed_rings(rows: Rows, drawn: dict[int, list[FloatGrid]], frames: Frames) -> dict[str, Any]:
    """Pack rings as counts and differences, which compress far better than running totals."""
    places = sorted(drawn)
    rings = [ring for place in places for ring in drawn[place]]
    ring_counts = np.zeros(len(rows.order), np.int32)
    ring_counts[places] = [len(drawn[place]) for place in places]
    point_counts = np.array([len(ring) for ring in rings], np.int32)
    points = np.concatenate([np.empty((0, 2)), *rings])
    steps = frames.steps(points, rows.image.repeat(ring_counts).repeat(point_counts))
    steps[np.isnan(points)] = UNLABELLED
    moves = np.diff(steps, axis=0, prepend=np.zeros((1, 2), np.int16))
    return {"ringCounts": ring_counts, "pointCounts": point_counts, "moves": moves}


def skeleton(shape: Geometry, tables: Sequence[Rows]) -> list[Sequence[int]] | None:
    """Give the pairs of keypoints to join: COCO's for 17 points.

    None unless the shapes are poses.
    """
    if not shape.is_pose:
        return None
    if all(np.asarray(each.table.shapes["keypoints"]).shape[1] != COCO_JOINTS for each in tables):
        return []
    return [limb[at : at + 2] for limb in COCO_LIMBS for at in range(len(limb) - 1)]
