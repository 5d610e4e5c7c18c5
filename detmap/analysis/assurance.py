"""How likely a rate is to stay within its limit on a new set of the same size.

A rate is `part / whole`, summed over independent units. Detections in one image or video tend to be
right or wrong together, so its variance comes from the sums of squares of each unit's counts.
explorer/src/model/assurance.ts does the same for the report.
"""

from typing import NamedTuple

import numpy as np

from detmap.native import Flags, Floats, Ints
from detmap.utils.rates import ratio

# This set and the new one are both samples, so the change between them has twice the variance.
RECALL_VARIANCES = 2.0
# Precision rises and falls along the curve, and the search stops on a lucky peak. Simulation
# sets the allowance for that.
PRECISION_VARIANCES = 2.5
FPPI_VARIANCES = 2.0
LEAST_FREEDOM = 0.01  # a single unit then assures nothing


class RateSums(NamedTuple):
    """Sums over units. The arrays broadcast against each other."""

    part: np.ndarray
    whole: np.ndarray
    part_squared: np.ndarray
    product: np.ndarray
    whole_squared: np.ndarray

    @classmethod
    def of_units(cls, part: Ints, whole: Ints) -> "RateSums":
        return cls(*map(np.sum, (part, whole, part**2, part * whole, whole**2)))

    def lead_over(self, target: float, variances: float) -> Floats:
        """How far a share is above the target, in standard errors of the change to a new set."""
        rate = np.asarray(ratio(self.part, self.whole))
        # At the target, as in a score test, or at the rate if that gives more.
        spread = np.maximum(target * (1 - target), rate * (1 - rate))
        return self._lead(rate - target, rate * (1 - rate), variances * spread)

    def lead_under(self, target: float, variances: float) -> Floats:
        """Likewise for a count per image, such as false positives, that must stay below it."""
        rate = np.asarray(ratio(self.part, self.whole))
        return self._lead(target - rate, rate, variances * np.maximum(target, rate))

    def _lead(self, gap: Floats, own_spread: Floats, spread: Floats) -> Floats:
        """Each spread is the variance of one trial, if all trials were independent."""
        rate = np.asarray(ratio(self.part, self.whole))
        clustered = self.part_squared - 2 * rate * self.product + rate**2 * self.whole_squared
        # With hardly any mistakes to go by, assume that a unit's detections partly fail together.
        prior = np.sqrt(ratio(self.whole_squared, self.whole))
        inflation = np.maximum((clustered + prior) / (self.whole * own_spread + 1), 1)
        error = np.sqrt(ratio(inflation * spread, self.whole))
        # Few or uneven units give a variance that is too low on average, and itself uncertain.
        units = np.asarray(ratio(np.square(self.whole, dtype=float), self.whole_squared))
        freedom = np.maximum(units - 1, LEAST_FREEDOM)
        t = np.asarray(ratio(gap, error)) * np.sqrt(freedom / (freedom + 1))
        return np.where(error == 0, np.where(gap > 0, np.inf, 0), _as_normal(t, freedom))


def _as_normal(t: Floats, freedom: Floats) -> Floats:
    """The normal deviate that is as likely as this value of Student's t, by Wallace's formula."""
    size = np.sqrt(freedom * np.log1p(t**2 / freedom))
    return np.sign(t) * size * (8 * freedom + 1) / (8 * freedom + 3)


class Increments(NamedTuple):
    """What keeping each detection adds to those sums, once the better ones are kept."""

    tp_squared: Ints
    tp_times_detections: Ints
    detections_squared: Ints
    tp_times_objects: Ints
    fp_times_images: Ints

    @classmethod
    def of(
        cls, scores: Floats, is_tp: Flags, unit: Ints, objects: Ints, images: Ints
    ) -> "Increments":
        """`objects` and `images` are the numbers in each detection's unit."""
        order = np.lexsort((-scores, unit))
        first_of_unit = unit[order].searchsorted(unit[order])
        running_tp = is_tp[order].cumsum() - is_tp[order]
        earlier, earlier_tp = np.empty((2, len(order)), np.int64)
        earlier[order] = np.arange(len(order)) - first_of_unit
        earlier_tp[order] = running_tp - running_tp[first_of_unit]
        return cls(
            tp_squared=is_tp * (2 * earlier_tp + 1),
            tp_times_detections=earlier_tp + is_tp * (earlier + 1),
            detections_squared=2 * earlier + 1,
            tp_times_objects=is_tp * objects,
            fp_times_images=~is_tp * images,
        )
