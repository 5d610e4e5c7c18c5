"""Vectors of four words or four doubles, whose operators work on all four lanes at once.

Each body here states the meaning in Python, and `vector_lowering` gives kernels portable LLVM
vectors for it. The right operand of an operator may be one number, which stands for all lanes.
Where a function tests something, a lane or a byte that passes becomes all ones, and others zero.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from detmap.native.arguments import Bytes, Ints
from detmap.native.registry import helper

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
    """From a flag for each lane, or one for each byte."""
    return Words(-flags.astype(np.int64 if len(flags) == LANES else np.int8))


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
    """The eight bytes at `offset` from each of four positions, the first of them lowest."""
    starts = load_lanes(positions, first, stride).lanes.view(np.int64) + int(offset)
    if starts.min() < 0:
        raise IndexError(f"the text at {starts} lies outside an array")
    return Words(np.asarray(data)[starts[:, None] + np.arange(LANE_BYTES)].ravel())


@helper
def lanes_equal(words: Words, value: int) -> Words:
    return _ones_where(words.lanes == _lanes(value))


@helper
def lanes_above(words: Words, value: int) -> Words:
    """The lanes are compared as unsigned numbers."""
    return _ones_where(words.lanes > _lanes(value))


@helper
def bytes_equal(words: Words, byte: int) -> Words:
    return _ones_where(words.lanes.view(np.uint8) == int(byte))


@helper
def bytes_excess(words: Words, limit: int) -> Words:
    """How far each byte lies above `limit`, or zero."""
    return Words(np.maximum(words.lanes.view(np.uint8), np.uint8(limit)) - np.uint8(limit))


@helper
def first_bytes(counts: Words, skipped: int) -> Words:
    """All ones in the first `count - skipped` bytes of each lane, for counts below 128."""
    lowest_bytes = counts.lanes.view(np.int8)[::LANE_BYTES, None]
    return _ones_where((lowest_bytes > np.arange(LANE_BYTES) + int(skipped)).ravel())


@helper
def decimal_value(digits: Words) -> Words:
    """The number that each lane's bytes spell. They are 0 to 9, and the lowest comes first."""
    weights = 10 ** np.arange(LANE_BYTES - 1, -1, -1, dtype=np.int64)
    return Words(digits.lanes.view(np.uint8).reshape(LANES, LANE_BYTES) @ weights)


@helper
def nonzero_lanes(words: Words) -> int:
    """A bit for each lane that is not zero."""
    from detmap.native.interpreter import Int64

    return Int64(np.packbits(words.lanes != 0, bitorder="little")[0])


@helper
def as_doubles(bits: Words) -> Doubles:
    """The doubles that have these bits."""
    return bits.lanes.view(np.float64)


@helper
def as_words(doubles: Doubles) -> Words:
    """The bits of these doubles."""
    return Words(doubles)
