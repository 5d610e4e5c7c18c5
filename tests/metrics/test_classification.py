import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk

from detmap import InputError, metrics

AVERAGES = [None, "macro", "micro", "weighted"]


def binary(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.random(200) < rng.random()]
    return labels, np.round(rng.normal(labels), seed % 3)


def multiclass(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 200, p=[0.5, 0.3, 0.1, 0.1])
    return labels, np.round(rng.normal(np.eye(4)[labels]), 1)


@pytest.mark.parametrize("seed", range(12))
def test_binary_curves_and_areas_agree_with_scikit_learn(seed):
    labels, scores = binary(seed)
    roc = sk.roc_curve(labels, scores, drop_intermediate=False)
    assert_array_equal(metrics.roc_curve(labels, scores), roc)
    precision, recall, thresholds = sk.precision_recall_curve(labels, scores)
    expected = precision[-2::-1], recall[-2::-1], thresholds[::-1]
    assert_array_equal(metrics.pr_curve(labels, scores), expected)
    assert_allclose(metrics.roc_auc(labels, scores), sk.roc_auc_score(labels, scores), 1e-13)
    ap = sk.average_precision_score(labels, scores)
    assert_allclose(metrics.average_precision(labels, scores), ap, 1e-13)


@pytest.mark.parametrize("seed", range(6))
def test_auc_is_exactly_the_chance_that_a_positive_outranks_a_negative(seed):
    labels, scores = binary(seed)
    gaps = scores[labels == 1, None] - scores[labels == 0]
    assert metrics.roc_auc(labels, scores) == ((gaps > 0) + (gaps == 0) / 2).mean()


@pytest.mark.parametrize("average", AVERAGES)
def test_multiclass_areas_agree_with_scikit_learn(average):
    labels, scores = multiclass(0)
    one_hot = np.eye(4)[labels]
    for ours, theirs in [
        (metrics.roc_auc, sk.roc_auc_score),
        (metrics.average_precision, sk.average_precision_score),
    ]:
        expected = theirs(one_hot, scores, average=average)
        assert_allclose(ours(labels, scores, average=average), expected)
        assert_allclose(ours(one_hot, scores, average=average), expected)
        names = np.array(list("dbca"))
        assert_allclose(ours(names[labels], scores, classes=names, average=average), expected)


def test_every_spelling_of_binary_labels_gives_one_figure():
    labels, scores = binary(1)
    expected = metrics.roc_auc(labels, scores)
    for spelled in (labels == 1, labels * 2 - 1, labels.astype(float), labels[:, None]):
        assert metrics.roc_auc(spelled, scores[:, None]) == expected
    names = pd.Series(np.where(labels, "ill", "well"))
    assert metrics.roc_auc(names, scores.tolist(), positive="ill") == expected
    assert metrics.roc_auc(names, scores, classes=["well", "ill"]) == expected
    assert metrics.roc_auc(labels, np.c_[-scores, scores], positive=1) == expected


def test_break_even_is_precision_among_as_many_as_there_are_positives():
    labels, _ = binary(0)
    scores = np.random.default_rng(0).normal(labels)
    assert metrics.break_even(labels, scores) == labels[np.argsort(-scores)][: labels.sum()].mean()


def test_crossing_curves_enclose_neither_the_other():
    early = metrics.pr_curve([1, 0, 0, 1], [4, 3, 2, 1])
    late = metrics.pr_curve([0, 1, 1, 0], [4, 3, 2, 1])
    perfect = metrics.pr_curve([1, 1, 0, 0], [4, 3, 2, 1])
    assert not metrics.encloses(early, late) and not metrics.encloses(late, early)
    assert metrics.encloses(perfect, early) and metrics.encloses(perfect, late)


def test_undefined_figures_are_nan():
    assert np.isnan(metrics.average_precision([0, 0], [0.1, 0.2]))
    scores = [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1]]
    assert_array_equal(metrics.roc_auc([0, 1], scores, average=None), [1, 1, np.nan])
    assert metrics.roc_auc([0, 1], scores) == 1
    empty = metrics.ConfusionMatrix()
    assert np.isnan([empty.update([], []), empty.accuracy(), empty.precision("macro")]).all()


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("seed", range(3))
def test_rates_agree_with_scikit_learn(seed, average):
    labels, scores = multiclass(seed)
    scores[:, 3] -= 9 * seed  # a class that is never predicted
    predicted = scores.argmax(axis=1)
    confusion = metrics.ConfusionMatrix()
    assert confusion.update(labels, scores) == sk.accuracy_score(labels, predicted)
    assert_array_equal(confusion.matrix, sk.confusion_matrix(labels, predicted))
    tn, fp, fn, tp = sk.multilabel_confusion_matrix(labels, predicted).reshape(-1, 4).T
    assert_array_equal([confusion.tn, confusion.fp, confusion.fn, confusion.tp], [tn, fp, fn, tp])

    expected = sk.precision_recall_fscore_support(
        labels, predicted, beta=2, average=average, zero_division=np.nan
    )
    assert_allclose(confusion.precision(average), expected[0])
    assert_allclose(confusion.recall(average), expected[1])
    assert_allclose(confusion.f_beta(average, beta=2), expected[2])
    specificity = tn / (tn + fp)
    if average:
        weights = {"macro": None, "micro": tn + fp, "weighted": tp + fn}[average]
        specificity = np.average(specificity, weights=weights)
    assert_allclose(confusion.specificity(average), specificity)
    assert_allclose(confusion.fpr(average), 1 - specificity)


