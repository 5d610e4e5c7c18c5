"""Figures with their variance and bias, and the intervals that follow from those."""

import functools
import math
import sys
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detmap.native import FloatGrid, Floats, Ints

# The estimate of a difference's bias scatters by about this many of its standard errors.
BIAS_NOISE = 0.5
FEW_DEGREES = 4  # of freedom. From here, the expansion is within 4% down to a tail of 0.0001.


class Support(NamedTuple):
    """How much data lies behind each figure."""

    images: Ints  # those with an object of the class, or of any class in the mean
    units: Ints  # likewise
    freedom: Floats  # the degrees of freedom of its variance, before those of resampling
    image_weight: Floats  # the share of the figure that one image decides


class Estimates(NamedTuple):
    """An entry for each mean over classes, then one for each class that has objects."""

    value: Floats
    bias: Floats  # how far the value is likely to lie above that of a very large set
    variance: Floats  # NaN with too few units
    support: Support
    deviations: FloatGrid  # (resamples, means), whose mean square is a difference's variance
    resampling_freedom: float = math.inf
    refinement: float = 0.0  # as in `Splits`

    def minus(self, other: "Estimates", class_variance: Floats | float = math.nan) -> "Estimates":
        """Give the paired difference. Both must come from the same ground truth, units and seed."""
        deviations = self.deviations - other.deviations
        variance = np.empty(len(self.value))
        means = deviations.shape[1]
        variance[:means], variance[means:] = np.mean(deviations**2, axis=0), class_variance
        # A class has few images in which the models differ, so allow for one more that one misses.
        one_miss = (np.maximum(self.value, other.value) * self.support.image_weight)[means:]
        variance[means:] += np.where(variance[means:] > 0, one_miss**2, 0)
        variance[np.isnan(self.variance)] = np.nan
        value, bias = self.value - other.value, self.bias - other.bias
        return self._replace(value=value, bias=bias, variance=variance, deviations=deviations)

    def means_only(self) -> "Estimates":
        means = self.deviations.shape[1]
        value, bias, variance = (column[:means].copy() for column in self[:3])
        support = Support._make(column[:means].copy() for column in self.support)
        return self._replace(value=value, bias=bias, variance=variance, support=support)

    def ap_bounds(self, level: float) -> tuple[Floats, Floats]:
        """Bound the figure that is expected on test sets of this size."""
        # The images may all agree by chance, so allow for one more with an AP of 0, or of 1.
        low = self.value - self._margin(level, self.value)
        high = self.value + self._margin(level, 1 - self.value)
        return low.clip(0), high.clip(max=1)

    def difference_bounds(self, level: float) -> tuple[Floats, Floats]:
        """Bound the difference expected on test sets of this size, and on a very large one."""
        margin = self._margin(level, self.value)  # allows for one more image with no difference
        # A bias that noise explains counts for nothing, and one of twice that size nearly in full.
        noise = BIAS_NOISE * self.refinement * np.sqrt(self.variance)
        size = np.maximum(np.abs(self.bias), np.maximum(noise, sys.float_info.min))
        bias = self.bias * (1 - (noise / size) ** 4)
        return self.value - bias.clip(0) - margin, self.value - bias.clip(max=0) + margin

    def _margin(self, level: float, surprise: Floats) -> Floats:
        """Give half an interval's width.

        `surprise` is how far from the figure an image that was not seen might lie.
        """
        freedom = 1 / (1 / self.support.freedom + 1 / self.resampling_freedom)
        error = np.sqrt(self.variance + (surprise * self.support.image_weight) ** 2)
        return t_quantile((1 - level) / 2, freedom) * error


def shared_level(level: float, intervals: int) -> float:
    """Give the level at which so many intervals hold together, by Bonferroni's rule."""
    return 1 - (1 - level) / max(intervals, 1)


def unit_freedom(units: np.ndarray, total: np.ndarray, squares: np.ndarray) -> Floats:
    """Give the degrees of freedom of units whose sizes have this total and this sum of squares.

    Kish's count of uneven units assumes that each is one observation, weighted by its size. The
    plain count assumes that sizes do not matter. Simulated videos lie between the two.
    """
    kish = total**2 / np.maximum(squares, 1)
    return np.maximum(np.sqrt(units * kish) - 1, 1)


def t_quantile(tail: float, freedom: Floats) -> Floats:
    """Give the value that Student's t exceeds with probability `tail`.

    Fisher's expansion gives it, but falls short with few degrees of freedom.
    """
    z = -NormalDist().inv_cdf(max(tail, sys.float_info.epsilon))
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    quantiles = np.polyval(terms[::-1], 1 / freedom)
    for few in np.unique(freedom[freedom < FEW_DEGREES]).tolist():
        quantiles = np.where(freedom == few, _integrated_t(tail, few), quantiles)
    return quantiles


@functools.lru_cache(maxsize=256)
def _integrated_t(tail: float, freedom: float) -> float:
    """Find that value by integration.

    With t as the root of the freedom over the tangent of an angle, the density is a power of that
    angle's sine. The steps are of equal ratio, since a small tail lies at a small angle.
    """
    angles = np.geomspace(1e-17, math.pi / 2, 20_000)
    density = np.sin(angles) ** (freedom - 1)
    tails = np.cumsum((density[1:] + density[:-1]) * np.diff(angles))
    return math.sqrt(freedom) / math.tan(np.interp(tail, tails / tails[-1] / 2, angles[1:]))
