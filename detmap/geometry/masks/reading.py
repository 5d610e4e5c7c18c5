"""Gather a table's masks, in whichever form its reader gave them, and refuse faulty ones."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Origin, Table
from detmap.data.columns import Column, Ragged, close_gaps, concatenate, offsets
from detmap.geometry.masks import parsing, rle
from detmap.geometry.masks.crossings import MAX_COORDINATE, Rings, count_crossings
from detmap.geometry.masks.runs import Masks, StringsInText, bounds_of_bitmaps, compress, rasterise
from detmap.native import (
    Flags,
    IntGrid,
    chunk_ranges,
    empty,
    parallel_for,
    parallel_map,
    scratch,
)
from detmap.native.threads import chunk_cuts
from detmap.parsing.scanner.values import BACKSLASH, PADDING
from detmap.utils import InputError, as_array

MAX_CROSSINGS = 4_000_000  # of one mask's outline with the columns of pixels
BYTES_PER_TASK = 1 << 17
BITMAP_BYTES_PER_TASK = 1 << 22
MAX_GROWTH = 4  # of a list of counts when compressed, as with 1e12,0,0

FAULTS = {
    parsing.NOT_A_MASK: 'must be a list of polygons, or RLE with "size" and "counts"',
    parsing.BAD_SIZE: f'must have a "size" of [height, width], each from 1 to {rle.MAX_SIDE:,}',
    parsing.BAD_COUNTS: 'must have "counts" that are a string, or whole numbers from 0',
    parsing.BAD_POLYGON: "must hold polygons as lists of finite numbers: x, y, x, y and so on",
}


class ParsedShapes(NamedTuple):
    """A table's masks before its polygons are rasterised, which needs the sizes of images."""

    masks: Masks
    rings: Rings
    has_key: Flags  # the record has a mask's key, if only with an empty list

    @property
    def is_rle(self) -> Flags:
        return self.masks.size[:, 0] > 0

    @property
    def has_shape(self) -> Flags:
        if not len(self.rings.points):
            return self.is_rle
        return self.is_rle | (np.diff(self.rings.ring_starts[self.rings.row_rings]) > 0)


def read_drafts(table: Table, origin: Origin) -> ParsedShapes:
    shapes: Mapping[str, Any] = table.shapes
    if "segmentation" in shapes and len(table):
        masks, rings, has_key = _parse(shapes["segmentation"], origin)
    else:
        masks, rings, has_key = _from_columns(shapes, len(table))
    if (masks.pixels < 0).any():
        row = int((masks.pixels < 0).argmax())
        height, width = masks.size[row]
        if masks.pixels[row] == rle.MALFORMED:
            cause = "are not valid RLE. Write them as pycocotools.mask.encode gives them, as ASCII"
        else:
            cause = f"do not add up to its size of {height} by {width} pixels. Encode it again"
        raise InputError(f"{origin.locate(row)}: the mask's counts {cause}.")
    return ParsedShapes(masks, rings, has_key)


def _no_rings(count: int) -> Rings:
    return Rings(np.empty((0, 2)), np.zeros(1, np.int64), np.zeros(count + 1, np.int64))


def _from_columns(shapes: Mapping[str, Any], count: int) -> ParsedShapes:
    masks, rings = Masks.blank(count), _no_rings(count)
    if "rle" in shapes:
        masks = Masks.measured(shapes["rle"], shapes["size"])
    elif "outline" in shapes:
        points = np.ascontiguousarray(shapes["outline"].values, float).reshape(-1, 2)
        rings = Rings(points, shapes["outline"].starts, np.arange(count + 1, dtype=np.int64))
    return ParsedShapes(masks, rings, np.zeros(count, bool))


