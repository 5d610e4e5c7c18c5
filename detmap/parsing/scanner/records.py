"""The kernel that reads JSON objects into columns."""

from collections.abc import Collection, Mapping
from typing import Annotated, NamedTuple

import numpy as np

from detmap.native import Bytes, IntGrid, Ints, array_of, helper, kernel
from detmap.native.intrinsics import (
    BLOCK,
    bits_of_float,
    bytes_alike,
    load_byte,
    load_word,
    trailing_zeros,
)
from detmap.parsing.scanner.numbers import NOT_A_NUMBER, read_integer, read_number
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
    SPACE,
    fault,
    read_escape,
    skip_key,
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

UNKNOWN_KEY, RECORD_END = -1, -2
KEY_BYTES = 16
INITIALS_MASK = 0x1F1F  # of a key's first two letters
# The columns of `Schema.fields`.
HEAD, HEAD_MASK, TAIL, TAIL_MASK, LENGTH, KIND = range(6)

# A prefix is the text that comes before a value, such as `, "bbox": `, or that ends a record.
PREFIXES_KEPT = 32
# The columns of `ChunkColumns.prefixes`.
PREFIX_START, PREFIX_LENGTH, PREFIX_FIELD = range(3)


class Schema(NamedTuple):
    fields: IntGrid  # per key: `name":` as two masked words, that text's length, and the kind
    by_initials: Bytes  # the one field worth trying for a key's first two letters

    @classmethod
    def of(cls, kinds: Mapping[str, int]) -> "Schema":
        fields, by_initials = [], np.zeros(INITIALS_MASK + 1, np.uint8)
        for field, (key, kind) in enumerate(kinds.items()):
            text = f'{key}":'.encode()
            head, tail = np.frombuffer(text.ljust(KEY_BYTES, b"\0"), np.int64)
            masks = np.frombuffer((b"\xff" * len(text)).ljust(KEY_BYTES, b"\0"), np.int64)
            fields.append((head, masks[0], tail, masks[1], len(text), kind))
            by_initials[head & INITIALS_MASK] = field
        return cls(np.array(fields, np.int64), by_initials)


class ChunkColumns(NamedTuple):
    """Room for one window's records, with a row per field."""

    states: Annotated[np.ndarray, array_of(np.uint8, 2)]
    values: IntGrid  # integers, or the bits of floats; a list's lie side by side
    raw_spans: IntGrid  # where a RAW value starts and stops; two to a record
    prefixes: IntGrid  # those of the record before, which the next one nearly always repeats
    progress: Ints  # how many records were read, and where the next one starts

    @classmethod
    def blank(cls, kinds: Collection[int], records: int) -> "ChunkColumns":
        fields, widest = len(kinds), max(max(kinds) - TEXT, 1)
        return cls(
            np.empty((fields, records), np.uint8),
            np.empty((fields, records * widest), np.int64),
            np.empty((fields, records * 2), np.int64),
            np.empty((PREFIXES_KEPT, 3), np.int64),
            np.zeros(2, np.int64),
        )


@helper
def _is_key_of(data: Bytes, position: int, fields: IntGrid, field: int) -> bool:
    """Whether the valid string whose text starts at `position` is this field's key."""
    for index in range(fields[field, LENGTH] - 2):
        letter = fields[field, HEAD if index < 8 else TAIL] >> 8 * (index & 7) & 0xFF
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
    field = schema.by_initials[head & INITIALS_MASK]
    likely = schema.fields[field]
    if (
        (load_byte(data, position) == QUOTE)
        & (head & likely[HEAD_MASK] == likely[HEAD])
        & (tail & likely[TAIL_MASK] == likely[TAIL])
    ):
        return skip_space(data, position + 1 + likely[LENGTH]), int(np.int64(field))
    value_position = skip_key(data, position)
    if value_position >= 0:
        for other in range(len(schema.fields)):
            if _is_key_of(data, position + 1, schema.fields, other):
                return value_position, other
    return value_position, UNKNOWN_KEY


