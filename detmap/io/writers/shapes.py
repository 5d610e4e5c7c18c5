"""Find every shape that a source holds beside its boxes, as the values of COCO's records.

A reader fills only the columns of the geometry that is scored, so the source is read again for
each other kind.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Table
from detmap.data.columns import Ragged
from detmap.geometry import CUBOID, geometry
from detmap.geometry.regions import WKB, ragged
from detmap.geometry.rotated import BOX_KEYS
from detmap.io.writers.rings import joined

ReadAs = Callable[[str], Table | None]  # the rows under a geometry, if the source can be read so


class Shapes(NamedTuple):
    """A value per row, with None for a row that has none. A kind that no row has is None."""

    masks: Sequence[Any] | None = None  # COCO's polygons or RLE
    keypoints: list[Any] | None = None  # x, y and visibility, flat
    keypoint_counts: list[float] | None = None  # as the source states them; NaN where it does not
    cuboids: list[Any] | None = None  # x, y, z, length, width, height and yaw
    has_rotated_boxes: bool = False  # under keys of their own, in COCO's records


def find_shapes(table: Table, iou_type: str, read_as: ReadAs, is_coco: bool) -> Shapes:
    """`table` is prepared for `iou_type`, the geometry that the caller asked for."""
    masks: Sequence[Any]
    if iou_type == "obb":
        masks = [[corners] for corners in np.asarray(table.shapes["corners"]).tolist()]
    else:
        masks = _masks(read_as("polygon")) if iou_type == "polygon" else []
        masks = masks or _masks(read_as("segm")) or _masks(read_as("polygon"))
    poses = read_as("keypoints")
    counts = poses.shapes.get("num_keypoints") if poses else None
    solids = table if geometry(iou_type).is_ground_plan else read_as("3d")
    rotated = read_as("obb") if is_coco and iou_type != "obb" else None
    return Shapes(
        masks=masks or None,
        keypoints=_rows(poses, "keypoints"),
        keypoint_counts=None if counts is None else np.asarray(counts).tolist(),
        cuboids=_rows(solids, CUBOID) or _rows(solids, "bbox3d"),
        has_rotated_boxes=any(any(_stated(rotated, key)) for key in BOX_KEYS),
    )


def _masks(table: Table | None) -> Sequence[Any]:
    masks = coco_masks(table) if table else []
    return masks if any(masks) else []


def coco_masks(table: Table) -> Sequence[Any]:
    """Each row's polygons or RLE, or None if it has no mask."""
    shapes, rows = table.shapes, range(len(table))
    if "segmentation" in shapes:
        return _stated(table, "segmentation") or [None] * len(table)
    if "rle" in shapes:
        sizes, counts = shapes["size"], shapes["rle"]
        return [
            {"size": sizes[row].tolist(), "counts": counts[row].tobytes().decode()} for row in rows
        ]
    outlines, blobs = ragged(table, "outline"), ragged(table, WKB)
    if not outlines.starts[-1] and not blobs.starts[-1]:
        return [None] * len(table)
    masks = []
    for row, (x1, y1, x2, y2) in enumerate(table.boxes_as("xyxy").tolist()):
        rings = _parts(blobs[row].tobytes()) if len(blobs[row]) else [outlines[row]]
        # A box among outlines is scored as a rectangle.
        rectangle = [] if len(blobs[row]) else [[x1, y1, x1, y2, x2, y2, x2, y1]]
        masks.append([ring.ravel().tolist() for ring in rings if len(ring)] or rectangle)
    return masks


def _parts(blob: bytes) -> list[np.ndarray]:
    from detmap.geometry.polygons import oriented_parts

    return [joined(rings) for rings in oriented_parts(blob)]


def coco_keypoints(table: Table) -> list[list[float]]:
    """Each row's x, y and visibility of each point, as one list. Empty if it has no points."""
    return [each or [] for each in _rows(table, "keypoints") or [None] * len(table)]


def _rows(table: Table | None, key: str) -> list[Any] | None:
    rows = [np.ravel(each).tolist() if each else None for each in _stated(table, key)]
    return rows if any(rows) else None


def _stated(table: Table | None, key: str) -> Sequence[Any]:
    """A column of shapes as Python values, or nothing if no row has one."""
    if not table or (column := table.shapes.get(key)) is None:
        return ()
    if isinstance(column, Ragged):
        return _Decoded(column) if column.lengths.any() else ()
    return column.tolist()


class _Decoded(Sequence[Any]):
    """Rows of JSON text, decoded on demand: most writers only ask whether any row has a shape."""

    def __init__(self, texts: Ragged) -> None:
        self._texts = texts

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, row: Any) -> Any:
        return json.loads(self._texts[row].tobytes() or b"null")
