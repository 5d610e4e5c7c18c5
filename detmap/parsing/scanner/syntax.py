"""Step over JSON values, accepting what Python's `json` accepts.

Each function returns the position after what it stepped over, or a fault, which is negative.
"""

import numpy as np

from detmap.native import Bytes, helper, rare_helper
from detmap.native.intrinsics import (
    BLOCK,
    WORD_BITS,
    bytes_between,
    leading_zeros,
    load_byte,
    load_word,
    shift_down,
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


@rare_helper
def _skip_indentation(data: Bytes, position: int) -> int:
    while True:
        run = trailing_zeros(~_spaces(data, position))
        position += run
        if run < BLOCK:
            return position


@helper
def skip_space(data: Bytes, position: int) -> int:
    if load_byte(data, position) > SPACE:
        return position
    if load_byte(data, position) == SPACE and load_byte(data, position + 1) > SPACE:
        return position + 1
    return _skip_indentation(data, position)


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
def _last_bit(bits: int) -> int:
    return shift_down(bits, WORD_BITS - 1)


@helper
def _skip_plain_numbers(data: Bytes, position: int) -> tuple[int, bool]:
    """Step over array items such as `12.5, 7`, to just after a comma or to the closing bracket.

    Also says whether it came to that bracket. Polygons are most of a ground-truth file, so blocks
    lie at a fixed stride, and none waits for the one before it. Anything but an unsigned decimal
    is left unread.
    """
    next_item = position
    after_digit = after_point = after_zero = in_fraction = 0  # at first, of the last block's end
    while True:
        digits, points = bytes_between(data, position, ZERO, NINE), _equal(data, position, POINT)
        commas = _equal(data, position, COMMA)
        after_digit, after_point = after_digit | digits << 1, after_point | points << 1
        first_zeros = _equal(data, position, ZERO) & ~(after_digit | after_point)
        # The carry of this sum runs through a fraction's digits, to the byte after them.
        carried = wrapping_add(digits, in_fraction | points << 1)
        others = ~(digits | points | commas)
        is_gap = _spaces(data, position) & ~(after_digit | after_point) if others else 0
        wrong = (
            (others & ~is_gap)
            | ((points | commas) & ~after_digit)
            | (digits & (after_zero | first_zeros << 1))
            | (points & carried)
        )
        valid_commas = commas & wrapping_add(wrong, -1) & ~wrong
        if valid_commas:
            next_item = position + WORD_BITS - leading_zeros(valid_commas)
        if wrong:
            offset = trailing_zeros(wrong)
            if load_byte(data, position + offset) == CLOSE_ARRAY and after_digit >> offset & 1:
                return position + offset, True
            return next_item, False
        after_digit, after_point = _last_bit(digits), _last_bit(points)
        after_zero, in_fraction = _last_bit(first_zeros), _last_bit(points | (digits & ~carried))
        position += BLOCK


@rare_helper
def skip_value(data: Bytes, position: int) -> int:
    closers, depth, is_value_next = stack_bytes(MAX_DEPTH), 0, True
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
        elif is_value_next:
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

        position, is_value_next = skip_space(data, position), True
        if closers[depth - 1] != CLOSE_ARRAY:
            position = skip_key(data, position)
            if position < 0:
                return position
        elif is_digit(load_byte(data, position)):
            position, is_closed = _skip_plain_numbers(data, position)
            position, is_value_next = skip_space(data, position), not is_closed
