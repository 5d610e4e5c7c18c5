"""How likely a precision or recall is to reach its target on a new set of the same size.

A rate is `part / whole`, summed over images. Detections in one image tend to be right or wrong
together, so its variance comes from the sums of squares of each image's counts.
"""

from typing import NamedTuple

import numpy as np

from detmap.native import Flags, Floats, Indices, Ints
from detmap.utils.rates import ratio

# This set and the new one are both samples, so the change between them has twice the variance.
RECALL_VARIANCES = 2.0
# Precision rises and falls along the curve, and the search stops on a lucky peak. Simulation
# sets the allowance for that.
PRECISION_VARIANCES = 2.5


class RateSums(NamedTuple):
    """Sums over images. The arrays broadcast against each other."""

    part: np.ndarray
    whole: np.ndarray
    part_squared: np.ndarray
    product: np.ndarray
    whole_squared: np.ndarray

    @classmethod
    def of_images(cls, part: Ints, whole: Ints) -> "RateSums":
        return cls(*map(np.sum, (part, whole, part**2, part * whole, whole**2)))

    def lead_over(self, target: float, variances: float) -> Floats:
        """How far the rate is above the target, in standard errors of the change to a new set."""
        rate = np.asarray(ratio(self.part, self.whole))
        clustered = self.part_squared - 2 * rate * self.product + rate**2 * self.whole_squared
        independent = self.whole * rate * (1 - rate)
        # With hardly any mistakes to go by, assume that an image's detections partly fail together.
        prior = np.sqrt(ratio(self.whole_squared, self.whole))
        inflation = np.maximum((clustered + prior) / (independent + 1), 1)
        # At the target, as in a score test, or at the rate if that gives more.
        spread = np.maximum(target * (1 - target), rate * (1 - rate))
        error = np.sqrt(variances * ratio(inflation * spread, self.whole))
        return np.where(error == 0, np.where(rate > target, np.inf, 0), ratio(rate - target, error))


class Increments(NamedTuple):
    """What keeping each detection adds to those sums, once the better ones are kept."""

    tp_squared: Ints
    tp_times_detections: Ints
    detections_squared: Ints
    tp_times_objects: Ints

    @classmethod
    def of(cls, scores: Floats, is_tp: Flags, image: Indices, objects: Ints) -> "Increments":
        """`objects` is the number in each detection's image."""
        order = np.lexsort((-scores, image))
        first_of_image = image[order].searchsorted(image[order])
        running_tp = is_tp[order].cumsum() - is_tp[order]
        earlier, earlier_tp = np.empty((2, len(order)), np.int64)
        earlier[order] = np.arange(len(order)) - first_of_image
        earlier_tp[order] = running_tp - running_tp[first_of_image]
        return cls(
            tp_squared=is_tp * (2 * earlier_tp + 1),
            tp_times_detections=earlier_tp + is_tp * (earlier + 1),
            detections_squared=2 * earlier + 1,
            tp_times_objects=is_tp * objects,
        )
