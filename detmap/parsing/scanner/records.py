"""Read the JSON objects of one window into columns: in batches by a template, or else in full."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from detmap.native import ByteGrid, Bytes, IntGrid, Ints, helper, rare_helper, scratch
from detmap.native.intrinsics import (
    BLOCK,
    HALF_BLOCK,
    LANES,
    WORD_BITS,
    bits_of_float,
    bytes_between,
    bytes_unlike_anywhere,
    count_ones,
    load_byte,
    load_word,
    trailing_zeros,
    wrapping_add,
)
from detmap.parsing.scanner.values import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COMMA,
    INVALID,
    NOT_A_NUMBER,
    NOT_A_RECORD,
    OPEN_ARRAY,
    OPEN_OBJECT,
    PADDING,
    QUOTE,
    STAGE_WORDS,
    Places,
    Spans,
    fault,
    read_decimals,
    read_escape,
    read_integer,
    read_integers,
    read_number,
    skip_key,
    skip_space,
    skip_value,
)

# ---- Batches, a column at a time -----------------------------------------------------------------
#
# In most files one record differs from the next only in its values. So a record that was read in
# full leaves a template: a step for each value, with the text around it. The next records are then
# read in batches, in two stages:
#
# 1. List the anchors, which are the separators that follow each value.
# 2. Take each step of the template down the whole batch. Compare the text around its anchors, and
#    convert the values between them, four to a vector.
#
# No load then waits for the length of the value before it. Stage one only guesses, but texts and
# values tile the bytes, so stage two checks every one of them. A batch ends at the first record
# that differs, and that record is read in full.

# What a key's value is expected to be. TEXT is kept as JSON text.
INTEGER, NUMBER, TEXT = range(3)
UNKNOWN_KEY = -1

# A step's action is INTEGER, NUMBER, or one of these. Both step over a value.
SKIP, SKIP_UNEXPECTED = TEXT, TEXT + 1
# The columns of a template. `START` and `STOP` are those of the value in the model record.
START, STOP, ACTION, FIELD, TARGET, WIDTH = range(6)
LEAD = 6  # the bytes from the anchor before a value to its start
TRAIL = 7  # and from its stop to the anchor after it
RUN = 8  # how many numbers in a row begin with this one
STEP_COLUMNS = 9
SPARE_STEPS = 64  # for the keys that are not wanted

LARGEST_BATCH = WORD_BITS  # records, each of which has a bit in a word
ANCHORS_AT_ONCE = 5
LETTER_F, LETTER_N, LETTER_T = b"fnt"  # of false, null and true


class Columns(NamedTuple):
    """Room for one chunk's records, and for `LANES` more that a batch may write past them."""

    states: ByteGrid  # (fields, records)
    values: Ints  # integers, or the bits of floats, field after field; a list's lie side by side
    raw_spans: IntGrid  # per field, where a RAW value starts and stops; two to a record
    states_seen: Bytes  # per field, the bits of all its states


class Workspace(NamedTuple):
    steps: IntGrid
    anchors: Ints  # one before the batch, and then one after each value
    stage: Ints  # for `read_decimals`

    @classmethod
    def for_widths(cls, widths: Collection[int]) -> "Workspace":
        steps = sum(widths) + SPARE_STEPS
        return cls(
            scratch((steps, STEP_COLUMNS), np.int64),
            scratch(steps * (LARGEST_BATCH + LANES) + BLOCK, np.int64),
            scratch(STAGE_WORDS, np.int64),
        )


class Template(NamedTuple):
    steps: IntGrid
    gap: int  # the bytes from a record's last anchor to the start of the next record
    limit: int  # from any anchor before it, all that a step looks at lies in the window
    separator: int  # a byte that is an anchor, as the comma is


