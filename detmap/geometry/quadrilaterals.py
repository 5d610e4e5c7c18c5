"""Quadrilaterals, as rows of x1, y1, ..., x4, y4: their measures, and convex clipping."""

from typing import Annotated, NamedTuple

import numpy as np

from detmap.data.columns import Ragged
from detmap.geometry.records import BYTES_PER_TASK, padded_rows
from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    array_of,
    chunk_ranges,
    helper,
    kernel,
    parallel_map,
)
from detmap.native.intrinsics import load_byte
from detmap.parsing.scanner.values import (
    CLOSE_ARRAY,
    NOT_A_NUMBER,
    OPEN_ARRAY,
    read_number,
    skip_space,
)

CORNERS = 4
# Eight would do in exact arithmetic. With rounding, each of four cuts can add half as many again.
MAX_VERTICES = 19
LARGEST_COORDINATE = 1e100  # so that products of three stay finite
ALL_FINITE = -1


class Quads(NamedTuple):
    corners: FloatGrid  # (rows, 8)
    area: Floats
    is_convex: Flags


def clipping_scratch() -> np.ndarray:
    return np.empty((2, MAX_VERTICES, 2))


@kernel
def place_corners(boxes: FloatGrid, rows: Ints, cosines: Floats, sines: Floats) -> None:
    """Turn rows that start with centre x, centre y, width and height into corners."""
    for index in range(len(rows)):
        box, cosine, sine = boxes[rows[index]], cosines[index], sines[index]
        x, y, half_width, half_height = box[0], box[1], box[2] / 2, box[3] / 2
        for corner in range(CORNERS):
            along = half_width if corner in (1, 2) else -half_width
            across = half_height if corner in (2, 3) else -half_height
            box[2 * corner] = x + (along * cosine - across * sine)
            box[2 * corner + 1] = y + (along * sine + across * cosine)


@helper
def _corner(corners: FloatGrid, row: int, corner: int) -> tuple[float, float]:
    at = 2 * (corner & (CORNERS - 1))
    return corners[np.uint64(row), at], corners[np.uint64(row), at + 1]


