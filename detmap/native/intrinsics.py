"""Processor instructions that Numba has no name for.

Each body here states the meaning in Python; `lowering` gives kernels the instruction itself.
A word is 64 bits, held in a signed integer.
"""

import ctypes
import threading

import numpy as np

from detmap.native.arguments import Bytes, Ints, Singles, array_address
from detmap.native.interpreter import Int64, KernelArray
from detmap.native.registry import helper

BLOCK = 64  # bytes compared at once
HALF_BLOCK = BLOCK // 2
SINGLES_AT_ONCE = 8
WORD_BITS = 64
WORD_DIGITS = 19  # as many decimal digits as always fit a word

_atomic = threading.Lock()


def as_word(value: int) -> int:
    """The signed integer with the same low 64 bits."""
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
    """`data[position]`, without the test for a negative index."""
    return Int64(data[position])


@helper
def load_word(data: Bytes, position: int) -> int:
    """Eight bytes, the first of them lowest."""
    return Int64(int.from_bytes(_bytes_at(data, position, 8).tobytes(), "little"))


@helper
def bytes_between(data: Bytes, position: int, low: int, high: int) -> int:
    """A bit for each of the next `BLOCK` bytes, set where `low <= byte <= high`."""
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
    """A bit for each of the next `SINGLES_AT_ONCE` values, set where it is at most the limit.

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
    """The value of `count` digits and then zeros, `WORD_DIGITS` in all, as an unsigned word.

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
    """A right shift that brings in zeros."""
    return Int64(_unsigned(word) >> int(bits))


@helper
def wrapping_add(left: int, right: int) -> int:
    """Numba's own `+` may assume that there is no overflow."""
    return Int64(int(left) + int(right))


@helper
def multiply_high(left: int, right: int) -> int:
    """The upper half of the 128-bit product of two unsigned words."""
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
    """Uninitialised scratch of a constant size. It must not outlive the calling function."""
    return np.empty(size, np.uint8).view(KernelArray)


@helper
def c_string_to_float(text: Bytes) -> float:
    """The C library's correctly rounded `strtod`, of text that ends with a zero byte."""
    return np.float64(float(text.tobytes().partition(b"\0")[0]))


@helper
def load_shared(words: Ints, index: int) -> int:
    """Read a word that other threads write. It and the next three are atomic, and never reordered."""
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
    """The array at an address, for a kernel that takes more arrays than it has parameters."""
    return np.frombuffer((ctypes.c_char * count).from_address(address), np.uint8).view(KernelArray)


@helper
def words_at(address: int, count: int) -> Ints:
    return bytes_at(address, 8 * count).view(np.int64)


@helper
def call_function(entry: int, first: int, second: int, third: int, fourth: int, fifth: int) -> int:
    """Call the C function at an address. It may take fewer arguments, and return fewer bits."""
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(int(entry))
    return Int64(function(first, second, third, fourth, fifth))
