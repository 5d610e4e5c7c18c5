"""Cut text into lines and fields, and read the fields that are numbers."""

from typing import NamedTuple

import numpy as np

from detmap.native import Bytes, Floats, Ints, helper, kernel
from detmap.native.intrinsics import load_byte
from detmap.parsing.scanner.values import (
    MINUS,
    PLUS,
    POINT,
    ZERO,
    Digits,
    digit_run,
    nearest_double,
    read_exponent,
)

SPACE, QUOTE, COMMA, HASH, LINE_FEED, RETURN = b' ",#\n\r'
BLANKS = 0  # as a separator: any run of spaces and tabs
OPEN_QUOTE = -1

# What a field is. GROUPED is added to a number such as 1,024 whose mark may part thousands.
EMPTY, WORD, WHOLE, WITH_POINT, WITH_COMMA, GROUPED = 0, 1, 2, 4, 8, 16


class Fields(NamedTuple):
    starts: Ints
    stops: Ints
    kinds: Bytes
    values: Floats  # NaN where the field is no number


@helper
def _ends_line(byte: int) -> bool:
    return (byte == LINE_FEED) | (byte == RETURN)


@helper
def _is_blank(byte: int, separator: int) -> bool:
    return byte <= SPACE and not _ends_line(byte) and (separator == BLANKS or byte != separator)


@helper
def _ends_field(byte: int, separator: int) -> bool:
    return byte <= SPACE if separator == BLANKS else (byte == separator) | _ends_line(byte)


@helper
def _skip_blanks(text: Bytes, position: int, end: int, separator: int) -> int:
    while position < end and _is_blank(load_byte(text, position), separator):
        position += 1
    return position


@helper
def _closing_quote(text: Bytes, position: int, end: int) -> int:
    while position < end:
        if load_byte(text, position) == QUOTE:
            if load_byte(text, position + 1) != QUOTE:
                return position
            position += 1
        position += 1
    return end


@helper
def _read_decimal(text: Bytes, position: int, separator: int) -> tuple[int, int, float]:
    """The position after the number that starts here, its kind and its value."""
    sign = load_byte(text, position)
    start = position + ((sign == MINUS) | (sign == PLUS))
    whole = digit_run(text, start)
    stop, fraction, kind = start + whole, 0, WHOLE
    mark = load_byte(text, stop)
    if mark == POINT or (mark == COMMA and separator != COMMA):
        fraction = digit_run(text, stop + 1)
        stop += 1 + fraction
        kind = WITH_POINT if mark == POINT else WITH_COMMA
        if fraction == 3 and 1 <= whole <= 3 and load_byte(text, start) != ZERO:
            kind |= GROUPED
    if whole + fraction == 0:
        return position, WORD, np.nan
    stop, exponent = read_exponent(text, stop)
    value = nearest_double(text, Digits(start, whole, fraction), exponent)
    return stop, kind, (-value if sign == MINUS else value)


@helper
def _read_field(
    text: Bytes, position: int, end: int, separator: int, fields: Fields, field: int
) -> int:
    """Fill in one field. Gives the position after it, or `OPEN_QUOTE`."""
    is_quoted = load_byte(text, position) == QUOTE
    start = _skip_blanks(text, position + 1, end, BLANKS) if is_quoted else position
    number_stop, kind, value = _read_decimal(text, start, BLANKS if is_quoted else separator)
    fields.starts[field] = start
    if is_quoted:
        stop = _closing_quote(text, start, end)
        if stop == end:
            return OPEN_QUOTE
        position = stop + 1
    else:
        stop = position = number_stop
    after_quote = position
    while position < end and not _ends_field(load_byte(text, position), separator):
        position += 1
    if not is_quoted or _skip_blanks(text, after_quote, end, separator) < position:
        stop = position
    while stop > start and load_byte(text, stop - 1) <= SPACE:
        stop -= 1
    if stop == start or stop != number_stop:
        kind, value = EMPTY if stop == start else WORD, np.nan
    fields.stops[field], fields.kinds[field], fields.values[field] = stop, kind, value
    return position


@kernel
def tokenize(
    text: Bytes, position: int, end: int, separator: int, fields: Fields, line_starts: Ints
) -> int:
    """Give the number of lines, or -1 minus the number of the field whose quote is never closed.

    `text[end - 1]` is a line feed, and padding follows. Lines with only empty fields are left out,
    and so are comments between blank-separated lines.
    """
    field = line = 0
    line_starts[0] = 0
    while position < end and line + 1 < len(line_starts):
        position = _skip_blanks(text, position, end, separator)
        if separator == BLANKS and load_byte(text, position) == HASH:
            while position < end and not _ends_line(load_byte(text, position)):
                position += 1
        has_content, has_more = False, not _ends_line(load_byte(text, position))
        while has_more and position < end and field < len(fields.kinds):
            position = _read_field(text, position, end, separator, fields, field)
            if position == OPEN_QUOTE:
                return -1 - field
            has_content |= fields.kinds[field] != EMPTY
            field += 1
            has_more = not _ends_line(load_byte(text, position))
            position = _skip_blanks(text, position + has_more, end, separator)
            if separator == BLANKS:
                has_more = not _ends_line(load_byte(text, position))
        if has_content:
            line += 1
            line_starts[line] = field
        field = line_starts[line]
        position += 1
    return line
