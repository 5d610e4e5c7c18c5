"""Read the JSON objects of one window into columns.

Any record can be read in full, key by key. That leaves a template, by which the records after it
are read in batches, for as long as they are like it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detmap.native import Bytes, IntGrid, Ints, helper, rare_helper
from detmap.native.intrinsics import load_byte, load_word
from detmap.native.vectors import LANES
from detmap.parsing.scanner.numbers import NOT_A_NUMBER
from detmap.parsing.scanner.syntax import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    INVALID,
    NOT_A_RECORD,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    fault,
    read_escape,
    skip_key,
    skip_space,
    skip_value,
)
from detmap.parsing.scanner.template import (
    ACTION,
    FIELD,
    INTEGER,
    LARGEST_BATCH,
    NUMBER,
    SKIP,
    SKIP_UNEXPECTED,
    START,
    STOP,
    TARGET,
    TEXT,
    UNKNOWN_KEY,
    WIDTH,
    Columns,
    Workspace,
    learn,
    read_batch,
    read_one,
)


def list_of(width: int) -> int:
    """The kind of a flat list of exactly so many numbers."""
    return TEXT + width


BOX_WIDTH = 4
BOX = list_of(BOX_WIDTH)

# The state of a key in one record. Any value that is not of the expected kind is RAW.
ABSENT, READ, RAW = range(3)

# The entries of a window's report. Its status is one of the next two, or a fault in the JSON.
STATUS, FIRST_POSITION, RECORDS_READ, NEXT_POSITION, REPORT_ENTRIES = range(5)
MORE_TO_READ, ARRAY_CLOSED = range(2)

KEY_BYTES = 32  # with the quote and the colon
INITIALS_MASK = 0x1F1F  # of a key's first two letters
# The columns of `Schema.fields`. A field has `NUMBERS` columns of values, from `FIRST_COLUMN` on.
KIND, NUMBERS, FIRST_COLUMN, LENGTH, HEAD_MASK, TAIL_MASK = range(6)
HEAD, TAIL = 6, 7  # the first two words of the key's text

FIRST_BATCH, BATCH_GROWTH = 4, 4
LONGEST_PAUSE = 32  # records that are read in full, where templates keep failing


class Schema(NamedTuple):
    fields: IntGrid  # per key: the kind, and `name":` as words, of which two are compared at once
    by_initials: Bytes  # the one field worth trying for a key's first two letters

    @classmethod
    def of(cls, kinds: Mapping[str, int]) -> "Schema":
        fields, by_initials, column = [], np.zeros(INITIALS_MASK + 1, np.uint8), 0
        for field, (key, kind) in enumerate(kinds.items()):
            text = f'{key}":'.encode()
            # A key too long for two words gets empty masks, and so is compared letter by letter.
            mask = b"\xff" * len(text) if len(text) <= 16 else b""
            words = np.frombuffer(mask.ljust(16, b"\0") + text.ljust(KEY_BYTES, b"\0"), np.int64)
            fields.append((kind, numbers_in(kind), column, len(text), *words.tolist()))
            by_initials[fields[-1][HEAD] & INITIALS_MASK] = field
            column += numbers_in(kind)
        return cls(np.array(fields, np.int64), by_initials)


def numbers_in(kind: int) -> int:
    return 1 if kind in (INTEGER, NUMBER) else kind - TEXT


@helper
def _is_key_of(data: Bytes, position: int, fields: IntGrid, field: int) -> bool:
    """Whether the valid string whose text starts at `position` is this field's key."""
    for index in range(fields[field, LENGTH] - 2):
        letter = fields[field, HEAD + (index >> 3)] >> 8 * (index & 7) & 0xFF
        unit = load_byte(data, position)
        if unit == BACKSLASH:
            position, unit = read_escape(data, position)
        else:
            position += 1
        if unit != letter:
            return False
    return load_byte(data, position) == QUOTE


@helper
def _read_key(data: Bytes, position: int, schema: Schema) -> tuple[int, int]:
    """The position of a key's value, or a fault, and the key's field."""
    head, tail = load_word(data, position + 1), load_word(data, position + 9)
    field = load_byte(schema.by_initials, head & INITIALS_MASK)
    likely = schema.fields[field]
    if (
        (load_byte(data, position) == QUOTE)
        & (head & likely[HEAD_MASK] == likely[HEAD])
        & (tail & likely[TAIL_MASK] == likely[TAIL])
    ):
        return skip_space(data, position + 1 + likely[LENGTH]), field
    value_position = skip_key(data, position)
    if value_position >= 0:
        for other in range(len(schema.fields)):
            if _is_key_of(data, position + 1, schema.fields, other):
                return value_position, other
    return value_position, UNKNOWN_KEY


@helper
def _set_step(
    steps: IntGrid,
    index: int,
    start: int,
    stop: int,
    action: int,
    field: int,
    target: int,
    width: int,
) -> None:
    """A record with more values than `steps` has rows leaves no template."""
    if index < len(steps):
        step = steps[index]
        step[START], step[STOP], step[ACTION] = start, stop, action
        step[FIELD], step[TARGET], step[WIDTH] = field, target, width


