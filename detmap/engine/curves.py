"""From a class's ranking to its curves: count the true and false positives, and integrate."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from detmap.engine.matching import BitLayout
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    IndexGrid,
    Indices,
    IntGrid,
    Ints,
    array_of,
    empty,
    helper,
    kernel,
)
from detmap.native.intrinsics import WORD_BITS, count_ones, trailing_zeros, wrapping_add
from detmap.protocols import Protocol

# ---- From true positives to precision, recall and AP ---------------------------------------------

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
        classes = int(np.count_nonzero(defined))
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
    place: IndexGrid  # where each one stands in the ranking; with no columns if not wanted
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
        with_places: bool = True,
    ) -> "Tally":
        slots = (int(most_objects) + 1) | 1  # an odd stride keeps rows in different cache sets
        return cls(
            make(thresholds, np.int64),
            make(thresholds, np.int64),
            make((thresholds, slots), np.int32),
            make((thresholds, slots * with_places), np.int32),
            make(len(integrator.levels), np.int64),
            make(slots + 1),
            make(len(integrator.levels)),
            make(WORD_BITS, np.int64),
        )


@helper
def find_needed(objects: int, integrator: Integrator, needed: Ints) -> None:
    """Find, for each recall level, the fewest true positives whose recall as a float reaches it.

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
    """Give one threshold's AP, leaving the sampled precision in `tally.samples`."""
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


# ---- Counting down a ranking ---------------------------------------------------------------------


class SortedMatches(NamedTuple):
    """Columns of `Matches` by class, best first. An unscored detection ranks at `NO_CAP`."""

    starts: Ints
    rows: Indices
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid


class Scope(NamedTuple):
    """The size range and the cap of a set of curves."""

    size: int
    cap: int
    bit_layout: BitLayout
    with_precision: bool  # without it, only the true positives are counted
    false_before: Indices  # see `Order`; empty if no false positive was left out of the ranking


class Tasks(NamedTuple):
    """Several sets of curves share a loop. A task is one range of classes, for one of the sets."""

    class_cuts: Ints
    set_count: int
    own_set: int


@helper
def _bits_at(words: Ints, bit: int) -> int:
    """Give the same bit of up to 64 words, as one word."""
    bits = 0
    for index in range(len(words)):
        bits |= (words[index] >> bit & 1) << index
    return bits


@helper
def _add_true(
    tally: Tally, row: int, hits: int, counted: int, false_above: Ints, first: int
) -> None:
    """Add a block's true positives at one threshold. The masks have a bit for each detection."""
    so_far, places = tally.detections_so_far[row], tally.place[row]
    tp, before = tally.tp_count[row], tally.total[row]
    while hits and tp < len(so_far) - 1:
        index, rest = trailing_zeros(hits), hits & wrapping_add(hits, -1)
        up_to_here = counted & (hits ^ wrapping_add(hits, -1))
        so_far[tp] = before + false_above[index] + count_ones(up_to_here)
        if len(places):
            places[tp] = first + index
        tp, hits = tp + 1, rest
    tally.tp_count[row] = tp


@helper
def tally_class(
    ranked: SortedMatches, label: int, word: int, thresholds: int, scope: Scope, tally: Tally
) -> None:
    """Note, for each threshold of a word, how many detections count up to each true positive.

    A block of 64 detections becomes a mask per threshold, so counting them takes no branch.
    """
    shift, false_count = scope.size * scope.bit_layout.per_word, 0
    tally.tp_count[:], tally.total[:] = 0, 0
    for first in range(ranked.starts[label], ranked.starts[label + 1], WORD_BITS):
        stop = min(first + WORD_BITS, ranked.starts[label + 1])
        ranks, under_cap = ranked.rank_in_image[first:stop], 0
        for index in range(len(ranks)):
            under_cap |= int(np.int64(ranks[index] < scope.cap)) << index
        for index in range(len(ranks) * scope.with_precision):
            false_count += scope.false_before[first + index] if len(scope.false_before) else 0
            tally.false_above[index] = false_count
        for row in range(thresholds):
            hits = _bits_at(ranked.hit[word][first:stop], shift + row) & under_cap
            if scope.with_precision:
                counted = ~_bits_at(ranked.ignored[word][first:stop], shift + row) & under_cap
                _add_true(tally, row, hits & counted, counted, tally.false_above, first)
                tally.total[row] += count_ones(counted)
            else:
                tally.tp_count[row] += count_ones(hits)
    for row in range(thresholds):
        tally.total[row] += false_count


@helper
def _sample_scores(
    ranked: SortedMatches,
    scores: Floats,
    label: int,
    cap: int,
    tally: Tally,
    offset: int,
    out: Floats,
) -> None:
    """Give the score at which each recall level is reached. Any detection reaches level 0."""
    first_scored, stop = ranked.starts[label], ranked.starts[label + 1]
    while first_scored < stop and ranked.rank_in_image[first_scored] >= cap:
        first_scored += 1
    for level in range(len(out)):
        needed = tally.tp_per_recall_level[level]
        if needed == 0:
            out[level] = scores[ranked.rows[first_scored]] if first_scored < stop else 0.0
        elif needed <= tally.tp_count[offset]:
            out[level] = scores[ranked.rows[tally.place[offset, needed - 1]]]
        else:
            out[level] = 0.0


@kernel
def compute_curves(
    ranked: SortedMatches,
    scores: Floats,
    objects: Ints,
    scope: Scope,
    integrator: Integrator,
    tally: Tally,
    columns: Ints,
    curves: Curves,
    tasks: Tasks,
    task: int,
) -> None:
    part, wanted_set = divmod(task, tasks.set_count)
    if wanted_set != tasks.own_set:
        return
    per_word = scope.bit_layout.per_word
    for label in range(tasks.class_cuts[part], tasks.class_cuts[part + 1]):
        if objects[label] == 0:
            continue
        column = columns[label]
        for word in range(len(ranked.hit)):
            first = word * per_word
            thresholds = min(per_word, scope.bit_layout.threshold_count - first)
            tally_class(ranked, label, word, thresholds, scope, tally)
            integrate(tally, objects[label], integrator, first, thresholds, column, curves)
            for offset in range(thresholds if len(curves.scores) else 0):
                sampled = curves.scores[first + offset, :, column]
                _sample_scores(ranked, scores, label, scope.cap, tally, offset, sampled)
