"""Kernels that read keypoints from JSON text, and find the exponents of OKS."""

import math
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from detmap.native import (
    Bytes,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    array_of,
    helper,
    kernel,
    rows_of_task,
)
from detmap.native.intrinsics import BLOCK, bytes_between, load_byte, trailing_zeros
from detmap.parsing.scanner.values import (
    CLOSE_ARRAY,
    COMMA,
    MINUS,
    NOT_A_NUMBER,
    OPEN_ARRAY,
    SPACE,
    is_digit,
    read_number,
)

Poses: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 3)]  # rows, points, (x, y, v)

NOT_NUMBERS = -1
THIRD = 2  # the place of a point's visibility or confidence
VISIBLE = 2.0
NULL, NAN, INFINITY = b"nNI"  # first letters
MAX_CORNER = 1e9  # corners stop here, where a margin of one pixel still survives rounding
AREA_EPSILON = float(np.spacing(1))
# A point is far when its similarity is below exp(-3), which is a little less than 0.05.
FAR_EXPONENT, MOST_WHEN_FAR = 3.0, 0.05


class ObjectPoses(NamedTuple):
    poses: Poses
    labelled: Indices  # the number of labelled points in each pose
    boxes: FloatGrid  # xywh
    areas: Floats


@helper
def _next_comma(data: Bytes, position: int, stop: int) -> int:
    """Where the next comma is, or a place from `stop` on."""
    while position < stop:
        run = trailing_zeros(bytes_between(data, position, COMMA, COMMA))
        position += run
        if run < BLOCK:
            break
    return position


@helper
def _read_list(data: Bytes, position: int, stop: int, are_objects: bool, numbers: Floats) -> int:
    """Read a list of any nesting as if flat, as far as there is room, and give its length."""
    if position == stop or load_byte(data, position) == NULL:
        return 0
    if load_byte(data, position) != OPEN_ARRAY:
        return NOT_NUMBERS
    count, place = 0, 0
    while position < stop:
        byte = load_byte(data, position)
        if (byte == COMMA) | (byte <= SPACE) | (byte == OPEN_ARRAY) | (byte == CLOSE_ARRAY):
            position += 1
            continue
        if place == THIRD and not are_objects and is_digit(byte):
            # OKS has no use for a detection's confidence in a point.
            after, number = _next_comma(data, position, stop), VISIBLE
        else:
            after, number = read_number(data, position)
        if after == NOT_A_NUMBER:
            if byte not in (NULL, NAN, INFINITY, MINUS):
                return NOT_NUMBERS
            after, number = _next_comma(data, position, stop), np.nan
        if count < len(numbers):
            numbers[np.uint64(count)] = number
        count, position = count + 1, after + 1  # a number in a list is followed by a separator
        position += load_byte(data, position) == SPACE
        place = 0 if place == THIRD else place + 1
    return count


@kernel
def read_lists(
    data: Bytes, starts: Ints, are_objects: bool, numbers: FloatGrid, lengths: Ints
) -> None:
    """Read each row of padded text. `null`, `NaN` and `Infinity` all give NaN."""
    for row in range(len(lengths)):
        lengths[row] = _read_list(data, starts[row], starts[row + 1], are_objects, numbers[row])


@kernel
def find_extents(
    poses: Poses,
    labelled_only: bool,
    extents: FloatGrid,
    reaches: FloatGrid,
    faults: Ints,
    task: int,
) -> None:
    """The corners around each pose, or zeros, and the same `widened`.

    A task's entry of `faults` becomes its first row with a point that is not finite.
    """
    first, stop = rows_of_task(task, len(poses))
    for row in range(first, stop):
        left = top = np.inf
        right = bottom = -np.inf
        is_finite = True
        for point in range(poses.shape[1]):
            x, y = poses[row, point, 0], poses[row, point, 1]
            if not labelled_only or poses[row, point, 2] > 0:
                left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
                is_finite &= x * 0 + y * 0 == 0
        if not is_finite:
            faults[task] = row
            return
        corners = (left, top, right, bottom) if left <= right else (0.0, 0.0, 0.0, 0.0)
        for side in range(4):
            extents[row, side], reaches[row, side] = corners[side], _widened(corners[side], side)