@pytest.mark.parametrize("names", [["owl", "cat", "emu", "dog"], [70, -3, 2**40, 5]])
def test_batches_and_merges_equal_one_pass_as_classes_appear(names):
    labels, scores = multiclass(1)
    labels, predicted = np.array(names)[labels], np.array(names)[scores.argmax(axis=1)]
    first, second = metrics.ConfusionMatrix(), metrics.ConfusionMatrix()
    second.update(labels[:1], predicted[:1])
    for start in range(1, len(labels), 2):
        first.update(labels[start : start + 2], predicted[start : start + 2])
    merged = second.merge(pickle.loads(pickle.dumps(first)))
    assert merged.classes == sorted(names)
    assert_array_equal(merged.matrix, sk.confusion_matrix(labels, predicted))
    merged.reset()
    assert merged.matrix.size == 0


def test_single_scores_are_cut_at_the_threshold():
    assert metrics.ConfusionMatrix().update([1, 0, 1], [0.5, 0.49, 0.2]) == 2 / 3
    assert metrics.ConfusionMatrix().update([1, -1], [0.7, 0.1]) == 1
    assert metrics.ConfusionMatrix(["no", "yes"], threshold=0).update(["yes", "no"], [3, -2]) == 1


def test_a_refused_batch_changes_nothing():
    confusion = metrics.ConfusionMatrix()
    confusion.update([0, 1], [0, 1])
    with pytest.raises(InputError, match="found 7 at index 1"):
        confusion.update([0, 7], np.eye(3)[:2])
    assert confusion.matrix.tolist() == [[1, 0], [0, 1]]


def test_the_matrix_prints_with_per_class_and_overall_accuracy():
    confusion = metrics.ConfusionMatrix(["cat", "dog", "emu"])
    confusion.update([0, 1, 1, 1], [0, 1, 0, 1])
    lines = [line.split() for line in str(confusion).splitlines()]
    assert ["dog", "1", "2", "0", "3", "66.7%"] in lines
    assert ["emu", "0", "0", "0", "0", "-"] in lines
    assert "75.0% (3 of 4)" in str(confusion)


def test_plots_show_the_figures(tmp_path):
    labels, scores = binary(1)
    metrics.roc_curve(labels, scores).plot(tmp_path / "roc.svg")
    assert f"AUC {metrics.roc_auc(labels, scores):.3f}" in (tmp_path / "roc.svg").read_text()
    metrics.plot_curves({"A": metrics.pr_curve(labels, scores)}, tmp_path / "pr.svg")
    ap = metrics.average_precision(labels, scores)
    assert f"A (AP {ap:.3f})" in (tmp_path / "pr.svg").read_text()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.roc_auc([1, 1], [0.2, 0.3]), "single class"),
        (lambda: metrics.roc_auc([0, 1], [0.2, np.nan]), "NaN at index 1"),
        (lambda: metrics.roc_auc([0, None], [0.2, 0.3]), "NaN at index 1"),
        (lambda: metrics.roc_auc([0, 1, 1], [0.2, 0.3]), "3 labels but 2 scores"),
        (lambda: metrics.roc_auc([0.2, 0.3], [0, 1]), "Labels come first"),
        (lambda: metrics.roc_auc([1, 2], [0.2, 0.3]), "positive"),
        (lambda: metrics.roc_auc([-1, 0, 1], [1, 2, 3]), "positive"),
        (lambda: metrics.roc_auc(["a", "b"], [1, 2], positive="c"), "'a', 'b'"),
        (lambda: metrics.roc_auc(["a", "b"], np.eye(2)), "classes"),
        (lambda: metrics.roc_auc([0, 1], [[1, 2], [3]]), "regular array"),
        (lambda: metrics.roc_auc([0, 1], np.eye(2), average="mean"), "average must be"),
        (lambda: metrics.roc_auc([], []), "empty"),
        (lambda: metrics.pr_curve([0, 1, 2], np.eye(3)), "one class"),
        (lambda: metrics.f_beta(80, 90), "between 0 and 1"),
        (lambda: metrics.ConfusionMatrix().update([0, 1], [-1.5, 2.5]), "threshold"),
        (lambda: metrics.ConfusionMatrix().update([0, 1], [np.nan, 1]), "NaN"),
        (lambda: metrics.ConfusionMatrix().update(["a", "b"], [0, 1]), "names and others numbers"),
        (lambda: metrics.ConfusionMatrix(["a", "b"]).update([0], [[1, 2, 3]]), "each of 2"),
        (lambda: metrics.ConfusionMatrix(["a", "a"]), "once"),
        (lambda: metrics.ConfusionMatrix().update(*[np.arange(10_001)] * 2), "limit"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
