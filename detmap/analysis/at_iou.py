"""The true and false positives at one overlap threshold, which every analysis starts from."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detmap.engine.matching import Matches, match
from detmap.engine.scoring import Scoring
from detmap.native import Flags, Floats, Indices, Ints
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError
from detmap.utils.rates import Sweep, f_beta_of_counts, ratio, sweep
from detmap.utils.validation import finite_number

USUAL_IOU = 0.5


class Counts(NamedTuple):
    """True positives, false positives and missed objects, per class or per image."""

    tp: Ints
    fp: Ints
    fn: Ints

    def total(self) -> "Counts":
        return Counts(*(column.sum(keepdims=True) for column in self))

    def rates(self, beta: float = 1.0) -> tuple[Floats, Floats, Floats]:
        """Precision, recall and F-beta."""
        tp, fp, fn = self
        return ratio(tp, tp + fp), ratio(tp, tp + fn), f_beta_of_counts(tp, fp, fn, beta)


class MatchesAtIou:
    """The true and false positives at one threshold, by class and best first.

    Detections that the protocol ignores or caps away are absent, and so are uncounted objects.
    `iou` is one of the protocol's thresholds: by default 0.5 if it has that, else its first.
    """

    def __init__(self, scoring: Scoring, iou: float | None = None) -> None:
        self.dataset, self.protocol = dataset, protocol = scoring.dataset, scoring.protocol
        threshold = protocol.threshold_index(
            USUAL_IOU if iou is None else finite_number(iou, "iou")
        )
        if threshold is None and iou is not None:
            choices = ", ".join(f"{each:g}" for each in protocol.iou_thresholds)
            raise InputError(f"iou must be one of the thresholds scored: {choices}")
        self.iou = protocol.iou_thresholds[threshold or 0]
        tp_fp = scoring.ranking.tp_fp(threshold or 0, cap=protocol.main_cap)
        self.starts, self.rows, self.is_tp = tp_fp
        self.scores: Floats = dataset.scores[self.rows]
        self.label: Indices = dataset.detections.label[self.rows]
        self.image: Indices = dataset.detections.image[self.rows]
        self.counted: Flags = scoring.matches.counted[0]  # per object
        self.objects: Ints = scoring.ranking.objects[0]  # per class
        self.class_names = dataset.classes.display_names()
        self.image_count = len(dataset.images.ids)

    def classes(self) -> Iterator[tuple[int, slice]]:
        """Each class that has objects, with the span of its detections."""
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
        """All classes together."""
        return sweep(self.scores, self.is_tp, int(self.objects.sum()))

    def operating_score(self, score: float | None) -> float:
        """The caller's confidence, or else the one with the best F1."""
        if score is not None:
            return finite_number(score, "the confidence")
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
        """Matched again, since an evaluation does not record which object each detection took."""
        return match(self.dataset, self.narrow_protocol, with_matched_objects=True)

    def unfound(self, score: float = -math.inf) -> Flags:
        """The counted objects that no detection with at least this score found."""
        tp_rows = self.rows[self.is_tp & (self.scores >= score)]
        is_missed = self.counted.copy()
        is_missed[matched_objects(self.matches)[tp_rows]] = False
        return is_missed


def matched_objects(matches: Matches) -> Indices:
    """The object row that each detection took at the first threshold and size range, or -1."""
    assert matches.matched_object is not None
    return matches.matched_object[0, 0]
