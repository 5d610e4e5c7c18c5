"""The one ranking stage: order each class's detections by score, and compute its curves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.data.columns import count_keys, offsets
from detmap.data.sorting import group_best_first
from detmap.engine.average_precision import (
    Curves,
    Integrator,
    Tally,
)
from detmap.engine.matching import Matches
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.filtering import NO_CAP, NOT_SCORED
from detmap.engine.sparse_ranking import SparseRanking
from detmap.engine.tallying import Scope, SortedMatches, UnsortedFalse, compute_curves, tally_class
from detmap.native import (
    Flags,
    Floats,
    Indices,
    IntGrid,
    Ints,
    chunk_ranges,
    kernel,
    parallel_map,
)
from detmap.native.intrinsics import as_word
from detmap.native.threads import even_ranges, thread_count
from detmap.protocols import Protocol

__all__ = [
    "CurveSpec",
    "Ranking",
    "Scope",
    "SortedMatches",
    "TpFp",
    "count_objects",
    "rank",
    "tally_class",
]

SAMPLES_AT_ONCE = 1 << 20  # 8 MB
SPECS_AT_ONCE = 16
LEAST_TASK_COST = 1 << 15


class CurveSpec(NamedTuple):
    """Which precision-recall curves to compute."""

    size: int  # index of the size range
    cap: int | None
    with_precision: bool = True
    with_scores: bool = False
    with_samples: bool = True  # False gives AP without the far larger precision at each level


class TpFp(NamedTuple):
    """The true and false positives at one threshold and size range, by class, best first."""

    starts: Ints
    rows: Indices
    is_tp: Flags


class Ranking:
    """Detections in ranking order. One sort serves every threshold, size range and cap.

    Given unsorted `Matches`, it sorts them all only if `ranked` is asked for.
    """

    def __init__(
        self, protocol: Protocol, ranked: SortedMatches | Matches, scores: Floats, objects: IntGrid
    ):
        self.protocol, self.bit_layout = protocol, BitLayout.of(protocol)
        self.scores = scores  # by detection row
        self.objects = objects  # (size ranges, classes): the number of objects that recall counts
        self._matches = ranked
        self.detections = (  # per class
            count_keys(ranked.label, objects.shape[1])
            if isinstance(ranked, Matches)
            else np.diff(ranked.starts)
        )

    @property
    def ranked(self) -> SortedMatches:
        if isinstance(matches := self._matches, Matches):
            tie_order = None if matches.ties_by_row else matches.by_image.rows
            groups = group_best_first(matches.label, len(self.detections), self.scores, tie_order)
            matches = self._matches = _gathered(matches, *groups)
        return matches

    def curves(self, specs: Sequence[CurveSpec]) -> list[Curves]:
        """The curves of several specs, on all threads."""
        return list(self._curves(specs, len(specs) or 1))

    def curves_in_turn(self, specs: Sequence[CurveSpec]) -> Iterator[Curves]:
        """`curves`, computed a few specs at a time if there are many classes."""
        per_class = self.bit_layout.threshold_count * len(self.protocol.recall_levels)
        return self._curves(specs, SAMPLES_AT_ONCE // (per_class * len(self.detections) + 1) or 1)

    def _curves(self, specs: Sequence[CurveSpec], at_once: int) -> Iterator[Curves]:
        ranked, sparse = self._matches, None
        if isinstance(ranked, Matches):
            with_best = any(spec.with_scores for spec in specs)
            sparse = SparseRanking(ranked, len(self.detections), with_best)
            ranked = _gathered(ranked, sparse.rows, sparse.starts)
        for first, stop in chunk_ranges(len(specs), SPECS_AT_ONCE):
            batch = specs[first:stop]
            unsorted = self._unsorted_false(sparse, batch)
            for start, end in chunk_ranges(len(batch), at_once):
                yield from self._compute(ranked, batch[start:end], unsorted[start:end])

    def _unsorted_false(
        self, sparse: SparseRanking | None, specs: Sequence[CurveSpec]
    ) -> list[UnsortedFalse]:
        """Recall alone needs no count of false positives."""
        none = UnsortedFalse(np.empty((0, 0, 0), np.int32), 0)
        if sparse is None:
            return [none] * len(specs)
        wanted = [spec for spec in specs if spec.with_precision]
        size_bits = [as_word(1 << spec.size * self.bit_layout.per_word) for spec in wanted]
        caps = [_cap(spec) for spec in wanted]
        counts = sparse.count_false(np.array(size_bits, np.int64), np.array(caps, np.int64))
        return [
            UnsortedFalse(counts, wanted.index(spec)) if spec in wanted else none for spec in specs
        ]

    def _compute(
        self, ranked: SortedMatches, specs: Sequence[CurveSpec], unsorted: list[UnsortedFalse]
    ) -> list[Curves]:
        curves = [self._blank(spec) for spec in specs]
        columns = [offsets(each.defined) for each in curves]
        integrator = Integrator.of(self.protocol)
        # A sample of a curve costs about an eighth as much as a detection.
        cost_per_class = self.bit_layout.threshold_count * len(integrator.levels) // 8
        costs = ranked.starts + cost_per_class * np.arange(len(ranked.starts), dtype=np.int64)
        task_cost = max(int(costs[-1]) * len(specs) // (2 * thread_count()), LEAST_TASK_COST)

        def compute(task: tuple[int, tuple[int, int]]) -> None:
            index, (first, stop) = task
            spec, objects = specs[index], self.objects[specs[index].size]
            tally = Tally.blank(self.bit_layout.per_word, objects[first:stop].max(), integrator)
            scope = Scope(first, stop, spec.size, _cap(spec), self.bit_layout)
            scratch = np.empty(ranked.starts[stop] - ranked.starts[first] + 1, np.int32)
            inputs = ranked, unsorted[index], self.scores, objects, scope, integrator
            compute_curves(*inputs, tally, scratch, columns[index], curves[index])

        chunks = chunk_ranges(costs, task_cost)
        tasks = [(index, chunk) for chunk in chunks for index in range(len(specs))]
        parallel_map(compute, tasks, "ranking")
        return curves

    def _blank(self, spec: CurveSpec) -> Curves:
        defined = self.objects[spec.size] > 0
        blank = Curves.blank(self.protocol, defined, spec.with_precision, spec.with_scores)
        if spec.with_samples:
            return blank
        return blank._replace(precision=blank.precision[:, :0].copy())

    def narrowed(self, thresholds: Sequence[int]) -> "Ranking":
        """The first size range at a few thresholds, each given by its index."""

        def packed(words: IntGrid) -> IntGrid:
            word = np.zeros((1, words.shape[1]), np.int64)
            for position, threshold in enumerate(thresholds):
                word |= self.bit_layout.read(words, threshold, 0) * np.int64(1 << position)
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
        positions = np.flatnonzero(counts if cap is None else counts & (ranked.rank_in_image < cap))
        is_tp = self.bit_layout.read(ranked.hit, threshold, size)[positions]
        return TpFp(positions.searchsorted(ranked.starts), ranked.rows[positions], is_tp)


def count_objects(labels: Indices, counted: Iterable[Flags], class_count: int) -> IntGrid:
    """How many objects recall counts, per size range and class."""
    labels, by_size = np.ascontiguousarray(labels, np.int32), [*map(np.ascontiguousarray, counted)]
    counts = np.zeros((len(by_size), class_count), np.int64)
    for flags, size_counts in zip(by_size, counts, strict=True):
        _count_flagged(labels, flags, size_counts)
    return counts


@kernel
def _count_flagged(labels: Indices, flags: Flags, counts: Ints) -> None:
    for row in range(len(flags)):
        counts[labels[row]] += flags[row]


def rank(matches: Matches, objects: IntGrid, protocol: Protocol) -> Ranking:
    """Order by class and score. Ties keep the order of the rows, or of `matches.by_image.rows`."""
    return Ranking(protocol, matches, matches.scores, objects)


def _cap(spec: CurveSpec) -> int:
    return min(spec.cap or NO_CAP, NO_CAP)


def _gathered(matches: Matches, rows: Indices, starts: Ints) -> SortedMatches:
    words = (matches.bit_layout.word_count, len(rows))
    ranked = SortedMatches(starts, rows, np.empty_like(rows), *np.empty((2, *words), np.int64))
    unsorted = SortedMatches(starts, rows, matches.rank_in_image, matches.hit, matches.ignored)
    parallel_map(
        lambda chunk: _gather(unsorted, *chunk, ranked), even_ranges(len(rows), is_heavy=True)
    )
    return ranked


@kernel
def _gather(unsorted: SortedMatches, first: int, stop: int, ranked: SortedMatches) -> None:
    rows, rank_in_image = ranked.rows[first:stop], ranked.rank_in_image[first:stop]
    for position in range(len(rows)):
        # An unscored detection ranks past any cap, so that one comparison leaves it out too.
        unsorted_rank = unsorted.rank_in_image[rows[position]]
        rank_in_image[position] = NO_CAP if unsorted_rank == NOT_SCORED else unsorted_rank
    for word in range(len(ranked.hit)):
        hit, ignored = ranked.hit[word, first:stop], ranked.ignored[word, first:stop]
        for position in range(len(rows)):
            hit[position] = unsorted.hit[word, rows[position]]
        for position in range(len(rows)):
            ignored[position] = unsorted.ignored[word, rows[position]]
