"""Read JSON's numbers, and step over its other values."""

from typing import NamedTuple

import numpy as np

from detmap.native import Bytes, Ints, helper, rare_helper
from detmap.native.intrinsics import (
    BLOCK,
    LANE_BYTES,
    LANES,
    WORD_BITS,
    WORD_DIGITS,
    Doubles,
    Words,
    as_doubles,
    as_word,
    as_words,
    bits_of_float,
    bytes_between,
    bytes_equal,
    bytes_excess,
    c_string_to_float,
    decimal_value,
    first_bytes,
    float_from_bits,
    lanes_above,
    lanes_equal,
    leading_zeros,
    load_byte,
    load_lanes,
    load_text,
    load_word,
    multiply_high,
    nonzero_lanes,
    padded_digits,
    shift_down,
    stack_bytes,
    store_lanes,
    trailing_zeros,
    wrapping_add,
)

# ---- Numbers -------------------------------------------------------------------------------------
#
# They round exactly as Python's `float` does. `read_number` and `read_integer` take any number.
# `read_decimals` and `read_integers` take a column of plain ones, four to a vector, and give the
# same values. They leave the others unread.

PADDING = 2 * BLOCK  # zero bytes that must follow the text
NOT_A_NUMBER = -1

OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
ZERO, NINE, MINUS, PLUS, POINT, LETTER_E = b"09-+.e"
LOWER_CASE = 0x20
EACH_BYTE = 0x0101010101010101
DIGIT_BITS = 0x0F * EACH_BYTE
HIGH_BITS = as_word(0x80 * EACH_BYTE)

SHORT_DIGITS = 11  # up to 15 would be exact, but with 11 a file's numbers mostly branch alike
DECIDING_DIGITS = 768  # the most in a halfway point between doubles, and all that Windows reads
EXPONENT_LIMIT = 10**12
FRACTION_BITS = 52

POWERS_OF_TEN = np.array([10**power for power in range(9)], np.int64)
EXACT_POWERS = np.array([float(10**power) for power in range(23)])
WIDEST_POWER = 48
LONGEST_PLAIN = 30  # so that the power of ten is in the table
NEAR_BITS = (1 << 32) - 1  # keeping half of a block's bits spares comparing its other half

# A decimal in a column has a head of eight bytes, with the point among them, and a tail of digits.
LONGEST_IN_LANES = 3 * LANE_BYTES
# Where the stage keeps each part of a column's decimals, between one pass and the next.
HEADS, SCALES, SIGNS, LENGTHS, TAILS, STAGE_WORDS = range(0, 6 * WORD_BITS, WORD_BITS)
FIRST_BYTE, SIGN_BIT = 0xFF, as_word(1 << 63)
TWO_TO_52 = 0x4330000000000000  # as a double, whose low bits then count in ones
UPPER_BITS = -1 << 24  # of a double: so few that its product with 10**7 is exact
RELATIVE_ERROR, LEAST_ERROR = 2.0**-49, 2.0**-96  # see `_round_long`


def _power_table() -> np.ndarray:
    """Give the leading 64 bits of each power of ten, and the power of two that scales them."""
    rows = []
    for power in range(-WIDEST_POWER, WIDEST_POWER + 1):
        scaled = (10 ** (power + WIDEST_POWER) << 256) // 10**WIDEST_POWER
        excess = scaled.bit_length() - WORD_BITS
        rows.append((as_word(scaled >> excess), excess - 256))
    return np.array(rows, np.int64)


LEADING_POWERS = _power_table()


class Digits(NamedTuple):
    """Where a number's digits are. One separator lies between the two runs."""

    start: int
    whole: int  # how many stand before the separator
    fraction: int


@helper
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= NINE)


@helper
def long_digit_run(data: Bytes, start: int) -> int:
    length = 0
    while True:
        run = trailing_zeros(~bytes_between(data, start + length, ZERO, NINE))
        length += run
        if run < BLOCK:
            return length


