"""Scores for generated images from a classifier's probabilities: IS and its relatives."""

from typing import Any, NamedTuple

import numpy as np

from detmap.metrics import _checks
from detmap.metrics.language import cross_entropy
from detmap.run import option
from detmap.utils import InputError, whole_number


class Estimate(NamedTuple):
    """A mean over splits or subsets, and their standard deviation: NaN if there is only one."""

    mean: float
    std: float


def inception_score(probabilities: Any, splits: int = 10, *, seed: int | None = 0) -> Estimate:
    """Compute exp(E KL(p(y|x) ‖ p(y))): high when each image is clear and the images are varied.

    Parameters
    ----------
    probabilities : array-like of shape (n, classes)
        A classifier's softmax on the generated images.
    splits : int
        The number of parts to score.
    seed : int or None
        The rows are shuffled first, since a part that holds one class would score 1. None keeps
        their order, as the original code does.

    Examples
    --------
    >>> round(inception_score([[1, 0], [0, 1]], splits=1).mean, 6)
    2.0
    """
    rows = _probability_rows(probabilities)
    whole_number(splits, "splits")
    if splits > len(rows):
        raise InputError(
            f"{len(rows)} samples cannot make {splits} splits; lower {option('splits')}"
        )
    if seed is not None:
        rows = np.random.default_rng(whole_number(seed, "seed", 0)).permutation(rows)
    parts = np.split(rows, np.arange(1, splits) * len(rows) // splits)
    return estimate([np.exp(_information(part)) for part in parts])


def mode_score(probabilities: Any, reference: Any = None) -> float:
    """Compute exp(E KL(p(y|x) ‖ p(y)) - KL(p(y) ‖ p*(y))): IS, lowered by a wrong mix of classes.

    Parameters
    ----------
    probabilities : array-like of shape (n, classes)
    reference : array-like of shape (classes,) or (m, classes), optional
        p*(y), the real data's distribution of classes, or the classifier's probabilities on real
        images. Uniform by default.

    Examples
    --------
    >>> round(mode_score([[1, 0], [0, 1]], [0.9, 0.1]), 6)
    1.2
    """
    rows = _probability_rows(probabilities)
    mismatch = _divergence(rows.mean(axis=0), _real_distribution(reference, rows))
    return float(np.exp(_information(rows) - mismatch))


def modified_inception_score(probabilities: Any, *, per_class: bool = True) -> float:
    """Compute exp(Eᵢ Eⱼ KL(p(y|xᵢ) ‖ p(y|xⱼ))): high when images of one class differ.

    Parameters
    ----------
    probabilities : array-like of shape (n, classes)
    per_class : bool
        Pair images within each predicted class and average the classes' scores. False pairs
        every image with every other.

    Examples
    --------
    >>> round(modified_inception_score([[0.9, 0.1], [0.6, 0.4]]), 3)
    1.144
    """
    rows = _probability_rows(probabilities)
    groups = rows.argmax(axis=1) if per_class else np.zeros(len(rows))
    scores = []
    for group in np.unique(groups):
        members = rows[groups == group]
        # KL is linear in p(y|xᵢ), so the mean over pairs needs no loop over pairs.
        pairwise = cross_entropy(members.mean(axis=0), members) - cross_entropy(members, members)
        scores.append(np.exp(pairwise.mean()))
    return float(np.mean(scores))


def am_score(probabilities: Any, reference: Any = None) -> float:
    """Compute KL(p*(y) ‖ p(y)) + E H(p(y|x)), in nats.

    Lower is better. Arguments as for `mode_score`.

    Examples
    --------
    >>> am_score([[1, 0], [0, 1]])
    0.0
    """
    rows = _probability_rows(probabilities)
    mismatch = _divergence(_real_distribution(reference, rows), rows.mean(axis=0))
    return float(mismatch + cross_entropy(rows, rows).mean())


def _information(rows: np.ndarray) -> float:
    """Compute E KL(p(y|x) ‖ p(y)), as the entropy of the mean less the mean entropy."""
    marginal = rows.mean(axis=0)
    return float(cross_entropy(marginal, marginal) - cross_entropy(rows, rows).mean())


def _divergence(p: np.ndarray, q: np.ndarray) -> float:
    return float(cross_entropy(p, q) - cross_entropy(p, p))


def _probability_rows(probabilities: Any) -> np.ndarray:
    rows = _checks.as_numeric(probabilities, "probabilities")
    if rows.ndim != 2:
        raise InputError(f"probabilities: expected shape (samples, classes), got {rows.shape}")
    return _checks.as_probabilities(rows, "probabilities")


def _real_distribution(reference: Any, rows: np.ndarray) -> np.ndarray:
    classes = rows.shape[1]
    if reference is None:
        return np.full(classes, 1 / classes)
    real = _checks.as_probabilities(reference, "reference")
    if real.shape[-1] != classes:
        raise InputError(f"probabilities have {classes} classes but reference has {real.shape[-1]}")
    return real.reshape(-1, classes).mean(axis=0)


def estimate(figures: list[float]) -> Estimate:
    return Estimate(float(np.mean(figures)), float(np.std(figures)) if len(figures) > 1 else np.nan)
