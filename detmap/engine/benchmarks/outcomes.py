"""Put a benchmark's own matching and curves into the forms that the analyses start from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.data import Dataset
from detmap.data.columns import Groups, group_best_first
from detmap.engine.curves import Curves
from detmap.engine.matching import NOT_SCORED, BitLayout, Matches, Matching, match
from detmap.engine.ranking import CurveSpec, Ranking, count_objects, rank
from detmap.engine.summary import MetricValue, Summary
from detmap.native import Flags, Floats, Indices, IntGrid
from detmap.protocols import MetricSpec, Protocol

NO_MATCH = -1


class Outcomes(NamedTuple):
    """A detection that is scored, and neither true nor ignored, is false."""

    counted: Flags  # per object
    is_scored: Flags  # per detection
    is_tp: np.ndarray  # (thresholds, detections), like the next two
    is_ignored: np.ndarray
    matched_object: np.ndarray

    @classmethod
    def blank(cls, dataset: Dataset, threshold_count: int) -> "Outcomes":
        shape = (threshold_count, len(dataset.detections))
        return cls(
            counted=np.zeros(len(dataset.objects), bool),
            is_scored=np.zeros(len(dataset.detections), bool),
            is_tp=np.zeros(shape, bool),
            is_ignored=np.zeros(shape, bool),
            matched_object=np.full(shape, NO_MATCH, np.int32),
        )


class FinishedRanking(Ranking):
    """A ranking whose curves a benchmark's module has computed, for its one size range and cap."""

    def __init__(self, ranking: Ranking, curves: Curves) -> None:
        super().__init__(ranking.protocol, ranking.ranked, ranking.scores, ranking.objects)
        self._finished = curves

    def curves(self, specs: Sequence[CurveSpec]) -> list[Curves]:
        return [self._finished for _ in specs]

    def curves_in_turn(
        self, specs: Sequence[CurveSpec], pending: Matching | None = None
    ) -> Iterator[Curves]:
        return iter(self.curves(specs))


def chosen_classes(dataset: Dataset) -> Flags:
    listed = dataset.classes.listed
    return np.ones(len(dataset.classes.ids), bool) if listed is None else listed


def match_rows(
    dataset: Dataset, protocol: Protocol, takes_part: Flags, is_scored: Flags
) -> Outcomes:
    """The shared matcher's outcomes, for only the flagged objects and detections."""
    objects, rows = np.flatnonzero(takes_part), np.flatnonzero(is_scored)
    part = replace(
        dataset, objects=dataset.objects.take(objects), detections=dataset.detections.take(rows)
    )
    matches = match(part, protocol, with_matched_objects=True)
    assert matches.matched_object is not None
    outcomes = Outcomes.blank(dataset, len(protocol.iou_thresholds))._replace(is_scored=is_scored)
    outcomes.counted[objects] = matches.counted[0]
    object_row = np.append(objects, NO_MATCH)
    for threshold, matched in enumerate(matches.matched_object[0]):
        outcomes.is_tp[threshold, rows] = matches.hits(threshold)
        outcomes.is_ignored[threshold, rows] = matches.ignores(threshold)
        outcomes.matched_object[threshold, rows] = object_row[matched]
    return outcomes


def as_matches(
    dataset: Dataset, protocol: Protocol, outcomes: Outcomes, by_image: Groups | None = None
) -> Matches:
    detections, layout = dataset.detections, BitLayout.of(protocol)
    if by_image is None:
        by_image = group_best_first(detections.image, len(dataset.images.ids), dataset.scores)
    return Matches(
        bit_layout=layout,
        image=detections.image,
        label=detections.label,
        scores=dataset.scores,
        # No cap applies after a benchmark's own, so the rank says only whether a row was scored.
        rank_in_image=np.where(outcomes.is_scored, np.int32(0), np.int32(NOT_SCORED)),
        hit=_packed(outcomes.is_tp, layout),
        ignored=_packed(outcomes.is_ignored | ~outcomes.is_scored, layout),
        counted=outcomes.counted[None],
        by_image=by_image,
        matched_object=outcomes.matched_object[None],
    )


def _packed(flags: np.ndarray, layout: BitLayout) -> IntGrid:
    words = np.zeros((layout.word_count, flags.shape[1]), np.int64)
    for threshold, row in enumerate(flags):
        word, offset = divmod(threshold, layout.per_word)
        words[word] |= row.astype(np.int64) << offset
    return words


def at_threshold(matches: Matches, protocol: Protocol, narrow: Protocol) -> Matches:
    """A benchmark's matches at the one threshold of `narrow`."""
    threshold = protocol.iou_thresholds.index(narrow.iou_thresholds[0])
    assert matches.matched_object is not None
    layout = BitLayout.of(narrow)
    return matches._replace(
        bit_layout=layout,
        hit=_packed(matches.hits(threshold)[None], layout),
        ignored=_packed(matches.ignores(threshold)[None], layout),
        matched_object=matches.matched_object[:, threshold : threshold + 1],
    )


def rank_in_order(
    dataset: Dataset, protocol: Protocol, matches: Matches, tie_order: Indices | None = None
) -> Ranking:
    """Equal scores rank as `tie_order` lists their rows, or by default by image."""
    objects = count_objects(dataset.objects.label, matches.counted, len(dataset.classes.ids))
    if tie_order is not None:
        matches = matches._replace(by_image=matches.by_image._replace(rows=tie_order))
    return rank(matches, objects, protocol)


def summary_of(
    figures: Sequence[tuple[str, float, str]], class_ap: Floats, is_scored: Flags
) -> Summary:
    """From the name, value and meaning of each figure. The first is the mAP."""
    values = [
        MetricValue(name, MetricSpec(name), None, float(value), meaning)
        for name, value, meaning in figures
    ]
    return Summary(
        metric_values=values,
        map=values[0].value,
        stats=np.nan_to_num([each.value for each in values], nan=-1.0),
        class_ap=class_ap,
        class_ap50=np.full(len(class_ap), np.nan),
        is_scored=is_scored,
    )
