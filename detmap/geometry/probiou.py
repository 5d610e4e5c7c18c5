"""ProbIoU, by which Ultralytics matches rotated boxes: the likeness of two Gaussians."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from detmap.data import Dataset, Table
from detmap.geometry import rotated
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    Indices,
    helper,
    kernel,
    parallel_for_rows,
    rows_of_task,
)
from detmap.run import either_size_option
from detmap.utils import InputError

GAUSSIAN, REACH = "gaussian", "reach"  # columns of `Table.shapes`
X, Y, XX, YY, XY, COLUMNS = range(6)  # of a Gaussian: its centre and its covariance
EPSILON, MOST_DISTANCE = 1e-7, 100.0
# Centres that are further apart than this many of both deviations overlap by less than 0.05.
FAR_DEVIATIONS = 3.1
# Below this determinant `EPSILON` can decide, and two such boxes can match at any distance.
DEGENERATE, ANY_DISTANCE = 1e-3, 1e12


@helper
def _span(corners: Floats, cos: float, sin: float) -> tuple[float, float]:
    """Give the middle and the length of four corners' shadow on a direction."""
    low, high = np.inf, -np.inf
    for corner in range(4):
        along = corners[2 * corner] * cos + corners[2 * corner + 1] * sin
        low, high = min(low, along), max(high, along)
    return (low + high) / 2, high - low


@helper
def _single(value: float) -> float:
    return float(np.float64(np.float32(value)))


@helper
def _furthest(corners: Floats, x: float, y: float) -> tuple[float, float]:
    """Find the corner that lies furthest in a direction. Of two, the one further to its left."""
    most, most_left, found = -np.inf, -np.inf, (0.0, 0.0)
    for corner in range(4):
        own_x, own_y = _single(corners[2 * corner]), _single(corners[2 * corner + 1])
        along, left = own_x * x + own_y * y, own_y * x - own_x * y
        if along > most or (along == most and left > most_left):
            most, most_left, found = along, left, (own_x, own_y)
    return found


@helper
def _single_length(corners: Floats, x: float, y: float) -> float:
    """Measure the corners along a direction, rounding each step to float32."""
    (far_x, far_y), (near_x, near_y) = _furthest(corners, x, y), _furthest(corners, -x, -y)
    scale = _single(1 / math.sqrt(x * x + y * y))
    across, down = _single(far_x - near_x), _single(far_y - near_y)
    return _single(_single(across * _single(x * scale)) + _single(down * _single(y * scale)))


@helper
def _tightest_direction(corners: Floats) -> tuple[float, float]:
    """Find the direction of the least rectangle around four corners.

    One of its sides passes through two corners. A few labels in a hundred have two rectangles of
    the same area, and OpenCV's rounding picks one, so areas are rounded as there.
    """
    least, best_x, best_y = np.inf, 1.0, 0.0
    for one in range(3):
        for other in range(one + 1, 4):
            x = _single(_single(corners[2 * other]) - _single(corners[2 * one]))
            y = _single(_single(corners[2 * other + 1]) - _single(corners[2 * one + 1]))
            if x == 0 and y == 0:
                continue
            while x <= 0 or y < 0:  # turn it into the first quadrant
                x, y = y, -x
            area = _single(_single_length(corners, x, y) * _single_length(corners, -y, x))
            if area < least or (area == least and y * best_x > best_y * x):
                least, best_x, best_y = area, x, y
    length = math.sqrt(best_x * best_x + best_y * best_y)
    return best_x / length, best_y / length


@helper
def _determinant(gaussian: Floats) -> float:
    return max(gaussian[XX] * gaussian[YY] - gaussian[XY] * gaussian[XY], 0.0)


@kernel
def _fit_gaussians(corners: FloatGrid, gaussians: FloatGrid, reach: FloatGrid, task: int) -> None:
    """Write the Gaussian of each quadrilateral's least rectangle, and the box that it reaches."""
    first, stop = rows_of_task(task, len(corners))
    for row in range(first, stop):
        cos, sin = _tightest_direction(corners[row])
        along, width = _span(corners[row], cos, sin)
        across, height = _span(corners[row], -sin, cos)
        own, wide, high = gaussians[row], width * width / 12, height * height / 12
        own[X], own[Y] = along * cos - across * sin, along * sin + across * cos
        own[XX], own[YY] = wide * cos * cos + high * sin * sin, wide * sin * sin + high * cos * cos
        own[XY] = (wide - high) * cos * sin
        is_sound = _determinant(own) > DEGENERATE
        for axis in range(2):
            far = FAR_DEVIATIONS * math.sqrt(own[XX + axis]) + 1 if is_sound else ANY_DISTANCE
            reach[row, axis], reach[row, axis + 2] = own[axis] - far, own[axis] + far


@kernel
def _find_overlaps(
    detections: FloatGrid, dt_rows: Indices, objects: FloatGrid, gt_rows: Indices, overlaps: Floats
) -> None:
    """Write each pair's ProbIoU: 1 less the Hellinger distance, by way of Bhattacharyya's."""
    for pair in range(len(overlaps)):
        dt, gt = detections[dt_rows[pair]], objects[gt_rows[pair]]
        xx, yy, xy = dt[XX] + gt[XX], dt[YY] + gt[YY], dt[XY] + gt[XY]
        x, y, summed = dt[X] - gt[X], dt[Y] - gt[Y], max(xx * yy - xy * xy, 0.0)
        offset = (yy * x * x + xx * y * y - 2 * xy * x * y) / (4 * (summed + EPSILON))
        own = 4 * math.sqrt(_determinant(dt) * _determinant(gt))
        distance = offset + math.log(summed / (own + EPSILON) + EPSILON) / 2
        distance = min(max(distance, EPSILON), MOST_DISTANCE)
        overlaps[pair] = max(1 - math.sqrt(1 - math.exp(-distance) + EPSILON), 0.0)


def with_gaussians(dataset: Dataset) -> Dataset:
    """Add the columns that this geometry measures to a dataset of rotated boxes."""
    if not dataset.in_pixels:
        raise InputError(
            "ProbIoU is measured in pixels, but the coordinates are fractions of images whose "
            f"sizes are unknown. Give {either_size_option()}."
        )

    def fitted(table: Table) -> Table:
        corners = np.asarray(table.shapes["corners"])
        gaussians, reach = np.empty((len(table), COLUMNS)), np.empty((len(table), 4))
        parallel_for_rows(len(table), partial(_fit_gaussians, corners, gaussians, reach))
        return replace(table, shapes={**table.shapes, GAUSSIAN: gaussians, REACH: reach})

    return replace(dataset, objects=fitted(dataset.objects), detections=fitted(dataset.detections))


def _reach(dataset: Dataset) -> tuple[FloatGrid, FloatGrid]:
    return np.asarray(dataset.objects.shapes[REACH]), np.asarray(dataset.detections.shapes[REACH])


def _measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    """Compute ProbIoU. A share of the detection's area, as in an ignored region, stays exact."""
    dt, gt = (np.asarray(each.shapes[GAUSSIAN]) for each in (dataset.detections, dataset.objects))
    overlaps = np.empty(len(dt_rows))
    _find_overlaps(dt, dt_rows, gt, gt_rows, overlaps)
    if len(inside := np.flatnonzero(by_area[gt_rows])):
        overlaps[inside] = rotated.measure(dataset, dt_rows[inside], gt_rows[inside], by_area)
    return overlaps


GEOMETRY = rotated.GEOMETRY._replace(measure=_measure, reach=_reach)
