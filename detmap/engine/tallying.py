"""The kernel that counts true and false positives down a ranking, and fills in its curves."""

from typing import NamedTuple

from detmap.engine.average_precision import (
    Curves,
    Integrator,
    Tally,
    add_to_tally,
    close_tally,
    integrate,
    open_tally,
)
from detmap.engine.bins import SortedMatches
from detmap.engine.matching.bit_layout import BitLayout
from detmap.native import Floats, Indices, Ints, helper, kernel


class Scope(NamedTuple):
    """The size range and the cap of a set of curves."""

    size: int
    cap: int
    bit_layout: BitLayout
    false_before: Indices  # see `Order`; empty if no false positive was left out of the ranking


class Tasks(NamedTuple):
    """Several sets of curves share a loop. A task is one range of classes, for one of the sets."""

    class_cuts: Ints
    set_count: int
    own_set: int


@helper
def tally_class(
    ranked: SortedMatches, label: int, word: int, thresholds: int, scope: Scope, tally: Tally
) -> None:
    """Note, for each threshold of a word, how many detections count up to each true positive."""
    first, stop = ranked.starts[label], ranked.starts[label + 1]
    rank_in_image = ranked.rank_in_image[first:stop]
    hit, ignored = ranked.hit[word][first:stop], ranked.ignored[word][first:stop]
    shift, all_thresholds = scope.size * scope.bit_layout.per_word, ~(-1 << thresholds)
    false_before = scope.false_before[first:stop]
    open_tally(tally)
    seen = 0
    for position in range(len(rank_in_image)):
        # A detection that is false at every threshold, or ignored at all, takes no branch.
        ignores = ignored[position] >> shift & all_thresholds
        counts = (rank_in_image[position] < scope.cap) & (ignores != all_thresholds)
        seen += counts + (false_before[position] if len(false_before) else 0)
        hits = (hit[position] >> shift & all_thresholds) * counts
        ignores *= counts
        if hits | ignores:
            add_to_tally(tally, hits, ignores, seen, first + position)
    close_tally(tally, seen)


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
