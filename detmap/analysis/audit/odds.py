"""How much more often a case arises from a label error than it is seen in this data set.

Logistic regression tells planted errors from observed cases. Its odds are the ratio of their
densities, so it needs no knowledge of which labels are really wrong.
"""

import numpy as np

from detmap.analysis.audit.cases import HIGHEST_RATE, USUAL_RATE, Cases
from detmap.analysis.audit.evidence import Evidence
from detmap.analysis.audit.habits import habit_weights
from detmap.native import FloatGrid, Floats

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
    planted: Cases, observed: Cases, evidence: Evidence, rate: float | None = None
) -> Floats:
    """For each observed case, the log of the errors expected like it over the cases seen like it.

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
    """Where planted errors stand out most, there are no more errors than observed cases."""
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
    """Evenly spaced cases, weighted to stand for all. The first feature is a constant."""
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
    """How each class departs from the shared log odds: an offset, and a slope in one feature."""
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
