"""Distances between the features of real and generated images: FID, MMD and KID."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detmap.metrics import _checks
from detmap.metrics.generative import Estimate, estimate
from detmap.utils import InputError, first_few, positive_number, warn_caller, whole_number

Kernel = Callable[[np.ndarray, np.ndarray], Any]

MAX_DIMENSIONS = 16_384  # a covariance of 2 GB
BLOCK_ROWS = 2048
BANDWIDTH_SAMPLES = 1000


class FeatureStatistics:
    """The mean and covariance of features, fed batch by batch. `fid` takes it in their place.

    Attributes
    ----------
    count : int
    mean : ndarray of shape (d,)

    Examples
    --------
    >>> statistics = FeatureStatistics().update([[0.0], [2.0]]).update([[4.0]])
    >>> statistics.mean.tolist(), statistics.covariance.tolist()
    ([2.0], [[4.0]])
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self.count = 0
        self.mean = np.empty(0)
        self._scatter = np.empty((0, 0))

    def update(self, features: Any) -> "FeatureStatistics":
        """Add a batch of shape (n, d), and return these statistics."""
        batch = _feature_rows(features, "features", at_least=0)
        if batch.shape[1] > MAX_DIMENSIONS:
            raise InputError(
                f"features have {batch.shape[1]:,} dimensions and FID's limit is "
                f"{MAX_DIMENSIONS:,}; pool them, and check that each row is one sample"
            )
        if len(batch):
            mean = batch.mean(axis=0, dtype=np.float64)
            centred = batch - mean
            self._add(len(batch), mean, centred.T @ centred)
        return self

    def merge(self, *others: "FeatureStatistics") -> "FeatureStatistics":
        """Add what `others` have seen, and return these statistics."""
        _checks.check_mergeable(others, FeatureStatistics)
        for other in others:
            if other.count:
                self._add(other.count, other.mean, other._scatter)
        return self

    @property
    def covariance(self) -> np.ndarray:
        """The sample covariance, of shape (d, d). NaN with fewer than two samples."""
        return self._scatter / (self.count - 1 if self.count > 1 else np.nan)

    def _add(self, count: int, mean: np.ndarray, scatter: np.ndarray) -> None:
        if not self.count:
            self.count, self.mean, self._scatter = count, mean.copy(), scatter.copy()
            return
        _check_same_width(len(self.mean), len(mean))
        # Chan's update: raw sums of squares would cancel when features lie far from zero.
        total, step = self.count + count, mean - self.mean
        self._scatter += scatter
        self._scatter += np.outer(step, step * (self.count * count / total))
        self.count, self.mean = total, self.mean + step * (count / total)


def fid(features_a: Any, features_b: Any) -> float:
    """Compute the Fréchet distance ‖μa - μb‖² + Tr(Ca + Cb - 2 (Ca Cb)^½). Lower is better.

    Figures compare only at equal sample counts and under the same network weights. A
    `MetricWarning` is issued when a side has no more samples than dimensions.

    Parameters
    ----------
    features_a, features_b : array-like of shape (n, d), FeatureStatistics or mapping
        A mapping has the mean and covariance under "mu" and "sigma", as pytorch-fid saves them.

    Examples
    --------
    >>> round(fid([[0], [1], [2]], [[3], [4], [5]]), 6)
    9.0
    """
    a, b = _gaussian(features_a, "features_a"), _gaussian(features_b, "features_b")
    _check_same_width(len(a.mean), len(b.mean))
    fewest = min(a.samples, b.samples)
    if singular := fewest <= len(a.mean):
        message = (
            f"FID from only {fewest} samples in {len(a.mean)} dimensions is biased upwards. "
            "Compare it only at the same sample count, or use KID, which is unbiased"
        )
        warn_caller(_checks.MetricWarning(message, "fid-few-samples"))
    traces = np.trace(a.covariance) + np.trace(b.covariance)
    cross_term = _trace_of_root(a.covariance, b.covariance, singular)
    return max(float(np.sum((a.mean - b.mean) ** 2) + traces - 2 * cross_term), 0.0)


