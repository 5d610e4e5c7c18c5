"""Kernels that find where rings cross the middles of pixel columns, exactly as pycocotools does.

pycocotools walks every edge step by step on a grid five times finer than the pixels. These kernels
use its arithmetic, but visit only the steps that cross the middle of a column inside the image.
"""

from typing import NamedTuple

from detmap.data.columns import SortScratch, sort_by_keys
from detmap.geometry.masks.rle import NO_ESCAPE, encode_one, measure_one
from detmap.native import Bytes, FloatGrid, Indices, IntGrid, Ints, helper, kernel

SCALE = 5
MIDDLE = SCALE // 2  # a column's middle lies between this fine step and the next
MAX_COORDINATE = 4_000_000  # so that rounding cannot make a walk skip a fine step
MOVES_PER_CROSSING = 8  # on average, before an insertion sort gives way to the general one


class Rings(NamedTuple):
    """Any number of rings for each mask."""

    points: FloatGrid
    ring_starts: Ints  # into the points
    row_rings: Ints  # where each mask's rings start


class Raster(NamedTuple):
    """Where masks go. Each task writes its letters from a place of its own."""

    cuts: Ints  # the row at which each task begins
    places: Ints
    letters: Bytes
    letter_counts: Ints  # these have a row for each mask
    pixels: Ints
    extents: FloatGrid


class RasterScratch(NamedTuple):
    """Room for the crossings of any one mask."""

    places: Ints  # one longer than any ring is wide
    crossings: Ints
    starts: Ints  # of runs
    stops: Ints
    sorting: SortScratch
    carried: Indices  # the sort moves these with its keys, and nothing reads them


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
def _sort(pixels: Ints, room: RasterScratch) -> None:
    """Crossings come in order of column, which mostly leaves so little that insertion is best."""
    moves_left = MOVES_PER_CROSSING * len(pixels)
    for index in range(1, len(pixels)):
        if pixels[index - 1] > pixels[index] and moves_left > 0:
            pixel, place = pixels[index], index
            while place > 0 and pixels[place - 1] > pixel:
                pixels[place] = pixels[place - 1]
                place, moves_left = place - 1, moves_left - 1
            pixels[place] = pixel
    if moves_left <= 0 and len(pixels):
        for index in range(len(pixels)):
            room.sorting.keys[index] = pixels[index]
        sort_by_keys(room.carried[: len(pixels)], room.sorting)
        for index in range(len(pixels)):
            pixels[index] = room.sorting.keys[index]


@kernel
def count_crossings(rings: Rings, sizes: IntGrid, counts: Ints) -> None:
    for row in range(len(sizes)):
        counts[row] = 0
        for ring in range(rings.row_rings[row], rings.row_rings[row + 1]):
            for point in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
                first, stop = _columns(_edge(rings, ring, point), sizes[row, 1])
                counts[row] += stop - first


@helper
def _add_runs(
    rings: Rings, ring: int, height: int, width: int, room: RasterScratch, count: int
) -> int:
    """Add a ring's runs that have pixels to `count` others, and give how many there are now.

    Its sorted crossings by turns start and stop a run.
    """
    left, right = _column_span(rings, ring, width)
    places = room.places[: right - left + 1]
    _reserve_columns(rings, ring, width, left, places)
    pixels = room.crossings[: places[right - left]]
    for point in range(rings.ring_starts[ring], rings.ring_starts[ring + 1]):
        _cross_edge(_edge(rings, ring, point), height, width, left, places, pixels)
    _sort(pixels, room)
    for place in range(0, len(pixels), 2):
        if pixels[place] < pixels[place + 1]:
            room.starts[count], room.stops[count] = pixels[place], pixels[place + 1]
            count += 1
    return count


@helper
def _unite_runs(starts: Ints, stops: Ints, bounds: Ints) -> int:
    """Starts and stops may be sorted apart: a gap is where the next start follows the last stop."""
    count = 0
    for run in range(len(starts)):
        if run == 0 or stops[run - 1] < starts[run]:
            bounds[count] = starts[run]
            count += 2
        bounds[count - 1] = stops[run]
    return count


@kernel
def fill_rings(
    rings: Rings, sizes: IntGrid, raster: Raster, room: RasterScratch, task: int
) -> None:
    """Take each of a task's masks from its rings to its measured letters, while it is in cache."""
    position = raster.places[task]
    for row in range(raster.cuts[task], raster.cuts[task + 1]):
        height, width, runs = sizes[row, 0], sizes[row, 1], 0
        for ring in range(rings.row_rings[row], rings.row_rings[row + 1]):
            runs = _add_runs(rings, ring, height, width, room, runs)
        starts, stops = room.starts[:runs], room.stops[:runs]
        if rings.row_rings[row + 1] - rings.row_rings[row] > 1:
            for ends in (starts, stops):
                _sort(ends, room)
        bounds = room.crossings[: _unite_runs(starts, stops, room.crossings)]
        first, position = position, encode_one(bounds, height * width, raster.letters, position)
        raster.letter_counts[row], raster.extents[row] = position - first, 0.0
        raster.pixels[row] = measure_one(
            raster.letters, first, position, NO_ESCAPE, height, width, raster.extents[row]
        )
