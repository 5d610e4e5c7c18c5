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
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.sparse_ranking import CountCube
from detmap.native import (
    Floats,
    Indices,
    IntGrid,
    Ints,
    helper,
    kernel,
)


class SortedMatches(NamedTuple):
    """Columns of `Matches` by class, best first."""

    starts: Ints
    rows: Indices
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid


class UnsortedFalse(NamedTuple):
    """One spec's false positives that a sparse ranking left out. See `count_false`."""

    counts: CountCube
    column: int


class Scope(NamedTuple):
    """The classes, size range and cap that one kernel call covers."""

    first_class: int
    stop_class: int
    size: int
    cap: int
    bit_layout: BitLayout


@helper
def tally_class(
    ranked: SortedMatches, label: int, word: int, thresholds: int, scope: Scope, tally: Tally
) -> None:
    """Note, for each threshold of a word, how many detections count up to each true positive."""
    first, stop = ranked.starts[label], ranked.starts[label + 1]
    rank_in_image = ranked.rank_in_image[first:stop]
    hit, ignored = ranked.hit[word][first:stop], ranked.ignored[word][first:stop]
    shift, all_thresholds = scope.size * scope.bit_layout.per_word, ~(-1 << thresholds)
    open_tally(tally)
    seen = 0
    for position in range(len(rank_in_image)):
        # Most detections are false at every threshold or ignored at all, and take no branch.
        ignores = ignored[position] >> shift & all_thresholds
        counts = (rank_in_image[position] < scope.cap) & (ignores != all_thresholds)
        seen += counts
        hits = (hit[position] >> shift & all_thresholds) * counts
        ignores *= counts
        if hits | ignores:
            add_to_tally(tally, hits, ignores, seen, first + position)
    close_tally(tally, seen)


@helper
def _add_unsorted(
    unsorted: UnsortedFalse,
    starts: Ints,
    label: int,
    thresholds: int,
    above: Indices,
    tally: Tally,
) -> None:
    """Add a class's unsorted false positives to its tally. `above` is scratch."""
    first, count = starts[label], starts[label + 1] - starts[label]
    running = 0
    for gap in range(count + 1):
        for part in range(len(unsorted.counts)):
            running += unsorted.counts[part, first + label + gap, unsorted.column]
        above[gap] = running
    for row in range(thresholds):
        tally.total[row] += running
        for tp in range(tally.tp_count[row]):
            tally.detections_so_far[row, tp] += above[tally.place[row, tp] - first]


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
    unsorted: UnsortedFalse,
    scores: Floats,
    objects: Ints,
    scope: Scope,
    integrator: Integrator,
    tally: Tally,
    scratch: Indices,
    columns: Ints,
    curves: Curves,
) -> None:
    per_word = scope.bit_layout.per_word
    for label in range(scope.first_class, scope.stop_class):
        if objects[label] == 0:
            continue
        column = columns[label]
        for word in range(len(ranked.hit)):
            first = word * per_word
            thresholds = min(per_word, scope.bit_layout.threshold_count - first)
            tally_class(ranked, label, word, thresholds, scope, tally)
            if len(unsorted.counts):
                _add_unsorted(unsorted, ranked.starts, label, thresholds, scratch, tally)
            integrate(tally, objects[label], integrator, first, thresholds, column, curves)
            for offset in range(thresholds if len(curves.scores) else 0):
                sampled = curves.scores[first + offset, :, column]
                _sample_scores(ranked, scores, label, scope.cap, tally, offset, sampled)
