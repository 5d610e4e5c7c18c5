"""Rotated boxes, and any other quadrilaterals. Only unusual shapes need shapely."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data import Dataset, Origin, Table
from detmap.data.columns import Column, Ragged
from detmap.geometry import regions
from detmap.geometry.base import EXTENT, Geometry
from detmap.geometry.quadrilaterals import (
    ALL_FINITE,
    CORNERS,
    LARGEST_COORDINATE,
    Quads,
    clipping_scratch,
    measure_quads,
    place_corners,
    read_number_lists,
    shared_areas,
)
from detmap.geometry.regions import REGION_AREA, WKB, Notes, ragged
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints, chunk_ranges, parallel_map
from detmap.options import Options
from detmap.utils import InputError, InputWarning, as_array

BOX_KEYS = ("obb", "rbox")
UPRIGHT, CENTRED, CORNERED = 4, 5, 8  # how many numbers each form of box has
MAX_ANGLE = 2 * math.pi + 0.01  # a full turn, rounded up as a file might


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    return regions.prepare_sides(dataset, _columns)


def _columns(table: Table, origin: Origin, notes: Notes) -> Mapping[str, Column]:
    corners = _corners(table, origin, notes)
    quads = Quads(corners, np.empty(len(table)), np.empty(len(table), bool))
    extent = np.empty((len(table), 4))
    for row in parallel_map(
        lambda span: measure_quads(quads, extent, *span), chunk_ranges(len(table))
    ):
        if row != ALL_FINITE:
            raise InputError(
                f"{origin.locate(row)}: the rotated box is not finite, or is past the limit of "
                f"{LARGEST_COORDINATE:g}. NaN or Infinity usually means that the model diverged."
            )
    if not quads.is_convex.all():
        from detmap.geometry import polygons

        rows = np.flatnonzero(~quads.is_convex)
        quads.area[rows] = polygons.quad_areas(corners, rows, origin, notes)
    return {"corners": corners, "convex": quads.is_convex, REGION_AREA: quads.area, EXTENT: extent}


def _corners(table: Table, origin: Origin, notes: Notes) -> FloatGrid:
    """Each row's corners: from its rotated box, or else its region, or else its upright box."""
    corners, lengths = _stated_boxes(table, origin)
    _turn_into_corners(corners, np.flatnonzero(lengths == CENTRED), origin, notes)
    if lengths.all():
        return corners

    from detmap.geometry.masks.reading import read_drafts

    drafts, is_pending = read_drafts(table, origin), lengths == 0
    points, ring_starts, row_rings = drafts.rings
    firsts = ring_starts[row_rings]
    is_quad = is_pending & (np.diff(row_rings) == 1) & (np.diff(firsts) == CORNERS)
    if is_quad.all() and len(points) == CORNERS * len(table):
        return points.reshape(-1, CORNERED)
    rows = np.flatnonzero(is_quad)
    corners[rows] = Ragged(points, firsts).take(rows).values.reshape(-1, CORNERED)

    has_region = drafts.has_shape | (ragged(table, WKB).lengths > 0)
    if len(rows := np.flatnonzero(is_pending & has_region & ~is_quad)):
        from detmap.geometry import polygons

        corners[rows] = polygons.enclosing_quads(*regions.part_of(table, origin, rows))
    rows = np.flatnonzero(is_pending & ~has_region)
    corners[rows] = regions.upright_boxes(table, origin, rows, notes)
    return corners


def _stated_boxes(table: Table, origin: Origin) -> tuple[FloatGrid, Ints]:
    """Give a new (rows, 8) array that starts each row with its box's numbers, and their counts."""
    if "lengths" in table.shapes:
        return np.array(table.shapes["numbers"]), np.asarray(table.shapes["lengths"])
    numbers, lengths = np.empty((len(table), CORNERED)), np.zeros(len(table), np.int64)
    for key in BOX_KEYS:
        if (text := ragged(table, key)).starts[-1]:
            stated, counts = _read_boxes(text, key, origin)
            if lengths.any():
                known = lengths > 0
                stated[known], counts[known] = numbers[known], lengths[known]
            numbers, lengths = stated, counts
    return numbers, lengths


