import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from scipy.stats import entropy

from detmap import InputError, metrics
from detmap.metrics import language


@pytest.fixture
def text():
    rng = np.random.default_rng(0)
    logits, targets = 1000 + 3 * rng.normal(size=(4, 9, 20)), rng.integers(0, 20, (4, 9))
    log_p = np.take_along_axis(log_softmax(logits, -1), targets[..., None], -1)[..., 0]
    return logits, targets, log_p, np.arange(9) < np.array([[9], [2], [0], [5]])


def test_a_distribution_has_two_to_the_power_of_its_entropy():
    p = np.random.default_rng(0).dirichlet(np.ones(6), 4)
    assert_allclose(metrics.perplexity(p), 2 ** entropy(p, base=2, axis=1))
    assert metrics.perplexity([1, 0]) == 1


def test_padding_is_ignored_however_it_is_marked(text, monkeypatch):
    monkeypatch.setattr(language, "BLOCK_LOGITS", 64)
    logits, targets, log_p, mask = text
    expected = np.exp(-log_p[mask].mean())
    logits[~mask] = log_p[~mask] = np.nan
    assert_allclose(metrics.model_perplexity(logits, targets, mask=mask), expected)
    assert_allclose(metrics.model_perplexity(logits, np.where(mask, targets, -100)), expected)
    assert_allclose(metrics.model_perplexity(log_p, mask=mask * 1), expected)


def test_batches_weigh_by_their_tokens(text):
    logits, targets, log_p, mask = text
    meters = metrics.Perplexity(), metrics.Perplexity()
    for row in range(4):
        meters[row % 2].update(logits[row], targets[row], mask=mask[row])
    merged = meters[0].merge(meters[1])
    assert merged.tokens == mask.sum()
    assert_allclose(merged.compute(), np.exp(-log_p[mask].mean()))
    merged.reset()
    assert np.isnan(merged.compute())


def test_shift_scores_the_next_token_with_padding_on_either_side(text):
    logits, targets = text[0][0], text[1][0]
    expected = metrics.model_perplexity(logits[2:6], targets[3:7])
    mask = [0, 0, 1, 1, 1, 1, 1, 0, 0]
    assert metrics.model_perplexity(logits, targets, mask=mask, shift=True) == expected


def test_an_impossible_token_is_infinitely_perplexing():
    assert metrics.model_perplexity([[0, -np.inf]], [0]) == 1
    assert metrics.model_perplexity([[0, -np.inf]], [1]) == np.inf


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.perplexity([0.5, 0.3]), "sum to 1"),
        (lambda: metrics.model_perplexity([0.5, 0.3]), "above 0"),
        (lambda: metrics.model_perplexity([-1, np.nan]), "NaN at index 1"),
        (lambda: metrics.model_perplexity([[0, np.nan]], [0]), "NaN"),
        (lambda: metrics.model_perplexity(np.eye(2), [0, -1]), "ignore_index"),
        (lambda: metrics.model_perplexity(np.eye(2), [0, 1, 1]), r"got \(2, 2\) and \(3,\)"),
        (lambda: metrics.model_perplexity(np.eye(2), [0, 1], mask=[1]), "mask"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
