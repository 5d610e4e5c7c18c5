"""COCO records whose shape is not in their "bbox": masks, keypoints and rotated boxes."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from detmap.data import Origin, Table
from detmap.data.columns import Column, Ragged
from detmap.formats.outlines import rotated_corners
from detmap.native import FloatGrid
from detmap.run import option
from detmap.utils import InputError, InputWarning

ROTATED_KEYS = ("obb", "rbox", "poly")
SHAPE_KEYS = ("segmentation", "keypoints", *ROTATED_KEYS)
ROTATION = re.compile(rb'"rotation"\s*:\s*"?(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)')


def with_derived_boxes(
    table: Table, texts: Mapping[str, Ragged], origin: Origin
) -> tuple[Table, tuple[InputWarning, ...]]:
    """Give results the boxes around their shapes, and warn of it."""
    from detmap.geometry.keypoints import boxes_of_keypoints
    from detmap.geometry.masks import boxes_of_masks

    key = next((key for key in SHAPE_KEYS if _is_stated(texts[key], 0)), None)
    if key is None:
        return table, ()
    table = replace(table, shapes={key: texts[key]})
    if key in ROTATED_KEYS:
        boxes, what, iou_type = rotated_extents(table, origin), "rotated boxes", "obb"
        table = replace(table, boxes=boxes, box_format="xyxy", shapes={})
    elif key == "keypoints":
        table, what, iou_type = boxes_of_keypoints(table, origin), "keypoints", "keypoints"
    else:
        table, what, iou_type = boxes_of_masks(table, origin), "masks", "segm"
    message = (
        f"{origin.source}: the detections have {what} and no bbox, and were scored by the upright "
        f"boxes around them. To score the {what}, give {option('iou_type', iou_type)}. To confirm "
        f"boxes, give {option('iou_type', 'bbox')}."
    )
    return table, (InputWarning("shapes-scored-as-boxes", message),)


def _is_stated(text: Column, row: int) -> bool:
    return text[row].tobytes() not in (b"", b"null", b"[]")


def rotated_extents(table: Table, origin: Origin) -> FloatGrid:
    """Give x1, y1, x2, y2 around each row's rotated box, or its own box where it has none."""
    boxes = table.boxes_as("xyxy").copy()
    for text in (table.shapes[key] for key in ROTATED_KEYS if key in table.shapes):
        missing = np.flatnonzero(np.isnan(boxes[:, 0])).tolist()
        rows = [row for row in missing if _is_stated(text, row)]
        corners = np.empty((len(rows), 4, 2))
        for number, row in enumerate(rows):
            try:
                numbers = np.array(json.loads(text[row].tobytes()), float).reshape(1, -1)
                is_centred = numbers.size == 5
                corners[number] = (rotated_corners(numbers) if is_centred else numbers).reshape(
                    4, 2
                )
            except (ValueError, TypeError, OverflowError):
                raise InputError(
                    f"{origin.locate(table.position_of(row))}: a rotated box is five numbers (cx, "
                    "cy, w, h, angle) or eight (x1, y1, ..., x4, y4)"
                ) from None
        boxes[rows] = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return boxes


def with_cvat_rotations(
    table: Table, attributes: Ragged, origin: Origin
) -> tuple[Table, tuple[InputWarning, ...]]:
    """Add rotated boxes from CVAT's export, which has them unturned, with degrees in "attributes".

    They are applied where rotated boxes are scored. Elsewhere the box is as pycocotools reads it.
    """
    matches = ROTATION.finditer(attributes.values.tobytes())
    turns = [(match.start(), degrees) for match in matches if (degrees := float(match[1])) % 180]
    if not turns:
        return table, ()
    starts, angles = zip(*turns, strict=True)
    degrees_of = dict(zip(attributes.starts.searchsorted(starts, "right") - 1, angles, strict=True))
    if (stated := table.shapes.get("obb")) is None:
        message = (
            f"{origin.locate(int(min(degrees_of)))}: the box has a rotation among its attributes "
            f"({len(degrees_of):,} do), and was scored unturned, as pycocotools would. To turn "
            f"it, give {option('iou_type', 'obb')}, or export the labels as CVAT's XML."
        )
        return table, (InputWarning("rotation-not-applied", message),)
    texts = [stated[row].tobytes() for row in range(len(table))]
    for row, box in enumerate(table.boxes_as("cxcywh").tolist()):
        has_outline = _is_stated(table.shapes["segmentation"], row)
        if not texts[row] and (row in degrees_of or not has_outline):
            texts[row] = json.dumps([*box, math.radians(degrees_of.get(row, 0) % 360)]).encode()
    return replace(table, shapes={**table.shapes, "obb": Ragged.from_rows(texts, np.uint8)}), ()
