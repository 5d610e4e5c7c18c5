"""How outcomes are packed into 64-bit words: one bit for each threshold in each size range."""

from typing import NamedTuple

import numpy as np

from detmap.native import Flags, IntGrid, Ints
from detmap.native.intrinsics import WORD_BITS, as_word
from detmap.protocols import Protocol


class BitLayout(NamedTuple):
    """Threshold `t` of size range `s` is bit `s * per_word + t % per_word` of word `t // per_word`.

    COCO's ten thresholds by four ranges fit one word.
    """

    threshold_count: int
    size_count: int
    per_word: int

    @classmethod
    def of(cls, protocol: Protocol) -> "BitLayout":
        thresholds, sizes = len(protocol.iou_thresholds), len(protocol.size_ranges)
        return cls(thresholds, sizes, min(thresholds, WORD_BITS // sizes, WORD_BITS - 1))

    @property
    def word_count(self) -> int:
        return -(-self.threshold_count // self.per_word)

    @property
    def first_of_each_size(self) -> int:
        """The lowest bit of each size range. Multiplying by it copies one range's bits to all."""
        return as_word(sum(1 << (size * self.per_word) for size in range(self.size_count)))

    def of_each_size(self) -> Ints:
        """For each size range, a mask of its bits. It is the same in every word."""
        lowest, shifts = (
            (1 << self.per_word) - 1,
            self.per_word * np.arange(self.size_count, dtype=np.int64),
        )
        return np.int64(lowest) << shifts

    def read(self, words: IntGrid, threshold: int, size: int) -> Flags:
        word, offset = divmod(threshold, self.per_word)
        return words[word] & as_word(1 << (size * self.per_word + offset)) != 0
