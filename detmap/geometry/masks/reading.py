"""Gather a table's masks, in whichever form its reader gave them, and refuse faulty ones."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Origin, Table
from detmap.data.columns import Column, Ragged, close_gaps, concatenate, offsets
from detmap.geometry.masks import rle
from detmap.geometry.masks.rle import (
    MALFORMED,
    MAX_GROUPS,
    MAX_SIDE,
    NO_ESCAPE,
    PIXEL_BITS,
    Letters,
    Measures,
    Strings,
    measure_one,
    write_count,
)
from detmap.geometry.masks.runs import (
    MAX_COORDINATE,
    Masks,
    Rings,
    StringsInText,
    bounds_of_bitmaps,
    compress,
    count_crossings,
    rasterise,
)
from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    IntGrid,
    Ints,
    chunk_ranges,
    empty,
    helper,
    kernel,
    parallel_for,
    parallel_map,
    scratch,
)
from detmap.native.intrinsics import (
    BLOCK,
    bytes_alike,
    bytes_between,
    copy_block,
    load_byte,
    trailing_zeros,
)
from detmap.native.threads import chunk_cuts
from detmap.parsing.scanner.values import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    NOT_A_NUMBER,
    OPEN_ARRAY,
    OPEN_OBJECT,
    PADDING,
    QUOTE,
    read_escape,
    read_number,
    skip_key,
    skip_space,
    skip_value,
)
from detmap.utils import InputError, as_array

# ---- The parser ----------------------------------------------------------------------------------

# What a row turned out to be: one of three forms, or a fault.
ABSENT, RLE, POLYGONS, NOT_A_MASK, BAD_SIZE, BAD_COUNTS, BAD_POLYGON = range(7)

FAILED = NO_HEAD = -1
LETTER_N = ord("n")
SIZE_KEY, COUNTS_KEY = (int.from_bytes(key, "big") for key in (b"size", b"counts"))
ASCII_END = 0x80


class MaskText(NamedTuple):
    """A column of JSON text, cut into tasks. Later rows serve as padding for the earlier."""

    text: Bytes
    starts: Ints
    cuts: Ints  # the row at which each task begins
    tail: Bytes  # a padded copy of the text of the tasks near the end
    tail_start: int


class ParsedMasks(NamedTuple):
    """Each task writes the last three from a place of its own, and notes how much it wrote."""

    forms: Bytes  # these have a row for each mask
    sizes: IntGrid
    pixels: Ints
    extents: FloatGrid
    letter_counts: Ints
    ring_counts: Ints
    letter_places: Ints  # these have an entry for each task
    coordinate_places: Ints
    ring_places: Ints
    written: IntGrid  # (3, tasks)
    letters: Bytes
    coordinates: Floats
    ring_lengths: Ints


class Parsed(NamedTuple):
    """One task's rows."""

    forms: Bytes
    sizes: IntGrid  # height and width, of RLE only
    strings: Strings
    coordinates: Floats
    ring_starts: Ints  # into the coordinates
    row_rings: Ints  # where each row's rings start


@helper
def _next_item(data: Bytes, position: int) -> int:
    """Step from the end of an item to the next one, or to the closing bracket."""
    position = skip_space(data, position)
    return skip_space(data, position + 1) if load_byte(data, position) == COMMA else position


@helper
def _short_key(data: Bytes, position: int) -> int:
    """Give the letters of a valid string as one number, or 0 if they do not fit."""
    key, position = 0, position + 1
    while load_byte(data, position) != QUOTE:
        letter = load_byte(data, position)
        if letter == BACKSLASH:
            position, letter = read_escape(data, position)
        else:
            position += 1
        if key >> 48 or not 0 < letter < ASCII_END:
            return 0
        key = key << 8 | letter
    return key


@helper
def _read_count(data: Bytes, position: int, limit: int) -> tuple[int, int]:
    """Give the next item's position and this one's value, which is `FAILED` unless 0 to `limit`."""
    stop, number = read_number(data, position)
    if stop == NOT_A_NUMBER or not 0 <= number <= limit or number != int(number):
        return position, FAILED
    return _next_item(data, stop), int(number)


@helper
def _read_size(data: Bytes, position: int, sizes: IntGrid, row: int) -> int:
    """Read a height and a width, and give the position after their list."""
    if load_byte(data, position) != OPEN_ARRAY:
        return FAILED
    position = skip_space(data, position + 1)
    for side in range(2):
        position, sizes[row, side] = _read_count(data, position, MAX_SIDE)
        if sizes[row, side] <= 0:
            return FAILED
    return position + 1 if load_byte(data, position) == CLOSE_ARRAY else FAILED