@helper
def digit_run(data: Bytes, start: int) -> int:
    """Count how many digits follow. Quickest where there are fewer than eight."""
    values = load_word(data, start) ^ (ZERO * EACH_BYTE)
    others = (wrapping_add(values, (0x7F - 9) * EACH_BYTE) | values) & HIGH_BITS
    return trailing_zeros(others) >> 3 if others else long_digit_run(data, start)


@helper
def _join_digits(word: int) -> int:
    """The value of eight digits, one to a byte: pairs, then fours, then all are joined at once."""
    word = shift_down(word * (10 << 8 | 1), 8)
    word = shift_down((word & 0x00FF00FF00FF00FF) * (100 << 16 | 1), 16)
    return shift_down((word & 0x0000FFFF0000FFFF) * (10_000 << 32 | 1), 32)


@helper
def _digits_value(data: Bytes, start: int, count: int) -> int:
    """Give the value of one to eight digits."""
    return _join_digits(load_word(data, start) << (WORD_BITS - 8 * count) & DIGIT_BITS)


@helper
def append_digits(value: int, data: Bytes, start: int, count: int) -> int:
    """Append `count` more digits to `value`, modulo 2**64."""
    while count > 8:
        value = wrapping_add(value * 10**8, _digits_value(data, start, 8))
        start, count = start + 8, count - 8
    if count > 0:
        scale = POWERS_OF_TEN[count]
        value = wrapping_add(value * scale, _digits_value(data, start, count))
    return value


@helper
def _digit(data: Bytes, digits: Digits, index: int) -> int:
    return load_byte(data, digits.start + index + (index >= digits.whole))


@helper
def _leading_zero_digits(data: Bytes, digits: Digits) -> int:
    count = 0
    while count < digits.whole + digits.fraction and _digit(data, digits, count) == ZERO:
        count += 1
    return count


@helper
def _round_by_product(mantissa: int, power: int) -> float:
    """Round by Eisel and Lemire's method with one product, or give -1 where that is not enough."""
    spare_bits, row = leading_zeros(mantissa), power + WIDEST_POWER
    product = multiply_high(mantissa << spare_bits, LEADING_POWERS[row, 0])
    lower = shift_down(product, 1)  # the true value lies between this and 2 more
    rounded = float(lower)
    if rounded != float(lower + 2):
        return -1.0
    exponent = LEADING_POWERS[row, 1] + WORD_BITS + 1 - spare_bits
    return float_from_bits(bits_of_float(rounded) + (exponent << FRACTION_BITS))


@helper
def _round_by_library(data: Bytes, digits: Digits, power: int) -> float:
    """Round the rare hard cases by `strtod`.

    The text has no decimal point, so the locale cannot matter.
    """
    text = stack_bytes(DECIDING_DIGITS + 16)
    text[0], length, rest_is_zero = ZERO, 1, True
    for index in range(_leading_zero_digits(data, digits), digits.whole + digits.fraction):
        if length <= DECIDING_DIGITS:
            text[length] = _digit(data, digits, index)
            length += 1
        else:
            rest_is_zero &= _digit(data, digits, index) == ZERO
            power += 1
    if not rest_is_zero and (text[length - 1] - ZERO) % 5 == 0:
        text[length - 1] += 1  # halfway points end in 0 or 5 here, and this number lies above
    text[length], text[length + 1] = LETTER_E, MINUS if power < 0 else PLUS
    magnitude = min(abs(power), 9999)
    for place in range(4):
        text[length + 5 - place] = ZERO + magnitude % 10
        magnitude //= 10
    text[length + 6] = 0
    return c_string_to_float(text)


@helper
def nearest_double(data: Bytes, digits: Digits, exponent: int) -> float:
    """Give the unsigned value of the digits, times ten to the `exponent`."""
    mantissa = append_digits(0, data, digits.start, digits.whole)
    mantissa = append_digits(mantissa, data, digits.start + digits.whole + 1, digits.fraction)
    count, power = digits.whole + digits.fraction, exponent - digits.fraction
    if count <= SHORT_DIGITS and -len(EXACT_POWERS) < power <= 0:
        return mantissa / EXACT_POWERS[-power]  # both are exact, so it rounds once
    if count > WORD_DIGITS:
        count -= _leading_zero_digits(data, digits)
    if count <= WORD_DIGITS and mantissa != 0 and abs(power) <= WIDEST_POWER:
        value = _round_by_product(mantissa, power)
        if value >= 0:
            return value
    return _round_by_library(data, digits, power)