class _Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    samples: float


def _gaussian(source: Any, what: str) -> _Gaussian:
    if isinstance(source, Mapping):
        if not {"mu", "sigma"} <= set(source):
            raise InputError(f"{what}: expected 'mu' and 'sigma', got {first_few(source)}")
        mean = _checks.as_numbers(source["mu"], f"{what}: mu").astype(float)
        covariance = _checks.as_numbers(source["sigma"], f"{what}: sigma").astype(float)
        if mean.ndim != 1 or covariance.shape != mean.shape * 2:
            raise InputError(
                f"{what}: expected mu of shape (d,) and sigma of shape (d, d), "
                f"got {mean.shape} and {covariance.shape}"
            )
        return _Gaussian(mean, covariance, np.inf)
    if not isinstance(source, FeatureStatistics):
        source = FeatureStatistics().update(_feature_rows(source, what))
    if source.count < 2:
        raise InputError(f"{what}: a covariance needs at least 2 samples, got {source.count}")
    return _Gaussian(source.mean, source.covariance, source.count)


def _trace_of_root(a: np.ndarray, b: np.ndarray, singular: bool) -> float:
    """Compute Tr (A B)^½: the sum of the singular values of FᵀG, where A = FFᵀ and B = GGᵀ."""
    if not singular:
        try:
            product = np.linalg.cholesky(a).T @ np.linalg.cholesky(b)
            return float(np.sqrt(np.linalg.eigvalsh(product @ product.T).clip(0)).sum())
        except np.linalg.LinAlgError:
            pass  # some features are constant or depend on others
    return float(np.linalg.svd(_low_rank_factor(a).T @ _low_rank_factor(b), compute_uv=False).sum())


def _low_rank_factor(covariance: np.ndarray) -> np.ndarray:
    """Drop the directions that hold only rounding error, which a square root would magnify."""
    variances, directions = np.linalg.eigh(covariance)
    real = variances > abs(variances[-1]) * len(variances) * np.finfo(float).eps
    return directions[:, real] * np.sqrt(variances[real])


def mmd(
    features_a: Any,
    features_b: Any,
    *,
    bandwidth: float | None = None,
    kernel: Kernel | None = None,
) -> float:
    """Give the unbiased estimate of the squared maximum mean discrepancy. It can fall below zero.

    Parameters
    ----------
    features_a, features_b : array-like of shapes (n, d) and (m, d)
    bandwidth : float, optional
        h in the Gaussian kernel exp(-‖x - y‖² / 2h²). By default it is the median distance
        between samples; fix it when comparing models.
    kernel : callable, optional
        Replaces the Gaussian kernel. It maps arrays (p, d) and (q, d) to a matrix (p, q).

    Examples
    --------
    >>> round(mmd([[0], [0]], [[9], [9]], bandwidth=1), 6)
    2.0
    """
    a, b = _feature_pair(features_a, features_b)
    if kernel is not None:
        if not callable(kernel):
            raise InputError(f"kernel must be a function of two arrays, not {kernel!r:.60}")
        if bandwidth is not None:
            raise InputError("bandwidth belongs to the default kernel; give it or `kernel`")
        return _squared_mmd(a, b, kernel)
    # Distances ignore a shift, and are computed more accurately near the origin.
    centre = a.mean(axis=0)
    a, b = a - centre, b - centre
    if bandwidth is None:
        bandwidth = _median_distance(a, b)
    bandwidth = positive_number(bandwidth, "bandwidth")
    return _squared_mmd(a, b, partial(_gaussian_kernel, bandwidth=bandwidth))


