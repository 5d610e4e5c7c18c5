"""The kernel that reads JSON objects into columns.

In most files one record differs from the next only in its values. So a record that was read in
full leaves a template: the text between its values, and what each value is. Later records are
read by comparing that text, until one differs and is read in full in its turn.
"""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np

from detmap.native import Bytes, IntGrid, Ints, array_of, helper, kernel, rare_helper
from detmap.native.intrinsics import (
    bits_of_float,
    bytes_alike,
    load_byte,
    trailing_zeros,
)
from detmap.parsing.scanner.keys import KIND, UNKNOWN_KEY, Schema, read_key
from detmap.parsing.scanner.numbers import NEAR_BITS, NOT_A_NUMBER, read_integer, read_number
from detmap.parsing.scanner.syntax import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    INVALID,
    NOT_A_RECORD,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    fault,
    skip_space,
    skip_value,
)

# What a key's value is expected to be. TEXT is kept as JSON text.
INTEGER, NUMBER, TEXT = range(3)


def list_of(width: int) -> int:
    """The kind of a flat list of exactly so many numbers."""
    return TEXT + width


BOX_WIDTH = 4
BOX = list_of(BOX_WIDTH)

# The state of a key in one record. Any value that is not of the expected kind is RAW.
ABSENT, READ, RAW = range(3)

# Why `read_records` stopped, if not at a fault in the JSON.
MORE_TO_READ, ARRAY_CLOSED = range(2)

LETTER_F, LETTER_N, LETTER_T = b"fnt"  # of false, null and true

# The columns of a template. A step is some text, such as `, "bbox": [`, and the value after it.
TEXT_START, TEXT_LENGTH, ACTION, FIELD, WIDTH, PLACE, STEP_COLUMNS = range(7)
# A step's action is INTEGER, NUMBER, or one of these.
SKIP, END = TEXT, TEXT + 1
SPARE_STEPS = 64  # for the keys that are not wanted
NO_MATCH = -1

# The entries of `ChunkColumns.progress`.
FIRST_POSITION, RECORDS_READ, NEXT_POSITION, STEP_COUNT, STEP_STOP, PROGRESS_ENTRIES = range(6)


class ChunkColumns(NamedTuple):
    """Room for one window's records, with a row per field."""

    states: Annotated[np.ndarray, array_of(np.uint8, 2)]
    values: IntGrid  # integers, or the bits of floats; a list's lie side by side
    raw_spans: IntGrid  # where a RAW value starts and stops; two to a record
    states_seen: Bytes  # per field, the bits of all its states
    template: IntGrid
    progress: Ints

    @classmethod
    def blank(cls, kinds: Collection[int], records: int) -> "ChunkColumns":
        fields, widths = len(kinds), [max(kind - TEXT, 1) for kind in kinds]
        return cls(
            np.empty((fields, records), np.uint8),
            np.empty((fields, records * max(widths)), np.int64),
            np.empty((fields, records * 2), np.int64),
            np.empty(fields, np.uint8),
            np.empty((sum(widths) + SPARE_STEPS, STEP_COLUMNS), np.int64),
            np.zeros(PROGRESS_ENTRIES, np.int64),
        )


@helper
def _add_step(
    columns: ChunkColumns, start: int, stop: int, action: int, field: int, width: int, place: int
) -> None:
    """Add the value from `start` to `stop` to the template, with the text since the last one."""
    count, text_start = columns.progress[STEP_COUNT], columns.progress[STEP_STOP]
    columns.progress[STEP_COUNT], columns.progress[STEP_STOP] = count + 1, stop
    if count < len(columns.template):
        step = columns.template[count]
        step[TEXT_START], step[TEXT_LENGTH] = text_start, start - text_start
        step[ACTION], step[FIELD], step[WIDTH], step[PLACE] = action, field, width, place


@helper
def _read_list(
    data: Bytes, position: int, width: int, columns: ChunkColumns, field: int, record: int
) -> int:
    if load_byte(data, position) != OPEN_ARRAY:
        return NOT_A_NUMBER
    for place in range(width):
        start = skip_space(data, position + 1)
        position, number = read_number(data, start)
        if position == NOT_A_NUMBER:
            return NOT_A_NUMBER
        columns.values[field, record * width + place] = bits_of_float(number)
        _add_step(columns, start, position, NUMBER, field, width, place)
        position = skip_space(data, position)
        if load_byte(data, position) != (COMMA if place < width - 1 else CLOSE_ARRAY):
            return NOT_A_NUMBER
    return position + 1


@helper
def _read_expected(
    data: Bytes, start: int, kind: int, columns: ChunkColumns, field: int, record: int
) -> int:
    """Read a value of the expected kind. Gives the position after it, or `NOT_A_NUMBER`."""
    if kind > TEXT:
        return _read_list(data, start, kind - TEXT, columns, field, record)
    stop = NOT_A_NUMBER
    if kind == INTEGER:
        stop, columns.values[field, record] = read_integer(data, start)
    elif kind == NUMBER:
        stop, number = read_number(data, start)
        columns.values[field, record] = bits_of_float(number)
    _add_step(columns, start, stop, kind, field, 1, 0)
    return stop


@rare_helper
def _skip(data: Bytes, position: int) -> int:
    return skip_value(data, position)


@helper
def _skip_raw(data: Bytes, start: int, columns: ChunkColumns, field: int, record: int) -> int:
    """Step over a value, and note where it is if its key is wanted."""
    stop = _skip(data, start)
    if field != UNKNOWN_KEY:
        columns.raw_spans[field, 2 * record] = start
        columns.raw_spans[field, 2 * record + 1] = stop
    return stop