@helper
def _copy_string(data: Bytes, position: int, text: Bytes, length: int) -> tuple[int, int]:
    """Append a valid string without its escapes. Gives the position after it, and the length."""
    position += 1
    while length + BLOCK < len(text):
        copy_block(data, position, text, length)
        quotes = bytes_between(data, position, QUOTE, QUOTE)
        plain = trailing_zeros(quotes | bytes_between(data, position, BACKSLASH, BACKSLASH))
        position, length = position + plain, length + plain
        if plain < BLOCK:
            if load_byte(data, position) == QUOTE:
                return position + 1, length
            position, letter = read_escape(data, position)
            text[length] = min(letter, ASCII_END)
            length += 1
    return FAILED, length


@helper
def _compress_counts(data: Bytes, position: int, text: Bytes, length: int) -> tuple[int, int]:
    """Compress a list of counts into `text`, as `_copy_string` copies a string."""
    position = skip_space(data, position + 1)
    index = before = two_before = 0
    while load_byte(data, position) != CLOSE_ARRAY:
        position, count = _read_count(data, position, 1 << PIXEL_BITS)
        if count == FAILED or length + MAX_GROUPS > len(text):
            return FAILED, length
        length = write_count(text, length, count, index, two_before)
        index, before, two_before = index + 1, count, before
    return position + 1, length


@helper
def _read_rle(data: Bytes, start: int, parsed: Parsed, row: int) -> tuple[int, int]:
    """The form, and the length of the head: the text before a string of counts that comes last.

    Of two members with one key, the later counts.
    """
    text, starts = parsed.strings
    form, has_size, head = NOT_A_MASK, False, NO_HEAD
    position = skip_space(data, start + 1)
    while load_byte(data, position) == QUOTE:
        key, value, stop = _short_key(data, position), skip_key(data, position), FAILED
        head = NO_HEAD
        if key == SIZE_KEY:
            stop = _read_size(data, value, parsed.sizes, row)
            has_size = stop != FAILED
        elif key == COUNTS_KEY:
            if load_byte(data, value) == QUOTE:
                stop, starts[row + 1] = _copy_string(data, value, text, starts[row])
                head = value - start if has_size else NO_HEAD
            elif load_byte(data, value) == OPEN_ARRAY:
                stop, starts[row + 1] = _compress_counts(data, value, text, starts[row])
            form = BAD_COUNTS if stop == FAILED else RLE
        if stop == FAILED:
            stop = skip_value(data, value)
            if stop < 0:
                return NOT_A_MASK, NO_HEAD
        position = _next_item(data, stop)
    return (form if has_size or form == NOT_A_MASK else BAD_SIZE), head


@helper
def _read_like_previous(data: Bytes, starts: Ints, head: int, parsed: Parsed, row: int) -> bool:
    """Read RLE that differs from the row before only in its counts, as most in an image do."""
    if head == NO_HEAD or trailing_zeros(~bytes_alike(data, starts[row], starts[row - 1])) <= head:
        return False
    text, text_starts = parsed.strings
    stop, length = _copy_string(data, starts[row] + head, text, text_starts[row])
    if stop == FAILED or load_byte(data, skip_space(data, stop)) != CLOSE_OBJECT:
        return False
    text_starts[row + 1] = length
    parsed.sizes[row, 0], parsed.sizes[row, 1] = parsed.sizes[row - 1, 0], parsed.sizes[row - 1, 1]
    return True


@helper
def _read_ring(data: Bytes, position: int, parsed: Parsed, ring: int) -> int:
    """Read a list of x, y, x, y and so on, and give the position after it."""
    if load_byte(data, position) != OPEN_ARRAY or ring + 1 >= len(parsed.ring_starts):
        return FAILED
    count, position = parsed.ring_starts[ring], skip_space(data, position + 1)
    while load_byte(data, position) != CLOSE_ARRAY:
        position, number = read_number(data, position)
        if position == NOT_A_NUMBER or count == len(parsed.coordinates):
            return FAILED
        parsed.coordinates[count] = number
        count, position = count + 1, _next_item(data, position)
    parsed.ring_starts[ring + 1] = count
    return FAILED if count % 2 else position + 1


@helper
def _read_polygons(data: Bytes, position: int, parsed: Parsed, row: int) -> int:
    """Read a list of rings, or one ring without the list around it."""
    inner = skip_space(data, position + 1)
    is_nested = load_byte(data, inner) == OPEN_ARRAY
    position = inner if is_nested else position
    while True:
        position = _read_ring(data, position, parsed, parsed.row_rings[row + 1])
        if position == FAILED:
            return BAD_POLYGON
        parsed.row_rings[row + 1] += 1
        position = _next_item(data, position)
        if not is_nested or load_byte(data, position) == CLOSE_ARRAY:
            return POLYGONS


