"""What kernels mean in Python: their integers, and the instructions that Numba has no name for."""

import ctypes
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from detmap.native.arguments import Bytes, Ints, Singles, array_address, convert, helper

# ---- Running a kernel as Python, for a debugger or for coverage ----------------------------------
#
# Numba widens every integer to 64 bits and lets it wrap around there. Python's integers never
# wrap, and NumPy's keep their array's width, so both are replaced by `Int64`.

SIGN_BIT, ALL_BITS = 1 << 63, (1 << 64) - 1
WRAPPING_OPERATORS = (
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)


class Int64(int):
    """A signed integer that keeps its low 64 bits."""

    def __new__(cls, value: Any) -> "Int64":
        return super().__new__(cls, (int(value) + SIGN_BIT & ALL_BITS) - SIGN_BIT)

    def __invert__(self) -> "Int64":
        return Int64(~int(self))

    def __neg__(self) -> "Int64":
        return Int64(-int(self))

    def __truediv__(self, other: Any) -> Any:
        return np.float64(self) / other  # which may be zero

    def __rtruediv__(self, other: Any) -> Any:
        return other / np.float64(self)


def _wrapping(operation: Callable[[Any, Any], Any], is_reflected: bool) -> Any:
    def method(self: Int64, other: Any) -> Any:
        is_integer = isinstance(other, int | np.integer | np.bool_)
        operands = (int(self), int(other) if is_integer else other)
        result = operation(*operands[::-1]) if is_reflected else operation(*operands)
        return Int64(result) if is_integer else result

    return method


for _name in WRAPPING_OPERATORS:
    setattr(Int64, f"__{_name}__", _wrapping(getattr(operator, f"__{_name}__"), False))
    setattr(Int64, f"__r{_name}__", _wrapping(getattr(operator, f"__{_name}__"), True))


class KernelArray(np.ndarray):
    """An array whose integers are read as `Int64`, and cut to the array's width when written."""

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(_not_negative(index))
        if isinstance(value, np.integer):
            return Int64(value)
        return bool(value) if isinstance(value, np.bool_) else value

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, int | np.integer):
            value = np.int64(Int64(value)).astype(self.dtype)
        super().__setitem__(_not_negative(index), value)


def _not_negative(index: Any) -> Any:
    """Refuse a negative index: compiled code would read before the array, not from its end."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, int | np.integer) and part < 0 for part in parts):
        raise IndexError(f"a kernel used the negative index {index}")
    return index


MAKERS: dict[type, Any] = {
    int: Int64,
    float: np.float64,
    bool: bool,
    np.ndarray: lambda array: array.view(KernelArray),
}


def interpret(function: Callable[..., Any], arguments: Sequence[Any]) -> int:
    with np.errstate(all="ignore"):
        return int(function(*convert(function, arguments, MAKERS)) or 0)


# ---- Instructions --------------------------------------------------------------------------------
#
# Each body here states the meaning in Python; `lowering` gives kernels the instruction itself.
# A word is 64 bits, held in a signed integer.

BLOCK = 64  # bytes compared at once
HALF_BLOCK = BLOCK // 2
SINGLES_AT_ONCE = 8
WORD_BITS = 64
WORD_DIGITS = 19  # as many decimal digits as always fit a word

_atomic = threading.Lock()


def as_word(value: int) -> int:
    """Give the signed integer with the same low 64 bits."""
    return int(Int64(value))


def _unsigned(word: int) -> int:
    return int(word) % 2**64


def _bytes_at(data: Bytes, position: int, count: int = BLOCK) -> Bytes:
    if not 0 <= position <= len(data) - count:
        raise IndexError(f"{count} bytes at {position} lie outside an array of {len(data)}")
    return np.asarray(data)[position : position + count]


def _as_bits(flags: np.ndarray) -> int:
    return load_word(np.packbits(flags, bitorder="little"), 0)


@helper
def load_byte(data: Bytes, position: int) -> int:
    """Read `data[position]`, without the test for a negative index."""
    return Int64(data[position])


@helper
def load_word(data: Bytes, position: int) -> int:
    """Read eight bytes, the first of them lowest."""
    return Int64(int.from_bytes(_bytes_at(data, position, 8).tobytes(), "little"))


@helper
def bytes_between(data: Bytes, position: int, low: int, high: int) -> int:
    """Give a bit for each of the next `BLOCK` bytes, set where `low <= byte <= high`."""
    block = _bytes_at(data, position)
    return _as_bits((int(low) <= block) & (block <= int(high)))


@helper
def bytes_alike(data: Bytes, position: int, other: int) -> int:
    """A bit for each of the next `BLOCK` bytes, set where the bytes from `other` are the same."""
    return _as_bits(_bytes_at(data, position) == _bytes_at(data, other))


@helper
def bytes_unlike_anywhere(
    data: Bytes, model: int, positions: Ints, stride: int, count: int, offset: int
) -> int:
    """A bit for each of `HALF_BLOCK` bytes from `model`, set where any of `count` texts differs.

    Those start at `offset` from every `stride`th of the positions.
    """
    wanted, differs = _bytes_at(data, model, HALF_BLOCK), np.zeros(BLOCK, bool)
    for index in range(count):
        text = _bytes_at(data, positions[index * stride] + offset, HALF_BLOCK)
        differs[:HALF_BLOCK] |= text != wanted
    return _as_bits(differs)


@helper
def singles_at_most(values: Singles, first: int, limit: float) -> int:
    """Give a bit for each of the next `SINGLES_AT_ONCE` values, set where it is at most the limit.

    The limit is rounded to a single first.
    """
    stretch = np.asarray(values)[np.arange(first, first + SINGLES_AT_ONCE)]
    return Int64(np.packbits(stretch <= np.float32(limit), bitorder="little")[0])


@helper
def prefetch(array: np.ndarray, index: int) -> None:
    """Start to bring an item into the cache. The index may lie outside the array."""


@helper
def copy_bytes(source: Bytes, position: int, target: Bytes, place: int, count: int) -> None:
    _bytes_at(target, place, count)[:] = _bytes_at(source, position, count)


@helper
def copy_block(source: Bytes, position: int, target: Bytes, place: int) -> int:
    """Copy `BLOCK` bytes, and give how many that is."""
    _bytes_at(target, place)[:] = _bytes_at(source, position)
    return BLOCK


@helper
def padded_digits(data: Bytes, position: int, point: int, count: int) -> int:
    """Give the value of `count` digits and then zeros, `WORD_DIGITS` in all, as an unsigned word.

    One byte is passed over after the first `point` digits. A `BLOCK` must be readable.
    """
    text = _bytes_at(data, position).tobytes()
    return Int64(int((text[:point] + text[point + 1 :])[:count].ljust(WORD_DIGITS, b"0")))


@helper
def trailing_zeros(word: int) -> int:
    bits = _unsigned(word)
    return Int64((bits & -bits).bit_length() - 1 if bits else WORD_BITS)


@helper
def leading_zeros(word: int) -> int:
    return Int64(WORD_BITS - _unsigned(word).bit_length())


@helper
def count_ones(word: int) -> int:
    return Int64(_unsigned(word).bit_count())


@helper
def shift_down(word: int, bits: int) -> int:
    """Shift right, bringing in zeros."""
    return Int64(_unsigned(word) >> int(bits))


@helper
def wrapping_add(left: int, right: int) -> int:
    """Add modulo 2**64. Numba's own `+` may assume that there is no overflow."""
    return Int64(int(left) + int(right))