@helper
def read_exponent(data: Bytes, position: int) -> tuple[int, int]:
    """Give the position after an optional exponent, and its value."""
    if load_byte(data, position) | LOWER_CASE != LETTER_E:
        return position, 0
    sign = load_byte(data, position + 1)
    start = stop = position + 1 + ((sign == MINUS) | (sign == PLUS))
    exponent = 0
    while is_digit(load_byte(data, stop)):
        exponent = min(exponent * 10 + load_byte(data, stop) - ZERO, EXPONENT_LIMIT)
        stop += 1
    return (stop if stop > start else position), (-exponent if sign == MINUS else exponent)


@helper
def find_json_digits(data: Bytes, position: int) -> tuple[int, Digits]:
    """Give the digits of a JSON number, and the position after them, or `NOT_A_NUMBER`."""
    start = position
    if load_byte(data, position) == MINUS:
        start += 1
    whole = digit_run(data, start)
    stop, fraction = start + whole, 0
    is_valid = (whole == 1) | ((whole > 1) & (load_byte(data, start) != ZERO))
    if load_byte(data, stop) == POINT:
        fraction = long_digit_run(data, stop + 1)
        stop += 1 + fraction
        is_valid &= fraction > 0
    if not is_valid:
        return NOT_A_NUMBER, Digits(start, 0, 0)
    return stop, Digits(start, whole, fraction)


@helper
def _below_one(data: Bytes, start: int, count: int) -> float:
    """Give the value of `count` digits after a point, or -1 if it is hard to round."""
    zeros = trailing_zeros(~(bytes_between(data, start, ZERO, ZERO) & NEAR_BITS))
    if zeros >= count:
        return 0.0
    if count - zeros > WORD_DIGITS:
        return -1.0
    mantissa = padded_digits(data, start + zeros, WORD_DIGITS, count - zeros)
    return _round_by_product(mantissa, -zeros - WORD_DIGITS)


@helper
def read_number(data: Bytes, position: int) -> tuple[int, float]:
    """Give the position after a JSON number, or `NOT_A_NUMBER`, and its value.

    Nearly every number is a plain decimal such as 396.12. With its digits padded to one length,
    it takes the same few instructions however long it is.
    """
    others = ~(bytes_between(data, position, ZERO, NINE) & NEAR_BITS)
    whole = length = count = trailing_zeros(others)
    if load_byte(data, position + whole) == POINT:
        length = trailing_zeros(others & wrapping_add(others, -1))
        count = length - 1 if length - 1 > whole else 0  # a point needs a digit after it
    stop, first = position + length, load_byte(data, position)
    if count > 0 and load_byte(data, stop) | LOWER_CASE != LETTER_E:
        value = -1.0
        if first > ZERO and count <= WORD_DIGITS:
            mantissa = padded_digits(data, position, whole, count)
            value = _round_by_product(mantissa, whole - WORD_DIGITS)
        elif first == ZERO and whole == 1 and length < LONGEST_PLAIN:
            value = _below_one(data, position + 2, count - 1)
        if value >= 0:
            return stop, value
    return _read_any_number(data, position)


@rare_helper
def _read_any_number(data: Bytes, position: int) -> tuple[int, float]:
    stop, digits = find_json_digits(data, position)
    if stop == NOT_A_NUMBER:
        return NOT_A_NUMBER, 0.0
    stop, exponent = read_exponent(data, stop)
    value = nearest_double(data, digits, exponent)
    return stop, (-value if digits.start > position else value)


@helper
def read_integer(data: Bytes, position: int) -> tuple[int, int]:
    """Read as `read_number` does, for a number such as 11 or 11.0 that surely fits 64 bits."""
    count = digit_run(data, position)
    following = load_byte(data, position + count)
    is_last = following in (COMMA, CLOSE_OBJECT)
    if 0 < count <= 8 and is_last and (count == 1) | (load_byte(data, position) != ZERO):
        return position + count, _digits_value(data, position, count)
    return _read_any_integer(data, position)


