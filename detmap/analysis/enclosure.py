"""Whether one model's precision-recall curve lies above the other's at every recall."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from detmap.data.columns import offsets
from detmap.engine import Scoring
from detmap.engine.ranking import CurveSpec
from detmap.native import Flags, Floats, Ints, kernel

Enclosing = Literal["a", "b", "equal", "neither"]
# By whether A is ever higher, then whether B is.
OUTCOMES: tuple[tuple[Enclosing, Enclosing], ...] = (("equal", "b"), ("a", "neither"))


def find_enclosing(a: Scoring, b: Scoring, subsets: Sequence[Flags]) -> list[Enclosing]:
    """For the mean interpolated curve of each subset of classes, then each class's exact curve."""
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
    """(subsets, recall levels past 0). Sums will do, since both models have the same classes."""
    protocol = scoring.protocol
    ranking = scoring.ranking.narrowed([protocol.operating_threshold])
    precision = ranking.curves([CurveSpec(0, protocol.cap_of(protocol.headline))])[0].precision[0]
    sums = np.array([precision.sum(axis=1, where=subset) for subset in subsets])
    return sums[:, np.array(protocol.recall_levels) > 0]


def _envelopes(scoring: Scoring) -> Floats:
    """For each class in turn: the best precision that finds at least 1, 2, ... of its objects."""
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
