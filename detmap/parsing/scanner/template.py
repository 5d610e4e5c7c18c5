"""Read records that are like an earlier one, a column at a time.

In most files one record differs from the next only in its values. So a record that was read in
full leaves a template: a step for each value, with the text around it. The next records are then
read in batches, in two stages:

1. List the anchors, which are the separators that follow each value.
2. Take each step of the template down the whole batch. Compare the text around its anchors, and
   convert the values between them, four to a vector.

No load then waits for the length of the value before it. Stage one only guesses, but texts and
values tile the bytes, so stage two checks every one of them. A batch ends at the first record
that differs, and that record is read in full.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from detmap.native import ByteGrid, Bytes, IntGrid, Ints, helper, rare_helper, scratch
from detmap.native.intrinsics import (
    BLOCK,
    HALF_BLOCK,
    WORD_BITS,
    bits_of_float,
    bytes_between,
    bytes_unlike_anywhere,
    count_ones,
    load_byte,
    trailing_zeros,
    wrapping_add,
)
from detmap.native.vectors import LANES
from detmap.parsing.scanner.numbers import (
    PADDING,
    STAGE_WORDS,
    Places,
    Spans,
    read_decimals,
    read_integer,
    read_integers,
    read_number,
)
from detmap.parsing.scanner.syntax import CLOSE_OBJECT, COMMA, QUOTE, skip_value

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
    """How many records in a row repeat the text at `model`, at `offset` from an anchor."""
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
    """The position after a number, or `NOT_A_NUMBER`, and its word in `Columns.values`."""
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
