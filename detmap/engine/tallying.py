"""The kernel that counts true and false positives down a ranking, and fills in its curves."""

from typing import NamedTuple

import numpy as np

from detmap.engine.average_precision import Curves, Integrator, Tally, integrate
from detmap.engine.bins import SortedMatches
from detmap.engine.matching.bit_layout import BitLayout
from detmap.native import Floats, Indices, Ints, helper, kernel
from detmap.native.intrinsics import WORD_BITS, count_ones, trailing_zeros, wrapping_add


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
    """The same bit of up to 64 words, as one word."""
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
    while hits and tp < len(places) - 1:
        index, rest = trailing_zeros(hits), hits & wrapping_add(hits, -1)
        up_to_here = counted & (hits ^ wrapping_add(hits, -1))
        so_far[tp], places[tp] = before + false_above[index] + count_ones(up_to_here), first + index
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
    """The score at which each recall level is reached. Any detection reaches level 0."""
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
