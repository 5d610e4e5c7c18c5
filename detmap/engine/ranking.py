"""The one ranking stage: order each class's detections by score, and compute its curves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data.columns import count_keys, offsets
from detmap.engine.average_precision import Curves, Integrator, Tally
from detmap.engine.bins import Choice, SortedMatches, order_in_bins
from detmap.engine.matching import Matches, Matching
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.filtering import NO_CAP
from detmap.engine.tallying import Scope, Tasks, compute_curves, tally_class
from detmap.native import (
    Flags,
    Floats,
    Indices,
    IntGrid,
    Ints,
    chunk_ranges,
    kernel,
    parallel_for,
    scratch,
)
from detmap.native.threads import chunk_cuts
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
TASK_COST = 1 << 12  # in ranked detections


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
        if isinstance(self._matches, Matches):
            self._matches = order_in_bins(self._matches, self.objects[0], None).ranked
        return self._matches

    def curves(self, specs: Sequence[CurveSpec]) -> list[Curves]:
        """The curves of several specs, on all threads."""
        return list(self._curves(specs, len(specs) or 1))

    def curves_in_turn(
        self, specs: Sequence[CurveSpec], pending: Matching | None = None
    ) -> Iterator[Curves]:
        """`curves`, computed a few specs at a time if there are many classes.

        `pending` is the matching behind this ranking, if it has yet to run. It then runs together
        with the ranking's first stage, when the first curves are asked for.
        """
        per_class = self.bit_layout.threshold_count * len(self.protocol.recall_levels)
        at_once = SAMPLES_AT_ONCE // (per_class * len(self.detections) + 1) or 1
        return self._curves(specs, at_once, pending)

    def _curves(
        self, specs: Sequence[CurveSpec], at_once: int, pending: Matching | None = None
    ) -> Iterator[Curves]:
        for first, stop in chunk_ranges(len(specs), SPECS_AT_ONCE):
            batch = specs[first:stop]
            ranked, scopes = self._order_for(batch, None if first else pending)
            for start, end in chunk_ranges(len(batch), at_once):
                yield from self._compute(ranked, batch[start:end], scopes[start:end])

    def _order_for(
        self, specs: Sequence[CurveSpec], pending: Matching | None
    ) -> tuple[SortedMatches, list[Scope]]:
        """As much of the ranking as these specs need. Recall alone needs no false positives."""
        none = np.empty(0, np.int32)
        scopes = [
            Scope(spec.size, _cap(spec), self.bit_layout, spec.with_precision, none)
            for spec in specs
        ]
        if not isinstance(self._matches, Matches):
            return self._matches, scopes
        wanted = [index for index, spec in enumerate(specs) if spec.with_precision]
        choice = Choice.of(
            self.bit_layout,
            [(scopes[index].size, scopes[index].cap) for index in wanted],
            with_best=any(spec.with_scores for spec in specs),
        )
        order = order_in_bins(self._matches, self.objects[0], choice, pending)
        for index, false_before in zip(wanted, order.false_before, strict=True):
            scopes[index] = scopes[index]._replace(false_before=false_before)
        return order.ranked, scopes

    def _compute(
        self, ranked: SortedMatches, specs: Sequence[CurveSpec], scopes: Sequence[Scope]
    ) -> list[Curves]:
        curves, integrator = [self._blank(spec) for spec in specs], Integrator.of(self.protocol)
        # A sample of a curve costs about an eighth as much as a detection.
        cost_per_class = self.bit_layout.threshold_count * len(integrator.levels) // 8
        costs = ranked.starts + cost_per_class * np.arange(len(ranked.starts), dtype=np.int64)
        cuts, most_objects = chunk_cuts(costs, TASK_COST), self.objects.max(initial=0)
        tally = Tally.blank(self.bit_layout.per_word, most_objects, integrator, scratch)
        steps = [
            partial(
                compute_curves,
                *(ranked, self.scores, self.objects[scope.size], scope, integrator, tally),
                *(offsets(each.defined), each, Tasks(cuts, len(specs), index)),
            )
            for index, (scope, each) in enumerate(zip(scopes, curves, strict=True))
        ]
        parallel_for((len(cuts) - 1) * len(specs), *steps, label="ranking")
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