@helper
def multiply_high(left: int, right: int) -> int:
    """Give the upper half of the 128-bit product of two unsigned words."""
    return Int64(_unsigned(left) * _unsigned(right) >> WORD_BITS)


@helper
def unsigned_less(left: int, right: int) -> bool:
    return _unsigned(left) < _unsigned(right)


@helper
def float_from_bits(word: int) -> float:
    return np.int64(as_word(word)).view(np.float64)


@helper
def bits_of_float(value: float) -> int:
    return Int64(np.float64(value).view(np.int64))


@helper
def stack_bytes(size: int) -> Bytes:
    """Make uninitialised scratch of a constant size. It must not outlive the calling function."""
    return np.empty(size, np.uint8).view(KernelArray)


@helper
def c_string_to_float(text: Bytes) -> float:
    """Give the C library's correctly rounded `strtod`, of text that ends with a zero byte."""
    return np.float64(float(text.tobytes().partition(b"\0")[0]))


@helper
def load_shared(words: Ints, index: int) -> int:
    """Read a word that other threads write. This and the next three are atomic and ordered."""
    with _atomic:
        return words[index]


@helper
def store_shared(words: Ints, index: int, value: int) -> None:
    with _atomic:
        words[index] = value


@helper
def fetch_add(words: Ints, index: int, step: int) -> int:
    """Add to a word, and give the value that it had."""
    with _atomic:
        before = words[index]
        words[index] = before + step
        return before


@helper
def compare_exchange(words: Ints, index: int, expected: int, value: int) -> bool:
    """Set a word if it has the expected value, and say whether it had."""
    with _atomic:
        if is_expected := words[index] == expected:
            words[index] = value
        return is_expected


@helper
def address_of(array: np.ndarray) -> int:
    return Int64(array_address(array))


