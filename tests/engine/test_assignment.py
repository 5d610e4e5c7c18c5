"""The assignment kernel against SciPy, down to which of equal optima it finds."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from detmap.engine.assignment import SparseMatrix, best_assignment

WEIGHTS = {
    "distinct": lambda rng, shape: rng.random(shape),
    "ones": lambda rng, shape: np.ones(shape),
    "few values": lambda rng, shape: rng.integers(1, 4, shape) / 4,
    "tied but for rounding": lambda rng, shape: rng.integers(1, 8, shape) / 10,
    "with a bonus": lambda rng, shape: (
        rng.integers(5, 10, shape) / 9 + 1000 * (rng.random(shape) < 0.1)
    ),
    "of every size": lambda rng, shape: 10.0 ** rng.integers(-18, 1, shape),
}


def matrices(kind, count):
    rng = np.random.default_rng(len(kind))
    for _ in range(count):
        shape = rng.integers(1, rng.choice([5, 12, 40]), 2)
        yield WEIGHTS[kind](rng, shape) * (rng.random(shape) < rng.choice([0.04, 0.15, 0.5, 1]))


def assigned(weights, as_scipy):
    listed = np.argwhere((weights > 0) | (np.arange(weights.shape[1]) % 3 == 0))  # some zeros too
    row, column = np.random.default_rng(0).permutation(listed).T.astype(np.int32, order="C")
    matrix = SparseMatrix(row, column, weights[row, column])
    chosen, pairs = best_assignment(matrix, *weights.shape, as_scipy), np.zeros(weights.shape, bool)
    pairs[row[chosen], column[chosen]] = True
    return pairs


def by_scipy(weights):
    pairs = np.zeros(weights.shape, bool)
    pairs[linear_sum_assignment(-weights)] = True
    return pairs & (weights > 0)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_pairs_are_scipys(kind):
    for weights in matrices(kind, 500):
        np.testing.assert_array_equal(assigned(weights, as_scipy=True), by_scipy(weights))


@pytest.mark.parametrize("kind", ["distinct", "ones", "few values"])
def test_with_ties_left_open_the_total_is_the_greatest(kind):
    for weights in matrices(kind, 300):
        pairs = assigned(weights, as_scipy=False)
        assert max(pairs.sum(axis=0).max(), pairs.sum(axis=1).max()) <= 1
        assert weights[pairs].sum() == pytest.approx(weights[by_scipy(weights)].sum(), abs=1e-12)
