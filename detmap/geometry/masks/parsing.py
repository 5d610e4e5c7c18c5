"""The kernel that reads the JSON text of `segmentation` values."""

from typing import NamedTuple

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
from detmap.native import Bytes, FloatGrid, Floats, IntGrid, Ints, helper, kernel
from detmap.native.intrinsics import (
    BLOCK,
    bytes_alike,
    bytes_between,
    copy_block,
    load_byte,
    trailing_zeros,
)
from detmap.parsing.scanner.values import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    NOT_A_NUMBER,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    read_escape,
    read_number,
    skip_key,
    skip_space,
    skip_value,
)

# What a row turned out to be: one of three forms, or a fault.
ABSENT, RLE, POLYGONS, NOT_A_MASK, BAD_SIZE, BAD_COUNTS, BAD_POLYGON = range(7)

FAILED = NO_HEAD = -1
LETTER_N = ord("n")
SIZE_KEY, COUNTS_KEY = (int.from_bytes(key, "big") for key in (b"size", b"counts"))
ASCII_END = 0x80


class Source(NamedTuple):
    """A column of JSON text, cut into tasks. Later rows serve as padding for the earlier."""

    text: Bytes
    starts: Ints
    cuts: Ints  # the row at which each task begins
    tail: Bytes  # a padded copy of the text of the tasks near the end
    tail_start: int


class Outputs(NamedTuple):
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
    """From the end of an item to the next one, or to the closing bracket."""
    position = skip_space(data, position)
    return skip_space(data, position + 1) if load_byte(data, position) == COMMA else position


@helper
def _short_key(data: Bytes, position: int) -> int:
    """The letters of a valid string as one number, or 0 if they do not fit."""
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
    """The next item's position and this one's value, which is `FAILED` unless 0 to `limit`."""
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
    """As `_copy_string`, for a list of counts."""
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
    source: Source, letters: Letters, sizes: IntGrid, measures: Measures, task: int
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
def parse(source: Source, outputs: Outputs, all_starts: IntGrid, task: int) -> None:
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
def count_room(source: Source, needed: IntGrid, task: int) -> None:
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
