"""The one ranking stage: order each class's detections by score, and trace its curves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.data.columns import offsets
from detmap.data.sorting import group_best_first
from detmap.engine.average_precision import (
    Curves,
    Integrator,
    Tally,
    add_to_tally,
    close_tally,
    integrate,
    open_tally,
)
from detmap.engine.matching import Matches
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.filtering import NO_CAP, NOT_SCORED
from detmap.native import (
    Flags,
    Floats,
    Indices,
    IntGrid,
    Ints,
    chunk_ranges,
    helper,
    kernel,
    parallel_map,
)
from detmap.protocols import Protocol

SAMPLES_AT_ONCE = 1 << 25  # 256 MB


class CurveSpec(NamedTuple):
    """Which curves to trace."""

    size: int  # index of the size range
    cap: int | None
    with_precision: bool = True
    with_scores: bool = False
    with_samples: bool = True  # False gives AP without the far larger precision at each level


class SortedMatches(NamedTuple):
    """Columns of `Matches` by class, best first."""

    starts: Ints
    rows: Indices
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid


class TpFp(NamedTuple):
    """The true and false positives of one lane, by class, best first."""

    starts: Ints
    rows: Indices
    is_tp: Flags


class Ranking:
    """Detections in ranking order. One sort serves every threshold, size range and cap."""

    def __init__(self, protocol: Protocol, ranked: SortedMatches, scores: Floats, objects: IntGrid):
        self.protocol, self.bit_layout = protocol, BitLayout.of(protocol)
        self.ranked = ranked
        self.scores = scores  # by detection row
        self.objects = objects  # (size ranges, classes): how many recall counts
        self.detections = np.diff(ranked.starts)  # per class

    def curves(self, views: Sequence[CurveSpec]) -> list[Curves]:
        """Trace several views at once, on all threads."""
        curves = [self._blank(view) for view in views]
        columns = [offsets(each.defined) for each in curves]
        integrator = Integrator.of(self.protocol)
        cells_per_class = self.bit_layout.threshold_count * len(integrator.levels) // 4
        effort = self.ranked.starts + cells_per_class * np.arange(len(self.ranked.starts))

        def trace(task: tuple[int, tuple[int, int]]) -> None:
            index, (first, stop) = task
            view = views[index]
            objects = self.objects[view.size]
            tally = Tally.blank(self.bit_layout.per_word, objects[first:stop].max(), integrator)
            scope = Scope(first, stop, view.size, min(view.cap or NO_CAP, NO_CAP), self.bit_layout)
            ranked, scores = self.ranked, self.scores
            _trace(ranked, scores, objects, scope, integrator, tally, columns[index], curves[index])

        tasks = [
            (index, span) for span in chunk_ranges(effort, 1 << 17) for index in range(len(views))
        ]
        parallel_map(trace, tasks, "ranking")
        return curves

    def curves_in_turn(self, views: Sequence[CurveSpec]) -> Iterator[Curves]:
        """`curves`, a few views at a time if there are many classes."""
        per_class = self.bit_layout.threshold_count * len(self.protocol.recall_levels)
        at_once = SAMPLES_AT_ONCE // (per_class * len(self.detections) + 1) or 1
        for first, stop in chunk_ranges(len(views), at_once):
            yield from self.curves(views[first:stop])

    def _blank(self, view: CurveSpec) -> Curves:
        defined = self.objects[view.size] > 0
        blank = Curves.blank(self.protocol, defined, view.with_precision, view.with_scores)
        if view.with_samples:
            return blank
        return blank._replace(precision=blank.precision[:, :0].copy())

    def narrowed(self, thresholds: Sequence[int]) -> "Ranking":
        """The first size range at a few thresholds, each given by its index."""

        def packed(words: IntGrid) -> IntGrid:
            word = np.zeros((1, words.shape[1]), np.int64)
            for place, threshold in enumerate(thresholds):
                word |= self.bit_layout.read(words, threshold, 0) * np.int64(1 << place)
            return word

        protocol, ranked = self.protocol, self.ranked
        ious = tuple(protocol.iou_thresholds[threshold] for threshold in thresholds)
        protocol = replace(protocol, iou_thresholds=ious, size_ranges=protocol.size_ranges[:1])
        ranked = ranked._replace(hit=packed(ranked.hit), ignored=packed(ranked.ignored))
        return Ranking(protocol, ranked, self.scores, self.objects[:1])

    def tp_fp(self, threshold: int = 0, size: int = 0, cap: int | None = None) -> TpFp:
        """The detections that count at one threshold and size range, each given by its index."""
        ranked = self.ranked
        counts = ~self.bit_layout.read(ranked.ignored, threshold, size)
        places = np.flatnonzero(counts if cap is None else counts & (ranked.rank_in_image < cap))
        is_tp = self.bit_layout.read(ranked.hit, threshold, size)[places]
        return TpFp(places.searchsorted(ranked.starts), ranked.rows[places], is_tp)


def count_objects(labels: Indices, counted: Iterable[Flags], class_count: int) -> IntGrid:
    """How many objects recall counts, per size range and class."""
    return np.array(
        [np.bincount(labels.compress(flags), minlength=class_count) for flags in counted], np.int64
    )


def rank(matches: Matches, objects: IntGrid, protocol: Protocol) -> Ranking:
    """Sort by class and score. Ties keep the order of the rows, or of `matches.by_image.rows`."""
    tie_order = None if matches.ties_by_row else matches.by_image.rows
    rows, starts = group_best_first(matches.label, objects.shape[1], matches.scores, tie_order)
    words = (matches.bit_layout.word_count, len(rows))
    ranked = SortedMatches(starts, rows, np.empty_like(rows), *np.empty((2, *words), np.int64))
    unranked = SortedMatches(starts, rows, matches.rank_in_image, matches.hit, matches.ignored)
    parallel_map(lambda span: _gather(unranked, *span, ranked), chunk_ranges(len(rows)))
    return Ranking(protocol, ranked, matches.scores, objects)


@kernel
def _gather(unranked: SortedMatches, first: int, stop: int, ranked: SortedMatches) -> None:
    rows, rank_in_image = ranked.rows[first:stop], ranked.rank_in_image[first:stop]
    for place in range(len(rows)):
        # Past every cap, so that one comparison leaves out both kinds.
        found = unranked.rank_in_image[rows[place]]
        rank_in_image[place] = NO_CAP if found == NOT_SCORED else found
    for word in range(len(ranked.hit)):
        hit, ignored = ranked.hit[word, first:stop], ranked.ignored[word, first:stop]
        for place in range(len(rows)):
            hit[place] = unranked.hit[word, rows[place]]
        for place in range(len(rows)):
            ignored[place] = unranked.ignored[word, rows[place]]


class Scope(NamedTuple):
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
    rank_in_image, hit, ignored = (
        ranked.rank_in_image[first:stop],
        ranked.hit[word],
        ranked.ignored[word],
    )
    hit, ignored = hit[first:stop], ignored[first:stop]
    shift, every = scope.size * scope.bit_layout.per_word, ~(-1 << thresholds)
    open_tally(tally)
    seen = 0
    for place in range(len(rank_in_image)):
        # Most detections fare alike at every threshold, and take no branch here.
        skipped = ignored[place] >> shift & every
        counts = (rank_in_image[place] < scope.cap) & (skipped != every)
        seen += counts
        hits = (hit[place] >> shift & every) * counts
        skipped *= counts
        if hits | skipped:
            add_to_tally(tally, hits, skipped, seen, first + place)
    close_tally(tally, seen)


@helper
def _sample_scores(
    ranked: SortedMatches,
    scores: Floats,
    label: int,
    cap: int,
    tally: Tally,
    lane: int,
    out: Floats,
) -> None:
    """The score at which each recall level is reached. Any detection reaches level 0."""
    opening, stop = ranked.starts[label], ranked.starts[label + 1]
    while opening < stop and ranked.rank_in_image[opening] >= cap:
        opening += 1
    for level in range(len(out)):
        needed = tally.tp_per_recall_level[level]
        if needed == 0:
            out[level] = scores[ranked.rows[opening]] if opening < stop else 0.0
        elif needed <= tally.tp_count[lane]:
            out[level] = scores[ranked.rows[tally.place[lane, needed - 1]]]
        else:
            out[level] = 0.0


@kernel
def _trace(
    ranked: SortedMatches,
    scores: Floats,
    objects: Ints,
    scope: Scope,
    integrator: Integrator,
    tally: Tally,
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
            integrate(tally, objects[label], integrator, first, thresholds, column, curves)
            for lane in range(thresholds if len(curves.scores) else 0):
                sampled = curves.scores[first + lane, :, column]
                _sample_scores(ranked, scores, label, scope.cap, tally, lane, sampled)