@helper
def _turn(
    start: tuple[float, float], end: tuple[float, float], point: tuple[float, float]
) -> float:
    """Give twice the signed area of a triangle. Subtracting first keeps far points precise."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


@helper
def _signed_area(corners: FloatGrid, row: int) -> float:
    first, opposite = _corner(corners, row, 0), _corner(corners, row, 2)
    one_half = _turn(first, _corner(corners, row, 1), opposite)
    return (one_half + _turn(first, opposite, _corner(corners, row, 3))) / 2


@kernel
def measure_quads(quads: Quads, extent: FloatGrid, first: int, stop: int) -> int:
    """Fill in extents, areas and convexity. Gives the first row that is not finite, if any."""
    corners = quads.corners
    for row in range(first, stop):
        left, top = right, bottom = _corner(corners, row, 0)
        turns_left = turns_right = False
        for corner in range(CORNERS):
            x, y = _corner(corners, row, corner)
            if not (abs(x) <= LARGEST_COORDINATE and abs(y) <= LARGEST_COORDINATE):
                return row
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
            turn = _turn(
                (x, y), _corner(corners, row, corner + 1), _corner(corners, row, corner + 2)
            )
            turns_left, turns_right = turns_left | (turn > 0), turns_right | (turn < 0)
        extent[row, 0], extent[row, 1], extent[row, 2], extent[row, 3] = left, top, right, bottom
        quads.area[row] = abs(_signed_area(corners, row))
        quads.is_convex[row] = not (turns_left and turns_right)
    return ALL_FINITE


@helper
def _clip(
    ring: FloatGrid,
    count: int,
    start: tuple[float, float],
    end: tuple[float, float],
    kept: FloatGrid,
) -> int:
    """Keep the part of a ring that lies where `_turn(start, end, point)` is not negative."""
    kept_count = 0
    last_x, last_y = ring[count - 1, 0], ring[count - 1, 1]
    last_side = _turn(start, end, (last_x, last_y))
    for vertex in range(count):
        x, y = ring[vertex, 0], ring[vertex, 1]
        side = _turn(start, end, (x, y))
        if (side < 0 < last_side) or (last_side < 0 < side):
            # Dividing last keeps whole-number crossings exact, and so overlaps of exactly a half.
            kept[kept_count, 0] = last_x + (x - last_x) * last_side / (last_side - side)
            kept[kept_count, 1] = last_y + (y - last_y) * last_side / (last_side - side)
            kept_count += 1
        if side >= 0:
            kept[kept_count, 0], kept[kept_count, 1] = x, y
            kept_count += 1
        last_x, last_y, last_side = x, y, side
    return kept_count


@helper
def _shared_area(
    corners: FloatGrid, row: int, clipper: FloatGrid, clipper_row: int, scratch: np.ndarray
) -> float:
    """Give the area that two convex quadrilaterals share.

    It is Sutherland and Hodgman's clipping, about one's first corner.
    """
    origin_x, origin_y = _corner(corners, row, 0)
    for corner in range(CORNERS):
        x, y = _corner(corners, row, corner)
        scratch[0, corner, 0], scratch[0, corner, 1] = x - origin_x, y - origin_y
    step = 1 if _signed_area(clipper, clipper_row) > 0 else -1
    count = CORNERS
    for edge in range(CORNERS):
        start_x, start_y = _corner(clipper, clipper_row, edge * step)
        end_x, end_y = _corner(clipper, clipper_row, (edge + 1) * step)
        start, end = (start_x - origin_x, start_y - origin_y), (end_x - origin_x, end_y - origin_y)
        count = _clip(scratch[edge & 1], count, start, end, scratch[~edge & 1])
        if count == 0:
            return 0.0
    ring, doubled = scratch[0], 0.0
    for vertex in range(2, count):
        previous = ring[vertex - 1, 0], ring[vertex - 1, 1]
        doubled += _turn((ring[0, 0], ring[0, 1]), previous, (ring[vertex, 0], ring[vertex, 1]))
    return abs(doubled) / 2


@kernel
def shared_areas(
    quads: Quads,
    rows: Indices,
    others: Quads,
    other_rows: Indices,
    scratch: Annotated[np.ndarray, array_of(np.float64, 3)],
    areas: Floats,
) -> None:
    """Give the area that each pair has in common, or NaN if either is not convex."""
    for pair in range(len(rows)):
        row, other = rows[pair], other_rows[pair]
        if not (quads.is_convex[row] and others.is_convex[other]):
            areas[pair] = np.nan
        elif quads.area[row] > 0 and others.area[other] > 0:
            areas[pair] = _shared_area(quads.corners, row, others.corners, other, scratch)
        else:
            areas[pair] = 0.0


# ---- Reading JSON text ---------------------------------------------------------------------------
#
# Read rotated and 3D boxes from JSON text such as `[20, 30, 8, 4, 0.5]`.

FIRST_OF_NULL = ord("n")
MALFORMED = -1


@helper
def _read_list(text: Bytes, position: int, numbers: Floats) -> int:
    """Count how many numbers a valid JSON value lists, or `MALFORMED`."""
    if load_byte(text, position) != OPEN_ARRAY:
        return 0 if load_byte(text, position) == FIRST_OF_NULL else MALFORMED
    if load_byte(text, skip_space(text, position + 1)) == CLOSE_ARRAY:
        return 0
    for count in range(len(numbers)):
        position, numbers[count] = read_number(text, skip_space(text, position + 1))
        if position == NOT_A_NUMBER:
            break
        position = skip_space(text, position)
        if load_byte(text, position) == CLOSE_ARRAY:
            return count + 1
    return MALFORMED


@kernel
def _read_lists(text: Bytes, starts: Ints, numbers: FloatGrid, lengths: Ints) -> None:
    """Put each row's numbers at the start of its row of `numbers`. Absent and null give none."""
    for row in range(len(lengths)):
        is_absent = starts[row] == starts[row + 1]
        lengths[row] = 0 if is_absent else _read_list(text, starts[row], numbers[row])


def read_number_lists(text: Ragged, width: int) -> tuple[FloatGrid, Ints]:
    """Give a (rows, width) array that starts each row with its numbers, and their counts."""
    numbers, lengths = np.empty((len(text), width)), np.empty(len(text), np.int64)

    def read_rows(span: tuple[int, int]) -> None:
        _read_lists(*padded_rows(text, *span), numbers[slice(*span)], lengths[slice(*span)])

    parallel_map(read_rows, chunk_ranges(text.starts, BYTES_PER_TASK))
    return numbers, lengths
