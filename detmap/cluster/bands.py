"""Compute the curves of a class whose ranking is spread over bands of scores.

A curve depends only on how many detections precede each true positive. Each band counts that for
itself, and the counts of the bands above it are added, so no task holds the class's detections.
"""

import math
from typing import NamedTuple

import numpy as np

from detmap.data.columns import offsets
from detmap.engine.curves import (
    Curves,
    Integrator,
    Scope,
    SortedMatches,
    Tally,
    integrate,
    tally_class,
)
from detmap.engine.matching import NO_CAP
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import CONFIDENCES, at_confidences
from detmap.native import FloatGrid, Floats, Indices, IntGrid, Ints, kernel
from detmap.protocols import Protocol


class BandTps(NamedTuple):
    """A band's true positives at one threshold."""

    detections_so_far: Indices  # true and false positives of the band up to each
    scores: Floats
    total: int  # true and false positives in all


class BandTally(NamedTuple):
    by_threshold: list[BandTps]
    best_score: float  # of the detections under the cap; NaN if there are none


class ConfidenceSteps(NamedTuple):
    """The rows of a band that lie next to one of `CONFIDENCES`. The last row is among them."""

    tp_count: Ints
    detections_so_far: Ints
    scores: Floats


@kernel
def _tally(ranked: SortedMatches, word: int, thresholds: int, scope: Scope, tally: Tally) -> None:
    tally_class(ranked, 0, word, thresholds, scope, tally)


@kernel
def _integrate(
    tally: Tally, objects: int, integrator: Integrator, threshold: int, curves: Curves
) -> None:
    integrate(tally, objects, integrator, threshold, 1, 0, curves)


def tally_band(spec: CurveSpec, band: Ranking) -> BandTally:
    ranked, bit_layout = band.ranked, band.bit_layout
    scope = Scope(
        spec.size, min(spec.cap or NO_CAP, NO_CAP), bit_layout, True, np.empty(0, np.int32)
    )
    most_tps = min(band.objects[spec.size, 0], len(ranked.rows))
    tally = Tally.blank(bit_layout.per_word, most_tps, Integrator.of(band.protocol))
    scores, by_threshold = band.scores[ranked.rows], []
    for word in range(bit_layout.word_count):
        thresholds = min(
            bit_layout.per_word, bit_layout.threshold_count - word * bit_layout.per_word
        )
        _tally(ranked, word, thresholds, scope, tally)
        for row, tp_count in enumerate(tally.tp_count[:thresholds]):
            so_far, places = tally.detections_so_far[row, :tp_count], tally.place[row, :tp_count]
            by_threshold.append(BandTps(so_far.copy(), scores[places], int(tally.total[row])))
    under_cap = scores[ranked.rank_in_image < scope.cap]
    return BandTally(by_threshold, under_cap[0] if len(under_cap) else math.nan)


def curves_of_bands(
    protocol: Protocol, spec: CurveSpec, label: int, objects: IntGrid, *bands: BandTally
) -> Curves:
    count, integrator = objects[spec.size, label], Integrator.of(protocol)
    curves = Curves.blank(protocol, np.array([count > 0]), True, True)
    tally = Tally.blank(1, count, integrator)
    best_score = next((band.best_score for band in bands if not math.isnan(band.best_score)), 0.0)
    for threshold in range(len(protocol.iou_thresholds) if count else 0):
        tps = [band.by_threshold[threshold] for band in bands]
        above = offsets([each.total for each in tps])
        so_far = np.hstack([each.detections_so_far + above[band] for band, each in enumerate(tps)])
        tally.tp_count[0], tally.total[0] = len(so_far), above[-1]
        tally.detections_so_far[0, : len(so_far)] = so_far
        _integrate(tally, count, integrator, threshold, curves)
        tp_scores = np.concatenate([[best_score], *(each.scores for each in tps), [0.0]])
        curves.scores[threshold, :, 0] = tp_scores.take(tally.tp_per_recall_level, mode="clip")
    return curves


def steps_of_band(band: Ranking) -> ConfidenceSteps:
    tp_fp = band.tp_fp(band.protocol.operating_threshold, cap=band.protocol.main_cap)
    scores = band.scores[tp_fp.rows]
    after = np.append((-scores).searchsorted(-CONFIDENCES, "right"), [0, len(scores)])
    kept = np.union1d(after - 1, after)
    kept = kept[(kept >= 0) & (kept < len(scores))]
    return ConfidenceSteps(tp_fp.is_tp.cumsum()[kept], kept + 1, scores[kept])


def confidences_of_bands(label: int, objects: IntGrid, *bands: ConfidenceSteps) -> FloatGrid:
    """The class's column of `confidence_curves`, or no column if it has no object."""
    if not objects[0, label]:
        return np.empty((2, len(CONFIDENCES), 0))
    tp_counts, so_far, scores = zip(*bands, strict=True)
    counts = _joined_counts(tp_counts), _joined_counts(so_far)
    curves = at_confidences(*counts, np.hstack(scores), objects[0, label])
    return curves[..., None]


def _joined_counts(counts: tuple[Ints, ...]) -> Ints:
    """Join running counts that each start from 0 into one running count."""
    above = offsets([each[-1] if len(each) else 0 for each in counts])
    return np.concatenate([each + above[band] for band, each in enumerate(counts)])