def _read_boxes(text: Ragged, key: str, origin: Origin) -> tuple[FloatGrid, Ints]:
    numbers, lengths = read_number_lists(text, CORNERED)
    if (is_wrong := (lengths != 0) & (lengths != CENTRED) & (lengths != CORNERED)).any():
        row = int(is_wrong.argmax())
        raise InputError(
            f'{origin.locate(row)}: "{key}" must be five numbers (cx, cy, w, h, angle) or eight '
            f"(x1, y1, ..., x4, y4), all finite, but is "
            f"{text[row][:80].tobytes().decode(errors='replace')!r}"
        )
    return numbers, lengths


def _turn_into_corners(boxes: FloatGrid, rows: Ints, origin: Origin, notes: Notes) -> None:
    """Rewrite the rows that hold a centre, a size and an angle."""
    widths, heights, angles = (boxes[:, column].take(rows) for column in (2, 3, 4))
    if (is_negative := (widths < 0) | (heights < 0)).any():
        raise InputError(
            f"{origin.locate(int(rows[is_negative.argmax()]))}: the width or height is negative. "
            "A rotated box's five numbers are cx, cy, w, h and the angle."
        )
    if (is_large := np.abs(angles) > MAX_ANGLE).any():
        message = (
            f"{origin.locate(int(rows[is_large.argmax()]))}: the angle is more than a full turn "
            f"({np.count_nonzero(is_large):,} in all). Angles were read as radians, clockwise. "
            "If they are degrees, convert them."
        )
        notes.append(InputWarning("angles-look-like-degrees", message))

    def place(span: tuple[int, int]) -> None:
        part = slice(*span)
        with np.errstate(invalid="ignore"):  # an infinite angle is refused with the corners
            place_corners(boxes, rows[part], np.cos(angles[part]), np.sin(angles[part]))

    parallel_map(place, chunk_ranges(len(rows)))


def _quads(table: Table) -> Quads:
    return Quads(*(np.asarray(table.shapes[key]) for key in ("corners", REGION_AREA, "convex")))


def measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    dt, gt = _quads(dataset.detections), _quads(dataset.objects)
    shared = np.empty(len(dt_rows))
    shared_areas(dt, dt_rows, gt, gt_rows, clipping_scratch(), shared)
    overlaps = regions.overlaps(shared, dataset, dt_rows, gt_rows, by_area)
    if len(concave := np.flatnonzero(np.isnan(shared))):
        from detmap.geometry.polygons import quads_of, swept_overlaps

        pairs = dt_rows[concave], gt_rows[concave]
        overlaps[concave] = swept_overlaps(quads_of, dataset, *pairs, by_area)
    return overlaps


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    return [table.shapes["corners"][row].reshape(-1, 2)]


def _from_arrays(record: Mapping[str, Any], place: str) -> Mapping[str, Column]:
    count = len(record["labels"])
    boxes = as_array(record.get("boxes", ()), f"{place}, boxes")
    numbers, lengths = np.zeros((count, CORNERED)), np.zeros(count, np.int64)
    if boxes.shape in ((count, CENTRED), (count, CORNERED), (count, CORNERS, 2)):
        lengths[:] = length = math.prod(boxes.shape[1:])
        numbers[:, :length] = boxes.reshape(count, length)
    elif boxes.shape != (count, UPRIGHT) and (boxes.size or count):
        raise InputError(
            f"{place}: expected boxes of shape ({count}, 5) for cx, cy, w, h and angle, or "
            f"({count}, 8) or ({count}, 4, 2) for corners; got {boxes.shape}"
        )
    return {"numbers": numbers, "lengths": lengths}


GEOMETRY = Geometry(
    prepare=_prepare,
    outlines=_outlines,
    measure=measure,
    coco_keys=(*BOX_KEYS, "segmentation"),
    from_arrays=_from_arrays,
)