@rare_helper
def _read_any_integer(data: Bytes, position: int) -> tuple[int, int]:
    stop, digits = find_json_digits(data, position)
    if stop == NOT_A_NUMBER or digits.whole >= WORD_DIGITS:
        return NOT_A_NUMBER, 0
    has_fraction = digits.fraction > 1 or (digits.fraction == 1 and data[stop - 1] != ZERO)
    if has_fraction or load_byte(data, stop) | LOWER_CASE == LETTER_E:
        return NOT_A_NUMBER, 0
    value = append_digits(0, data, digits.start, digits.whole)
    return stop, (-value if digits.start > position else value)


class Spans(NamedTuple):
    """A column of numbers. Number `n` lies between `anchors[n * stride]` and the next anchor.

    The lanes of the last vector reach up to three numbers past the column's end.
    """

    anchors: Ints
    stride: int
    lead: int  # the bytes between an anchor and a number
    trail: int  # and between the number and the next anchor


class Places(NamedTuple):
    """Where a column's values go: to `words[n * stride]`."""

    words: Ints
    stride: int


@helper
def _lengths(spans: Spans, first: int) -> Words:
    at = first * spans.stride
    starts = load_lanes(spans.anchors, at, spans.stride)
    return load_lanes(spans.anchors, at + 1, spans.stride) - starts - (spans.lead + spans.trail)


@helper
def _digits_at(data: Bytes, spans: Spans, first: int, offset: int) -> Words:
    """Load eight bytes of each of four numbers, in which a digit has become its value."""
    text = load_text(data, spans.anchors, first * spans.stride, spans.stride, spans.lead + offset)
    return text ^ (ZERO * EACH_BYTE)


@helper
def read_integers(data: Bytes, spans: Spans, count: int, places: Places) -> int:
    """Convert up to 64 integers of one to eight digits. Gives a bit for each other text."""
    unread = 0
    for first in range(0, count, LANES):
        last_places, text = _lengths(spans, first) - 1, _digits_at(data, spans, first, 0)
        digits = text << (~last_places << 3)  # the last digit moves to the highest byte
        has_leading_zero = lanes_equal(text & FIRST_BYTE, 0) & last_places
        wrong = bytes_excess(digits, 9) | (last_places & -LANE_BYTES) | has_leading_zero
        store_lanes(places.words, first * places.stride, places.stride, decimal_value(digits))
        unread |= nonzero_lanes(wrong) << first
    return unread


@helper
def _stage_heads(data: Bytes, spans: Spans, first: int, stage: Ints) -> int:
    """Check four heads, and stage their parts. Gives a bit for each that is no plain decimal's."""
    lengths = _lengths(spans, first)
    inside = first_bytes(lengths, 0)
    text = _digits_at(data, spans, first, 0) & inside
    is_negative = lanes_equal(text & FIRST_BYTE, MINUS ^ ZERO)
    sign_bits, is_point = is_negative & 8, bytes_equal(text, POINT ^ ZERO)
    digits, points = text & ~(is_negative & FIRST_BYTE) & ~is_point, is_point & EACH_BYTE
    before_point = (points - 1) & inside
    scales = before_point + 1  # a 1 among zeros, where the point is or would be
    whole_part = before_point >> sign_bits
    starts_with_zero = lanes_equal(digits >> sign_bits & FIRST_BYTE, 0)
    wrong = (
        bytes_excess(digits, 9)
        | (points & (points - 1))  # a second point
        | (is_point & ~(inside >> 8))  # no digit after the point, within the head
        | lanes_equal(whole_part, 0)  # or none before it
        | (starts_with_zero & (whole_part >> 8))
        | lanes_equal(scales, 0)  # eight digits and no point
        | lanes_above(lengths - 1, LONGEST_IN_LANES - 1)
    )
    store_lanes(stage, HEADS + first, 1, (digits & before_point) << 8 | (digits & ~before_point))
    store_lanes(stage, SCALES + first, 1, scales)
    store_lanes(stage, SIGNS + first, 1, is_negative & SIGN_BIT)
    store_lanes(stage, LENGTHS + first, 1, lengths)
    return nonzero_lanes(wrong)


