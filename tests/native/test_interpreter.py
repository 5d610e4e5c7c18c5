"""Interpreted kernels have the arithmetic of compiled ones."""

import itertools
import operator

import numpy as np
import pytest

from detmap.native import Bytes, Floats, Ints, intrinsics
from detmap.native.intrinsics import Int64

EDGES = [0, 1, -1, 3, -77, 2**31, 2**62 + 5, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("name", intrinsics.WRAPPING_OPERATORS)
def test_integers_wrap_as_numpys_64_bit_arrays_do(name):
    operation = getattr(operator, f"__{name}__")
    rights = [0, 1, 31, 63] if "shift" in name else EDGES[1:]
    for left, right in itertools.product(EDGES, rights):
        with np.errstate(all="ignore"):
            (expected,) = operation(np.array([left], np.int64), np.array([right], np.int64))
        for result in operation(Int64(left), right), operation(left, Int64(right)):
            assert (type(result), result) == (Int64, expected)


def test_items_widen_when_read_and_are_cut_when_written():
    def work(data: Bytes, words: Ints, ratios: Floats, zero: int) -> int:
        words[0], words[1] = data[0] - 201, 1 << 63
        data[1] = data[0] * 2
        ratios[0] = 1 / zero
        return data[0] * data[0]

    data, words, ratios = np.array([200, 0], np.uint8), np.zeros(2, np.int64), np.zeros(1)
    assert intrinsics.interpret(work, (data, words, ratios, 0)) == 40_000
    assert (data[1], *words, *ratios) == (144, -1, -(2**63), np.inf)


def test_an_index_never_counts_from_the_end():
    def last(words: Ints) -> int:
        return words[len(words) - 3]

    with pytest.raises(IndexError, match="negative"):
        intrinsics.interpret(last, [np.zeros(2, np.int64)])
