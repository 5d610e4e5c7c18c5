"""How well scores rank the classes: precision-recall and ROC curves, and their summaries."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detmap import rates
from detmap.display import charts
from detmap.metrics import _checks
from detmap.metrics._checks import Average, as_classes, check_average, class_indices, class_mean
from detmap.run import option
from detmap.utils import InputError, first_few, positive_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PlotPath = str | os.PathLike[str] | None


class PRCurve(NamedTuple):
    """Precision and recall of `score >= threshold` at each distinct score, highest first."""

    precision: np.ndarray
    recall: np.ndarray
    thresholds: np.ndarray

    def plot(self, path: PlotPath = None) -> "Figure":
        """Draw the curve, and save it as PNG, SVG or PDF if given a path."""
        return plot_curves({"": self}, path)


class ROCCurve(NamedTuple):
    """False and true positive rates: (0, 0) at an infinite threshold, then each distinct score."""

    fpr: np.ndarray
    tpr: np.ndarray
    thresholds: np.ndarray

    def plot(self, path: PlotPath = None) -> "Figure":
        """Draw the curve, and save it as PNG, SVG or PDF if given a path."""
        return plot_curves({"": self}, path)


def f_beta(precision: Any, recall: Any, beta: float = 1.0) -> Any:
    """Compute (1 + β²) P R / (β² P + R), where recall matters `beta` times as much as precision.

    Takes numbers or arrays between 0 and 1. NaN, an undefined rate, gives NaN.

    Examples
    --------
    >>> round(f_beta(0.8, 0.9, 2), 3), round(f_beta(0.9, 0.8, 2), 3)
    (0.878, 0.818)
    """
    precision, recall = _as_rate(precision, "precision"), _as_rate(recall, "recall")
    if precision.ndim and recall.ndim and precision.shape != recall.shape:
        raise InputError(f"precision has shape {precision.shape} but recall has {recall.shape}")
    return rates.f_beta(precision, recall, positive_number(beta, "beta"))


def pr_curve(
    labels: Any, scores: Any, *, positive: Any = None, classes: Iterable[Any] | None = None
) -> PRCurve:
    """Give the precision-recall curve of one class against the rest.

    Arguments are as for `roc_auc`.

    Examples
    --------
    >>> pr_curve([1, 0, 1, 0], [0.9, 0.5, 0.5, 0.1]).recall.tolist()
    [0.5, 1.0, 1.0]
    """
    sweep = _sweep_of_class(*_checked(labels, scores), positive, classes)
    return PRCurve(sweep.precision, sweep.recall, sweep.thresholds)


def roc_curve(
    labels: Any, scores: Any, *, positive: Any = None, classes: Iterable[Any] | None = None
) -> ROCCurve:
    """Give the ROC curve of one class against the rest. Arguments are as for `roc_auc`.

    Examples
    --------
    >>> roc_curve([1, 0, 1, 0], [0.9, 0.5, 0.5, 0.1]).fpr.tolist()
    [0.0, 0.0, 0.5, 1.0]
    """
    labels, scores = _checked(labels, scores)
    _require_two_classes(labels)
    sweep = _sweep_of_class(labels, scores, positive, classes)
    fpr = rates.ratio(np.append(0, sweep.fp), sweep.fp[-1])
    tpr = rates.ratio(np.append(0, sweep.tp), sweep.positives)
    return ROCCurve(fpr, tpr, np.append(np.inf, sweep.thresholds))


def roc_auc(
    labels: Any,
    scores: Any,
    *,
    positive: Any = None,
    classes: Iterable[Any] | None = None,
    average: Average = "macro",
) -> Any:
    """Give the chance that a positive outranks a negative, with ties counting half.

    Parameters
    ----------
    labels : array-like of shape (n,), or one-hot (n, k)
    scores : array-like of shape (n,) or (n, k)
        The positive class's score, or a column per class. Only their order matters.
    positive : str or int, optional
        The class to set against the rest. With one score per sample it defaults to 1, if the
        other label is 0 or -1.
    classes : iterable of str or int, optional
        The class of each score column, by default 0 to k - 1.
    average : {"macro", "micro", "weighted", None}
        How to combine the columns when no `positive` is named. None gives an array of shape
        (k,). A class without samples has NaN, and means leave it out.

    Examples
    --------
    >>> roc_auc([1, 0, 1, 0], [0.9, 0.5, 0.5, 0.1])
    0.875
    """
    labels, scores = _checked(labels, scores)
    _require_two_classes(labels)
    return _summarise(_area_under_roc, labels, scores, positive, classes, average)


def average_precision(
    labels: Any,
    scores: Any,
    *,
    positive: Any = None,
    classes: Iterable[Any] | None = None,
    average: Average = "macro",
) -> Any:
    """Compute Σ (Rᵢ - Rᵢ₋₁) Pᵢ over the distinct scores, not interpolated. NaN without positives.

    Arguments are as for `roc_auc`.

    Examples
    --------
    >>> average_precision([1, 0, 0, 1], [0.9, 0.5, 0.5, 0.1])
    0.75
    """
    return _summarise(_area_under_pr, *_checked(labels, scores), positive, classes, average)


def break_even(
    labels: Any,
    scores: Any,
    *,
    positive: Any = None,
    classes: Iterable[Any] | None = None,
    average: Average = "macro",
) -> Any:
    """Give the value at which precision equals recall. Arguments are as for `roc_auc`.

    Where that falls inside a tie, it is the mean over every order of the tied samples.

    Examples
    --------
    >>> break_even([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.1])
    0.5
    """
    labels, scores = _checked(labels, scores)
    return _summarise(rates.Sweep.break_even, labels, scores, positive, classes, average)


def encloses(outer: PRCurve, inner: PRCurve) -> bool:
    """Tell whether `outer` has, for every point of `inner`, one with as much precision and recall.

    Curves that cross enclose neither the other, and a curve encloses itself.

    Examples
    --------
    >>> better, worse = pr_curve([1, 1, 0], [3, 2, 1]), pr_curve([1, 1, 0], [3, 1, 2])
    >>> encloses(better, worse), encloses(worse, better)
    (True, False)
    """
    if not (isinstance(outer, PRCurve) and isinstance(inner, PRCurve)):
        raise InputError("encloses compares two results of pr_curve")
    return rates.encloses((outer.recall, outer.precision), (inner.recall, inner.precision))


def plot_curves(named: Mapping[Any, PRCurve | ROCCurve], path: PlotPath = None) -> "Figure":
    """Overlay curves of one kind, by name, and save them as PNG, SVG or PDF if given a path.

    Examples
    --------
    >>> figure = plot_curves({"A": pr_curve([1, 0], [2, 1]), "B": pr_curve([1, 0], [1, 2])})
    """
    kinds = {type(curve) for curve in named.values()} if isinstance(named, Mapping) else None
    if kinds not in ({PRCurve}, {ROCCurve}):
        raise InputError("plot_curves takes a dict of names to PR curves, or one to ROC curves")
    many = len(named) > 2 * len(charts.COLOURS)
    lines = [_line(str(name), curve, faint=many) for name, curve in named.items()]
    if kinds == {PRCurve}:
        title = "Precision against recall"
        figure = charts.curves(lines, title=title, x_label="Recall", y_label="Precision")
    else:
        x_label, y_label = "False positive rate", "True positive rate"
        figure = charts.curves(lines, title="ROC", x_label=x_label, y_label=y_label, diagonal=True)
    if path is not None:
        charts.save(figure, path)
    return figure


def _line(name: str, curve: PRCurve | ROCCurve, *, faint: bool) -> charts.Line:
    if isinstance(curve, PRCurve):
        x, y = np.append(0, curve.recall), np.append(curve.precision[0], curve.precision)
        area = f"AP {np.diff(x) @ y[1:]:.3f}"
    else:
        x, y = curve.fpr, curve.tpr
        area = f"AUC {np.diff(x) @ (y[1:] + y[:-1]) / 2:.3f}"
    if faint:
        return charts.Line(x, y, style="faint")
    label = f"{name} ({area})" if name else area
    return charts.Line(x, y, label, "steps" if isinstance(curve, PRCurve) else "line")


def _area_under_pr(sweep: rates.Sweep) -> float:
    gained = np.diff(sweep.tp, prepend=0)
    return rates.ratio((gained * sweep.precision).sum(), sweep.positives)


def _area_under_roc(sweep: rates.Sweep) -> float:
    # Whole numbers of half pairs keep the sum exact.
    new_fp = np.diff(sweep.fp, prepend=0)
    half_pairs_won = int(new_fp @ sweep.tp) + int(new_fp[1:] @ sweep.tp[:-1])
    return rates.ratio(half_pairs_won, 2 * sweep.positives * int(sweep.fp[-1]))


def _summarise(
    metric: Callable[[rates.Sweep], float],
    labels: np.ndarray,
    scores: np.ndarray,
    positive: Any,
    classes: Iterable[Any] | None,
    average: Average,
) -> Any:
    check_average(average)
    if scores.ndim == 1 or positive is not None:
        return metric(_sweep_of_class(labels, scores, positive, classes))
    columns = class_indices(labels, _column_classes(scores, classes), "labels")
    is_positive = columns[:, None] == np.arange(scores.shape[1])
    if average == "micro":
        return metric(rates.sweep(scores.ravel(), is_positive.ravel()))
    figures = [metric(rates.sweep(*column)) for column in zip(scores.T, is_positive.T, strict=True)]
    return class_mean(np.array(figures), is_positive.sum(axis=0), average)


def _sweep_of_class(
    labels: np.ndarray, scores: np.ndarray, positive: Any, classes: Iterable[Any] | None
) -> rates.Sweep:
    if scores.ndim == 1 and classes is None:
        return rates.sweep(scores, _is_positive(labels, positive))
    known = _column_classes(scores, classes)
    if positive is None and len(known) != 2:
        raise InputError(
            f"a curve is for one class; name one of the {len(known)} as {option('positive')}"
        )
    chosen = _checks.as_labels([known[1] if positive is None else positive], "positive")
    (column,) = class_indices(chosen, known, "positive")
    is_positive = class_indices(labels, known, "labels") == column
    return rates.sweep(scores if scores.ndim == 1 else scores[:, column], is_positive)


def _is_positive(labels: np.ndarray, positive: Any) -> np.ndarray:
    is_positive = labels == _checks.as_labels([1 if positive is None else positive], "positive")[0]
    if positive is None:
        is_clear = any((is_positive | (labels == negative)).all() for negative in (0, -1))
    else:
        # A batch of negatives alone is possible; among several classes, a typo is likelier.
        is_clear = bool(is_positive.any() or (labels == labels[0]).all())
    if is_clear:
        return is_positive
    found = first_few(np.unique(labels).tolist())
    raise InputError(
        f"the labels are {found}; name the one that the scores are for as {option('positive')}, "
        "or give a column of scores per class"
    )


def _column_classes(scores: np.ndarray, classes: Iterable[Any] | None) -> list[Any]:
    known = list(range(scores.shape[1])) if classes is None else as_classes(classes)
    if scores.ndim == 2 and len(known) != scores.shape[1]:
        raise InputError(f"there are {len(known)} classes but {scores.shape[1]} score columns")
    return known


def _checked(labels: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    labels = _checks.as_labels(labels)
    scores = _checks.without_unit_column(_checks.as_numbers(scores, "scores", allow_infinite=True))
    if scores.ndim not in (1, 2) or scores.size == 0:
        raise InputError(
            f"scores: expected shape (n,) or (n, classes), not empty, got shape {scores.shape}"
        )
    _checks.check_same_length(labels, scores, "scores")
    return labels, scores


def _require_two_classes(labels: np.ndarray) -> None:
    if (labels == labels[0]).all():
        raise InputError(
            f"every label is {labels.item(0)!r}; ROC and AUC compare positives with negatives, "
            "so a single class is not enough"
        )


def _as_rate(value: Any, what: str) -> np.ndarray:
    rate = _checks.as_numeric(value, what)
    if (outside := (rate < 0) | (rate > 1)).any():
        _checks.raise_invalid(rate, outside, what, "it must lie between 0 and 1")
    return rate
