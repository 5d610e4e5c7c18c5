"""From a class's true positives to its sampled precision, recall and average precision."""

import math
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from detmap.native import Flags, FloatGrid, Floats, Ints, array_of, helper
from detmap.native.intrinsics import trailing_zeros
from detmap.protocols import Protocol

FloatCube: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 3)]
IndexGrid: TypeAlias = Annotated[np.ndarray, array_of(np.int32, 2)]


class Curves(NamedTuple):
    """One size range and cap. The last axis has only the classes with a counted object.

    That is the order in which pycocotools sums, so a plain mean has the same bits as its own.
    Arrays that were not asked for have no thresholds.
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
            np.empty((thresholds * with_precision, levels, classes)),
            np.empty((thresholds * with_scores, levels, classes)),
        )

    def for_all_classes(self, values: np.ndarray) -> np.ndarray:
        """Widen an array's last axis to every class, with NaN for the undefined."""
        widened = np.full((*values.shape[:-1], len(self.defined)), np.nan)
        widened[..., self.defined] = values
        return widened


class Integrator(NamedTuple):
    levels: Floats
    precision_epsilon: float
    by_area: bool
    by_trapezoids: bool
    ends_in_slope: bool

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
    envelope: Floats
    samples: Floats

    @classmethod
    def blank(cls, thresholds: int, most_objects: int, integrator: Integrator) -> "Tally":
        slots = (int(most_objects) + 1) | 1  # an odd stride keeps rows in different cache sets
        return cls(
            np.empty(thresholds, np.int64),
            np.empty(thresholds, np.int64),
            np.empty((thresholds, slots), np.int32),
            np.empty((thresholds, slots), np.int32),
            np.empty(len(integrator.levels), np.int64),
            np.empty(slots + 1),
            np.empty(len(integrator.levels)),
        )


@helper
def open_tally(tally: Tally) -> None:
    """Until the tally is closed, `total` holds minus the detections that each row ignored."""
    tally.tp_count[:] = 0
    tally.total[:] = 0


@helper
def add_to_tally(tally: Tally, hits: int, skipped: int, seen: int, place: int) -> None:
    """Note the `seen`th detection, with a bit for each row in which it hit or was ignored."""
    while skipped:
        tally.total[trailing_zeros(skipped)] -= 1
        skipped &= skipped - 1
    while hits:
        lane = trailing_zeros(hits)
        hits &= hits - 1
        found = tally.tp_count[lane]
        tally.detections_so_far[lane, found] = seen + tally.total[lane]
        tally.place[lane, found] = place
        tally.tp_count[lane] = min(found + 1, tally.detections_so_far.shape[1] - 1)


@helper
def close_tally(tally: Tally, seen: int) -> None:
    for lane in range(len(tally.total)):
        tally.total[lane] += seen


@helper
def find_needed(objects: int, integrator: Integrator, needed: Ints) -> None:
    """For each level, the fewest true positives whose recall, as a float, reaches it.

    Linear interpolation reads a step of the curve from its right, so it must pass the level.
    """
    for index in range(len(needed)):
        level = integrator.levels[index]
        count = max(math.floor(level * objects) - 1, 0)
        while count / objects < level or (integrator.by_trapezoids and count / objects == level):
            count += 1
        needed[index] = count


@helper
def average_precision(tally: Tally, lane: int, objects: int, integrator: Integrator) -> float:
    """One threshold's AP, leaving the sampled precision in `tally.samples`."""
    found, tried = tally.tp_count[lane], tally.detections_so_far[lane]
    envelope, samples, levels = tally.envelope, tally.samples, integrator.levels
    best = area = 0.0
    envelope[found + 1] = 0.0
    for behind in range(found):  # precision peaks only at true positives
        count = found - behind
        best = max(best, count / (tried[count - 1] + integrator.precision_epsilon))
        envelope[count] = best
        area += best
    envelope[0] = best

    for index in range(len(samples)):
        samples[index] = envelope[min(tally.tp_per_recall_level[index], found + 1)]
    if integrator.ends_in_slope and 0 < found < objects:
        final_precision, final_recall = found / tally.total[lane], found / objects
        for index in range(len(samples)):
            if tally.tp_per_recall_level[index] > found:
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
    for lane in range(thresholds):
        curves.recall[first_threshold + lane, column] = tally.tp_count[lane] / objects
    if len(curves.precision) == 0:
        return
    find_needed(objects, integrator, tally.tp_per_recall_level)
    for lane in range(thresholds):
        threshold = first_threshold + lane
        curves.ap[threshold, column] = average_precision(tally, lane, objects, integrator)
        sampled = curves.precision[threshold, :, column]
        for level in range(len(sampled)):
            sampled[level] = tally.samples[level]