@helper
def _value_of(digits: Words) -> Doubles:
    return as_doubles(decimal_value(digits) | TWO_TO_52) - 2.0**52


@helper
def _stage_tails(data: Bytes, spans: Spans, first: int, stage: Ints) -> int:
    """Stage four tails, in units of a head's last place. Gives a bit for each faulty one."""
    lengths = load_lanes(stage, LENGTHS + first, 1)
    middle = _digits_at(data, spans, first, LANE_BYTES) & first_bytes(lengths, LANE_BYTES)
    last = _digits_at(data, spans, first, 2 * LANE_BYTES) & first_bytes(lengths, 2 * LANE_BYTES)
    tails = (_value_of(last) * 1e-8 + _value_of(middle)) * 1e-8
    store_lanes(stage, TAILS + first, 1, as_words(tails))
    return nonzero_lanes(bytes_excess(middle, 9) | bytes_excess(last, 9))


@helper
def _round_long(heads: Doubles, scales: Doubles, tails: Doubles) -> tuple[Doubles, Doubles]:
    """Bound `(head + tail) / scale`, rounded. Where the bounds are equal, so is the exact quotient.

    A rough quotient is cut so short that its remainder is exact, which needs no fused multiply and
    add. The correction that follows from the remainder and the tail has eight roundings at most,
    so it is off by under 2**-50 of itself, and by far under 2**-96 of the quotient if its two
    terms cancel.
    """
    inverses = as_doubles(as_words(scales) & 0 | bits_of_float(1.0)) / scales
    rough = as_doubles(as_words(heads * inverses) & UPPER_BITS)
    correction = (heads - rough * scales + tails) * inverses
    error = as_doubles(as_words(correction) & ~SIGN_BIT) * RELATIVE_ERROR + rough * LEAST_ERROR
    return rough + (correction - error), rough + (correction + error)


@helper
def read_decimals(data: Bytes, spans: Spans, count: int, places: Places, stage: Ints) -> int:
    """Convert up to 64 numbers such as -396.12, to the bits of doubles.

    Gives a bit for each that it left: one with an exponent, a very long one, one that lies close
    to a tie, or a text that is no number. Three short passes run faster than one, whose long
    chain of dependent instructions would fill the processor's queues.
    """
    unread = longest = 0
    for first in range(0, count, LANES):
        unread |= _stage_heads(data, spans, first, stage) << first
    for index in range(count):
        longest |= stage[LENGTHS + index] - 1
    has_tails = longest & -LANE_BYTES != 0
    for first in range(0, count if has_tails else 0, LANES):
        unread |= _stage_tails(data, spans, first, stage) << first
    for first in range(0, count, LANES):
        heads = _value_of(load_lanes(stage, HEADS + first, 1))
        scales = _value_of(load_lanes(stage, SCALES + first, 1))
        if has_tails:
            tails = as_doubles(load_lanes(stage, TAILS + first, 1))
            values, highest = _round_long(heads, scales, tails)
            unread |= nonzero_lanes(as_words(values) ^ as_words(highest)) << first
        else:
            values = heads / scales  # both are exact, so it rounds once
        signed = as_words(values) | load_lanes(stage, SIGNS + first, 1)
        store_lanes(places.words, first * places.stride, places.stride, signed)
    return unread


# ---- Other values --------------------------------------------------------------------------------
#
# These functions accept what Python's `json` accepts. Each returns the position after what it
# stepped over, or a fault, which is negative.

MAX_DEPTH = 500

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
    """Encode a syntax error as a negative number, since kernels cannot raise."""
    return ~(position * CAUSES + cause)


def read_fault(code: int) -> tuple[int, int]:
    """Give the position and the cause of a fault."""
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
    """Give the position after the escape whose backslash is at `position`, and its code unit."""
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
