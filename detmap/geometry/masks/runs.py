"""Columns of masks: made from polygons and bitmaps, measured, and traced back into rings."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Table
from detmap.data.columns import (
    Ragged,
    SortScratch,
    close_gaps,
    concatenate,
    gather_spans,
    offsets,
    sort_by_keys,
    sort_scratch,
)
from detmap.geometry.masks import rle
from detmap.geometry.masks.rle import (
    NO_ESCAPE,
    PIXEL_BITS,
    PIXEL_MASK,
    Bounds,
    encode_one,
    measure_one,
)
from detmap.native import (
    Bytes,
    FloatGrid,
    Indices,
    IntGrid,
    Ints,
    empty,
    helper,
    kernel,
    parallel_for,
    scratch,
)
from detmap.native.intrinsics import BLOCK, bytes_between, trailing_zeros, wrapping_add
from detmap.native.threads import chunk_cuts

# ---- Where rings cross columns -------------------------------------------------------------------
#
# Kernels that find where rings cross the middles of pixel columns, exactly as pycocotools does.
#
# pycocotools walks every edge step by step on a grid five times finer than the pixels. These
# kernels use its arithmetic, but visit only the steps that cross the middle of a column inside the
# image.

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
    """Give the first row or column whose middle lies past a fine step."""
    return min(max(fine + MIDDLE, 0) // SCALE, limit)


@helper
def _columns(edge: _Edge, width: int) -> tuple[int, int]:
    return _pixel(min(edge.x, edge.end_x), width), _pixel(max(edge.x, edge.end_x), width)


@helper
def _walk(start: int, slope: float, steps: int) -> int:
    return int(start + slope * steps + 0.5)


@helper
def _steps_before(start: int, slope: float, middle: int) -> int:
    """Count how many steps a steep edge takes before the one that crosses from or to `middle`."""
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
    """Sort a polygon's crossings.

    Crossings come in order of column, which mostly leaves so little that insertion is best.
    """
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
    """Unite runs that overlap, and count the bounds.

    Starts and stops may be sorted apart: a gap is where the next start follows the last stop.
    """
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


# ---- The runs of bitmaps -------------------------------------------------------------------------
#
# The kernel that finds the runs of bitmaps, in one pass over their bytes.
#
# Bitmaps lie in memory row by row, but runs go down the columns. So each block of bytes is compared
# with the block above it, and the few pixels that differ are then put in order of column.


@helper
def _record(changes: Ints, count: int, column: int, pixel: int) -> int:
    if count < len(changes):
        changes[count] = column << PIXEL_BITS | pixel
    return count + 1


@helper
def _differ_from_above(bitmap: Bytes, position: int, width: int) -> int:
    """Give a bit for each of the next `BLOCK` pixels, or of as many as are left."""
    if position + BLOCK <= len(bitmap):
        return bytes_between(bitmap, position, 0, 0) ^ bytes_between(bitmap, position - width, 0, 0)
    bits = 0
    for offset in range(len(bitmap) - position):
        if (bitmap[position + offset] == 0) != (bitmap[position + offset - width] == 0):
            bits |= 1 << offset
    return bits


@helper
def _find_changes(bitmap: Bytes, height: int, width: int, changes: Ints) -> int:
    """Record each pixel that differs from the one before it, as far as there is room."""
    count, last_row = 0, len(bitmap) - width
    for column in range(width):  # a column's top follows the bottom of the column before
        follows_run = column > 0 and bitmap[last_row + column - 1] != 0
        if (bitmap[column] != 0) != follows_run:
            count = _record(changes, count, column, column * height)
    for position in range(width, len(bitmap), BLOCK):
        bits = _differ_from_above(bitmap, position, width)
        while bits:
            y, column = divmod(position + trailing_zeros(bits), width)
            count = _record(changes, count, column, column * height + y)
            bits &= wrapping_add(bits, -1)
    return count


@helper
def _sort_by_column(changes: Ints, column_starts: Ints, bounds: Ints) -> None:
    column_starts[:] = 0
    for change in changes:
        column_starts[(change >> PIXEL_BITS) + 1] += 1
    for column in range(1, len(column_starts)):
        column_starts[column] += column_starts[column - 1]
    for change in changes:
        bounds[column_starts[change >> PIXEL_BITS]] = change & PIXEL_MASK
        column_starts[change >> PIXEL_BITS] += 1


@kernel
def find_bounds(
    bitmaps: Bytes, height: int, width: int, changes: Ints, column_starts: Ints, bounds: Bounds
) -> int:
    """Give how many bounds there are. They are complete only if `bounds` had room for as many.

    Any byte but 0 is in the mask. For scratch, `changes` is as long as `bounds.pixels`, and
    `column_starts` is one longer than the width.
    """
    total = bounds.starts[0] = 0
    for row in range(len(bounds.starts) - 1):
        bitmap = bitmaps[row * height * width : (row + 1) * height * width]
        count = _find_changes(bitmap, height, width, changes)
        if total + count <= len(bounds.pixels):
            _sort_by_column(changes[:count], column_starts, bounds.pixels[total:])
        total += count
        bounds.starts[row + 1] = total
    return total


# ---- Columns of masks ----------------------------------------------------------------------------

CROSSINGS_PER_TASK = 1 << 14
USUAL_BOUNDS_PER_COLUMN = 8  # bitmaps with more are read twice


class StringsInText(Ragged):
    """Compressed counts that still lie in their JSON text, where the kernels read them.

    Masks are most of a file, so they are copied out only if something else asks for them.
    """

    def __init__(self, letters: rle.Letters) -> None:
        self.letters = letters

    @cached_property
    def _copied(self) -> Ragged:
        written = gather_spans(*self.letters[:3])
        escapes = np.flatnonzero(written.values == self.letters.escape)[::2]
        starts = written.starts - escapes.searchsorted(written.starts)
        return Ragged(np.delete(written.values, escapes), starts)

    values = property(lambda self: self._copied.values)
    starts = property(lambda self: self._copied.starts)

    def __len__(self) -> int:
        return len(self.letters.firsts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self.values, self.starts)

    def take(self, rows: np.ndarray, axis: int = 0) -> Ragged:
        text, firsts, stops, escape = self.letters
        return StringsInText(rle.Letters(text, firsts[rows], stops[rows], escape))


class Masks(NamedTuple):
    """The shape columns of a table of masks."""

    rle: Ragged  # compressed counts
    size: IntGrid  # height and width; zeros in a row that has no mask yet
    pixels: Ints
    extent: FloatGrid

    @classmethod
    def of(cls, table: Table) -> "Masks":
        shapes: Mapping[str, Any] = table.shapes
        return cls._make(shapes[name] for name in cls._fields)

    @classmethod
    def measured(cls, strings: Ragged, sizes: IntGrid) -> "Masks":
        """Measure masks. A faulty one has `MALFORMED` or `WRONG_TOTAL` for its pixels."""
        masks = cls(strings, sizes, np.empty(len(sizes), np.int64), np.zeros((len(sizes), 4)))
        rle.measure(rle.Strings(strings.values, strings.starts), sizes, masks.pixels, masks.extent)
        return masks

    @classmethod
    def blank(cls, count: int) -> "Masks":
        strings = Ragged(np.empty(0, np.uint8), np.zeros(count + 1, np.int64))
        sizes, pixels = np.zeros((count, 2), np.int64), np.zeros(count, np.int64)
        return cls(strings, sizes, pixels, np.zeros((count, 4)))

    @classmethod
    def concatenate(cls, parts: list["Masks"]) -> "Masks":
        return cls(*map(concatenate, zip(*parts or [cls.blank(0)], strict=True)))

    def replaced(self, rows: np.ndarray, others: "Masks") -> "Masks":
        """Give these masks with the others in the given rows, which are in order."""
        if len(rows) in (0, len(self.size)):
            return others if len(rows) else self
        order = np.arange(len(self.size))
        order[rows] = len(order) + np.arange(len(rows))
        return Masks._make(each.take(order, axis=0) for each in Masks.concatenate([self, others]))


def _letters(column: Ragged) -> rle.Letters:
    if isinstance(column, StringsInText):
        return column.letters
    return rle.Letters(column.values, column.starts[:-1], column.starts[1:], rle.NO_ESCAPE)


def compress(bounds: Ragged, sizes: IntGrid) -> Ragged:
    room = (len(bounds.values) + len(sizes)) * rle.MAX_GROUPS
    text, starts = empty(room, np.uint8), np.empty(len(sizes) + 1, np.int64)
    rle.encode(rle.Bounds(bounds.values, bounds.starts), sizes, rle.Strings(text, starts))
    return Ragged(text[: starts[-1]].copy(), starts)


def expand(strings: Ragged, rows: Indices) -> rle.Bounds:
    letters = _letters(strings)
    most = (letters.stops[rows] - letters.firsts[rows]).sum()
    bounds = rle.Bounds(empty(most, np.int64), np.empty(len(rows) + 1, np.int64))
    rle.decode(letters, rows, bounds)
    return bounds


def shared_pixels(dt: Ragged, dt_rows: Indices, gt: Ragged, gt_rows: Indices) -> Ints:
    """Give the size of each pair's intersection.

    Each mask is decoded once if `dt_rows` is grouped.
    """
    distinct, gt_index = np.unique(gt_rows, return_inverse=True)
    letters = _letters(dt)
    longest = (letters.stops[dt_rows] - letters.firsts[dt_rows]).max(initial=0)
    scratch, shared = np.empty(longest, np.int64), np.empty(len(dt_rows), np.int64)
    rle.intersect(letters, dt_rows, expand(gt, distinct), gt_index, scratch, shared)
    return shared


def bounds_of_bitmaps(bitmaps: np.ndarray) -> Ragged:
    """Where each of (masks, height, width) bitmaps of single bytes changes, down its columns."""
    count, height, width = bitmaps.shape
    room = USUAL_BOUNDS_PER_COLUMN * count * width
    if abs(bitmaps.strides[1]) < abs(bitmaps.strides[2]):  # column by column, as pycocotools has it
        bitmaps, height, width = bitmaps.transpose(0, 2, 1), height * width, 1
    data = np.ascontiguousarray(bitmaps).reshape(-1).view(np.uint8)
    column_starts, starts = np.empty(width + 1, np.int64), np.empty(count + 1, np.int64)
    while True:
        changes, bounds = np.empty(room, np.int64), rle.Bounds(np.empty(room, np.int64), starts)
        room = find_bounds(data, height, width, changes, column_starts, bounds)
        if room <= len(changes):
            return Ragged(bounds.pixels[:room], starts)


def rasterise(rings: Rings, sizes: IntGrid, crossings: Ints) -> Masks:
    """Fill each row's rings and unite them. `crossings` is from `count_crossings`."""
    starts = offsets(crossings + 1)
    cuts, most = chunk_cuts(starts, CROSSINGS_PER_TASK), crossings.max(initial=0)
    letters_per_count = int(sizes.prod(axis=1).max(initial=0)).bit_length() // rle.GROUP_BITS + 1
    places = starts[cuts] * letters_per_count
    counts, pixels = empty(len(sizes), np.int64), empty(len(sizes), np.int64)
    raster = Raster(
        cuts, places, empty(places[-1], np.uint8), counts, pixels, empty((len(sizes), 4))
    )
    room = RasterScratch(
        places=scratch(most // 2 + 1, np.int64),  # there are two or more crossings to a column
        crossings=scratch(most, np.int64),
        starts=scratch(most // 2, np.int64),
        stops=scratch(most // 2, np.int64),
        sorting=sort_scratch(most),
        carried=scratch(most, np.int32),
    )
    parallel_for(
        len(cuts) - 1, partial(fill_rings, rings, sizes, raster, room), label="rasterising"
    )
    letter_starts = offsets(counts)
    letters = close_gaps(raster.letters, places, np.diff(letter_starts[cuts])).copy()
    return Masks(Ragged(letters, letter_starts), sizes, pixels, raster.extents)


def trace(strings: Ragged, row: int, height: int) -> list[np.ndarray]:
    """Trace rings along a mask's pixel edges.

    Filled by the even-odd rule, they are the mask exactly.
    """
    pixels, starts = expand(strings, np.array([row], np.int32))
    runs = pixels[: starts[1]].reshape(-1, 2)
    start, stop = runs[runs[:, 0] < runs[:, 1]].T
    left, right = start // height, (stop - 1) // height
    top, bottom = start - left * height, stop - right * height
    # The ends of each run's horizontal edges. Those that do not cancel in pairs are the corners.
    ends = [(left, top), (left + 1, top), (right, bottom), (right + 1, bottom)]
    ends += [(left, height), (right, height), (left + 1, 0), (right + 1, 0)]
    keys = np.concatenate([x * (height + 1) + y for x, y in ends])
    keys, repeats = np.unique(keys, return_counts=True)
    corners = np.column_stack(np.divmod(keys[repeats % 2 == 1], height + 1))

    # Sorted by column, corners pair off into vertical edges; by row, into horizontal ones.
    by_row = np.lexsort(corners.T)
    across = by_row[by_row.argsort() ^ 1].tolist()
    rings, unseen = [], [True] * len(corners)
    for corner in range(len(corners)):
        ring: list[int] = []
        while unseen[corner]:
            ring += corner, corner ^ 1
            unseen[corner] = unseen[corner ^ 1] = False
            corner = across[corner ^ 1]
        if ring:
            rings.append(corners[ring].astype(float))
    return rings