@helper
def bytes_at(address: int, count: int) -> Bytes:
    """Give the array at an address, for a kernel that takes more arrays than it has parameters."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(address)).view(KernelArray)


@helper
def words_at(address: int, count: int) -> Ints:
    return bytes_at(address, 8 * count).view(np.int64)


@helper
def call_function(entry: int, first: int, second: int, third: int, fourth: int, fifth: int) -> int:
    """Call the C function at an address. It may take fewer arguments, and return fewer bits."""
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(int(entry))
    return Int64(function(first, second, third, fourth, fifth))


# ---- Vectors of four words or four doubles -------------------------------------------------------
#
# Each body here states the meaning in Python, and `vector_lowering` gives kernels portable LLVM
# vectors for it. The right operand of an operator may be one number, which stands for all lanes.
# Where a function tests something, a lane or a byte that passes becomes all ones, and others zero.

LANES = 4
LANE_BYTES = 8

Doubles: TypeAlias = np.ndarray  # with +, -, * and /


def _by_lane(operation: np.ufunc) -> Callable[["Words", Any], "Words"]:
    return lambda left, right: Words(operation(left.lanes, _lanes(right)))


class Words:
    """Four unsigned 64-bit words. Sums wrap around, and a shift is by its count modulo 64."""

    def __init__(self, lanes: np.ndarray) -> None:
        self.lanes = lanes.view(np.uint64)

    __and__ = _by_lane(np.bitwise_and)
    __or__ = _by_lane(np.bitwise_or)
    __xor__ = _by_lane(np.bitwise_xor)
    __add__ = _by_lane(np.add)
    __sub__ = _by_lane(np.subtract)

    def __lshift__(self, bits: "Words | int") -> "Words":
        return Words(self.lanes << (_lanes(bits) & np.uint64(63)))

    def __rshift__(self, bits: "Words | int") -> "Words":
        return Words(self.lanes >> (_lanes(bits) & np.uint64(63)))

    def __invert__(self) -> "Words":
        return Words(~self.lanes)


def _lanes(value: Words | int) -> Any:
    return value.lanes if isinstance(value, Words) else np.uint64(int(value) % 2**64)


def _ones_where(flags: np.ndarray) -> Words:
    """Give all ones where a flag is set. There is a flag for each lane, or for each byte."""
    return Words(np.negative(flags.astype(np.int64 if len(flags) == LANES else np.int8)))


def _places(length: int, first: int, stride: int) -> list[int]:
    places = [int(first) + lane * int(stride) for lane in range(LANES)]
    if min(places) < 0 or max(places) >= length:
        raise IndexError(f"the lanes at {places} lie outside an array of {length}")
    return places


@helper
def load_lanes(words: Ints, first: int, stride: int) -> Words:
    return Words(np.asarray(words)[_places(len(words), first, stride)])


@helper
def store_lanes(words: Ints, first: int, stride: int, values: Words) -> None:
    np.asarray(words)[_places(len(words), first, stride)] = values.lanes.view(np.int64)


@helper
def load_text(data: Bytes, positions: Ints, first: int, stride: int, offset: int) -> Words:
    """Give the eight bytes at `offset` from each of four positions, the first of them lowest."""
    starts = load_lanes(positions, first, stride).lanes.view(np.int64) + int(offset)
    if starts.min() < 0:
        raise IndexError(f"the text at {starts} lies outside an array")
    return Words(np.asarray(data)[starts[:, None] + np.arange(LANE_BYTES)].ravel())


@helper
def lanes_equal(words: Words, value: int) -> Words:
    return _ones_where(words.lanes == _lanes(value))


@helper
def lanes_above(words: Words, value: int) -> Words:
    """Give all ones in the lanes that are above `value`, as unsigned numbers."""
    return _ones_where(words.lanes > _lanes(value))


@helper
def bytes_equal(words: Words, byte: int) -> Words:
    return _ones_where(words.lanes.view(np.uint8) == int(byte))


@helper
def bytes_excess(words: Words, limit: int) -> Words:
    """Find how far each byte lies above `limit`, or zero."""
    return Words(np.maximum(words.lanes.view(np.uint8), np.uint8(limit)) - np.uint8(limit))


@helper
def first_bytes(counts: Words, skipped: int) -> Words:
    """Give all ones in the first `count - skipped` bytes of each lane, for counts below 128."""
    lowest_bytes = counts.lanes.view(np.int8)[::LANE_BYTES, None]
    return _ones_where((lowest_bytes > np.arange(LANE_BYTES) + int(skipped)).ravel())


@helper
def decimal_value(digits: Words) -> Words:
    """Give the number that each lane's bytes spell. They are 0 to 9, and the lowest comes first."""
    weights = 10 ** np.arange(LANE_BYTES - 1, -1, -1, dtype=np.int64)
    return Words(digits.lanes.view(np.uint8).reshape(LANES, LANE_BYTES) @ weights)


@helper
def nonzero_lanes(words: Words) -> int:
    """Give a bit for each lane that is not zero."""
    return Int64(np.packbits(words.lanes != 0, bitorder="little")[0])


@helper
def as_doubles(bits: Words) -> Doubles:
    """Give the doubles that have these bits."""
    return bits.lanes.view(np.float64)


@helper
def as_words(doubles: Doubles) -> Words:
    """Give the bits of these doubles."""
    return Words(doubles)
