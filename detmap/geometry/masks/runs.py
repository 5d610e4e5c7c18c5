"""Columns of masks: made from polygons and bitmaps, measured, and traced back into rings."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Table
from detmap.data.columns import Ragged, close_gaps, concatenate, gather_spans, offsets, sort_scratch
from detmap.geometry.masks import rle
from detmap.geometry.masks.bitmaps import find_bounds
from detmap.geometry.masks.crossings import Raster, RasterScratch, Rings, fill_rings
from detmap.native import FloatGrid, Indices, IntGrid, Ints, empty, parallel_for, scratch
from detmap.native.threads import chunk_cuts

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
        """These masks, with the others in the given rows, which are in order."""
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
    """The size of each pair's intersection. Each mask is decoded once if `dt_rows` is grouped."""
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
    """Rings along a mask's pixel edges. Filled by the even-odd rule, they are the mask exactly."""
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
