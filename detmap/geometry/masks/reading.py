"""Gather a table's masks, in whichever form its reader gave them, and refuse faulty ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import Column, Ragged, concatenate, offsets
from detmap.data.tables import Origin, Table
from detmap.geometry.masks import parsing, rle
from detmap.geometry.masks.crossings import MAX_COORDINATE, Rings, count_crossings
from detmap.geometry.masks.runs import Masks, bounds_of_bitmaps, compress, rasterise
from detmap.geometry.records import BYTES_PER_TASK, padded_rows
from detmap.native import (
    Bytes,
    Flags,
    IntGrid,
    Ints,
    chunk_ranges,
    parallel_map,
    parallel_map_in_order,
)
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_array

MAX_CROSSINGS = 4_000_000  # of one mask's outline with the columns of pixels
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


def _from_columns(shapes: Mapping[str, Any], count: int) -> ParsedShapes:
    no_rings = np.zeros(count + 1, np.int64)
    masks, rings = Masks.blank(count), Rings(np.empty((0, 2)), no_rings[:1], no_rings)
    if "rle" in shapes:
        masks = Masks.measured(shapes["rle"], shapes["size"])
    elif "outline" in shapes:
        points = np.ascontiguousarray(shapes["outline"].values, float).reshape(-1, 2)
        rings = Rings(points, shapes["outline"].starts, np.arange(count + 1, dtype=np.int64))
    return ParsedShapes(masks, rings, np.zeros(count, bool))


def _parse(text: Ragged, origin: Origin) -> ParsedShapes:
    """Each chunk's counts are measured while they are in cache, and copied once, to their place."""
    chunks, count = chunk_ranges(text.starts, BYTES_PER_TASK), len(text)
    letters = np.empty(text.starts[-1], np.uint8)  # only lists of huge counts can need more
    spilled: list[Bytes] = []
    starts, sizes = np.zeros(count + 1, np.int64), np.zeros((count, 2), np.int64)
    pixels, extents = np.empty(count, np.int64), np.zeros((count, 4))
    forms, ring_counts = np.empty(count, np.uint8), np.empty(count, np.int64)
    outlines: list[Any] = [None] * len(chunks)

    def parse_rows(index: int) -> tuple[int, int, rle.Strings]:
        first, stop = chunks[index]
        rows = slice(first, stop)
        strings, outlines[index], ring_counts[rows] = _parse_chunk(
            *padded_rows(text, first, stop), forms[rows], sizes[rows]
        )
        rle.measure(strings, sizes[rows], pixels[rows], extents[rows])
        return first, stop, strings

    def reserve(part: tuple[int, int, rle.Strings]) -> bool:
        first, stop, strings = part
        if (faulty := np.flatnonzero(forms[first:stop] > parsing.POLYGONS)).size:
            row = first + int(faulty[0])
            raise InputError(
                f'{origin.locate(row)}: "segmentation" {FAULTS[forms[row]]}, '
                f"but is {text[row][:60].tobytes().decode(errors='replace')!r}"
            )
        starts[first + 1 : stop + 1] = starts[first] + strings.starts[1:]
        if starts[stop] > len(letters):
            spilled.append(strings.text[len(letters[starts[first] :]) :])
        return True

    def store(part: tuple[int, int, rle.Strings]) -> None:
        first, stop, strings = part
        place = letters[starts[first] : starts[stop]]
        place[:] = strings.text[: len(place)]

    parallel_map_in_order(parse_rows, reserve, len(chunks), "reading masks", store)
    letters = np.concatenate([letters, *spilled]) if spilled else letters[: starts[-1]]
    joined = concatenate(outlines)
    return ParsedShapes(
        Masks(Ragged(letters, starts), sizes, pixels, extents),
        Rings(joined.values, joined.starts, offsets(ring_counts)),
        forms != parsing.ABSENT,
    )


def _parse_chunk(
    window: Bytes, starts: Ints, forms: Bytes, sizes: IntGrid
) -> tuple[rle.Strings, Ragged, Ints]:
    """Fill `forms` and `sizes`. Gives the counts, the rings, and how many rings each row has."""
    most_items = len(window) // 2
    parsed = parsing.Parsed(
        forms=forms,
        sizes=sizes,
        strings=rle.Strings(np.empty(len(window) * MAX_GROWTH, np.uint8), np.empty_like(starts)),
        coordinates=np.empty(most_items),
        ring_starts=np.empty(most_items, np.int64),
        row_rings=np.empty_like(starts),
    )
    parsing.parse(window, starts, parsed)
    ring_starts = parsed.ring_starts[: parsed.row_rings[-1] + 1] // 2
    ring_counts, point_counts = np.diff(parsed.row_rings), np.diff(ring_starts[parsed.row_rings])
    # A list of [x, y] pairs would otherwise pass as so many polygons that enclose nothing.
    forms[(ring_counts > 2) & (point_counts == ring_counts)] = parsing.BAD_POLYGON
    letters, letter_starts = parsed.strings
    points = parsed.coordinates[: 2 * ring_starts[-1]].reshape(-1, 2).copy()
    strings = rle.Strings(letters[: letter_starts[-1]], letter_starts)
    return strings, Ragged(points, ring_starts), ring_counts


def to_masks(
    shapes: ParsedShapes, table: Table, from_box: Flags, sizes: IntGrid, origin: Origin
) -> Masks:
    """Rasterise the polygons at their images' sizes, and the boxes of rows flagged `from_box`."""
    rows = np.flatnonzero(~shapes.is_rle & ~from_box)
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
    in_range = np.abs(rings.points) <= MAX_COORDINATE
    if not in_range.all():
        point = in_range.argmin() // 2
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
