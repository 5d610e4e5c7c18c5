"""The column kernels and the sort, against NumPy."""

import numpy as np
import pytest

import detmap
from detmap.data.columns import Ragged, concatenate, group_by, number_distinct, renumber
from detmap.native import use_threads

RNG = np.random.default_rng(0)
SCORES = {
    "uniform": RNG.random(5000),
    "few values": RNG.integers(0, 4, 5000) / 4,
    "all equal": np.ones(5000),
    "ascending": np.arange(5000.0),
    "both zeros": RNG.choice([0.0, -0.0, 5e-324, -5e-324], 5000),
    "any sign and scale": RNG.choice([-1, 1], 5000) * 10.0 ** RNG.uniform(-307, 308, 5000),
    "nested clusters": 1 + RNG.integers(0, 3, 5000) * 2.0 ** -RNG.integers(1, 53, 5000),
}


@pytest.mark.parametrize("kind", SCORES)
def test_ranking_is_a_stable_descending_sort(kind):
    scores = SCORES[kind]
    gt = [{"boxes": [[0, 0, 1, 1]], "labels": [0]}] * 2
    dt = [
        {"boxes": np.ones((2500, 4)), "labels": np.zeros(2500), "scores": half}
        for half in np.split(scores, 2)
    ]
    rows = detmap.evaluate(gt, dt)._evaluation.scoring.ranking.ranked.rows
    np.testing.assert_array_equal(rows, np.argsort(-scores, kind="stable"))


@pytest.mark.parametrize("threads", [1, 3])
def test_group_by_is_a_stable_sort_without_negative_keys(threads):
    keys = RNG.integers(-1, 50, 200_000).astype(np.int32)
    with use_threads(threads):
        rows, starts = group_by(keys, 52)
    np.testing.assert_array_equal(rows, np.argsort(keys, kind="stable")[np.sum(keys < 0) :])
    np.testing.assert_array_equal(np.diff(starts), np.bincount(keys[keys >= 0], minlength=52))


@pytest.mark.parametrize(("as_text", "threads"), [(False, 1), (False, 3), (True, 3)])
def test_distinct_values_are_numbered_by_first_appearance(as_text, threads):
    values = (RNG.integers(-20_000, 20_000, 100_000) << 40).tolist()
    texts = Ragged.from_rows([str(each).encode() for each in values], np.uint8)
    with use_threads(threads):
        codes, first_rows = number_distinct(texts if as_text else np.array(values))
    number = {value: code for code, value in enumerate(dict.fromkeys(values))}
    assert codes.tolist() == [number[each] for each in values]
    assert [values[row] for row in first_rows] == list(number)


def test_ragged_rows_can_be_taken_and_joined():
    rows = [RNG.random((length, 2)) for length in (3, 0, 1, 5)]
    ragged = Ragged.from_rows(rows, np.float64)
    joined = concatenate([ragged.take(np.array([3, 1, 3])), ragged])
    assert [joined[row].tolist() for row in range(len(joined))] == [
        rows[index].tolist() for index in (3, 1, 3, 0, 1, 2, 3)
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_renumbering_is_indexing_that_stays_in_its_table(threads):
    rng = np.random.default_rng(0)
    table, codes = rng.permutation(50), rng.integers(-2, 52, 200_000)
    expected = np.append(table, [-1] * 4)[codes]
    with use_threads(threads):
        np.testing.assert_array_equal(renumber(codes, table), expected)
