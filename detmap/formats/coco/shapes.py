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
# Where else tools keep a rotated box, and the keys of an angle beside a box of four numbers.
OTHER_BOX_KEYS = (
    *("bbox", "poly", "polygon", "rbbox", "rotated_bbox", "rotated_box", "corners"),
    *("points", "quad"),
)
OTHER_ROTATED_KEYS = (*OTHER_BOX_KEYS, "angle", "theta", "rotation", "bbox_mode")
ROTATION = re.compile(rb'"rotation"\s*:\s*"?(-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)')


def with_derived_boxes(
    table: Table, texts: Mapping[str, Ragged], origin: Origin
) -> tuple[Table, tuple[InputWarning, ...]]:
    """Give results the boxes around their shapes, and warn of it."""
    from detmap.geometry.keypoints import boxes_of_keypoints
    from detmap.geometry.masks import boxes_of_masks

    key = next((key for key in SHAPE_KEYS if is_stated(texts[key], 0)), None)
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


def is_stated(text: Column, row: int) -> bool:
    return text[row].tobytes() not in (b"", b"null", b"[]")


def rotated_extents(table: Table, origin: Origin) -> FloatGrid:
    """Give x1, y1, x2, y2 around each row's rotated box, or its own box where it has none."""
    boxes = table.boxes_as("xyxy").copy()
    for text in (table.shapes[key] for key in ROTATED_KEYS if key in table.shapes):
        missing = np.flatnonzero(np.isnan(boxes[:, 0])).tolist()
        rows = [row for row in missing if is_stated(text, row)]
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


def other_rotated_boxes(
    texts: Mapping[str, Ragged], origin: Origin, has_outlines: bool
) -> tuple[str | None, Ragged, tuple[InputWarning, ...]]:
    """Find rotated boxes under another key than "obb". Give the key, and "obb" as it would be.

    Only "bbox" itself takes the place of outlines.
    """
    no_boxes = Ragged(np.empty(0, np.uint8), np.zeros(len(texts["bbox"]) + 1, np.int64))
    for key in OTHER_BOX_KEYS[:1] if has_outlines else OTHER_BOX_KEYS:
        count = texts[key][0].tobytes().count(b",") + 1
        if count == 8 and texts[key][0].tobytes().count(b"[") > 1:  # four points
            flat = (
                texts[key][row].tobytes().translate(None, b"[]") for row in range(len(no_boxes))
            )
            return key, Ragged.from_rows([b"[%b]" % each for each in flat], np.uint8), ()
        if count == 8:
            return key, texts[key], ()
        if count == 5:
            return key, *_in_radians(texts, key, origin)
    angles = [key for key in ("angle", "theta", "rotation") if texts[key].starts[-1]]
    if angles and not has_outlines:
        raise InputError(
            f'{origin.source} has "{angles[0]}" beside "bbox", and tools differ in what the two '
            'mean. Write each rotated box as "obb": [cx, cy, w, h, radians], clockwise.'
        )
    return None, no_boxes, ()


def _in_radians(
    texts: Mapping[str, Ragged], key: str, origin: Origin
) -> tuple[Ragged, tuple[InputWarning, ...]]:
    """Read an angle as detectron2's, in degrees anticlockwise, or else as MMRotate's radians."""
    from detmap.geometry.quadrilaterals import read_number_lists

    numbers, lengths = read_number_lists(texts[key], 8)
    angles = np.abs(numbers[lengths == 5, 4])
    are_degrees = (angles > 2 * math.pi + 0.01).any() or texts["bbox_mode"].starts[-1]
    if key != "bbox" or (lengths != 5).any():
        return texts[key], ()
    if are_degrees:
        numbers[:, 4] = -np.radians(numbers[:, 4] % 360)
        return Ragged.from_rows(
            [json.dumps(row).encode() for row in numbers[:, :5].tolist()], np.uint8
        ), ()
    message = (
        f'{origin.source}: the fifth number of "bbox" was read as radians, clockwise, as MMRotate '
        "writes it. It may also be a few degrees anticlockwise, as detectron2 writes it."
    )
    # Radians end at a right or a straight angle, where small angles in degrees would just thin out.
    ends = np.array([0.25, 0.5, 0.75, 1, 2]) * math.pi
    is_clear = (
        not angles.any() or ((0.9 * ends < angles.max()) & (angles.max() < ends + 0.01)).any()
    )
    return texts[key], () if is_clear else (InputWarning("assumed-radians", message),)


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
        has_outline = is_stated(table.shapes["segmentation"], row)
        if not texts[row] and (row in degrees_of or not has_outline):
            texts[row] = json.dumps([*box, math.radians(degrees_of.get(row, 0) % 360)]).encode()
    return replace(table, shapes={**table.shapes, "obb": Ragged.from_rows(texts, np.uint8)}), ()
