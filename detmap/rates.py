"""Counts at every score threshold, and the rates and curves that follow from them.

Classification and detection share this arithmetic. It trusts its input: callers validate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detmap.utils import positive_number

MAX_BETA = 1e100  # its square, times any count, is still finite


def ratio(part: ArrayLike, whole: ArrayLike) -> Any:
    """Divide, with NaN where `whole` is 0. Scalars give a float, and arrays an array."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient = np.where(np.equal(whole, 0), np.nan, np.true_divide(part, whole))
    return quotient if quotient.ndim else float(quotient)


def _recall_weight(beta: float) -> float:
    return positive_number(beta, "beta", MAX_BETA) ** 2


def f_beta(precision: ArrayLike, recall: ArrayLike, beta: float = 1.0) -> Any:
    """Give the harmonic mean in which recall matters `beta` times as much as precision."""
    weight = _recall_weight(beta)
    precision, recall = np.asarray(precision, float), np.asarray(recall, float)
    blend = weight * precision + recall
    # Where both are 0, the mean's limit is 0.
    return ratio((1 + weight) * precision * recall, np.where(blend == 0, 1, blend))


def f_beta_of_counts(tp: ArrayLike, fp: ArrayLike, fn: ArrayLike, beta: float = 1.0) -> Any:
    """Compute f-beta from counts.

    It is 0, not undefined, when there are positives but no predictions.
    """
    weight = _recall_weight(beta)
    weighted_tp = (1 + weight) * np.asarray(tp)
    return ratio(weighted_tp, weighted_tp + weight * np.asarray(fn) + np.asarray(fp))


@dataclass(frozen=True, eq=False)
class Sweep:
    """Row `i` counts what is kept by `score >= thresholds[i]`.

    There is a row for each distinct score, highest first, so no row splits a tie.
    """

    thresholds: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    positives: int

    def __len__(self) -> int:
        return len(self.thresholds)

    @property
    def fn(self) -> np.ndarray:
        return self.positives - self.tp

    @property
    def precision(self) -> np.ndarray:
        return self.tp / (self.tp + self.fp)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.tp, self.positives)

    def f_beta(self, beta: float = 1.0) -> np.ndarray:
        return f_beta_of_counts(self.tp, self.fp, self.fn, beta)

    def break_even_row(self) -> int | None:
        """Give the row nearest to precision = recall, or None without rows or positives.

        The two meet where as many are kept as there are positives. Looking for the smallest
        difference instead would pick a leading miss, where both are 0.
        """
        if not (len(self) and self.positives):
            return None
        return int(np.argmin(np.abs(self.tp + self.fp - self.positives)))

    def break_even(self) -> float:
        """Give the value at which precision equals recall.

        NaN if too few are ever kept to get there.

        Inside a tie it is the mean over all the orders that the tie could take.
        """
        kept, tp = np.append(0, self.tp + self.fp), np.append(0, self.tp)
        return ratio(np.interp(self.positives, kept, tp, right=np.nan), self.positives)


def sweep(scores: np.ndarray, hits: np.ndarray, positives: int | None = None) -> Sweep:
    """Count true and false positives at each distinct score.

    `scores` has shape (n,), in any order and without NaN, and `hits` is its boolean flags.
    `positives` defaults to the number of hits; in detection, missed objects make it larger.
    """
    # Sorting values is several times faster than argsort, so the hits are sorted separately
    # and then looked up.
    ascending = np.sort(scores)
    starts_run = np.ones(len(ascending), bool)
    starts_run[1:] = ascending[1:] != ascending[:-1]
    starts = np.flatnonzero(starts_run)
    distinct = ascending[starts]
    hit_scores = np.sort(np.compress(hits, scores))
    hits_per_score = np.bincount(np.searchsorted(distinct, hit_scores), minlength=len(distinct))
    tp = np.cumsum(hits_per_score[::-1])
    fp = len(ascending) - starts[::-1] - tp
    return Sweep(distinct[::-1], tp, fp, len(hit_scores) if positives is None else int(positives))


def encloses(outer: tuple[np.ndarray, np.ndarray], inner: tuple[np.ndarray, np.ndarray]) -> bool:
    """Whether every point of `inner` is matched or beaten, on both axes, by a point of `outer`.

    Each curve is `(recall, precision)` with recall ascending. A curve encloses itself. Points
    that have found nothing, or are undefined, say nothing and are left out.
    """
    outer_recall, outer_precision = _informative_points(*outer)
    inner_recall, inner_precision = _informative_points(*inner)
    best_from_here = np.maximum.accumulate(np.append(outer_precision, -np.inf)[::-1])[::-1]
    rival = best_from_here[np.searchsorted(outer_recall, inner_recall)]
    return bool(np.all(rival >= inner_precision))


def _informative_points(recall: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keep = (recall > 0) & (precision > 0)
    return recall[keep], precision[keep]


def count_pairs(actual: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count the (classes, classes) confusions of two index arrays, with a row per actual class."""
    cells = actual.astype(np.int64) * classes + predicted.astype(np.int64)
    return np.bincount(cells, minlength=classes * classes).reshape(classes, classes)
