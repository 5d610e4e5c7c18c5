"""The true and false positives at one overlap threshold, which every analysis starts from."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detmap.challenges import challenge_of
from detmap.engine import Scoring
from detmap.engine.curves import SortedMatches
from detmap.engine.matching import Matches, object_roles
from detmap.engine.ranking import Ranking
from detmap.geometry import PairFinder, Queue
from detmap.native import Flags, Floats, Indices, Ints, chunk_ranges, parallel_map
from detmap.pipeline import Evaluation
from detmap.protocols import Protocol, chosen_threshold
from detmap.rates import Sweep, f_beta_of_counts, ratio, sweep
from detmap.utils import finite_number


class Counts(NamedTuple):
    """True positives, false positives and missed objects, per class or per image."""

    tp: Ints
    fp: Ints
    fn: Ints

    def total(self) -> "Counts":
        return Counts(*(column.sum(keepdims=True) for column in self))

    def rates(self, beta: float = 1.0) -> tuple[Floats, Floats, Floats]:
        """Compute precision, recall and F-beta."""
        tp, fp, fn = self
        return ratio(tp, tp + fp), ratio(tp, tp + fn), f_beta_of_counts(tp, fp, fn, beta)


class MatchesAtIou:
    """The true and false positives at one threshold, by class and best first.

    Detections that the protocol ignores or caps away are absent, and so are uncounted objects.
    `iou` is one of the protocol's thresholds: by default 0.5 if it has that, else its first.
    """

    def __init__(self, scoring: Scoring, iou: float | None = None) -> None:
        self.scoring = scoring
        self.dataset, self.protocol = dataset, protocol = scoring.dataset, scoring.protocol
        threshold = chosen_threshold(protocol, None if iou is None else finite_number(iou, "iou"))
        self.iou = protocol.iou_thresholds[threshold]
        tp_fp = scoring.ranking.tp_fp(threshold, cap=protocol.main_cap)
        self.starts, self.rows, self.is_tp = tp_fp
        self.scores: Floats = dataset.scores[self.rows]
        self.label: Indices = dataset.detections.label[self.rows]
        self.image: Indices = dataset.detections.image[self.rows]
        self.counted: Flags = scoring.matches.counted[0]  # per object
        self.objects: Ints = scoring.ranking.objects[0]  # per class
        self.class_names = dataset.classes.display_names()
        self.image_count = len(dataset.images.ids)
        self._evaluation: Evaluation | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, iou: float | None = None) -> "MatchesAtIou":
        """Take an evaluation's matches. `all_classes` can then see the classes that it left out."""
        at_iou = cls(evaluation.scoring, iou)
        at_iou._evaluation = evaluation
        return at_iou

    @property
    def all_classes(self) -> "MatchesAtIou":
        """These matches with no class left out, since an error's type depends on all classes."""
        return self._widened or self

    @functools.cached_property
    def _widened(self) -> "MatchesAtIou | None":
        evaluation = self._evaluation
        if evaluation is None or evaluation.options.class_agnostic:
            return None
        scoring = evaluation.with_all_classes()
        return None if scoring is evaluation.scoring else MatchesAtIou(scoring, self.iou)

    @functools.cached_property
    def is_chosen(self) -> Flags:
        """Which of the classes of `all_classes` are scored here."""
        if challenge_of(self.protocol).keeps_other_classes:
            scored = self.scoring.summary.class_rows(self.scoring.counts())
            return np.array([name in scored for name in self.class_names], bool)
        chosen = set(self.dataset.classes.ids)
        return np.array([each in chosen for each in self.all_classes.dataset.classes.ids], bool)

    def class_ap(self, ranked: SortedMatches, objects: Ints) -> Floats:
        """Each class's AP for outcomes at this threshold alone, and these counts of objects."""
        ranking = Ranking(self.narrow_protocol, ranked, self.dataset.scores, objects[None])
        return self.scoring.class_ap_of(ranking)

    def mean_ap(self) -> float:
        """Give the mean over classes of the AP at this threshold."""
        is_tp = self.is_tp[None].astype(np.int64)
        zeros = np.zeros_like(self.rows)
        ranked = SortedMatches(self.starts, self.rows, zeros, is_tp, np.zeros_like(is_tp))
        return self.scoring.summary.mean_of(self.class_ap(ranked, self.objects))

    def classes(self) -> Iterator[tuple[int, slice]]:
        """Give each class that has objects, with the span of its detections."""
        for label in np.flatnonzero(self.objects).tolist():
            yield label, slice(self.starts[label], self.starts[label + 1])

    def by_class(self, kept: Flags) -> Counts:
        return self._count(self.label, kept, self.objects)

    def by_image(self, kept: Flags) -> Counts:
        objects = np.bincount(self.dataset.objects.image[self.counted], minlength=self.image_count)
        return self._count(self.image, kept, objects)

    def _count(self, groups: Indices, kept: Flags, objects: Ints) -> Counts:
        tp = np.bincount(groups[kept & self.is_tp], minlength=len(objects))
        return Counts(tp, np.bincount(groups[kept], minlength=len(objects)) - tp, objects - tp)

    @functools.cached_property
    def sweep(self) -> Sweep:
        """The counts of all classes together, at each threshold."""
        return sweep(self.scores, self.is_tp, int(self.objects.sum()))

    def class_sweep(self, label: int) -> Sweep:
        span = slice(*self.starts[label : label + 2])
        return sweep(self.scores[span], self.is_tp[span], self.objects[label])

    def operating_confidence(self, confidence: float | None) -> float:
        """Give the caller's confidence, or else the one with the best F1."""
        if confidence is not None:
            return finite_number(confidence, "the confidence")
        if not self.is_tp.any():
            return float(self.scores.min(initial=0))
        return float(self.sweep.thresholds[self.sweep.f_beta().argmax()])

    @functools.cached_property
    def narrow_protocol(self) -> Protocol:
        """The protocol with only this threshold, size range and cap."""
        protocol = self.protocol
        return protocol.derive(
            protocol.name,
            iou_thresholds=(self.iou,),
            size_ranges=protocol.size_ranges[:1],
            max_dets=(protocol.main_cap,),
        )

    @functools.cached_property
    def matches(self) -> Matches:
        """The matches with their objects.

        An evaluation does not record those, so this matches again.
        """
        return self.scoring.matches_under(self.narrow_protocol)

    @functools.cached_property
    def found_by(self) -> Indices:
        """Per object, the row of the true positive that finds it, or -1."""
        tp_rows = self.rows[self.is_tp]
        found_by = np.full(len(self.counted), -1, np.int32)
        found_by[matched_objects(self.matches)[tp_rows]] = tp_rows
        return found_by

    def missed(self, confidence: float = -math.inf) -> Flags:
        """Give the counted objects that no detection with at least this score found."""
        is_found = self.found_by >= 0
        is_found[is_found] = self.dataset.scores[self.found_by[is_found]] >= confidence
        return self.counted & ~is_found

    def pair_finder(self, among: Flags | None = None) -> PairFinder:
        """Make a finder of overlaps with the flagged objects, or with all, as the matcher has."""
        roles = object_roles(self.dataset, self.narrow_protocol)
        return PairFinder(self.dataset, self.narrow_protocol, among, roles.by_detection_area)

    def overlaps(self, detection_rows: np.ndarray, object_rows: np.ndarray) -> Floats:
        """Give the overlap of each detection with the object beside it.

        NaN where either row is -1.
        """
        finder = self.pair_finder()
        place_of_object = np.empty(len(self.counted), np.int32)
        place_of_object[finder.objects.rows] = np.arange(len(self.counted))
        paired = np.flatnonzero((detection_rows >= 0) & (object_rows >= 0))
        overlaps = np.full(len(detection_rows), np.nan)

        def measure(span: tuple[int, int]) -> None:
            part = paired[span[0] : span[1]]
            places = place_of_object[object_rows[part]]
            queue = Queue(detection_rows[part].astype(np.int32), places, places + 1)
            batches = [pairs.overlap for pairs in finder.pairs(queue, 0)]
            overlaps[part] = np.concatenate([np.empty(0), *batches])

        parallel_map(measure, chunk_ranges(len(paired)))
        return overlaps


def matched_objects(matches: Matches) -> Indices:
    """Give the object row that each detection took at the first threshold and size range, or -1."""
    assert matches.matched_object is not None
    return matches.matched_object[0, 0]