@helper
def _read_numbers(
    data: Bytes,
    position: int,
    schema: Schema,
    field: int,
    columns: Columns,
    record: int,
    steps: IntGrid,
) -> int:
    """Read a value of the field's kind, and give the position after it, or `NOT_A_NUMBER`."""
    kind, width = schema.fields[field, KIND], schema.fields[field, NUMBERS]
    is_list, action = kind > TEXT, min(kind, NUMBER)
    target = schema.fields[field, FIRST_COLUMN] * columns.states.shape[1]
    for place in range(width):
        if is_list:
            if load_byte(data, position) != (COMMA if place else OPEN_ARRAY):
                return NOT_A_NUMBER
            position = skip_space(data, position + 1)
        stop, columns.values[target + record * width + place] = read_one(data, position, action)
        if stop == NOT_A_NUMBER:
            return NOT_A_NUMBER
        _set_step(steps, place, position, stop, action, field, target + place, width)
        position = skip_space(data, stop)
    if is_list and load_byte(data, position) == CLOSE_ARRAY:
        return position + 1
    return position if kind < TEXT else NOT_A_NUMBER


@helper
def _read_value(
    data: Bytes,
    start: int,
    schema: Schema,
    field: int,
    columns: Columns,
    record: int,
    steps: IntGrid,
) -> tuple[int, int]:
    """Read any value. Gives the position after it, or a fault, and how many steps it took."""
    action = SKIP
    if field != UNKNOWN_KEY:
        stop = _read_numbers(data, start, schema, field, columns, record, steps)
        columns.states[field, record] = RAW if stop == NOT_A_NUMBER else READ
        columns.states_seen[field] |= columns.states[field, record]
        if stop != NOT_A_NUMBER:
            return stop, schema.fields[field, NUMBERS]
        action = SKIP if schema.fields[field, KIND] == TEXT else SKIP_UNEXPECTED
    stop = skip_value(data, start)
    if field != UNKNOWN_KEY:
        columns.raw_spans[field, 2 * record] = start
        columns.raw_spans[field, 2 * record + 1] = stop
    _set_step(steps, 0, start, stop, action, field, 0, 0)
    return stop, 1


@helper
def _read_in_full(
    data: Bytes, position: int, schema: Schema, columns: Columns, record: int, steps: IntGrid
) -> tuple[int, int]:
    """Read any record. Gives the position after it, or a fault, and how many steps it took."""
    if load_byte(data, position) != OPEN_OBJECT:
        return fault(position, NOT_A_RECORD), 0
    columns.states[:, record] = ABSENT
    position, count = skip_space(data, position + 1), 0
    if load_byte(data, position) == CLOSE_OBJECT:
        return position + 1, 0
    while True:
        position, field = _read_key(data, position, schema)
        if position >= 0:
            position, added = _read_value(
                data, position, schema, field, columns, record, steps[count:]
            )
            count += added
        if position < 0:
            return position, 0
        position = skip_space(data, position)
        if load_byte(data, position) == CLOSE_OBJECT:
            return position + 1, count
        if load_byte(data, position) != COMMA:
            return fault(position, INVALID), 0
        position = skip_space(data, position + 1)


@helper
def _read_alike(
    data: Bytes,
    model: int,
    position: int,
    stop: int,
    in_array: bool,
    steps: IntGrid,
    workspace: Workspace,
    columns: Columns,
    first: int,
) -> tuple[int, int]:
    """Read records like the one at `model`, from row `first` on. Gives the next position and row.

    Batches start small, since the work on the records after an odd one is lost.
    """
    template, room = learn(data, steps, model, position, in_array), columns.states.shape[1] - LANES
    row, batch = first, FIRST_BATCH
    while position < stop and row < room:
        most = min(batch, room - row)
        records, position = read_batch(
            data, position, stop, template, most, workspace, columns, row
        )
        row, batch = row + records, min(batch * BATCH_GROWTH, LARGEST_BATCH)
        if records < most:
            break
    for field in range(len(columns.states)):
        columns.states[field][first:row] = columns.states[field, first - 1]
    return position, row


@rare_helper
def read_records(
    data: Bytes,
    position: int,
    stop: int,
    in_array: bool,
    schema: Schema,
    workspace: Workspace,
    columns: Columns,
    report: Ints,
) -> int:
    """Read the records from `position` that begin before `stop`, as far as the columns have room.

    Gives the status. Records in an array have commas between them; JSON Lines have only space.
    """
    columns.states_seen[:] = ABSENT
    record = next_try = pause = 0
    while True:
        start = skip_space(data, position)
        report[RECORDS_READ], report[NEXT_POSITION] = record, start
        if start >= stop or record == columns.states.shape[1] - LANES:
            return MORE_TO_READ
        position, count = _read_in_full(data, start, schema, columns, record, workspace.steps)
        if position < 0:
            return position
        position, record = skip_space(data, position), record + 1
        if in_array:
            if load_byte(data, position) == CLOSE_ARRAY:
                report[RECORDS_READ], report[NEXT_POSITION] = record, position + 1
                return ARRAY_CLOSED
            if load_byte(data, position) != COMMA:
                return fault(position, INVALID)
            position = skip_space(data, position + 1)
        if 0 < count <= len(workspace.steps) and record >= next_try:
            first, steps = record, workspace.steps[:count]
            position, record = _read_alike(
                data, start, position, stop, in_array, steps, workspace, columns, first
            )
            pause = 0 if record - first >= FIRST_BATCH else min(2 * pause + 1, LONGEST_PAUSE)
            next_try = record + pause
