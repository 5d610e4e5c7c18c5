"""How much more often a case arises from a label error than it is seen in this data set.

Logistic regression tells planted errors from observed cases. Its odds are the ratio of their
densities, so it needs no knowledge of which labels are really wrong.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detmap.analysis.audit.evidence import LabelEvidence, highest
from detmap.native import Flags, FloatGrid, Floats, IntGrid

# ---- Cases ---------------------------------------------------------------------------------------
#
# Disagreements between a detector and the labels, as features, and how common label errors are.

USUAL_RATE, HIGHEST_RATE = 0.01, 0.02  # the share of labels taken to have one kind of error


class Cases(NamedTuple):
    """Disagreements of one kind, which are either observed or planted in sound labels."""

    features: Sequence[np.ndarray]  # each on a scale of about 1; the first may differ by class
    label: np.ndarray
    severity: Sequence[Floats]  # one or two measures that are high where a case looks like an error
    weight: Floats | float = 1.0  # how many cases each stands for
    priority: Floats | float = 1.0  # rare and telling cases are sampled more often
    confused_with: np.ndarray | int = 0  # the second class, where a case has two


# ---- Habits --------------------------------------------------------------------------------------
#
# Find the detector's habits: severe cases that one class has far more often than others do.
#
# All classes share one model of how often the detector disagrees with sound labels. A habit would
# teach it that such cases are common in every class, and so hide a rare slip in another.
#
# Habits are sought in regions. A region holds the cases that reach some level in each measure of
# severity, such as those with a high score and a bad overlap.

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


class CaseCounts(NamedTuple):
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
        own = CaseCounts(_region_totals(levels, observed.label, weight, class_count), labels)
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


def _classes_without_habit(own: CaseCounts, least_evidence: float) -> CaseCounts:
    """Pool each region's classes, from the lowest rate up to the first that shows a habit.

    Comparing a class with all the others would let several habits excuse each other. The
    order adds a case to each, so that a rare class does not come first for having none.
    """
    order = np.argsort((own.cases + 1) / own.labels, axis=1, kind="stable")
    rising = CaseCounts(*(np.take_along_axis(each, order, axis=1) for each in own))
    cases, labels = (each.cumsum(axis=1) for each in rising)
    pooled = CaseCounts(np.maximum(cases - 1, 0), labels)  # one case may be the slip that is judged
    is_last = np.ones(order.shape, bool)
    following, so_far = (
        CaseCounts(*(e[:, 1:] for e in rising)),
        CaseCounts(*(e[:, :-1] for e in pooled)),
    )
    is_last[:, :-1] = _evidence_of_habit(following, so_far) >= least_evidence
    last = is_last.argmax(axis=1)[:, None]
    return CaseCounts(*(np.take_along_axis(each, last, axis=1) for each in pooled))


def _evidence_of_habit(own: CaseCounts, others: CaseCounts) -> FloatGrid:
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
    """Give each case's level in each measure of severity, shaped (measures, cases)."""
    pairs = zip(edges, cases.severity, strict=True)
    return np.array([own.searchsorted(measure, "right") for own, measure in pairs])


def _region_totals(
    levels: IntGrid, label: np.ndarray, weight: Floats | float, class_count: int
) -> FloatGrid:
    """Give the weight of each class's cases in each region. The first region holds every case."""
    shape = (*[LEVELS] * len(levels), class_count)
    cell = np.ravel_multi_index((*levels, label), shape)
    totals = np.bincount(cell, np.broadcast_to(weight, len(cell)), np.prod(shape)).reshape(shape)
    for axis in range(len(levels)):
        totals = np.flip(np.flip(totals, axis).cumsum(axis), axis)
    return totals.reshape(-1, class_count)


# ---- Odds ----------------------------------------------------------------------------------------

MOST_CASES = 8000  # of each side, for the fit; more are sampled
NEWTON_STEPS, CONVERGED = 25, 0.02
LONGEST_STEP = 2.0
PENALTY = 0.1  # on the square of each weight
OFFSET_PENALTY, SLOPE_PENALTY = 2.0, 8.0  # per class, so that a rare one is judged like the others
CLASS_STEPS = 4

RATE_PRIOR = 10  # the usual rate weighs as much as this many errors
TELLING_SHARES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7])

# Habits are set aside in two steps: those of over 20 times the usual rate, and then all. With one
# step, a slip in a class that has a mild habit would stay hidden by another's strong one.
HABIT_WEIGHTS = (0.05, 1.0)