def _parse(text: Ragged, origin: Origin) -> ParsedShapes:
    cuts = chunk_cuts(text.starts, BYTES_PER_TASK)
    task_starts = text.starts[cuts]
    tail_start = task_starts[
        max(task_starts.searchsorted(task_starts[-1] - PADDING, "right") - 1, 0)
    ]
    tail = np.concatenate([text.values[tail_start : task_starts[-1]], np.zeros(PADDING, np.uint8)])
    source = parsing.Source(text.values, text.starts, cuts, tail, tail_start)
    if (masks := _measured_in_place(source)) is not None:
        return ParsedShapes(masks, _no_rings(len(text)), np.ones(len(text), bool))
    parsed = _parse_with_room(source, growth=1)
    if (parsed.forms == parsing.BAD_COUNTS).any():  # only lists of huge counts can need more
        parsed = _parse_with_room(source, MAX_GROWTH)
    if (is_faulty := parsed.forms > parsing.POLYGONS).any():
        row = int(is_faulty.argmax())
        raise InputError(
            f'{origin.locate(row)}: "segmentation" {FAULTS[parsed.forms[row]]}, '
            f"but is {text[row][:60].tobytes().decode(errors='replace')!r}"
        )
    letters, coordinates, ring_lengths = map(
        close_gaps,
        (parsed.letters, parsed.coordinates, parsed.ring_lengths),
        (parsed.letter_places, parsed.coordinate_places, parsed.ring_places),
        parsed.written,
    )
    strings = Ragged(letters, offsets(parsed.letter_counts))
    return ParsedShapes(
        Masks(strings, parsed.sizes, parsed.pixels, parsed.extents),
        Rings(coordinates.reshape(-1, 2), offsets(ring_lengths), offsets(parsed.ring_counts)),
        parsed.forms != parsing.ABSENT,
    )


def _measured_in_place(source: parsing.Source) -> Masks | None:
    """The masks, if all are sound RLE as pycocotools writes it. So are most detectors' results."""
    count = len(source.starts) - 1
    if source.text[:1].tobytes() != b"{":
        return None
    letters = rle.Letters(source.text, empty(count, np.int64), empty(count, np.int64), BACKSLASH)
    sizes = empty((count, 2), np.int64)
    measures = rle.Measures(empty(count, np.int64), empty((count, 4)))
    step = partial(parsing.measure_in_place, source, letters, sizes, measures)
    parallel_for(len(source.cuts) - 1, step, label="reading masks")
    return Masks(StringsInText(letters), sizes, *measures) if measures.pixels.min() >= 0 else None


def _parse_with_room(source: parsing.Source, growth: int) -> parsing.Outputs:
    """Each task gets room for `growth` letters to a byte, and for all that its lists can hold."""
    count, tasks = len(source.starts) - 1, len(source.cuts) - 1
    letters, numbers, rings = needed = np.empty((3, tasks), np.int64)
    parallel_for(tasks, partial(parsing.count_room, source, needed))
    letter_places = offsets(letters * growth + PADDING)
    coordinate_places, ring_places = offsets(numbers), offsets(rings + 1)
    outputs = parsing.Outputs(
        forms=empty(count, np.uint8),
        sizes=empty((count, 2), np.int64),
        pixels=empty(count, np.int64),
        extents=empty((count, 4)),
        letter_counts=empty(count, np.int64),
        ring_counts=empty(count, np.int64),
        letter_places=letter_places,
        coordinate_places=coordinate_places,
        ring_places=ring_places,
        written=np.empty((3, tasks), np.int64),
        letters=empty(letter_places[-1], np.uint8),
        coordinates=empty(coordinate_places[-1]),
        ring_lengths=empty(ring_places[-1], np.int64),
    )
    starts = scratch((3, np.diff(source.cuts).max() + 1), np.int64)
    step = partial(parsing.parse, source, outputs, starts)
    parallel_for(tasks, step, label="reading masks")
    return outputs