@helper
def _parse_rows(data: Bytes, starts: Ints, parsed: Parsed) -> None:
    """Read each row of padded text."""
    parsed.strings.starts[0] = parsed.ring_starts[0] = parsed.row_rings[0] = 0
    head = NO_HEAD
    for row in range(len(parsed.forms)):
        parsed.strings.starts[row + 1] = parsed.strings.starts[row]
        parsed.row_rings[row + 1] = parsed.row_rings[row]
        opening = load_byte(data, starts[row])
        if starts[row] == starts[row + 1] or opening == LETTER_N:
            parsed.forms[row], head = ABSENT, NO_HEAD
        elif _read_like_previous(data, starts, head, parsed, row):
            parsed.forms[row] = RLE
        elif opening == OPEN_OBJECT:
            parsed.forms[row], head = _read_rle(data, starts[row], parsed, row)
        elif opening == OPEN_ARRAY:
            parsed.forms[row], head = _read_polygons(data, starts[row], parsed, row), NO_HEAD
        else:
            parsed.forms[row], head = NOT_A_MASK, NO_HEAD


@helper
def _note_rings(parsed: Parsed, ring_counts: Ints) -> None:
    """Count each row's rings, and turn their starts into their numbers of points."""
    row_rings, ring_starts = parsed.row_rings, parsed.ring_starts
    for row in range(len(ring_counts)):
        count = ring_counts[row] = row_rings[row + 1] - row_rings[row]
        # A list of [x, y] pairs would otherwise pass as so many polygons that enclose nothing.
        if count > 2 and ring_starts[row_rings[row + 1]] - ring_starts[row_rings[row]] == 2 * count:
            parsed.forms[row] = BAD_POLYGON
    for ring in range(row_rings[len(ring_counts)]):
        ring_starts[ring] = (ring_starts[ring + 1] - ring_starts[ring]) // 2


@helper
def _read_usual_head(data: Bytes, start: int, sizes: IntGrid, row: int) -> int:
    """Read `{"size": [height, width], "counts": "`, and give its length, or `NO_HEAD`."""
    position = skip_space(data, start + 1)
    is_object = load_byte(data, start) == OPEN_OBJECT and load_byte(data, position) == QUOTE
    if not is_object or _short_key(data, position) != SIZE_KEY:
        return NO_HEAD
    position = _read_size(data, skip_key(data, position), sizes, row)
    if position == FAILED:
        return NO_HEAD
    position = _next_item(data, position)
    if load_byte(data, position) != QUOTE or _short_key(data, position) != COUNTS_KEY:
        return NO_HEAD
    position = skip_key(data, position)
    return position + 1 - start if load_byte(data, position) == QUOTE else NO_HEAD


@kernel
def measure_in_place(
    source: MaskText, letters: Letters, sizes: IntGrid, measures: Measures, task: int
) -> None:
    """Find and measure one task's strings without copying them, if they are all usual RLE.

    That is a size and then a string, with no escape but the backslash's. At any other row the task
    stops, and leaves that row a negative number of pixels. `parse` then reads the column.
    """
    in_tail, head = source.starts[source.cuts[task]] >= source.tail_start, NO_HEAD
    data, origin = (source.tail, source.tail_start) if in_tail else (source.text, 0)
    for row in range(source.cuts[task], source.cuts[task + 1]):
        start, stop = source.starts[row] - origin, source.starts[row + 1] - origin - 1
        if head != NO_HEAD and (
            trailing_zeros(~bytes_alike(data, start, source.starts[row - 1] - origin)) >= head
        ):
            sizes[row, 0], sizes[row, 1] = sizes[row - 1, 0], sizes[row - 1, 1]
        else:
            head = _read_usual_head(data, start, sizes, row)
        measures.pixels[row], measures.extents[row] = MALFORMED, 0.0
        if head == NO_HEAD or stop <= start:
            return
        while load_byte(data, stop) != QUOTE:
            stop -= 1
        letters.firsts[row], letters.stops[row] = origin + start + head, origin + stop
        height, width, extent = sizes[row, 0], sizes[row, 1], measures.extents[row]
        pixels = measure_one(data, start + head, stop, BACKSLASH, height, width, extent)
        measures.pixels[row] = pixels
        if pixels < 0:
            return


