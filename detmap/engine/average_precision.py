"""From a class's true positives to its sampled precision, recall and average precision."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from detmap.native import Flags, FloatGrid, Floats, IndexGrid, Ints, array_of, empty, helper
from detmap.native.intrinsics import WORD_BITS
from detmap.protocols import Protocol

FloatCube: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 3)]


class Curves(NamedTuple):
    """One size range and cap. The last axis has only the classes with a counted object.

    That is the order in which pycocotools sums, so a plain mean has the same bits as its own.
    An array that was not asked for has length 0 on its first axis.
    """

    defined: Flags  # per class
    recall: FloatGrid  # (thresholds, classes)
    ap: FloatGrid  # (thresholds, classes)
    precision: FloatCube  # (thresholds, recall levels, classes)
    scores: FloatCube

    @classmethod
    def blank(
        cls, protocol: Protocol, defined: Flags, with_precision: bool, with_scores: bool
    ) -> "Curves":
        thresholds, levels = len(protocol.iou_thresholds), len(protocol.recall_levels)
        classes = np.count_nonzero(defined)
        return cls(
            defined,
            np.empty((thresholds, classes)),
            np.empty((thresholds * with_precision, classes)),
            empty((thresholds * with_precision, levels, classes)),
            empty((thresholds * with_scores, levels, classes)),
        )

    def for_all_classes(self, values: np.ndarray) -> np.ndarray:
        """Widen an array's last axis to every class, with NaN for the undefined."""
        widened = np.full((*values.shape[:-1], len(self.defined)), np.nan)
        widened[..., self.defined] = values
        return widened


class Integrator(NamedTuple):
    """How a protocol turns a precision-recall curve into AP."""

    levels: Floats  # the recalls at which precision is sampled
    precision_epsilon: float
    by_area: bool  # the exact area under the curve, rather than the mean of the samples
    by_trapezoids: bool
    ends_in_slope: bool  # past the last true positive, precision falls in a line to (1, 0)

    @classmethod
    def of(cls, protocol: Protocol) -> "Integrator":
        by_trapezoids = protocol.integration == "trapezoid"
        return cls(
            np.array(protocol.recall_levels),
            protocol.precision_epsilon,
            protocol.integration == "area",
            by_trapezoids,
            by_trapezoids and protocol.curve_end == "slope",
        )


class Tally(NamedTuple):
    """One class's true positives, with a row per threshold."""

    tp_count: Ints  # how many there are
    total: Ints  # true and false positives in all
    detections_so_far: IndexGrid  # true and false positives up to each one
    place: IndexGrid  # where each one stands in the ranking
    tp_per_recall_level: Ints  # per recall level: the true positives that reach it
    envelope: Floats  # by count of true positives: the best precision from there on
    samples: Floats  # per recall level: the precision
    false_above: Ints  # scratch, for a block of the ranking

    @classmethod
    def blank(
        cls,
        thresholds: int,
        most_objects: int,
        integrator: Integrator,
        make: Callable[..., Any] = np.empty,
    ) -> "Tally":
        slots = (int(most_objects) + 1) | 1  # an odd stride keeps rows in different cache sets
        return cls(
            make(thresholds, np.int64),
            make(thresholds, np.int64),
            make((thresholds, slots), np.int32),
            make((thresholds, slots), np.int32),
            make(len(integrator.levels), np.int64),
            make(slots + 1),
            make(len(integrator.levels)),
            make(WORD_BITS, np.int64),
        )


@helper
def find_needed(objects: int, integrator: Integrator, needed: Ints) -> None:
    """For each recall level, the fewest true positives whose recall, as a float, reaches it.

    With trapezoids it must exceed the level: `np.interp` takes the last of equal recalls.
    """
    for index in range(len(needed)):
        level = integrator.levels[index]
        count = max(math.floor(level * objects) - 1, 0)
        while count / objects < level or (integrator.by_trapezoids and count / objects == level):
            count += 1
        needed[index] = count


@helper
def average_precision(tally: Tally, row: int, objects: int, integrator: Integrator) -> float:
    """One threshold's AP, leaving the sampled precision in `tally.samples`."""
    tp_count, detections_so_far = tally.tp_count[row], tally.detections_so_far[row]
    envelope, samples, levels = tally.envelope, tally.samples, integrator.levels
    best = area = 0.0
    envelope[tp_count + 1] = 0.0
    for from_end in range(tp_count):  # precision peaks only at true positives
        count = tp_count - from_end
        best = max(best, count / (detections_so_far[count - 1] + integrator.precision_epsilon))
        envelope[count] = best
        area += best
    envelope[0] = best

    for index in range(len(samples)):
        samples[index] = envelope[min(tally.tp_per_recall_level[index], tp_count + 1)]
    if integrator.ends_in_slope and 0 < tp_count < objects:
        final_precision, final_recall = tp_count / tally.total[row], tp_count / objects
        for index in range(len(samples)):
            if tally.tp_per_recall_level[index] > tp_count:
                samples[index] = final_precision * (1 - levels[index]) / (1 - final_recall)

    if integrator.by_area:
        return area / objects
    total = 0.0
    if integrator.by_trapezoids:
        for index in range(1, len(samples)):
            total += (levels[index] - levels[index - 1]) * (samples[index] + samples[index - 1])
        return total / 2
    for index in range(len(samples)):
        total += samples[index]
    return total / len(samples)


@helper
def integrate(
    tally: Tally,
    objects: int,
    integrator: Integrator,
    first_threshold: int,
    thresholds: int,
    column: int,
    curves: Curves,
) -> None:
    """Write a tallied class into its column of `curves`."""
    for row in range(thresholds):
        curves.recall[first_threshold + row, column] = tally.tp_count[row] / objects
    if len(curves.precision) == 0:
        return
    find_needed(objects, integrator, tally.tp_per_recall_level)
    for row in range(thresholds):
        threshold = first_threshold + row
        curves.ap[threshold, column] = average_precision(tally, row, objects, integrator)
        sampled = curves.precision[threshold, :, column]
        for level in range(len(sampled)):
            sampled[level] = tally.samples[level]
