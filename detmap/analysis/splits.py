"""Deal a test set's units into the groups that the jackknife leaves out in turn."""

import math
import zlib

import numpy as np

from detmap.analysis.units import MIN_UNITS, Units
from detmap.engine import Scoring
from detmap.native import Floats, Ints
from detmap.protocols import Protocol

GROUPS = 4  # with two, intervals are too narrow for rare classes; with more, needlessly wide
FEW_UNITS = 30  # up to so many videos or the like are left out one at a time
# Two refinements narrow the interval of a difference. They rest on large-sample arguments, and
# simulation shows them to be safe from about this many units, so smaller sets get a share of them.
MANY_UNITS = 200
FEW_LEVELS = 50


def has_coarse_steps(protocol: Protocol) -> bool:
    """Whether AP jumps as recall passes each of a few levels, as VOC 2007's eleven."""
    is_sampled = protocol.integration == "samples" and len(protocol.recall_levels) < FEW_LEVELS
    return is_sampled or str(protocol.benchmark).startswith("kitti")


class Splits:
    """Deals units by their keys, so that models are paired whatever their images' order."""

    def __init__(self, scoring: Scoring, units: Units) -> None:
        self.unit_of = units.numbers(scoring.dataset)  # per image
        keys = [*dict.fromkeys(units.keys(scoring.dataset))]
        image = scoring.dataset.objects.image[scoring.matches.counted[0]]
        objects = np.bincount(self.unit_of[image], minlength=len(keys))
        by_key = sorted(np.flatnonzero(objects).tolist(), key=lambda i: (len(keys[i]), keys[i]))
        self._labelled, self._empty = np.array(by_key, np.intp), np.flatnonzero(objects == 0)
        texts = (keys[unit].encode(errors="replace") for unit in self._empty.tolist())
        self._checksums = np.array([zlib.crc32(text) for text in texts], np.uint64)
        # Leaving out one unit measures a slope, which a figure that moves in steps lacks.
        self.is_stepped = has_coarse_steps(scoring.protocol)
        are_few = not units.are_images and MIN_UNITS <= len(by_key) <= FEW_UNITS
        self.is_one_by_one = are_few and not self.is_stepped
        self.group_count = len(by_key) if self.is_one_by_one else GROUPS
        self.refinement = 1.0 if self.is_one_by_one else min(len(by_key) / MANY_UNITS, 1.0)

    def count(self, resamples: int) -> int:
        """How many splits to make. One that leaves out each unit alone is all that there is."""
        return 1 if self.is_one_by_one else math.ceil(resamples / GROUPS)

    def groups(self, seed: int, split: int) -> Ints:
        """Each image's group."""
        rng = np.random.default_rng([0 if self.is_one_by_one else seed, split])
        group = np.empty(len(self._labelled) + len(self._empty), np.int64)
        group[self._labelled] = rng.permutation(len(self._labelled)) % self.group_count
        # An empty unit may be known to one model only, so a random hash of its key decides.
        multiplier, addend = rng.integers(1 << 64, size=2, dtype=np.uint64)
        hashes = (self._checksums * multiplier + addend) >> np.uint64(32)
        group[self._empty] = hashes % np.uint64(self.group_count)
        return group[self.unit_of]

    @property
    def bias_growth(self) -> float:
        """The share by which leaving out a group raises AP's bias.

        That bias falls about as the cube root of the number of units.
        """
        return (self.group_count / (self.group_count - 1)) ** (1 / 3) - 1

    def inflation(self, class_units: Ints) -> Floats:
        """How many times too large the jackknife's variance is, for a class in so many units.

        A random quarter may hold most of a small class, which moves its AP by more than a quarter
        would. To first order that adds 4 / 3n to the variance of a mean of n values.
        """
        if self.is_one_by_one:
            return np.ones(len(class_units))
        excess = GROUPS / (GROUPS - 1) * (1 / class_units - 1 / max(len(self._labelled), 1))
        return 1 + self.refinement * np.where(class_units > 1, excess, 0)
