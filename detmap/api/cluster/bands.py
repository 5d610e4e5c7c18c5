"""Trace a class whose ranking is spread over bands of scores.

A curve depends only on how many detections precede each true positive. Each band counts that for
itself, and the counts of the bands above it are added, so no task holds the class's detections.
"""

import math
from typing import NamedTuple

import numpy as np

from detmap.data.columns import offsets
from detmap.engine.average_precision import Curves, Integrator, Tally, integrate
from detmap.engine.matching.filtering import NO_CAP
from detmap.engine.ranking import CurveSpec, Ranking, Scope, SortedMatches, tally_class
from detmap.engine.summary import CONFIDENCES, at_confidences
from detmap.native import FloatGrid, Floats, Indices, IntGrid, Ints, kernel
from detmap.protocols import Protocol


class Hits(NamedTuple):
    """A band's true positives at one threshold."""

    tried: Indices  # true and false positives of the band up to each
    scores: Floats
    total: int  # true and false positives in all


class BandTally(NamedTuple):
    by_threshold: list[Hits]
    best_score: float  # of the detections under the cap; NaN if there are none


class Steps(NamedTuple):
    """The rows of a band that lie next to one of `CONFIDENCES`. The last row is among them."""

    hits: Ints
    tried: Ints
    scores: Floats


@kernel
def _tally(ranked: SortedMatches, word: int, thresholds: int, scope: Scope, tally: Tally) -> None:
    tally_class(ranked, 0, word, thresholds, scope, tally)


@kernel
def _integrate(
    tally: Tally, objects: int, integrator: Integrator, threshold: int, curves: Curves
) -> None:
    integrate(tally, objects, integrator, threshold, 1, 0, curves)


def tally_band(view: CurveSpec, band: Ranking) -> BandTally:
    ranked, bit_layout = band.ranked, band.bit_layout
    scope = Scope(0, 1, view.size, min(view.cap or NO_CAP, NO_CAP), bit_layout)
    most_hits = min(band.objects[view.size, 0], len(ranked.rows))
    tally = Tally.blank(bit_layout.per_word, most_hits, Integrator.of(band.protocol))
    scores, by_threshold = band.scores[ranked.rows], []
    for word in range(bit_layout.word_count):
        thresholds = min(
            bit_layout.per_word, bit_layout.threshold_count - word * bit_layout.per_word
        )
        _tally(ranked, word, thresholds, scope, tally)
        by_threshold += [
            Hits(
                tally.detections_so_far[lane, :found].copy(),
                scores[tally.place[lane, :found]],
                int(total),
            )
            for lane, found, total in zip(
                range(thresholds), tally.tp_count, tally.total, strict=False
            )
        ]
    under_cap = scores[ranked.rank_in_image < scope.cap]
    return BandTally(by_threshold, under_cap[0] if len(under_cap) else math.nan)


def trace_bands(
    protocol: Protocol, view: CurveSpec, label: int, objects: IntGrid, *bands: BandTally
) -> Curves:
    count, integrator = objects[view.size, label], Integrator.of(protocol)
    curves = Curves.blank(protocol, np.array([count > 0]), True, True)
    tally = Tally.blank(1, count, integrator)
    best_score = next((band.best_score for band in bands if not math.isnan(band.best_score)), 0.0)
    for threshold in range(len(protocol.iou_thresholds) if count else 0):
        hits = [band.by_threshold[threshold] for band in bands]
        above = offsets([each.total for each in hits])
        tried = np.concatenate([each.tried + above[band] for band, each in enumerate(hits)])
        tally.tp_count[0], tally.total[0], tally.detections_so_far[0, : len(tried)] = (
            len(tried),
            above[-1],
            tried,
        )
        _integrate(tally, count, integrator, threshold, curves)
        reached_at = np.concatenate([[best_score], *(each.scores for each in hits), [0.0]])
        curves.scores[threshold, :, 0] = reached_at.take(tally.tp_per_recall_level, mode="clip")
    return curves


def steps_of_band(band: Ranking) -> Steps:
    tp_fp = band.tp_fp(band.protocol.operating_threshold, cap=band.protocol.main_cap)
    scores = band.scores[tp_fp.rows]
    after = np.append((-scores).searchsorted(-CONFIDENCES, "right"), [0, len(scores)])
    kept = np.union1d(after - 1, after)
    kept = kept[(kept >= 0) & (kept < len(scores))]
    return Steps(tp_fp.is_tp.cumsum()[kept], kept + 1, scores[kept])


def confidences_of_bands(label: int, objects: IntGrid, *bands: Steps) -> FloatGrid:
    """The class's column of `confidence_curves`, or no column if it has no object."""
    if not objects[0, label]:
        return np.empty((2, len(CONFIDENCES), 0))
    hits, tried, scores = zip(*bands, strict=True)
    curves = at_confidences(_carried(hits), _carried(tried), np.hstack(scores), objects[0, label])
    return curves[..., None]


def _carried(counts: tuple[Ints, ...]) -> Ints:
    """Running counts that each start from 0, as one."""
    above = offsets([each[-1] if len(each) else 0 for each in counts])
    return np.concatenate([each + above[band] for band, each in enumerate(counts)])