@helper
def _read_list(data: Bytes, position: int, width: int, values: Ints, record: int) -> int:
    if load_byte(data, position) != OPEN_ARRAY:
        return NOT_A_NUMBER
    for place in range(width):
        position, number = read_number(data, skip_space(data, position + 1))
        if position == NOT_A_NUMBER:
            return NOT_A_NUMBER
        values[record * width + place] = bits_of_float(number)
        position = skip_space(data, position)
        if load_byte(data, position) != (COMMA if place < width - 1 else CLOSE_ARRAY):
            return NOT_A_NUMBER
    return position + 1


@helper
def _read_expected(data: Bytes, position: int, kind: int, values: Ints, record: int) -> int:
    """Read a value of the expected kind. Gives the position after it, or `NOT_A_NUMBER`."""
    if kind == INTEGER:
        position, values[record] = read_integer(data, position)
        return position
    if kind == NUMBER:
        position, number = read_number(data, position)
        values[record] = bits_of_float(number)
        return position
    return NOT_A_NUMBER if kind == TEXT else _read_list(data, position, kind - TEXT, values, record)


@helper
def _read_prefix(data: Bytes, position: int, is_first: bool, schema: Schema) -> tuple[int, int]:
    """The position after a prefix, or a fault, and the field whose value follows."""
    if is_first:
        if load_byte(data, position) != OPEN_OBJECT:
            return fault(position, NOT_A_RECORD), RECORD_END
        position += 1
    position = skip_space(data, position)
    if load_byte(data, position) == CLOSE_OBJECT:
        return position + 1, RECORD_END
    if not is_first:
        if load_byte(data, position) != COMMA:
            return fault(position, INVALID), RECORD_END
        position = skip_space(data, position + 1)
    return _read_key(data, position, schema)


@helper
def _read_record(
    data: Bytes, position: int, schema: Schema, columns: ChunkColumns, record: int
) -> int:
    step = 0
    while True:
        prefix = columns.prefixes[min(step, PREFIXES_KEPT - 1)]
        if (
            trailing_zeros(~bytes_alike(data, position, prefix[PREFIX_START]))
            >= prefix[PREFIX_LENGTH]
        ):
            start, field = position + prefix[PREFIX_LENGTH], prefix[PREFIX_FIELD]
        else:
            start, field = _read_prefix(data, position, step == 0, schema)
            if start < 0:
                return start
            prefix[PREFIX_START], prefix[PREFIX_LENGTH] = position, start - position
            prefix[PREFIX_FIELD] = field
        if field == RECORD_END:
            return start
        step += 1
        position = NOT_A_NUMBER
        start = skip_space(data, start)
        if field != UNKNOWN_KEY:
            kind = schema.fields[field, KIND]
            position = _read_expected(data, start, kind, columns.values[field], record)
            columns.states[field, record] = READ
        if position == NOT_A_NUMBER:
            position = skip_value(data, start)
            if position < 0:
                return position
            if field != UNKNOWN_KEY:
                columns.states[field, record] = RAW
                columns.raw_spans[field, 2 * record] = start
                columns.raw_spans[field, 2 * record + 1] = position


@kernel
def read_records(
    data: Bytes, position: int, stop: int, in_array: bool, schema: Schema, columns: ChunkColumns
) -> int:
    """Read the records that start from `position` up to `stop`, as far as the columns have room.

    Records in an array have commas between them; JSON Lines have only space.
    """
    columns.states[:, :] = ABSENT
    columns.prefixes[:, PREFIX_START] = 0
    columns.prefixes[:, PREFIX_LENGTH] = BLOCK + 1  # too long to match
    columns.progress[0], columns.progress[1] = 0, position
    position = skip_space(data, position)
    for record in range(columns.states.shape[1]):
        columns.progress[1] = position
        if position >= stop:
            break
        position = _read_record(data, position, schema, columns, record)
        if position < 0:
            return position
        position = skip_space(data, position)
        if in_array:
            if load_byte(data, position) == CLOSE_ARRAY:
                columns.progress[0], columns.progress[1] = record + 1, position + 1
                return ARRAY_CLOSED
            if load_byte(data, position) != COMMA:
                return fault(position, INVALID)
            position = skip_space(data, position + 1)
        columns.progress[0], columns.progress[1] = record + 1, position
    return MORE_TO_READ


@kernel
def guess_record_start(data: Bytes, start: int, stop: int) -> int:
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
def find_value_end(data: Bytes, position: int) -> int:
    """The position after the JSON value at `position`, or a fault."""
    return skip_value(data, position)