def kid(
    features_a: Any, features_b: Any, *, subsets: int = 100, subset_size: int = 1000, seed: int = 0
) -> Estimate:
    """Give the Kernel Inception Distance: `mmd` under the kernel (x·y / d + 1)³. Lower is better.

    Parameters
    ----------
    features_a, features_b : array-like of shapes (n, d) and (m, d)
    subsets, subset_size : int
        The figure is a mean over this many random subsets, of up to this many samples a side.
        If both sides fit in one subset, they are scored once, whole.
    seed : int

    Examples
    --------
    >>> kid([[0], [0]], [[1], [1]]).mean
    7.0
    """
    a, b = _feature_pair(features_a, features_b)
    whole_number(subsets, "subsets")
    whole_number(subset_size, "subset_size", 2)
    whole_number(seed, "seed", 0)
    if max(len(a), len(b)) <= subset_size:
        return estimate([_squared_mmd(a, b, _cubic_kernel)])
    random = np.random.default_rng(seed)

    def subset(rows: np.ndarray) -> np.ndarray:
        return random.choice(rows, min(subset_size, len(rows)), replace=False)

    return estimate([_squared_mmd(subset(a), subset(b), _cubic_kernel) for _ in range(subsets)])


def _squared_mmd(a: np.ndarray, b: np.ndarray, kernel: Kernel) -> float:
    return _mean_kernel(a, a, kernel) + _mean_kernel(b, b, kernel) - 2 * _mean_kernel(a, b, kernel)


def _mean_kernel(x: np.ndarray, y: np.ndarray, kernel: Kernel) -> float:
    """Give the mean over pairs of distinct samples, a block at a time so that memory stays flat."""
    within = x is y
    total = 0.0
    for row in range(0, len(x), BLOCK_ROWS):
        for column in range(0, len(y), BLOCK_ROWS):
            left, right = x[row : row + BLOCK_ROWS], y[column : column + BLOCK_ROWS]
            block = _checks.as_numbers(kernel(left, right), "the kernel's result")
            if block.shape != (len(left), len(right)):
                raise InputError(
                    f"the kernel must return shape {len(left), len(right)}, got {block.shape}"
                )
            total += block.sum() - (np.trace(block) if within and row == column else 0)
    return float(total / (len(x) * (len(y) - within)))


def _cubic_kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    base = x @ y.T / x.shape[1] + 1
    return base * base * base


def _gaussian_kernel(x: np.ndarray, y: np.ndarray, bandwidth: float) -> np.ndarray:
    return np.exp(_squared_distances(x, y) / (-2 * bandwidth**2))


def _squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return ((x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * (x @ y.T)).clip(0)


def _median_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Give the median distance among evenly spaced, distinct samples, or 1 if none differ."""
    spaced = [side[:: -(-len(side) // BANDWIDTH_SAMPLES)] for side in (a, b)]
    pooled = np.unique(np.concatenate(spaced), axis=0)
    squared = _squared_distances(pooled, pooled)[np.triu_indices(len(pooled), 1)]
    return float(np.median(np.sqrt(squared))) if len(squared) else 1.0


def _feature_pair(features_a: Any, features_b: Any) -> tuple[np.ndarray, np.ndarray]:
    # Copies, so that the two sides are never one object, whose diagonal would be left out.
    a = _feature_rows(features_a, "features_a").astype(np.float64)
    b = _feature_rows(features_b, "features_b").astype(np.float64)
    _check_same_width(a.shape[1], b.shape[1])
    return a, b


def _feature_rows(features: Any, what: str, *, at_least: int = 2) -> np.ndarray:
    rows = _checks.as_numbers(features, what)
    if rows.ndim > 2 and set(rows.shape[2:]) == {1}:  # as a global pooling layer leaves them
        rows = rows.reshape(rows.shape[:2])
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise InputError(f"{what}: expected shape (samples, dimensions), got {rows.shape}")
    if len(rows) < at_least:
        raise InputError(f"{what}: needs at least {at_least} samples, got {len(rows)}")
    return rows


def _check_same_width(first: int, second: int) -> None:
    if first != second:
        raise InputError(
            f"features have {first} dimensions on one side and {second} on the other; take both "
            "from the same layer, with a row per sample"
        )
