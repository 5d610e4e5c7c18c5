import itertools

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from detmap import InputError, rates


def random_ranking(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 40)
    return rng.integers(-4, 8, size) / 7, rng.random(size) < rng.random()


@pytest.mark.parametrize("seed", range(30))
def test_sweep_equals_counting_at_each_threshold(seed):
    scores, hits = random_ranking(seed)
    positives = hits.sum() + 3
    sweep = rates.sweep(scores, hits, positives)
    assert sweep.thresholds.tolist() == sorted(set(scores), reverse=True)
    assert sweep.tp.tolist() == [hits[scores >= cut].sum() for cut in sweep.thresholds]
    assert sweep.fp.tolist() == [(~hits)[scores >= cut].sum() for cut in sweep.thresholds]
    np.testing.assert_array_equal(sweep.recall, sweep.tp / positives)
    np.testing.assert_allclose(sweep.f_beta(2), rates.f_beta(sweep.precision, sweep.recall, 2))


def test_an_empty_sweep_has_no_rows_and_no_break_even():
    sweep = rates.sweep(np.empty(0), np.empty(0, bool), 4)
    assert len(sweep) == len(sweep.precision) == 0
    assert sweep.break_even_row() is None
    assert np.isnan(sweep.break_even())


def test_recall_is_undefined_without_positives():
    assert np.isnan(rates.sweep(np.array([0.5]), np.array([False])).recall).all()


def test_break_even_passes_over_a_leading_miss():
    sweep = rates.sweep(np.array([0.9, 0.8, 0.7, 0.6]), np.array([False, True, True, False]))
    assert sweep.break_even_row() == 1
    assert sweep.break_even() == 0.5


def test_break_even_inside_a_tie_is_the_mean_over_its_orders():
    tied = [True, True, False, False, False]
    found = [1 + sum(order[:2]) for order in itertools.permutations(tied)]
    sweep = rates.sweep(np.array([0.9] + [0.5] * 5), np.array([True, *tied]))
    assert sweep.break_even() == pytest.approx(np.mean(found) / 3)


def test_f_beta_weighs_recall_by_beta():
    assert rates.f_beta(0.8, 0.9) == pytest.approx(rates.f_beta(0.9, 0.8))
    assert rates.f_beta(0.8, 0.9, 2) > rates.f_beta(0.9, 0.8, 2)
    assert rates.f_beta(0.8, 0.9, 0.5) < rates.f_beta(0.9, 0.8, 0.5)
    assert rates.f_beta(0, 0) == rates.f_beta_of_counts(0, 0, 3) == 0
    assert np.isnan(rates.f_beta_of_counts(0, 0, 0))
    with pytest.raises(InputError, match="beta"):
        rates.f_beta(0.5, 0.5, 0)


def test_encloses_equals_comparing_every_pair_of_points():
    sweeps = [rates.sweep(*random_ranking(seed), 40) for seed in range(25)]
    verdicts = set()
    for outer, inner in itertools.product(sweeps, repeat=2):
        expected = all(
            ((outer.recall >= recall) & (outer.precision >= precision)).any()
            for recall, precision in zip(inner.recall, inner.precision, strict=True)
        )
        verdict = rates.encloses((outer.recall, outer.precision), (inner.recall, inner.precision))
        assert verdict == expected
        verdicts.add(verdict)
    assert verdicts == {True, False}


def test_count_pairs_does_not_overflow_narrow_integers():
    actual, predicted = np.random.default_rng(0).integers(0, 100, (2, 500), dtype=np.uint8)
    expected = confusion_matrix(actual, predicted, labels=range(100))
    np.testing.assert_array_equal(rates.count_pairs(actual, predicted, 100), expected)
