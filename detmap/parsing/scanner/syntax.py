"""Step over JSON values, accepting what Python's `json` accepts.

Each function returns the position after what it stepped over, or a fault, which is negative.
"""

import numpy as np

from detmap.native import Bytes, helper
from detmap.native.intrinsics import (
    BLOCK,
    WORD_BITS,
    bytes_between,
    leading_zeros,
    load_byte,
    load_word,
    stack_bytes,
    trailing_zeros,
    wrapping_add,
)
from detmap.parsing.scanner.numbers import (
    LOWER_CASE,
    MINUS,
    NINE,
    NOT_A_NUMBER,
    POINT,
    ZERO,
    find_json_digits,
    is_digit,
    read_exponent,
)

MAX_DEPTH = 500

OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
SPACE, TAB, LINE_FEED, RETURN = b" \t\n\r"
LETTER_A, LETTER_F, LETTER_U = b"afu"
OPEN_TO_CLOSE = CLOSE_ARRAY - OPEN_ARRAY  # the same for braces

ESCAPED = np.zeros(256, np.uint8)  # what each one-letter escape stands for
ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
INFINITY = int.from_bytes(b"Infinity", "little")
SHORT_WORDS = np.array(
    [(int.from_bytes(word, "little"), len(word)) for word in (b"true", b"false", b"null", b"NaN")]
)

INVALID, TOO_DEEP, NOT_A_RECORD, CAUSES = range(4)


@helper
def fault(position: int, cause: int) -> int:
    """A syntax error as a negative number, since kernels cannot raise."""
    return ~(position * CAUSES + cause)


def read_fault(code: int) -> tuple[int, int]:
    """The position and the cause of a fault."""
    return divmod(~code, CAUSES)


@helper
def _equal(data: Bytes, position: int, byte: int) -> int:
    return bytes_between(data, position, byte, byte)


@helper
def _spaces(data: Bytes, position: int) -> int:
    breaks = bytes_between(data, position, TAB, LINE_FEED) | _equal(data, position, RETURN)
    return breaks | _equal(data, position, SPACE)


@helper
def skip_space(data: Bytes, position: int) -> int:
    if load_byte(data, position) > SPACE:
        return position
    if load_byte(data, position) == SPACE and load_byte(data, position + 1) > SPACE:
        return position + 1
    while True:
        run = trailing_zeros(~_spaces(data, position))
        position += run
        if run < BLOCK:
            return position


@helper
def read_escape(data: Bytes, position: int) -> tuple[int, int]:
    """The position after the escape whose backslash is at `position`, and its code unit."""
    letter = load_byte(data, position + 1)
    if letter != LETTER_U:
        meaning = int(np.int64(ESCAPED[letter]))
        return (position + 2 if meaning else fault(position + 1, INVALID)), meaning
    unit = 0
    for place in range(position + 2, position + 6):
        byte = load_byte(data, place)
        if is_digit(byte):
            unit = unit * 16 + byte - ZERO
        elif LETTER_A <= byte | LOWER_CASE <= LETTER_F:
            unit = unit * 16 + (byte | LOWER_CASE) - LETTER_A + 10
        else:
            return fault(place, INVALID), 0
    return position + 6, unit


@helper
def skip_string(data: Bytes, position: int) -> int:
    if load_byte(data, position) != QUOTE:
        return fault(position, INVALID)
    position += 1
    while position >= 0:
        special = _equal(data, position, QUOTE) | _equal(data, position, BACKSLASH)
        run = trailing_zeros(special | bytes_between(data, position, 0, SPACE - 1))
        position += run
        if run < BLOCK:
            byte = load_byte(data, position)
            if byte != BACKSLASH:
                return position + 1 if byte == QUOTE else fault(position, INVALID)
            position = read_escape(data, position)[0]
    return position


@helper
def skip_key(data: Bytes, position: int) -> int:
    """Step over a key and its colon, to its value."""
    position = skip_string(data, position)
    if position < 0:
        return position
    position = skip_space(data, position)
    if load_byte(data, position) != COLON:
        return fault(position, INVALID)
    return skip_space(data, position + 1)


@helper
def _skip_scalar(data: Bytes, position: int) -> int:
    if load_byte(data, position) == QUOTE:
        return skip_string(data, position)
    stop = find_json_digits(data, position)[0]
    if stop != NOT_A_NUMBER:
        return read_exponent(data, stop)[0]
    for index in range(len(SHORT_WORDS)):
        word, length = SHORT_WORDS[index, 0], SHORT_WORDS[index, 1]
        if load_word(data, position) & ~(-1 << 8 * length) == word:
            return position + length
    unsigned = position + (load_byte(data, position) == MINUS)
    return unsigned + 8 if load_word(data, unsigned) == INFINITY else fault(position, INVALID)


@helper
def _skip_plain_numbers(data: Bytes, position: int) -> int:
    """Step over array items such as `12.5, 7,` a block at a time, to just after a comma.

    Polygons are most of a ground-truth file. Anything but an unsigned decimal is left unread.
    """
    while True:
        digits, points = bytes_between(data, position, ZERO, NINE), _equal(data, position, POINT)
        commas, spaces = _equal(data, position, COMMA), _spaces(data, position)
        after_digit, after_point = digits << 1, points << 1
        leading_zero = _equal(data, position, ZERO) & ~(after_digit | after_point)
        after_fraction = wrapping_add(after_point, digits) & ~digits  # the carry runs through it
        wrong = (
            ~(digits | points | commas | spaces)
            | ((points | commas) & ~after_digit)
            | (spaces & (after_digit | after_point))
            | (digits & (leading_zero << 1))
            | (points & after_fraction)
        )
        valid_commas = commas & wrapping_add(wrong, -1) & ~wrong
        position += WORD_BITS - leading_zeros(valid_commas)
        if wrong or not valid_commas:
            return position


@helper
def skip_value(data: Bytes, position: int) -> int:
    closers, depth = stack_bytes(MAX_DEPTH), 0
    while True:
        byte = load_byte(data, position)
        is_open = False
        if byte in (OPEN_ARRAY, OPEN_OBJECT):
            if depth == MAX_DEPTH:
                return fault(position, TOO_DEEP)
            closers[depth] = byte + OPEN_TO_CLOSE
            depth += 1
            position = skip_space(data, position + 1)
            is_open = load_byte(data, position) != byte + OPEN_TO_CLOSE
        else:
            position = _skip_scalar(data, position)
            if position < 0:
                return position

        while not is_open:
            if depth == 0:
                return position
            position = skip_space(data, position)
            byte = load_byte(data, position)
            if byte == COMMA:
                is_open = True
            elif byte == closers[depth - 1]:
                depth -= 1
            else:
                return fault(position, INVALID)
            position += 1

        if closers[depth - 1] == CLOSE_ARRAY:
            position = skip_space(data, _skip_plain_numbers(data, position))
        else:
            position = skip_key(data, skip_space(data, position))
            if position < 0:
                return position
