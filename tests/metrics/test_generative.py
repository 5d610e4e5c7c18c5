import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.linalg import sqrtm
from scipy.spatial.distance import pdist
from scipy.stats import entropy
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from detmap import InputError, metrics
from detmap.metrics import distances


def probabilities(seed, samples=60):
    return np.random.default_rng(seed).dirichlet(np.full(5, 0.4), samples)


def features(seed, samples=90, dimensions=12):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(dimensions, dimensions))
    return rng.normal(size=(samples, dimensions)) @ mixing + rng.normal(size=dimensions)


def test_the_inception_score_and_its_relatives_follow_their_definitions():
    p, real = probabilities(0), probabilities(1)
    splits = [np.exp(entropy(s, s.mean(axis=0), axis=1).mean()) for s in np.split(p, 4)]
    assert_allclose(metrics.inception_score(p, 4, seed=None), [np.mean(splits), np.std(splits)])

    marginal, prior = p.mean(axis=0), real.mean(axis=0)
    mode = np.exp(entropy(p, marginal, axis=1).mean() - entropy(marginal, prior))
    assert_allclose([metrics.mode_score(p, real), metrics.mode_score(p, prior)], mode)
    am = entropy(prior, marginal) + entropy(p, axis=1).mean()
    assert_allclose(metrics.am_score(p, real), am)
    assert_allclose(metrics.am_score(p), metrics.am_score(p, [0.2] * 5))

    def over_pairs(rows):
        return np.exp(entropy(rows[:, None], rows[None], axis=2).mean())

    by_class = [over_pairs(p[p.argmax(axis=1) == label]) for label in range(5)]
    assert_allclose(metrics.modified_inception_score(p), np.mean(by_class))
    assert_allclose(metrics.modified_inception_score(p, per_class=False), over_pairs(p))


def test_zero_probabilities_are_allowed():
    assert metrics.inception_score(np.eye(5)[:4], 1).mean == pytest.approx(4)
    assert metrics.modified_inception_score(np.eye(5)[:4]) == 1


@pytest.mark.parametrize("seed", range(5))
def test_fid_agrees_with_scipys_square_root(seed):
    a, b = features(seed), features(seed + 10, samples=70)
    ca, cb = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(ca + cb - 2 * sqrtm(ca @ cb).real)
    assert_allclose(metrics.fid(a, b), expected, 1e-9)
    assert_allclose(metrics.fid({"mu": a.mean(0), "sigma": ca}, b[..., None, None]), expected, 1e-9)
    # A feature that never fires makes both covariances singular, and changes nothing.
    assert_allclose(metrics.fid(np.c_[a, 0 * a[:, 0]], np.c_[b, 0 * b[:, 0]]), expected, 1e-9)


def test_fid_is_exact_and_warns_with_fewer_samples_than_dimensions():
    a, b = features(0, 10, 200), features(1, 15, 200)
    x, y = ((side - side.mean(0)) / np.sqrt(len(side) - 1) for side in (a, b))
    spread = np.sum(x**2) + np.sum(y**2) - 2 * np.linalg.norm(x @ y.T, "nuc")
    with pytest.warns(metrics.MetricWarning, match="biased"):
        assert_allclose(metrics.fid(a, b), np.sum((a.mean(0) - b.mean(0)) ** 2) + spread, 1e-12)
        assert 0 <= metrics.fid(a, a) < 1e-8
        assert metrics.fid(np.zeros((2, 5)), np.ones((2, 5))) == 5


def test_statistics_in_batches_equal_one_pass_far_from_zero():
    a = features(0) + 1e7
    first, second = metrics.FeatureStatistics(), metrics.FeatureStatistics()
    for batch in np.split(a[:50], [0, 1, 8]):
        first.update(batch)
    first.merge(second.update(a[50:]))
    assert first.count == len(a) and second.count == 40
    assert_allclose(first.covariance, np.cov(a.T), atol=1e-7)
    assert_allclose(metrics.fid(first, a + 1), a.shape[1], 1e-6)


def slow_mmd(a, b, kernel):
    within = [kernel(side, side)[~np.eye(len(side), dtype=bool)].mean() for side in (a, b)]
    return sum(within) - 2 * kernel(a, b).mean()


def test_mmd_and_kid_agree_with_whole_kernel_matrices(monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_ROWS", 32)
    a, b = features(0), features(1, samples=70)
    gamma = 0.5 / np.median(pdist(np.r_[a, b])) ** 2
    assert_allclose(metrics.mmd(a, b), slow_mmd(a, b, lambda x, y: rbf_kernel(x, y, gamma)))
    assert_allclose(metrics.kid(a, b).mean, slow_mmd(a, b, polynomial_kernel))
    assert_allclose(metrics.mmd(a, a, kernel=polynomial_kernel), slow_mmd(a, a, polynomial_kernel))


def test_kid_over_subsets_is_seeded_and_centred_on_the_whole():
    a, b = features(0), features(1)
    estimate = metrics.kid(a, b, subset_size=40)
    assert (
        estimate == metrics.kid(a, b, subset_size=40) != metrics.kid(a, b, subset_size=40, seed=1)
    )
    assert abs(estimate.mean - metrics.kid(a, b).mean) < 3 * estimate.std / np.sqrt(100)


def test_a_callable_makes_features_from_every_kind_of_image(tmp_path):
    (tmp_path / "inner").mkdir()
    Image.new("RGBA", (5, 4), (10, 20, 30, 255)).save(tmp_path / "a.png")
    Image.new("L", (9, 9), 50).save(tmp_path / "b.BMP")
    Image.fromarray(np.full((3, 3), 70 * 257, np.uint16)).save(tmp_path / "inner/c.png")
    (tmp_path / "._a.png").write_text("left by macOS")

    def colour(images):
        return [image.getpixel((0, 0)) for image in images]

    found = metrics.image_features(tmp_path, colour, batch_size=2)
    assert found.features.tolist() == [[10, 20, 30], [50, 50, 50], [70, 70, 70]]
    assert (found.network, found.probabilities) == ("colour", None)
    with pytest.raises(InputError, match="for 3 images"):
        metrics.image_features(tmp_path, lambda images: [[1, 2]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.inception_score([[0.5, 0.5], [0.5, 0.4]], 1), "0.9 at index 1.*sum to 1"),
        (lambda: metrics.inception_score([[2, -1]], 1), "logits"),
        (lambda: metrics.inception_score([0.5, 0.5], 1), "samples, classes"),
        (lambda: metrics.inception_score(np.eye(3)), "3 samples cannot make 10 splits"),
        (lambda: metrics.mode_score(np.eye(3), [0.5, 0.5]), "3 classes but reference has 2"),
        (lambda: metrics.fid(np.eye(3), np.eye(4)), "3 dimensions on one side and 4"),
        (lambda: metrics.fid([[1, 2]], np.eye(2)), "at least 2 samples"),
        (lambda: metrics.fid(np.eye(2), [[1, 2], [3, np.inf]]), r"features_b.*\[1, 1\]"),
        (lambda: metrics.fid(*[np.zeros((2, 20_000))] * 2), "limit"),
        (lambda: metrics.mmd(np.eye(2), np.eye(2), bandwidth=0), "bandwidth"),
        (lambda: metrics.kid(np.eye(2), np.eye(2), subset_size=1), "subset_size"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_rows_grouped_by_class_are_shuffled_for_the_inception_score():
    grouped = np.eye(10).repeat(500, axis=0)
    assert metrics.inception_score(grouped, seed=None).mean == pytest.approx(1)
    assert 9.8 < metrics.inception_score(grouped).mean <= 10