@kernel
def parse(source: MaskText, outputs: ParsedMasks, all_starts: IntGrid, task: int) -> None:
    """Read one task's masks, and measure them while they are in cache. `all_starts` is scratch."""
    first, stop = source.cuts[task], source.cuts[task + 1]
    origin, starts, letter_starts = source.starts[first], all_starts[0], all_starts[1]
    for row in range(stop - first + 1):
        starts[row] = source.starts[first + row] - origin
    letters = outputs.letters[outputs.letter_places[task] : outputs.letter_places[task + 1]]
    parsed = Parsed(
        outputs.forms[first:stop],
        outputs.sizes[first:stop],
        Strings(letters, letter_starts),
        outputs.coordinates[outputs.coordinate_places[task] : outputs.coordinate_places[task + 1]],
        outputs.ring_lengths[outputs.ring_places[task] : outputs.ring_places[task + 1]],
        all_starts[2],
    )
    parsed.sizes[:], outputs.extents[first:stop] = 0, 0.0
    in_tail = origin >= source.tail_start
    data = source.tail[origin - source.tail_start :] if in_tail else source.text[origin:]
    _parse_rows(data, starts, parsed)
    for row in range(stop - first):
        height, width, extent = (
            parsed.sizes[row, 0],
            parsed.sizes[row, 1],
            outputs.extents[first + row],
        )
        start, end = letter_starts[row], letter_starts[row + 1]
        outputs.letter_counts[first + row] = end - start
        outputs.pixels[first + row] = measure_one(
            letters, start, end, NO_ESCAPE, height, width, extent
        )
    rings = parsed.row_rings[stop - first]
    outputs.written[0, task] = letter_starts[stop - first]
    outputs.written[1, task], outputs.written[2, task] = parsed.ring_starts[rings], rings
    _note_rings(parsed, outputs.ring_counts[first:stop])


@kernel
def count_room(source: MaskText, needed: IntGrid, task: int) -> None:
    """Give the most letters, numbers and rings that a task's text can hold, at a letter a byte."""
    letters = numbers = rings = 0
    for row in range(source.cuts[task], source.cuts[task + 1]):
        text = source.text[source.starts[row] : source.starts[row + 1]]
        if len(text) and text[0] == OPEN_ARRAY:
            for index in range(len(text)):
                numbers += text[index] == COMMA
                rings += text[index] == OPEN_ARRAY
        else:
            letters += len(text)
    needed[0, task], needed[1, task], needed[2, task] = letters, numbers + rings, rings


# ---- Gathering -----------------------------------------------------------------------------------

MAX_CROSSINGS = 4_000_000  # of one mask's outline with the columns of pixels
BYTES_PER_TASK = 1 << 17
BITMAP_BYTES_PER_TASK = 1 << 22
MAX_GROWTH = 4  # of a list of counts when compressed, as with 1e12,0,0

FAULTS = {
    NOT_A_MASK: 'must be a list of polygons, or RLE with "size" and "counts"',
    BAD_SIZE: f'must have a "size" of [height, width], each from 1 to {rle.MAX_SIDE:,}',
    BAD_COUNTS: 'must have "counts" that are a string, or whole numbers from 0',
    BAD_POLYGON: "must hold polygons as lists of finite numbers: x, y, x, y and so on",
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
    source = MaskText(text.values, text.starts, cuts, tail, tail_start)
    if (masks := _measured_in_place(source)) is not None:
        return ParsedShapes(masks, _no_rings(len(text)), np.ones(len(text), bool))
    parsed = _parse_with_room(source, growth=1)
    if (parsed.forms == BAD_COUNTS).any():  # only lists of huge counts can need more
        parsed = _parse_with_room(source, MAX_GROWTH)
    if (is_faulty := parsed.forms > POLYGONS).any():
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
        parsed.forms != ABSENT,
    )


def _measured_in_place(source: MaskText) -> Masks | None:
    """Give the masks, if all are sound RLE as pycocotools writes it.

    So are most detectors' results.
    """
    count = len(source.starts) - 1
    if source.text[:1].tobytes() != b"{":
        return None
    letters = rle.Letters(source.text, empty(count, np.int64), empty(count, np.int64), BACKSLASH)
    sizes = empty((count, 2), np.int64)
    measures = rle.Measures(empty(count, np.int64), empty((count, 4)))
    step = partial(measure_in_place, source, letters, sizes, measures)
    parallel_for(len(source.cuts) - 1, step, label="reading masks")
    return Masks(StringsInText(letters), sizes, *measures) if measures.pixels.min() >= 0 else None


def _parse_with_room(source: MaskText, growth: int) -> ParsedMasks:
    """Parse masks.

    Each task gets room for `growth` letters to a byte, and for all that its lists can hold.
    """
    count, tasks = len(source.starts) - 1, len(source.cuts) - 1
    letters, numbers, rings = needed = np.empty((3, tasks), np.int64)
    parallel_for(tasks, partial(count_room, source, needed))
    letter_places = offsets(letters * growth + PADDING)
    coordinate_places, ring_places = offsets(numbers), offsets(rings + 1)
    outputs = ParsedMasks(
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
    step = partial(parse, source, outputs, starts)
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