@helper
def _read_value(
    data: Bytes, start: int, schema: Schema, columns: ChunkColumns, field: int, record: int
) -> int:
    if field != UNKNOWN_KEY:
        steps_before = columns.progress[STEP_COUNT], columns.progress[STEP_STOP]
        stop = _read_expected(data, start, schema.fields[field, KIND], columns, field, record)
        columns.states[field, record] = RAW if stop == NOT_A_NUMBER else READ
        columns.states_seen[field] |= columns.states[field, record]
        if stop != NOT_A_NUMBER:
            return stop
        columns.progress[STEP_COUNT], columns.progress[STEP_STOP] = steps_before
    stop = _skip_raw(data, start, columns, field, record)
    _add_step(columns, start, stop, SKIP, field, 0, 0)
    return stop


@rare_helper
def _read_in_full(
    data: Bytes, position: int, schema: Schema, columns: ChunkColumns, record: int
) -> int:
    """Read any record, and start a template. Gives the position after it, or a fault."""
    if load_byte(data, position) != OPEN_OBJECT:
        return fault(position, NOT_A_RECORD)
    columns.progress[STEP_COUNT], columns.progress[STEP_STOP] = 0, position
    columns.states[:, record] = ABSENT
    position = skip_space(data, position + 1)
    if load_byte(data, position) == CLOSE_OBJECT:
        return position + 1
    while True:
        position, field = read_key(data, position, schema)
        if position >= 0:
            position = _read_value(data, position, schema, columns, field, record)
        if position < 0:
            return position
        position = skip_space(data, position)
        if load_byte(data, position) == CLOSE_OBJECT:
            return position + 1
        if load_byte(data, position) != COMMA:
            return fault(position, INVALID)
        position = skip_space(data, position + 1)


@helper
def _repeats(data: Bytes, position: int, earlier: int, length: int) -> bool:
    """Whether the text at `position` repeats that at `earlier`. Very long text never does."""
    return (
        trailing_zeros(~(bytes_alike(data, position, earlier) & NEAR_BITS)) >= length
        or trailing_zeros(~bytes_alike(data, position, earlier)) >= length
    )


@helper
def _read_by_template(
    data: Bytes, position: int, schema: Schema, columns: ChunkColumns, record: int
) -> int:
    """Read a record and the separator after it. Gives the position after those, or `NO_MATCH`."""
    for step in columns.template:
        if not _repeats(data, position, step[TEXT_START], step[TEXT_LENGTH]):
            break
        position, field = position + step[TEXT_LENGTH], step[FIELD]
        if step[ACTION] == NUMBER:
            position, number = read_number(data, position)
            columns.values[field, record * step[WIDTH] + step[PLACE]] = bits_of_float(number)
        elif step[ACTION] == INTEGER:
            position, columns.values[field, record] = read_integer(data, position)
        elif step[ACTION] == END:
            return skip_space(data, position)
        elif field == UNKNOWN_KEY or _is_surely_raw(data, position, schema.fields[field, KIND]):
            position = _skip_raw(data, position, columns, field, record)
        else:
            break
        if position < 0:
            break
    return NO_MATCH


@helper
def _is_surely_raw(data: Bytes, position: int, kind: int) -> bool:
    return kind == TEXT or load_byte(data, position) in (QUOTE, LETTER_F, LETTER_N, LETTER_T)


@rare_helper
def _read_alike(
    data: Bytes, position: int, stop: int, schema: Schema, columns: ChunkColumns, first: int
) -> tuple[int, int]:
    """Read records like the one before `first`. Gives the next position and the next record."""
    record = first
    while position < stop and record < columns.states.shape[1]:
        after = _read_by_template(data, position, schema, columns, record)
        if after == NO_MATCH:
            break
        position, record = after, record + 1
    for field in range(len(columns.states)):
        columns.states[field][first:record] = columns.states[field, first - 1]
    return position, record


@helper
def _guess_record_start(data: Bytes, start: int, stop: int) -> int:
    """The first brace from `start` that looks as if it opens a record, or `stop`."""
    previous = 0
    for position in range(stop):
        byte = load_byte(data, position)
        if position >= start and byte == OPEN_OBJECT and previous in (COMMA, CLOSE_OBJECT):
            return position
        if byte > SPACE:
            previous = byte
    return stop


@kernel
def read_records(
    data: Bytes, start: int, stop: int, in_array: bool, schema: Schema, columns: ChunkColumns
) -> int:
    """Read the records that begin before `stop`, as far as the columns have room.

    The first begins at 0 if `start` is 0, and is otherwise guessed to be the next from `start` on.
    Records in an array have commas between them; JSON Lines have only space.
    """
    progress, record = columns.progress, 0
    columns.states_seen[:] = ABSENT
    progress[FIRST_POSITION] = _guess_record_start(data, start, stop) if start else 0
    position = skip_space(data, progress[FIRST_POSITION])
    while True:
        progress[RECORDS_READ], progress[NEXT_POSITION] = record, position
        if position >= stop or record == columns.states.shape[1]:
            return MORE_TO_READ
        position = _read_in_full(data, position, schema, columns, record)
        if position < 0:
            return position
        position, record = skip_space(data, position), record + 1
        if in_array:
            if load_byte(data, position) == CLOSE_ARRAY:
                progress[RECORDS_READ], progress[NEXT_POSITION] = record, position + 1
                return ARRAY_CLOSED
            if load_byte(data, position) != COMMA:
                return fault(position, INVALID)
            position = skip_space(data, position + 1)
        _add_step(columns, position, position, END, UNKNOWN_KEY, 0, 0)
        position, record = _read_alike(data, position, stop, schema, columns, record)


@kernel
def find_value_end(data: Bytes, position: int) -> int:
    """The position after the JSON value at `position`, or a fault."""
    return skip_value(data, position)