def log_odds(
    planted: Cases, observed: Cases, evidence: LabelEvidence, rate: float | None = None
) -> Floats:
    """Give each observed case's log odds: the errors expected like it, over the cases seen like it.

    `planted` has an error in every label, and `rate` is the share that really have one. By default
    it is estimated, which is sound only if real errors look just like the planted ones.

    A habit must lower its own odds and no others. So the model is fitted again with the habits
    shrunk, and that fit judges the cases outside them.
    """
    if not len(planted.label) or not len(observed.label):
        return np.full(len(observed.label), -np.inf)
    class_count = evidence.class_count
    odds = _fitted_odds(planted, observed, class_count, rate)
    if not evidence.seeks_habits:
        return odds
    weight, set_aside = habit_weights(planted, observed, class_count), 0
    for limit in HABIT_WEIGHTS:
        is_habit = weight < limit
        if is_habit.sum() > set_aside:
            shrunk = observed._replace(weight=np.where(is_habit, weight, 1))
            odds = np.where(is_habit, odds, _fitted_odds(planted, shrunk, class_count, rate))
            set_aside = is_habit.sum()
    return odds


def _fitted_odds(planted: Cases, observed: Cases, class_count: int, rate: float | None) -> Floats:
    samples = _sample(planted), _sample(observed)
    design, label, weight = (np.concatenate(each, axis=-1) for each in zip(*samples, strict=True))
    is_planted = np.arange(len(label)) < len(samples[0][1])
    coefficients = _fit(design, is_planted, weight)
    shared = coefficients @ design
    offsets, slopes = _class_lines(shared, design[1], is_planted, weight, label, class_count)
    terms = zip(coefficients[1:], observed.features, strict=True)
    ratio = coefficients[0] + sum(each * column for each, column in terms)
    ratio += offsets[observed.label] + slopes[observed.label] * observed.features[0]
    fitted = (shared + offsets[label] + slopes[label] * design[1])[is_planted]
    return ratio + np.log(rate or _error_rate(fitted, weight[is_planted], ratio, observed.weight))


def _error_rate(
    planted: Floats, weight: Floats, observed: Floats, observed_weight: Floats | float
) -> float:
    """Estimate the rate of label errors.

    Where planted errors stand out most, there are no more errors than observed cases.
    """
    order = np.argsort(-planted)
    expected = weight[order].cumsum()
    places = expected.searchsorted(expected[-1] * TELLING_SHARES)
    seen = np.array(
        [((observed >= each) * observed_weight).sum() for each in planted[order[places]]]
    )
    bounds = (seen + np.sqrt(seen) + RATE_PRIOR) / (expected[places] + RATE_PRIOR / USUAL_RATE)
    return float(min(bounds.min(), HIGHEST_RATE))


def sigmoid(log_odds: np.ndarray) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _sample(cases: Cases) -> tuple[FloatGrid, np.ndarray, Floats]:
    """Take evenly spaced cases, weighted to stand for all. The first feature is a constant."""
    count = len(cases.label)
    priority = np.broadcast_to(cases.priority, count)
    chance = np.minimum(priority * (MOST_CASES / priority.sum()), 1)
    if count <= MOST_CASES:
        chance = np.ones(count)
    rows = np.flatnonzero(np.diff(np.floor(chance.cumsum() + 0.5), prepend=0))
    design = np.array([np.ones(len(rows)), *(column[rows] for column in cases.features)])
    return design, cases.label[rows], np.broadcast_to(cases.weight, count)[rows] / chance[rows]


def _fit(design: FloatGrid, is_planted: np.ndarray, weight: Floats) -> Floats:
    penalty = np.full(len(design), PENALTY)
    penalty[0] = 1e-6
    coefficients = np.zeros(len(design))
    coefficients[0] = np.log(weight[is_planted].sum() / weight[~is_planted].sum())
    for _ in range(NEWTON_STEPS):
        chance = sigmoid(coefficients @ design)
        gradient = design @ (weight * (is_planted - chance)) - penalty * coefficients
        curvature = (design * (weight * chance * (1 - chance))) @ design.T + np.diag(penalty)
        step = np.linalg.solve(curvature, gradient)
        longest = np.abs(step).max()
        coefficients += step / max(longest / LONGEST_STEP, 1)
        if longest < CONVERGED:
            break
    return coefficients


def _class_lines(
    shared: Floats,
    feature: Floats,
    is_planted: np.ndarray,
    weight: Floats,
    label: np.ndarray,
    class_count: int,
) -> FloatGrid:
    """Fit each class's departure from the shared log odds: an offset, and one feature's slope."""
    lines, fitted = np.zeros((2, class_count)), shared.copy()
    terms, penalties = (np.ones(len(label)), feature), (OFFSET_PENALTY, SLOPE_PENALTY)
    for _ in range(CLASS_STEPS):
        for line, term, penalty in zip(lines, terms, penalties, strict=True):
            chance = sigmoid(fitted)
            gradient = np.bincount(label, weight * term * (is_planted - chance), class_count)
            curvature = np.bincount(label, weight * term**2 * chance * (1 - chance), class_count)
            step = ((gradient - penalty * line) / (curvature + penalty)).clip(-1, 1)
            line += step
            fitted += step[label] * term
    return lines
