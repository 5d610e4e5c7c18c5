"""Find the detector's habits: severe cases that one class has far more often than others do.

All classes share one model of how often the detector disagrees with sound labels. A habit would
teach it that such cases are common in every class, and so hide a rare slip in another.

Habits are sought in regions. A region holds the cases that reach some level in each measure of
severity, such as those with a high score and a bad overlap.
"""

from typing import NamedTuple

import numpy as np

from detmap.analysis.audit.cases import HIGHEST_RATE, Cases
from detmap.analysis.audit.evidence import highest
from detmap.native import Flags, FloatGrid, Floats, IntGrid

# The levels, as quantiles of the planted cases. They are closest at the top, where slips stand out.
LEVEL_QUANTILES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
LEVELS = len(LEVEL_QUANTILES) + 1
# A habit has over twice the other classes' rate. Its log likelihood ratio is at least 3 (p is about
# 0.01) plus the log of the number of classes, since each has a chance to stand out by luck.
LEAST_EXCESS, LEAST_EVIDENCE = 2, 3
MOST_HABITS = 3  # of one class
PRIOR_LABELS = 20  # added to each region by the classes' sizes, since a top region may have none
FEWEST_LEFT = 0.01  # cases of a habit, so that the fit always has some observed weight
TINY = 1e-9


class Tally(NamedTuple):
    """Observed cases, and the labels that could give one. Each is shaped (regions, classes)."""

    cases: FloatGrid
    labels: FloatGrid


def habit_weights(planted: Cases, observed: Cases, class_count: int) -> Floats:
    """Weigh the observed cases so that each habit shrinks to the other classes' rate.

    A case outside every habit weighs 1. Each round shrinks the clearest habit of every class.
    """
    edges = [np.quantile(each, LEVEL_QUANTILES, method="lower") for each in planted.severity]
    levels = _levels(observed, edges)
    labels = _region_totals(_levels(planted, edges), planted.label, planted.weight, class_count)
    labels += PRIOR_LABELS * labels[0] / labels[0].sum() + TINY
    least = LEAST_EVIDENCE + np.log(len(np.unique(observed.label)))
    weight = np.ones(len(observed.label))
    for _ in range(MOST_HABITS):
        own = Tally(_region_totals(levels, observed.label, weight, class_count), labels)
        usual = _classes_without_habit(own, least)
        evidence = _evidence_of_habit(own, usual)
        has_habit = evidence.max(axis=0) >= least
        if not has_habit.any():
            break
        region = evidence.argmax(axis=0)  # of each class
        lowest = np.array(np.unravel_index(region, [LEVELS] * len(levels)))
        is_inside = (levels >= lowest[:, observed.label]).all(axis=0)
        rows = np.flatnonzero(is_inside & has_habit[observed.label])
        rows = rows[_is_in_common_pair(observed, rows, weight[rows])]
        label = observed.label[rows]
        expected = np.maximum(labels * usual.cases / usual.labels, FEWEST_LEFT)
        seen = np.bincount(label, weight[rows])[label]
        weight[rows] *= np.minimum(expected[region[label], label] / seen, 1)
    return weight


def _classes_without_habit(own: Tally, least_evidence: float) -> Tally:
    """Pool each region's classes, from the lowest rate up to the first that shows a habit.

    Comparing a class with all the others would let several habits excuse each other. The
    order adds a case to each, so that a rare class does not come first for having none.
    """
    order = np.argsort((own.cases + 1) / own.labels, axis=1, kind="stable")
    rising = Tally(*(np.take_along_axis(each, order, axis=1) for each in own))
    cases, labels = (each.cumsum(axis=1) for each in rising)
    pooled = Tally(np.maximum(cases - 1, 0), labels)  # one case may be the slip that is judged
    is_last = np.ones(order.shape, bool)
    following, so_far = Tally(*(e[:, 1:] for e in rising)), Tally(*(e[:, :-1] for e in pooled))
    is_last[:, :-1] = _evidence_of_habit(following, so_far) >= least_evidence
    last = is_last.argmax(axis=1)[:, None]
    return Tally(*(np.take_along_axis(each, last, axis=1) for each in pooled))


def _evidence_of_habit(own: Tally, others: Tally) -> FloatGrid:
    """Test whether a rate is over `LEAST_EXCESS` times the others', with label errors allowed for.

    Returns the log likelihood ratio of the two Poisson counts, or 0 where the rate is lower.
    """
    counts = own.cases, others.cases + HIGHEST_RATE * others.labels
    # A rare class may lack labels in a region by luck, so it is granted one more.
    allowed = LEAST_EXCESS * (own.labels + 1)
    share = allowed / (allowed + others.labels)
    total = counts[0] + counts[1]
    evidence = sum(
        count * np.log((count + TINY) / (total * part + TINY))
        for count, part in zip(counts, (share, 1 - share), strict=True)
    )
    return np.where(own.cases > total * share, evidence, 0.0)


def _is_in_common_pair(observed: Cases, rows: np.ndarray, weight: Floats) -> Flags:
    """Whether a case's pair of classes has over half as many of `rows` as its class's commonest.

    A habit of taking cats for dogs is then kept apart from the one fox that was taken for a dog.
    """
    label = observed.label[rows]
    second = np.broadcast_to(observed.confused_with, len(observed.label))[rows]
    pair = np.unique(label.astype(np.int64) << 32 | second, return_inverse=True)[1]
    in_pair = np.bincount(pair, weight)[pair]
    return 2 * in_pair > highest(label, in_pair, label.max() + 1)[label]


def _levels(cases: Cases, edges: list[Floats]) -> IntGrid:
    """Each case's level in each measure of severity, shaped (measures, cases)."""
    pairs = zip(edges, cases.severity, strict=True)
    return np.array([own.searchsorted(measure, "right") for own, measure in pairs])


def _region_totals(
    levels: IntGrid, label: np.ndarray, weight: Floats | float, class_count: int
) -> FloatGrid:
    """The weight of each class's cases in each region. The first region holds every case."""
    shape = (*[LEVELS] * len(levels), class_count)
    cell = np.ravel_multi_index((*levels, label), shape)
    totals = np.bincount(cell, np.broadcast_to(weight, len(cell)), np.prod(shape)).reshape(shape)
    for axis in range(len(levels)):
        totals = np.flip(np.flip(totals, axis).cumsum(axis), axis)
    return totals.reshape(-1, class_count)
