"""The confusion matrix of a classifier, and the rates that follow from it."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap.display import Presentable, Section, TextTable, charts
from detmap.metrics import _checks
from detmap.metrics._checks import Average, as_classes, check_average, class_indices, class_mean
from detmap.rates import count_pairs, f_beta_of_counts, ratio
from detmap.run import option
from detmap.utils import InputError, first_few, positive_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CLASSES = 10_000  # 800 MB of counts
MAX_PRINTED_COLUMNS = 30


class ConfusionMatrix(Presentable):
    """Counts of actual against predicted classes, fed batch by batch.

    Each rate takes `average`: None for an array with one figure per class, against the rest, or
    "macro", "micro" or "weighted" for a mean. Means leave out the classes whose figure is NaN.

    Parameters
    ----------
    classes : iterable of str or int, optional
        The classes in the order of the score columns. By default they are learnt from the
        batches, and sorted.
    threshold : float, optional
        For one score per sample: the lowest that predicts the second of two classes. By default
        such scores must be probabilities, and are cut at 0.5.

    Attributes
    ----------
    classes : list
    matrix : ndarray of shape (k, k)
        A row per actual class and a column per predicted class.

    Examples
    --------
    >>> confusion = ConfusionMatrix(["cat", "dog"])
    >>> confusion.update([0, 1, 1, 1], [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.3, 0.7]])
    0.75
    >>> confusion.matrix.tolist(), confusion.precision("macro")
    ([[1, 0], [1, 2]], 0.75)
    """

    def __init__(
        self, classes: Iterable[Any] | None = None, *, threshold: float | None = None
    ) -> None:
        if threshold is not None and (
            not _checks.is_number(threshold) or np.isnan(float(threshold))
        ):
            raise InputError(f"threshold must be a number, not {threshold!r}")
        self._given = None if classes is None else as_classes(classes)
        self._threshold = None if threshold is None else float(threshold)
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self.classes: list[Any] = list(self._given or [])
        self.matrix = _empty_matrix(len(self.classes))

    def update(self, labels: Any, scores_or_predictions: Any) -> float:
        """Count a batch and return its accuracy. A batch that is refused changes nothing.

        Parameters
        ----------
        labels : array-like of shape (n,), or one-hot (n, k)
        scores_or_predictions : array-like of shape (n, k) or (n,)
            Scores per class, of which the argmax is taken; predicted classes; or, with two
            classes, the score of the second.
        """
        actual = _checks.as_labels(labels)
        outputs = _checks.without_unit_column(
            _checks.as_values(scores_or_predictions, "predictions")
        )
        if outputs.ndim not in (1, 2):
            raise InputError(
                f"predictions: expected classes of shape (n,) or scores of shape (n, classes), "
                f"got shape {outputs.shape}"
            )
        _checks.check_same_length(actual, outputs, "predictions")
        if len(actual) == 0:
            return np.nan
        if self._threshold is not None or holds_scores(outputs):
            classes, predicted = self._decide(actual, outputs)
            actual = class_indices(actual, classes, "labels")
        else:
            predicted = _checks.as_labels(outputs, "predictions")
            classes = self._given or _classes_among(actual, predicted)
            actual = class_indices(actual, classes, "labels")
            predicted = class_indices(predicted, classes, "predictions")
        rows = self._make_room(classes)
        # Counting among the classes present keeps a small batch cheap when there are thousands.
        present, pairs = np.unique(np.concatenate([actual, predicted]), return_inverse=True)
        counts = count_pairs(pairs[: len(actual)], pairs[len(actual) :], len(present))
        self.matrix[np.ix_(rows[present], rows[present])] += counts
        return ratio(np.trace(counts), len(actual))

    def merge(self, *others: "ConfusionMatrix") -> "ConfusionMatrix":
        """Add the counts of `others`, matching classes by value, and return this matrix."""
        _checks.check_mergeable(others, ConfusionMatrix)
        for other in others:
            if other.classes:
                rows = self._make_room(other.classes)
                self.matrix[np.ix_(rows, rows)] += other.matrix
        return self

    def _decide(self, labels: np.ndarray, outputs: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """The classes that scores stand for, and the index of the one that each sample picks."""
        scores = _checks.as_numbers(outputs, "scores", allow_infinite=True)
        if scores.ndim == 2:
            classes = self._given or list(range(scores.shape[1]))
            if not 0 < scores.shape[1] == len(classes):
                raise InputError(
                    f"scores: expected a column for each of {len(classes)} classes, "
                    f"got shape {scores.shape}"
                )
            return classes, scores.argmax(axis=1)
        signed = -1 in self.classes or (labels == -1).any()
        classes = self._given or [-1 if signed else 0, 1]
        if len(classes) != 2:
            raise InputError(
                f"one score per sample suits two classes, not {len(classes)}; give a column of "
                "scores per class, or predicted classes"
            )
        if self._threshold is None and (outside := (scores < 0) | (scores > 1)).any():
            remedy = (
                f"scores that are not probabilities need {option('threshold')}, such as 0 for "
                "logits"
            )
            _checks.raise_invalid(scores, outside, "scores", remedy)
        return classes, scores >= (0.5 if self._threshold is None else self._threshold)

    def _make_room(self, classes: list[Any]) -> np.ndarray:
        """Grow the matrix to hold `classes`, and return their rows."""
        if classes == self.classes:
            return np.arange(len(classes))
        if self._given is None:
            seen = [np.array(side) for side in (self.classes, classes) if side]
            if (united := _classes_among(*seen)) != self.classes:
                matrix = _empty_matrix(len(united))
                old_rows = np.searchsorted(united, self.classes)
                matrix[np.ix_(old_rows, old_rows)] = self.matrix
                self.classes, self.matrix = united, matrix
        return class_indices(np.array(classes), self.classes, "classes")

    @property
    def tp(self) -> np.ndarray:
        """Per class: its samples that were predicted as it."""
        return self.matrix.diagonal().copy()

    @property
    def fp(self) -> np.ndarray:
        """Per class: other samples that were predicted as it."""
        return self.matrix.sum(axis=0) - self.tp

    @property
    def fn(self) -> np.ndarray:
        """Per class: its samples that were predicted as another."""
        return self.matrix.sum(axis=1) - self.tp

    @property
    def tn(self) -> np.ndarray:
        """Per class: other samples that were not predicted as it."""
        return self.matrix.sum() - self.tp - self.fp - self.fn

    def accuracy(self) -> float:
        """Give the share of all samples that were predicted rightly."""
        return ratio(self.tp.sum(), self.matrix.sum())

    def precision(self, average: Average = None) -> Any:
        """Compute TP / (TP + FP)."""
        return self._rate(lambda tp, fp, fn, tn: ratio(tp, tp + fp), average)

    def recall(self, average: Average = None) -> Any:
        """Compute TP / (TP + FN), also called sensitivity, TPR or per-class accuracy."""
        return self._rate(lambda tp, fp, fn, tn: ratio(tp, tp + fn), average)

    def specificity(self, average: Average = None) -> Any:
        """Compute TN / (TN + FP), also called TNR."""
        return self._rate(lambda tp, fp, fn, tn: ratio(tn, tn + fp), average)

    def fpr(self, average: Average = None) -> Any:
        """Compute FP / (FP + TN), the false positive rate."""
        return self._rate(lambda tp, fp, fn, tn: ratio(fp, fp + tn), average)

    def f_beta(self, average: Average = None, *, beta: float = 1.0) -> Any:
        """Compute (1 + β²) TP / ((1 + β²) TP + β² FN + FP)."""
        beta = positive_number(beta, "beta")
        return self._rate(lambda tp, fp, fn, tn: f_beta_of_counts(tp, fp, fn, beta), average)

    def _rate(self, formula: Callable[..., Any], average: Average) -> Any:
        check_average(average)
        counts = np.array([self.tp, self.fp, self.fn, self.tn])
        if average == "micro":
            return formula(*counts.sum(axis=1))
        return class_mean(formula(*counts), self.matrix.sum(axis=1), average)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the matrix as a heat map, and save it as PNG, SVG or PDF if given a path."""
        if not self.classes:
            raise InputError("there is nothing to plot yet; call update first")
        figure = charts.confusion(self.matrix, self.classes)
        if path is not None:
            charts.save(figure, path)
        return figure

    def _document(self) -> dict[str, Any]:
        counts = {"name": self.classes, "tp": self.tp, "fp": self.fp, "tn": self.tn, "fn": self.fn}
        columns = counts | {"precision": self.precision(), "recall": self.recall()}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return {"accuracy": self.accuracy(), "matrix": self.matrix, "per_class": rows}

    def _sections(self, most_rows: int | None) -> list[Section]:
        names = [str(name) for name in self.classes]
        columns = len(names) if len(names) <= MAX_PRINTED_COLUMNS else 0
        corner = "actual \\ predicted" if columns else "class"
        rows = [
            [name, *map(str, counts[:columns]), str(counts.sum()), _percent(recall)]
            for name, counts, recall in zip(names, self.matrix, self.recall(), strict=True)
        ]
        grid = TextTable([corner, *names[:columns], "samples", "accuracy"], rows)
        right, samples = self.tp.sum(), self.matrix.sum()
        return [grid, f"Overall accuracy: {_percent(self.accuracy())} ({right} of {samples})"]


def holds_scores(outputs: np.ndarray) -> bool:
    """Tell whether a classifier's outputs cannot be classes: they have columns or fractions."""
    if outputs.ndim > 1:
        return True
    return outputs.dtype.kind == "f" and bool((np.abs(np.modf(outputs)[0]) > 0).any())


def _classes_among(*labels: np.ndarray) -> list[Any]:
    if len({_checks.is_text(side) for side in labels}) > 1:
        examples = first_few(side.item(0) for side in labels)
        raise InputError(
            f"some classes are names and others numbers ({examples}); use one kind, or give the "
            f"names in index order as {option('classes')}"
        )
    return sorted(set().union(*(np.unique(side).tolist() for side in labels)))


def _empty_matrix(classes: int) -> np.ndarray:
    if classes > MAX_CLASSES:
        raise InputError(
            f"there are {classes:,} classes and the limit is {MAX_CLASSES:,}; "
            "check that these are classes, not ids or scores"
        )
    return np.zeros((classes, classes), np.int64)


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.1%}"