@helper
def _widened(corner: float, side: int) -> float:
    """With a pixel's margin, so that even a single point's box has an area."""
    return min(max(corner, -MAX_CORNER), MAX_CORNER) + (1.0 if side >= 2 else -1.0)


@kernel
def widen_to_far(objects: ObjectPoses, most_variance: float, reaches: FloatGrid) -> None:
    """Grow the boxes around objects' points by the distance from which every point is far.

    An object with no labelled point is measured from its box, grown by its own size each way.
    """
    for row in range(len(reaches)):
        far = math.sqrt(2 * FAR_EXPONENT * most_variance * (objects.areas[row] + AREA_EPSILON))
        for axis in range(2):
            low, high = reaches[row, axis], reaches[row, axis + 2]
            if objects.labelled[row] == 0:
                start, side = objects.boxes[row, axis], objects.boxes[row, axis + 2]
                low, high = min(start - side, start + side * 2), max(start - side, start + side * 2)
            is_bounded = far > 0 and low - far < high + far
            reaches[row, axis] = _widened(low - far if is_bounded else -np.inf, axis)
            reaches[row, axis + 2] = _widened(high + far if is_bounded else np.inf, axis + 2)


@helper
def _outside(value: float, start: float, side: float) -> float:
    """How far a value lies outside a box that is grown by its own size each way."""
    return max(0.0, start - side - value) + max(0.0, value - (start + side * 2))


@kernel
def find_exponents(
    poses: Poses,
    dt_rows: Indices,
    objects: ObjectPoses,
    gt_rows: Indices,
    variances: Floats,
    exponents: Floats,
) -> None:
    """For each pair a 0, then an exponent for each labelled point, or every point if none is."""
    count = 0
    for pair in range(len(dt_rows)):
        row, exponents[count] = gt_rows[pair], 0.0
        count += 1
        dt_pose, gt_pose, box = poses[dt_rows[pair]], objects.poses[row], objects.boxes[row]
        area = objects.areas[row] + AREA_EPSILON
        for point in range(len(variances)):
            x, y = dt_pose[point, 0], dt_pose[point, 1]
            if objects.labelled[row] == 0:
                dx, dy = _outside(x, box[0], box[2]), _outside(y, box[1], box[3])
            elif gt_pose[point, 2] > 0:
                dx, dy = x - gt_pose[point, 0], y - gt_pose[point, 1]
            else:
                continue
            squared = dx * dx + dy * dy
            exponents[np.uint64(count)] = -(squared / variances[point] / area / 2)
            count += 1


@kernel
def find_ceilings(
    poses: Poses,
    dt_rows: Indices,
    objects: ObjectPoses,
    gt_rows: Indices,
    variances: Floats,
    ceilings: Floats,
) -> None:
    """The OKS of each pair if every point that is not far off were exact."""
    for pair in range(len(dt_rows)):
        row = gt_rows[pair]
        dt_pose, gt_pose, box = poses[dt_rows[pair]], objects.poses[row], objects.boxes[row]
        far_scale = 2 * FAR_EXPONENT * (objects.areas[row] + AREA_EPSILON)
        far, labelled = 0, objects.labelled[row]
        for point in range(len(variances)):
            x, y = dt_pose[point, 0], dt_pose[point, 1]
            if labelled:
                dx, dy = x - gt_pose[point, 0], y - gt_pose[point, 1]
            else:
                dx, dy = _outside(x, box[0], box[2]), _outside(y, box[1], box[3])
            is_far = dx * dx + dy * dy > variances[point] * far_scale
            far += is_far & ((gt_pose[point, 2] > 0) | (labelled == 0)) & (far_scale > 0)
        ceilings[pair] = 1 - (1 - MOST_WHEN_FAR) * far / (labelled or len(variances))
