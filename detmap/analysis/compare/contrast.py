"""Two models' figures side by side, with an interval for the difference and a verdict."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.analysis.intervals import (
    Interval,
    Resampling,
    as_compared,
    as_intervals,
    reasons_for_no_bounds,
)
from detmap.analysis.intervals.estimates import Estimates, shared_level
from detmap.analysis.intervals.jackknife import estimate
from detmap.analysis.units import Units
from detmap.challenges import challenge_of
from detmap.data.columns import offsets
from detmap.engine import Scoring
from detmap.engine.ranking import CurveSpec
from detmap.native import Flags, Floats, Ints, kernel

# ---- Enclosing curves ----------------------------------------------------------------------------
#
# Whether one model's precision-recall curve lies above the other's at every recall.

Enclosing = Literal["a", "b", "equal", "neither"]
# By whether A is ever higher, then whether B is.
OUTCOMES: tuple[tuple[Enclosing, Enclosing], ...] = (("equal", "b"), ("a", "neither"))


def find_enclosing(a: Scoring, b: Scoring, subsets: Sequence[Flags]) -> list[Enclosing]:
    """Find whose curve encloses the other's.

    Each subset's mean curve comes first, then each class's exact one.
    """
    objects = a.ranking.objects[0]
    starts = offsets(objects[objects > 0])[:-1]
    mean_gaps = _mean_curves(a, subsets) - _mean_curves(b, subsets)
    gaps = _envelopes(a) - _envelopes(b)
    a_higher, b_higher = (
        np.append(
            (sign * mean_gaps > 0).any(axis=1), np.logical_or.reduceat(sign * gaps > 0, starts)
        )
        for sign in (1, -1)
    )
    return [OUTCOMES[i][j] for i, j in zip(a_higher.tolist(), b_higher.tolist(), strict=True)]


def _mean_curves(scoring: Scoring, subsets: Sequence[Flags]) -> np.ndarray:
    """Sum the classes' interpolated curves, as (subsets, recall levels past 0).

    Sums will do for means, since both models have the same classes.
    """
    protocol = scoring.protocol
    ranking = scoring.ranking.narrowed([protocol.operating_threshold])
    precision = ranking.curves([CurveSpec(0, protocol.cap_of(protocol.headline))])[0].precision[0]
    sums = np.array([precision.sum(axis=1, where=subset) for subset in subsets])
    return sums[:, np.array(protocol.recall_levels) > 0]


def _envelopes(scoring: Scoring) -> Floats:
    """Give, class by class, the best precision that finds at least 1, 2, ... of its objects."""
    protocol, ranking = scoring.protocol, scoring.ranking
    cap = protocol.cap_of(protocol.headline)
    starts, rows, is_tp = ranking.tp_fp(protocol.operating_threshold, cap=cap)
    slots = offsets(ranking.objects[0])
    envelopes = np.zeros(slots[-1])
    _fill_envelopes(starts, ranking.scores[rows], is_tp, slots, envelopes)
    return envelopes


@kernel
def _fill_envelopes(starts: Ints, scores: Floats, is_tp: Flags, slots: Ints, out: Floats) -> None:
    for label in range(len(starts) - 1):
        first, stop = starts[label], starts[label + 1]
        envelope = out[slots[label] : slots[label + 1]]
        tp = 0
        for row in range(first, stop):
            tp += is_tp[row]
            ends_tie = row + 1 == stop or scores[row + 1] != scores[row]
            if ends_tie and tp > 0:
                slot = min(tp, len(envelope)) - 1
                envelope[slot] = max(envelope[slot], tp / (row + 1 - first))
        for slot in range(len(envelope) - 1, 0, -1):
            envelope[slot - 1] = max(envelope[slot - 1], envelope[slot])


# ---- Contrasts -----------------------------------------------------------------------------------

Verdict = Literal["better", "worse", "unclear"]


class Contrast(NamedTuple):
    """Both models' figures, B's minus A's, and whose precision-recall curve encloses the other.

    `images` is the number that hold its objects. With too few, or too few independent units, the
    bounds are NaN and `reason` says so; otherwise `reason` is None.
    """

    a: Interval
    b: Interval
    difference: Interval
    encloses: Enclosing
    images: int
    reason: str | None

    @property
    def verdict(self) -> Verdict:
        """What can be said of B: "unclear" unless the difference's interval excludes zero."""
        return verdict_of(self.difference)


class LossContrast(Contrast):
    """A contrast of a figure that is better when lower."""

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.difference, lower_is_better=True)


def verdict_of(difference: Interval, lower_is_better: bool = False) -> Verdict:
    if not (difference.low > 0 or difference.high < 0):
        return "unclear"
    return "better" if (difference.low > 0) != lower_is_better else "worse"


def contrast_json(contrast: Contrast) -> dict[str, Any]:
    intervals = {key: getattr(contrast, key)._asdict() for key in ("a", "b", "difference")}
    return contrast._asdict() | intervals | {"verdict": contrast.verdict}


def signed(interval: Interval) -> list[str | None]:
    """Format a difference and its bounds, with their signs."""
    return [None if np.isnan(value) else f"{value:+.3f}" for value in interval]


def ap_differences(change: Estimates, level: float) -> list[Interval]:
    """Make intervals for differences of APs, which lie from -1 to 1."""
    low, high = change.difference_bounds(level)
    return as_intervals(change.value, (low.clip(-1), high.clip(max=1)))


def find_contrasts(
    a: Scoring,
    b: Scoring,
    subsets: Sequence[Flags],
    units: Units,
    resampling: Resampling,
    mean_level: float | None = None,
) -> list[Contrast]:
    """Contrast the models on the mean over each subset of the classes with objects, then per class.

    The intervals of the classes' differences hold together, so that none is parted by chance.
    `mean_level` is the level for the means' differences, where those are among many.
    """
    of_a, of_b, change = estimate([a, b], subsets, units, resampling.resamples, resampling.seed)
    means = len(subsets)
    class_level = shared_level(resampling.level, int(np.sum(change.variance[means:] >= 0)))
    of_means = ap_differences(change, mean_level or resampling.level)[:means]
    columns = (
        as_compared(as_intervals(of_a.value, of_a.ap_bounds(resampling.level)), a.protocol),
        as_compared(as_intervals(of_b.value, of_b.ap_bounds(resampling.level)), a.protocol),
        as_compared(of_means + ap_differences(change, class_level)[means:], a.protocol, whole=0),
        find_enclosing(a, b, subsets),
        change.support.images.tolist(),
        reasons_for_no_bounds(change, units),
    )
    kind = LossContrast if challenge_of(a.protocol).loss else Contrast
    return list(map(kind._make, zip(*columns, strict=True)))