@helper
def learn(data: Bytes, steps: IntGrid, start: int, following: int, in_array: bool) -> Template:
    """Tie each value of the record at `start` to its anchors. The next record is at `following`.

    JSON Lines have no comma between records, so there the closing brace is an anchor too.
    """
    separator, anchor = COMMA if in_array else CLOSE_OBJECT, 0
    for step in steps:
        step[LEAD], anchor = step[START] - anchor, step[STOP]
        while load_byte(data, anchor) != COMMA and load_byte(data, anchor) != separator:
            anchor += 1
        step[TRAIL] = anchor - step[STOP]
    gap = following - anchor
    steps[0, LEAD] = gap + steps[0, START] - start
    run = longest_lead = 0
    for index in range(len(steps) - 1, -1, -1):
        run = steps[index, RUN] = run + 1 if steps[index, ACTION] < SKIP else 0
        longest_lead = max(longest_lead, steps[index, LEAD])
    return Template(steps, gap, len(data) - PADDING - BLOCK - longest_lead, separator)


@helper
def _separators(data: Bytes, position: int, other: int) -> int:
    commas = bytes_between(data, position, COMMA, COMMA)
    return commas if other == COMMA else commas | bytes_between(data, position, other, other)


@helper
def _list_separators(
    data: Bytes, template: Template, anchors: Ints, found: int, needed: int
) -> int:
    """Add the separators after the last of `found` anchors. Gives how many anchors there are.

    Writing a fixed number for each block, whether or not it has so many, spares a branch that
    could not be predicted. The next block is read first, so that it need not wait for the writes.
    """
    position = anchors[found - 1] + 1
    next_bits = _separators(data, position, template.separator)
    while found < needed and position < template.limit:
        bits, next_bits = next_bits, _separators(data, position + BLOCK, template.separator)
        place, found = found, found + count_ones(bits)
        while True:
            for offset in range(ANCHORS_AT_ONCE):
                anchors[place + offset] = position + trailing_zeros(bits)
                bits &= wrapping_add(bits, -1)
            place += ANCHORS_AT_ONCE
            if not bits:
                break
        position += BLOCK
    return min(found, needed)


@helper
def _find_anchors(data: Bytes, template: Template, records: int, anchors: Ints) -> int:
    """Stage one. Gives for how many of the records it found every anchor."""
    steps = template.steps
    total, found, index = records * len(steps), 1, 0
    while found <= total:
        step = steps[index]
        if step[RUN]:
            needed = found + (total if step[RUN] == len(steps) else step[RUN])
            found = _list_separators(data, template, anchors, found, needed)
            if found < needed:
                break
            index += step[RUN]
        else:
            stop = skip_value(data, anchors[found - 1] + step[LEAD])
            if stop < 0 or stop + step[TRAIL] >= template.limit:
                break
            anchors[found], found, index = stop + step[TRAIL], found + 1, index + 1
        if index == len(steps):
            index = 0
    return (found - 1) // len(steps)


@helper
def _count_alike(
    data: Bytes, anchors: Ints, stride: int, records: int, offset: int, model: int, length: int
) -> int:
    """Count how many records in a row repeat the text at `model`, at `offset` from an anchor."""
    for done in range(0, length, HALF_BLOCK):
        compared, text, place = ~(-1 << min(length - done, HALF_BLOCK)), model + done, offset + done
        if bytes_unlike_anywhere(data, text, anchors, stride, records, place) & compared:
            records = 0
            while not (
                bytes_unlike_anywhere(data, text, anchors[records * stride :], 0, 1, place)
                & compared
            ):
                records += 1
    return records


@helper
def _compare_texts(data: Bytes, template: Template, records: int, anchors: Ints) -> int:
    """How many records in a row have the template's text before, between and after their values."""
    steps, gap = template.steps, template.gap
    for index in range(len(steps) + 1):
        if index == 0:
            offset, length = gap, steps[0, LEAD] - gap
            model = steps[0, START] - length
        else:
            offset, model = -steps[index - 1, TRAIL], steps[index - 1, STOP]
            length = (steps[index, LEAD] if index < len(steps) else gap) - offset
        records = _count_alike(data, anchors[index:], len(steps), records, offset, model, length)
    return records


