"""Outlines, for readers whose records are more than boxes."""

from collections.abc import Mapping

import numpy as np

from detmap.data.columns import Column, Ragged, offsets
from detmap.data.options import Options
from detmap.geometry import geometry
from detmap.native import FloatGrid, Ints, kernel
from detmap.utils import InputError

CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
ELLIPSE_POINTS = 64


def rings(points: np.ndarray) -> Ragged:
    """(rows, points, 2) as outlines."""
    rows, count, _ = points.shape
    return Ragged(np.ascontiguousarray(points).reshape(-1, 2), offsets(np.full(rows, count)))


def no_outlines(rows: int) -> Ragged:
    return rings(np.empty((rows, 0, 2)))


def rotated_corners(boxes: FloatGrid) -> np.ndarray:
    """The corners (rows, 4, 2) of cx, cy, w, h and an angle in radians, clockwise on screen."""
    along, across = (CORNER_SIGNS * boxes[:, None, 2:4] / 2).transpose(2, 0, 1)
    with np.errstate(invalid="ignore"):
        cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
        turned = np.stack([along * cos - across * sin, along * sin + across * cos], axis=2)
        return turned + boxes[:, None, :2]


def ellipse(x: float, y: float, half_width: float, half_height: float, angle: float) -> list[float]:
    """Points around an ellipse that is turned as in `rotated_corners`, as x, y, x, y and so on."""
    steps = np.arange(ELLIPSE_POINTS) * (2 * np.pi / ELLIPSE_POINTS)
    along, across = half_width * np.cos(steps), half_height * np.sin(steps)
    cos, sin = np.cos(angle), np.sin(angle)
    points = np.column_stack([x + along * cos - across * sin, y + along * sin + across * cos])
    return points.ravel().tolist()


def extents(outlines: Ragged) -> FloatGrid:
    """x1, y1, x2, y2 around each outline, and NaN for an empty one."""
    boxes = np.empty((len(outlines), 4))
    _enclose(np.ascontiguousarray(outlines.values, float).reshape(-1, 2), outlines.starts, boxes)
    return boxes


@kernel
def _enclose(points: FloatGrid, starts: Ints, boxes: FloatGrid) -> None:
    for row in range(len(boxes)):
        for axis in range(2):
            low, high, is_undefined = np.inf, -np.inf, starts[row] == starts[row + 1]
            for point in range(starts[row], starts[row + 1]):
                value = points[point, axis]
                low, high = min(low, value), max(high, value)
                is_undefined |= np.isnan(value)
            boxes[row, axis] = np.nan if is_undefined else low
            boxes[row, axis + 2] = np.nan if is_undefined else high


def outline_shapes(outlines: Ragged, options: Options, source: str) -> Mapping[str, Column]:
    """`Table.shapes` for a format that has outlines and no keypoints."""
    scored = geometry(options.protocol.iou_type)
    if scored.is_pose:
        raise InputError(f"{source} has no keypoints. They are read from COCO and YOLO pose files.")
    return {} if scored.is_box else {"outline": outlines}
