"""Kernels that read keypoints from JSON text, and find the exponents of OKS."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from detmap.native import Bytes, FloatGrid, Floats, Indices, Ints, array_of, helper, kernel
from detmap.native.intrinsics import BLOCK, bytes_between, load_byte, trailing_zeros
from detmap.parsing.scanner.numbers import MINUS, NOT_A_NUMBER, is_digit, read_number
from detmap.parsing.scanner.syntax import CLOSE_ARRAY, COMMA, OPEN_ARRAY, SPACE

Poses: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 3)]  # rows, points, (x, y, v)

NOT_NUMBERS = -1
THIRD = 2  # the place of a point's visibility or confidence
VISIBLE = 2.0
NULL, NAN, INFINITY = b"nNI"  # first letters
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
def find_extents(poses: Poses, labelled_only: bool, extents: FloatGrid) -> int:
    """The corners around each pose. Gives the first row with a point not finite, or -1."""
    for row in range(len(poses)):
        left = top = np.inf
        right = bottom = -np.inf
        zero_if_finite = 0.0
        for point in range(poses.shape[1]):
            x, y = poses[row, point, 0], poses[row, point, 1]
            if not labelled_only or poses[row, point, 2] > 0:
                left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
                zero_if_finite += x * 0 + y * 0
        if zero_if_finite != 0:
            return row
        if left <= right:
            extents[row, 0], extents[row, 1] = left, top
            extents[row, 2], extents[row, 3] = right, bottom
    return -1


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
        dt_pose, gt_pose = poses[dt_rows[pair]], objects.poses[row]
        far_scale = 2 * FAR_EXPONENT * (objects.areas[row] + AREA_EPSILON)
        far = 0
        for point in range(len(variances)):
            dx, dy = dt_pose[point, 0] - gt_pose[point, 0], dt_pose[point, 1] - gt_pose[point, 1]
            is_far = dx * dx + dy * dy > variances[point] * far_scale
            far += is_far & (gt_pose[point, 2] > 0) & (far_scale > 0)
        ceilings[pair] = 1 - (1 - MOST_WHEN_FAR) * far / max(objects.labelled[row], 1)