@rare_helper
def read_one(data: Bytes, position: int, kind: int) -> tuple[int, int]:
    """Give the position after a number, or `NOT_A_NUMBER`, and its word in `Columns.values`."""
    if kind == INTEGER:
        return read_integer(data, position)
    stop, number = read_number(data, position)
    return stop, bits_of_float(number)


@helper
def _convert_column(
    data: Bytes, kind: int, spans: Spans, records: int, places: Places, stage: Ints
) -> int:
    """Convert one step's numbers. Gives how many records in a row have a valid one."""
    if kind == INTEGER:
        unread = read_integers(data, spans, records, places)
    else:
        unread = read_decimals(data, spans, records, places, stage)
    while trailing_zeros(unread) < records:
        record = trailing_zeros(unread)
        at = record * spans.stride
        stop, word = read_one(data, spans.anchors[at] + spans.lead, kind)
        if stop < 0 or stop != spans.anchors[at + 1] - spans.trail:
            return record
        places.words[record * places.stride] = word
        unread &= wrapping_add(unread, -1)
    return records


@helper
def _note_column(data: Bytes, action: int, spans: Spans, records: int, raw_spans: Ints) -> int:
    """Note where one step's values lie. They end before any that may be of the expected kind."""
    for record in range(records):
        start = spans.anchors[record * spans.stride] + spans.lead
        is_word_or_string = load_byte(data, start) in (QUOTE, LETTER_F, LETTER_N, LETTER_T)
        if action == SKIP_UNEXPECTED and not is_word_or_string:
            return record
        raw_spans[2 * record] = start
        raw_spans[2 * record + 1] = spans.anchors[record * spans.stride + 1] - spans.trail
    return records


@rare_helper
def read_batch(
    data: Bytes,
    position: int,
    stop: int,
    template: Template,
    most: int,
    workspace: Workspace,
    columns: Columns,
    row: int,
) -> tuple[int, int]:
    """Read up to `most` records that start before `stop`, into the rows from `row` on.

    Gives how many were valid and like the template, and the position after their last separator.
    """
    steps, anchors = template.steps, workspace.anchors
    if position >= template.limit:
        return 0, position
    anchors[0] = position - template.gap
    records = _find_anchors(data, template, most, anchors)
    while records and anchors[(records - 1) * len(steps)] + template.gap >= stop:
        records -= 1
    records = _compare_texts(data, template, records, anchors)
    # Lanes past the last record must look at something inside the window.
    anchors[records * len(steps) + 1 : (records + LANES - 1) * len(steps) + 1] = 0
    for index in range(len(steps)):
        step = steps[index]
        spans = Spans(anchors[index:], len(steps), step[LEAD], step[TRAIL])
        if step[ACTION] < SKIP:
            places = Places(columns.values[step[TARGET] + row * step[WIDTH] :], step[WIDTH])
            records = _convert_column(data, step[ACTION], spans, records, places, workspace.stage)
        elif step[FIELD] != UNKNOWN_KEY:
            raw_spans = columns.raw_spans[step[FIELD]][2 * row :]
            records = _note_column(data, step[ACTION], spans, records, raw_spans)
    return records, anchors[records * len(steps)] + template.gap


# ---- Any record ----------------------------------------------------------------------------------
#
# Any record can be read in full, key by key. That leaves a template, by which the records after it
# are read in batches, for as long as they are like it.


def list_of(width: int) -> int:
    """Give the kind of a flat list of exactly so many numbers."""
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
    """Tell whether the valid string whose text starts at `position` is this field's key."""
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
    """Give the position of a key's value, or a fault, and the key's field."""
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
    """Write a step of the template, if there is room.

    A record with more values than `steps` has rows leaves no template.
    """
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
