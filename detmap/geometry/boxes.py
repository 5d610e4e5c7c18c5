"""Upright boxes: their overlap, in each reference's arithmetic."""

from typing import NamedTuple

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import NOT_FINITE_BOX, Dataset, Origin, Table
from detmap.geometry import Geometry
from detmap.native import FloatGrid, Floats, helper
from detmap.utils.exceptions import InputError


class Arithmetic(NamedTuple):
    """How a reference tool computes IoU, down to its rounding."""

    corners: bool  # boxes are xyxy rather than xywh
    padding: float  # added to each side
    union_epsilon: float
    float32: bool


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    area: float


@helper
def _rounded(value: float, arithmetic: Arithmetic) -> float:
    """Rounding after each float64 operation gives exactly the float32 operation."""
    return float(np.float64(np.float32(value))) if arithmetic.float32 else value


@helper
def sides(numbers: Floats, row: int, corners: bool) -> tuple[float, float]:
    """From boxes in one flat array, whose fixed stride lets LLVM vectorise a loop over them."""
    third, fourth = numbers[4 * row + 2], numbers[4 * row + 3]
    if corners:
        return third - numbers[4 * row], fourth - numbers[4 * row + 1]
    return third, fourth


@helper
def load_box(boxes: FloatGrid, row: int, arithmetic: Arithmetic) -> Box:
    left, top = _rounded(boxes[row, 0], arithmetic), _rounded(boxes[row, 1], arithmetic)
    third, fourth = _rounded(boxes[row, 2], arithmetic), _rounded(boxes[row, 3], arithmetic)
    if arithmetic.corners:
        right, bottom, width, height = third, fourth, third - left, fourth - top
    else:
        right, bottom, width, height = left + third, top + fourth, third, fourth
    return Box(left, top, right, bottom, _area(width, height, arithmetic))


@helper
def _area(width: float, height: float, arithmetic: Arithmetic) -> float:
    padded_width = _rounded(width + arithmetic.padding, arithmetic)
    return _rounded(padded_width * _rounded(height + arithmetic.padding, arithmetic), arithmetic)


@helper
def _intersection_sides(box: Box, other: Box) -> tuple[float, float]:
    width = min(box.right, other.right) - max(box.left, other.left)
    return width, min(box.bottom, other.bottom) - max(box.top, other.top)


@helper
def boxes_meet(box: Box, other: Box, padding: float) -> bool:
    width, height = _intersection_sides(box, other)
    return (width > -padding) & (height > -padding)


@helper
def box_overlap(dt: Box, gt: Box, by_area: bool, arithmetic: Arithmetic) -> float:
    """IoU, or with `by_area` the intersection over the detection's area."""
    if not boxes_meet(dt, gt, arithmetic.padding):
        return 0.0
    width, height = _intersection_sides(dt, gt)
    intersection = _area(width, height, arithmetic)
    union = _rounded(_rounded(dt.area + gt.area, arithmetic) - intersection, arithmetic)
    divisor = dt.area if by_area else union
    epsilon = _rounded(arithmetic.union_epsilon, arithmetic)
    return _rounded(intersection / _rounded(divisor + epsilon, arithmetic), arithmetic)


def require_finite_boxes(table: Table, origin: Origin) -> None:
    if table.oddities & NOT_FINITE_BOX:
        row = int(np.isfinite(table.boxes).all(axis=1).argmin())
        raise InputError(
            f"{origin.locate(row)}: the bbox is missing or not finite "
            f"({table.boxes[row].tolist()}). Give every record four finite numbers; "
            "NaN or Infinity usually means that the model diverged."
        )


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    require_finite_boxes(dataset.objects, dataset.object_origin)
    require_finite_boxes(dataset.detections, dataset.detection_origin)
    return dataset


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    left, top, right, bottom = table.take(np.array([row])).boxes_as("xyxy")[0]
    return [np.array([[left, top], [right, top], [right, bottom], [left, bottom]])]


GEOMETRY = Geometry(_prepare, _outlines)
