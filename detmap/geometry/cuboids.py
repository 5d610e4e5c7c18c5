"""3D boxes that stand upright: their overlap from above (`bev`) and by volume (`3d`).

A box is x, y, z, length, width, height and yaw. The axes are right-handed with z up, and x, y, z
is the box's centre. Its length lies along the yaw, in radians anticlockwise from the x axis.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data import Dataset, Origin, Table
from detmap.data.columns import Column
from detmap.geometry.base import CUBOID, EXTENT, Geometry
from detmap.geometry.quadrilaterals import (
    CORNERS,
    Quads,
    clipping_scratch,
    place_corners,
    read_number_lists,
    shared_areas,
)
from detmap.geometry.records import with_missing_areas
from detmap.geometry.regions import Notes, ragged
from detmap.geometry.rotated import MAX_ANGLE
from detmap.native import Flags, FloatGrid, Floats, Indices, chunk_ranges, parallel_map
from detmap.options import Options
from detmap.utils import InputError, InputWarning, as_array

X, Y, Z, LENGTH, WIDTH, HEIGHT, YAW, NUMBER_COUNT = range(8)
WITH_VELOCITY = NUMBER_COUNT + 2  # as lidar detectors give them; the last two are not used
LAYOUT = "x, y, z, length, width, height, yaw"
COCO_KEY = "bbox3d"
LARGEST_NUMBER = 1e50  # so that volumes, and the products that clipping takes, stay finite


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    notes: Notes = []
    return replace(
        dataset,
        objects=_prepared(dataset.objects, dataset.object_origin, notes),
        detections=_prepared(dataset.detections, dataset.detection_origin, notes),
        in_pixels=False,
        notes=(*dataset.notes, *notes),
    )


def _prepared(table: Table, origin: Origin, notes: Notes) -> Table:
    boxes = _stated_boxes(table, origin)
    extent = np.empty((len(table), 4))

    def measure(span: tuple[int, int]) -> None:
        part = boxes[slice(*span)]
        _require_valid(part, span[0], origin)
        cosine, sine = np.abs(np.cos(part[:, YAW])), np.abs(np.sin(part[:, YAW]))
        for axis, (along, across) in ((X, (cosine, sine)), (Y, (sine, cosine))):
            reach = (part[:, LENGTH] * along + part[:, WIDTH] * across) / 2
            extent[slice(*span), axis] = part[:, axis] - reach
            extent[slice(*span), axis + 2] = part[:, axis] + reach

    parallel_map(measure, chunk_ranges(len(table)))
    is_large = np.abs(boxes[:, YAW]) > 2 * MAX_ANGLE  # decoders add up to a turn to an angle
    if is_large.any():
        message = (
            f"{origin.locate(int(is_large.argmax()))}: the yaw is more than two full turns "
            f"({np.count_nonzero(is_large):,} in all). Yaws were read as radians. "
            "If they are degrees, convert them."
        )
        notes.append(InputWarning("angles-look-like-degrees", message))
    shapes = {key: column for key, column in table.shapes.items() if key != COCO_KEY}
    shapes |= {CUBOID: boxes, EXTENT: extent}
    area = boxes[:, LENGTH] * boxes[:, WIDTH]
    return with_missing_areas(replace(table, boxes=extent, box_format="xyxy", shapes=shapes), area)


def _stated_boxes(table: Table, origin: Origin) -> FloatGrid:
    if CUBOID in table.shapes:
        return np.asarray(table.shapes[CUBOID])
    text = ragged(table, COCO_KEY)
    if len(table) and not text.starts[-1]:
        raise InputError(
            f"{origin.source} has no 3D boxes. They are read from KITTI's and nuScenes' files, "
            f'from "{COCO_KEY}" in COCO records, and from tables and arrays, as {LAYOUT}.'
        )
    numbers, counts = read_number_lists(text, WITH_VELOCITY)
    if (is_wrong := (counts != NUMBER_COUNT) & (counts != WITH_VELOCITY)).any():
        row = int(is_wrong.argmax())
        found = text[row][:80].tobytes().decode(errors="replace")
        raise InputError(
            f'{origin.locate(row)}: "{COCO_KEY}" must be seven finite numbers ({LAYOUT}), '
            f"but is {repr(found) if found else 'missing'}"
        )
    return np.ascontiguousarray(numbers[:, :NUMBER_COUNT])


def _require_valid(boxes: FloatGrid, first_row: int, origin: Origin) -> None:
    if not (is_finite := np.abs(boxes) <= LARGEST_NUMBER).all():
        raise InputError(
            f"{origin.locate(first_row + int(is_finite.all(axis=1).argmin()))}: the 3D box is "
            f"missing, not finite, or past the limit of {LARGEST_NUMBER:g}. NaN or Infinity "
            "usually means that the model diverged."
        )
    if (is_negative := boxes[:, LENGTH:YAW] < 0).any():
        raise InputError(
            f"{origin.locate(first_row + int(is_negative.any(axis=1).argmax()))}: the length, "
            f"width or height is negative. A 3D box's seven numbers are {LAYOUT}."
        )


def _footprints(boxes: FloatGrid) -> Quads:
    """Give the boxes as seen from above.

    This is done per batch of pairs, since corners would double the memory of every row.
    """
    corners = np.empty((len(boxes), 2 * CORNERS))
    corners[:, :4] = boxes[:, [X, Y, LENGTH, WIDTH]]
    rows = np.arange(len(boxes), dtype=np.int64)
    place_corners(corners, rows, np.cos(boxes[:, YAW]), np.sin(boxes[:, YAW]))
    return Quads(corners, boxes[:, LENGTH] * boxes[:, WIDTH], np.ones(len(boxes), bool))


def _measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    dt = np.asarray(dataset.detections.shapes[CUBOID]).take(dt_rows, axis=0)
    gt = np.asarray(dataset.objects.shapes[CUBOID]).take(gt_rows, axis=0)
    # About the object's centre, so that map coordinates cost no precision.
    dt[:, :LENGTH] -= gt[:, :LENGTH]
    gt[:, :LENGTH] = 0
    dt_quads, gt_quads = _footprints(dt), _footprints(gt)
    pairs, shared = np.arange(len(dt), dtype=np.int32), np.empty(len(dt))
    shared_areas(dt_quads, pairs, gt_quads, pairs, clipping_scratch(), shared)
    dt_size, gt_size = dt_quads.area, gt_quads.area
    if dataset.iou_type == "3d":
        top = np.minimum(dt[:, Z] + dt[:, HEIGHT] / 2, gt[:, HEIGHT] / 2)
        bottom = np.maximum(dt[:, Z] - dt[:, HEIGHT] / 2, -gt[:, HEIGHT] / 2)
        shared *= np.maximum(top - bottom, 0)
        dt_size, gt_size = dt_size * dt[:, HEIGHT], gt_size * gt[:, HEIGHT]
    shared = np.minimum(shared, np.minimum(dt_size, gt_size))  # so that rounding never exceeds 1
    whole = np.where(by_area[gt_rows], dt_size, dt_size + gt_size - shared)
    return np.divide(shared, whole, out=np.zeros(len(shared)), where=shared > 0)


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    return [_footprints(np.asarray(table.shapes[CUBOID])[[row]]).corners.reshape(-1, 2)]


def _from_arrays(record: Mapping[str, Any], place: str) -> Mapping[str, Column]:
    count = len(record["labels"])
    key = "boxes_3d" if "boxes_3d" in record else "boxes"
    boxes = as_array(record.get(key, ()), f"{place}, {key}")
    if boxes.size == count == 0:
        return {CUBOID: np.empty((0, NUMBER_COUNT))}
    if boxes.shape not in ((count, NUMBER_COUNT), (count, WITH_VELOCITY)):
        raise InputError(
            f"{place}: expected {key} of shape ({count}, 7) for {LAYOUT}; got {boxes.shape}"
        )
    return {CUBOID: boxes[:, :NUMBER_COUNT].astype(np.float64, order="C")}


GEOMETRY = Geometry(
    prepare=_prepare,
    outlines=_outlines,
    measure=_measure,
    coco_keys=(COCO_KEY,),
    from_arrays=_from_arrays,
    is_ground_plan=True,
)
