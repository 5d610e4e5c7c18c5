"""Kernels that find where rings cross the middles of pixel columns, exactly as pycocotools does.

pycocotools walks every edge step by step on a grid five times finer than the pixels. These kernels
use its arithmetic, but visit only the steps that cross the middle of a column inside the image.
"""

from typing import NamedTuple

from detmap.geometry.masks.rle import PIXEL_BITS, PIXEL_MASK, Bounds
from detmap.native import FloatGrid, IntGrid, Ints, helper, kernel

SCALE = 5
MIDDLE = SCALE // 2  # a column's middle lies between this fine step and the next
MAX_COORDINATE = 4_000_000  # so that rounding cannot make a walk skip a fine step
MOVES_PER_CROSSING = 8  # on average, before sorting is left to NumPy


class Rings(NamedTuple):
    """Any number of rings for each mask."""

    points: FloatGrid
    ring_starts: Ints  # into the points
    row_rings: Ints  # where each mask's rings start


class _Edge(NamedTuple):
    x: int
    y: int
    end_x: int
    end_y: int


@helper
def _fine(coordinate: float) -> int:
    return int(SCALE * coordinate + 0.5)


@helper
def _edge(rings: Rings, ring: int, point: int) -> _Edge:
    points = rings.points
    end = point + 1 if point + 1 < rings.ring_starts[ring + 1] else rings.ring_starts[ring]
    x, y = _fine(points[point, 0]), _fine(points[point, 1])
    return _Edge(x, y, _fine(points[end, 0]), _fine(points[end, 1]))


@helper
def _pixel(fine: int, limit: int) -> int:
    """The first row or column whose middle lies past a fine step."""
    return min(max(fine + MIDDLE, 0) // SCALE, limit)


@helper
def _columns(edge: _Edge, width: int) -> tuple[int, int]:
    return _pixel(min(edge.x, edge.end_x), width), _pixel(max(edge.x, edge.end_x), width)


@helper
def _walk(start: int, slope: float, steps: int) -> int:
    return int(start + slope * steps + 0.5)


@helper
def _steps_before(start: int, slope: float, middle: int) -> int:
    """How many steps a steep edge takes before the one that crosses from or to `middle`."""
    steps, rises = int((middle + 0.5 - start) / slope), slope > 0
    while steps > 0 and (_walk(start, slope, steps) > middle) == rises:
        steps -= 1
    while (_walk(start, slope, steps + 1) > middle) != rises:
        steps += 1
    return steps


@helper
def _column_span(rings: Rings, ring: int, width: int) -> tuple[int, int]:
    left, right = width, 0
    for point in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
        column = _pixel(_fine(rings.points[point, 0]), width)
        left, right = min(left, column), max(right, column)
    return left, max(left, right)


@helper
def _reserve_columns(rings: Rings, ring: int, width: int, left: int, places: Ints) -> None:
    """Fill `places` with how many of the ring's crossings lie before each column from `left`."""
    places[:] = 0
    for point in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
        first, stop = _columns(_edge(rings, ring, point), width)
        places[first - left] += 1
        places[stop - left] -= 1
    edges = total = 0
    for column in range(len(places)):
        edges += places[column]
        places[column], total = total, total + edges


@helper
def _cross_edge(
    edge: _Edge, height: int, width: int, left: int, places: Ints, pixels: Ints
) -> None:
    x, y, end_x, end_y = edge
    is_steep = abs(end_x - x) < abs(end_y - y)
    if (y > end_y) if is_steep else (x > end_x):
        x, y, end_x, end_y = end_x, end_y, x, y
    slope = (end_x - x) / (end_y - y) if is_steep else (end_y - y) / (end_x - x)
    first, stop = _columns(edge, width)
    for column in range(first, stop):
        middle = column * SCALE + MIDDLE
        if is_steep:
            fine_y = y + _steps_before(x, slope, middle)
        else:
            fine_y = _walk(y, slope, middle - x + (slope < 0))  # the higher end of that step
        pixels[places[column - left]] = column * height + _pixel(fine_y, height)
        places[column - left] += 1


@helper
def _sort_nearly_sorted(pixels: Ints, base: int) -> bool:
    """Add `base` to each, and sort by insertion. Gives False if that took too long to finish."""
    moves_left = MOVES_PER_CROSSING * len(pixels)
    for index in range(len(pixels)):
        pixel, place = base + pixels[index], index
        while place > 0 and pixels[place - 1] > pixel and moves_left > 0:
            pixels[place] = pixels[place - 1]
            place, moves_left = place - 1, moves_left - 1
        pixels[place] = pixel
    return moves_left > 0 or len(pixels) == 0


@kernel
def count_crossings(rings: Rings, sizes: IntGrid, counts: Ints) -> None:
    for row in range(len(sizes)):
        counts[row] = 0
        for ring in range(rings.row_rings[row], rings.row_rings[row + 1]):
            for point in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
                first, stop = _columns(_edge(rings, ring, point), sizes[row, 1])
                counts[row] += stop - first


@kernel
def find_crossings(rings: Rings, sizes: IntGrid, scratch: Ints, pixels: Ints) -> int:
    """Give each crossing's pixel, with bits above it that keep the rings apart when sorted.

    They are put in order of column, which leaves little to sort. Gives 1 if they are sorted, as
    they are unless a column has many. `scratch` is one longer than any ring is wide.
    """
    count, is_sorted = 0, True
    for row in range(len(sizes)):
        height, width = sizes[row, 0], sizes[row, 1]
        for ring in range(rings.row_rings[row], rings.row_rings[row + 1]):
            left, right = _column_span(rings, ring, width)
            places = scratch[: right - left + 1]
            _reserve_columns(rings, ring, width, left, places)
            ring_pixels = pixels[count : count + places[right - left]]
            for point in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
                _cross_edge(_edge(rings, ring, point), height, width, left, places, ring_pixels)
            is_sorted &= _sort_nearly_sorted(ring_pixels, count << PIXEL_BITS)
            count += len(ring_pixels)
    return 1 if is_sorted else 0


@kernel
def split_runs(pixels: Ints, crossings: Ints, starts: Ints, stops: Ints) -> int:
    """Each ring's sorted crossings by turns start and stop a run. Gives how many have pixels.

    The bits above a start's or a stop's pixel are now its row.
    """
    count = first = 0
    for row in range(len(crossings)):
        for place in range(first, first + crossings[row], 2):
            starts[count] = row << PIXEL_BITS | pixels[place] & PIXEL_MASK
            stops[count] = row << PIXEL_BITS | pixels[place + 1] & PIXEL_MASK
            count += pixels[place] < pixels[place + 1]
        first += crossings[row]
    return count


@kernel
def unite_runs(starts: Ints, stops: Ints, bounds: Bounds) -> None:
    """Starts and stops may be sorted apart: a gap is where the next start follows the last stop."""
    count = run = bounds.starts[0] = 0
    for row in range(len(bounds.starts) - 1):
        while run < len(starts) and starts[run] >> PIXEL_BITS == row:
            if run == 0 or stops[run - 1] < starts[run]:
                bounds.pixels[count] = starts[run] & PIXEL_MASK
                count += 2
            bounds.pixels[count - 1] = stops[run] & PIXEL_MASK
            run += 1
        bounds.starts[row + 1] = count
