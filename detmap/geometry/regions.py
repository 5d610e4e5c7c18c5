"""What rotated boxes and polygons share: columns, stand-in boxes, and overlap from areas."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from detmap.data import Dataset, Origin, Table
from detmap.data.columns import Column, Ragged
from detmap.geometry.base import EXTENT
from detmap.geometry.records import with_missing_areas
from detmap.native import Flags, FloatGrid, Floats, Indices
from detmap.run import option
from detmap.utils import InputError, InputWarning

# Columns of `Table.shapes`
REGION_AREA = "region_area"  # the shape's own; `Table.area` is as the file states it
WKB = "wkb"  # shapely's geometries, as well-known binary

Notes: TypeAlias = list[InputWarning]


def prepare_sides(
    dataset: Dataset, columns_of: Callable[[Table, Origin, Notes], Mapping[str, Column]]
) -> Dataset:
    """Give both sides the working columns of a geometry, which hold `EXTENT` and `REGION_AREA`."""
    notes: Notes = []

    def prepared(table: Table, origin: Origin) -> Table:
        shapes = table.shapes if REGION_AREA in table.shapes else columns_of(table, origin, notes)
        extent, area = np.asarray(shapes[EXTENT]), np.asarray(shapes[REGION_AREA])
        table = replace(table, boxes=extent, box_format="xyxy", shapes=shapes)
        return with_missing_areas(table, area)

    return replace(
        dataset,
        objects=prepared(dataset.objects, dataset.object_origin),
        detections=prepared(dataset.detections, dataset.detection_origin),
        notes=(*dataset.notes, *notes),
    )


def ragged(table: Table, key: str) -> Ragged:
    """Give a column of bytes, with empty rows if the table lacks it."""
    column = table.shapes.get(key)
    if isinstance(column, Ragged):
        return column
    return Ragged(np.empty(0, np.uint8), np.zeros(len(table) + 1, np.int64))


def part_of(table: Table, origin: Origin, rows: np.ndarray) -> tuple[Table, Origin]:
    """Take some rows, with an origin that locates them in the source."""
    return table.take(rows), origin._replace(place=lambda row: origin.locate(int(rows[row])))


def upright_boxes(table: Table, origin: Origin, rows: np.ndarray, notes: Notes) -> FloatGrid:
    """Give the corners of the plain boxes that stand in for `rows`, which have no other shape."""
    boxes = replace(table, shapes={}).take(rows).boxes_as("xyxy")
    is_valid = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= boxes[:, :2]).all(axis=1)
    if not is_valid.all():
        raise InputError(
            f"{origin.locate(int(rows[is_valid.argmin()]))}: there is no shape, and no box with "
            "finite numbers and sides from 0 to stand in for it. Give the record its corners."
        )
    if len(rows) == len(table) > 0:
        message = (
            f"{origin.source} has only upright boxes, so they were scored as the shapes. Save the "
            'shapes too, in COCO under "obb" or "segmentation", or score boxes on both sides with '
            f"{option('iou_type', 'bbox')}."
        )
        notes.append(InputWarning("only-upright-boxes", message))
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]


def overlaps(
    shared: Floats, dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_detection_area: Flags
) -> Floats:
    """Give IoU, or intersection over the detection's area, from the area that each pair shares."""
    dt_area = np.asarray(dataset.detections.shapes[REGION_AREA])[dt_rows]
    gt_area = np.asarray(dataset.objects.shapes[REGION_AREA])[gt_rows]
    shared = np.minimum(shared, np.minimum(dt_area, gt_area))  # so that rounding never exceeds 1
    denominator = np.where(by_detection_area[gt_rows], dt_area, dt_area + gt_area - shared)
    return np.divide(shared, denominator, out=np.zeros(len(shared)), where=shared > 0)
