"""Read decimal numbers, rounded exactly as Python's `float` rounds them."""

from typing import NamedTuple

import numpy as np

from detmap.native import Bytes, helper, rare_helper
from detmap.native.intrinsics import (
    BLOCK,
    WORD_BITS,
    WORD_DIGITS,
    as_word,
    bits_of_float,
    bytes_between,
    c_string_to_float,
    float_from_bits,
    leading_zeros,
    load_byte,
    load_word,
    multiply_high,
    padded_digits,
    shift_down,
    stack_bytes,
    trailing_zeros,
    wrapping_add,
)

PADDING = 2 * BLOCK  # zero bytes that must follow the text
NOT_A_NUMBER = -1

ZERO, NINE, MINUS, PLUS, POINT, COMMA, CLOSE_OBJECT, LETTER_E = b"09-+.,}e"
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


def _power_table() -> np.ndarray:
    """The leading 64 bits of each power of ten, and the power of two that scales them."""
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
    """How many digits follow. Quickest where there are fewer than eight."""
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
    """The value of one to eight digits."""
    return _join_digits(load_word(data, start) << (WORD_BITS - 8 * count) & DIGIT_BITS)


@helper
def append_digits(value: int, data: Bytes, start: int, count: int) -> int:
    """`value` with `count` more digits, modulo 2**64."""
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
    """Eisel and Lemire's method with one product. Gives -1 where that is not enough."""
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
    """The rare hard cases. The text has no decimal point, so the locale cannot matter."""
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
    """The unsigned value of the digits, times ten to the `exponent`."""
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
    """The position after an optional exponent, and its value."""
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
    """The digits of a JSON number, and the position after them, or `NOT_A_NUMBER`."""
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
    """The value of `count` digits after a point, or -1 if it is hard to round."""
    zeros = trailing_zeros(~(bytes_between(data, start, ZERO, ZERO) & NEAR_BITS))
    if zeros >= count:
        return 0.0
    if count - zeros > WORD_DIGITS:
        return -1.0
    mantissa = padded_digits(data, start + zeros, WORD_DIGITS, count - zeros)
    return _round_by_product(mantissa, -zeros - WORD_DIGITS)


@helper
def read_number(data: Bytes, position: int) -> tuple[int, float]:
    """The position after a JSON number, or `NOT_A_NUMBER`, and its value.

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
    """As `read_number`, for a number such as 11 or 11.0 that surely fits 64 bits."""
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