def to_masks(
    shapes: ParsedShapes, table: Table, from_box: Flags, sizes: IntGrid, origin: Origin
) -> Masks:
    """Rasterise the polygons at their images' sizes, and the boxes of rows flagged `from_box`."""
    if (is_rle := shapes.is_rle).all():
        return shapes.masks
    rows = np.flatnonzero(~is_rle & ~from_box)
    row_rings = np.append(shapes.rings.row_rings[rows], shapes.rings.row_rings[-1])
    rings = shapes.rings._replace(row_rings=row_rings)
    masks = shapes.masks.replaced(
        rows, _rasterise_checked(rings, rows, sizes[table.image[rows]], origin)
    )
    if not from_box.any():
        return masks
    rows = np.flatnonzero(from_box)
    corners = table.boxes_as("xyxy")[rows].take([0, 1, 0, 3, 2, 3, 2, 1], axis=1).reshape(-1, 2)
    each = np.arange(len(rows) + 1, dtype=np.int64)
    rings = Rings(corners, 4 * each, each)
    return masks.replaced(rows, _rasterise_checked(rings, rows, sizes[table.image[rows]], origin))


def _rasterise_checked(rings: Rings, rows: np.ndarray, sizes: IntGrid, origin: Origin) -> Masks:
    if (
        not -MAX_COORDINATE
        <= rings.points.min(initial=0)
        <= rings.points.max(initial=0)
        <= MAX_COORDINATE
    ):
        point = (np.abs(rings.points) <= MAX_COORDINATE).argmin() // 2
        row = rows[rings.ring_starts[rings.row_rings].searchsorted(point, "right") - 1]
        raise InputError(
            f"{origin.locate(row)}: the outline has the point {rings.points[point].tolist()}. "
            f"Coordinates must be finite, and within the limit of {MAX_COORDINATE:,} either way."
        )
    crossings = np.empty(len(rows), np.int64)
    count_crossings(rings, sizes, crossings)
    if crossings.max(initial=0) > MAX_CROSSINGS:
        raise InputError(
            f"{origin.locate(rows[crossings.argmax()])}: the outline crosses {crossings.max():,} "
            f"columns of pixels, past the limit of {MAX_CROSSINGS:,}. Simplify it, or give RLE."
        )
    return rasterise(rings, sizes, crossings)


def from_arrays(record: Mapping[str, Any], place: str) -> Mapping[str, Column]:
    """Compress one image's `masks`, so that no bitmap is kept."""
    count = len(record["labels"])
    if count and "masks" not in record:
        raise InputError(f'{place}: there is no "masks"; the keys are {list(record)}')
    bitmaps = as_array(record.get("masks", []), f"{place}, masks")
    if not count and not bitmaps.size:
        bitmaps = np.empty((0, 1, 1), bool)
    if bitmaps.ndim == 4 and bitmaps.shape[1] == 1:  # as torchvision's models give them
        bitmaps = bitmaps[:, 0]
    if bitmaps.ndim != 3 or len(bitmaps) != count:
        raise InputError(
            f"{place}: expected masks of shape ({count}, height, width), got {bitmaps.shape}"
        )
    if not all(1 <= side <= rle.MAX_SIDE for side in bitmaps.shape[1:]):
        raise InputError(f"{place}: each side of a mask must be from 1 to {rle.MAX_SIDE:,} pixels")
    sizes = np.full((count, 2), bitmaps.shape[1:], np.int64)

    def compress_rows(chunk: tuple[int, int]) -> Ragged:
        rows = slice(*chunk)
        return compress(bounds_of_bitmaps(_as_bytes(bitmaps[rows], place)), sizes[rows])

    bitmap_bytes = bitmaps.itemsize * bitmaps.shape[1] * bitmaps.shape[2]
    tasks = chunk_ranges(count, BITMAP_BYTES_PER_TASK // bitmap_bytes + 1) or [(0, 0)]
    return {"rle": concatenate(parallel_map(compress_rows, tasks, None)), "size": sizes}


def _as_bytes(bitmaps: np.ndarray, place: str) -> np.ndarray:
    if bitmaps.itemsize == 1:
        return bitmaps
    boolean = bitmaps != 0
    if bitmaps.dtype.kind == "f" and np.count_nonzero(bitmaps == 1) < np.count_nonzero(boolean):
        raise InputError(
            f"{place}: the masks hold values other than 0 and 1, such as probabilities. "
            "Threshold them first, as in `masks > 0.5`."
        )
    return boolean
