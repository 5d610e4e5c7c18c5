"""`detmap metrics classification`: a classifier's files, to its confusion matrix and curves."""

import argparse
import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmap import metrics
from detmap.cli.shared import DECIMALS
from detmap.display import Part, Section, TextTable, cell, charts, sections_of
from detmap.metrics import _checks, _files
from detmap.metrics.confusion import holds_scores
from detmap.run import option
from detmap.utils import InputError, first_few

AVERAGES: tuple[Any, ...] = ("macro", "micro", "weighted")
COUNTS = ("tp", "fp", "tn", "fn")
RANKINGS = {
    "roc_auc": metrics.roc_auc,
    "average_precision": metrics.average_precision,
    "break_even": metrics.break_even,
}
HEADINGS = {"fpr": "FPR", "roc_auc": "AUC", "average_precision": "AP", "break_even": "break-even"}
SCORE_PREFIX = re.compile(r"^(p|prob|proba|probability|score|logit|class)([_ ]|(?=\d))", re.I)


@dataclass(frozen=True)
class Samples:
    labels: np.ndarray
    predictions: np.ndarray | None
    scores: np.ndarray | None
    classes: list[Any] | None


def measure(args: argparse.Namespace) -> Part:
    samples = _read(args)
    confusion = _confusion(samples, args.threshold)
    document: dict[str, Any] = {"samples": len(samples.labels)}
    sections: list[Section] = []
    can_rank = samples.scores is not None and _has_two_classes(samples.labels)
    if confusion is not None:
        ranked_by_class = can_rank and samples.scores is not None and samples.scores.ndim == 2
        document |= _class_figures(confusion, samples if ranked_by_class else None, args.beta)
        sections += [*sections_of(confusion), _class_table(document, args.beta)]
    if can_rank:
        document |= _ranking_figures(samples, args.positive)
        whose = f"class {document['positive']}" if "positive" in document else "macro mean"
        figures = [f"{HEADINGS[key]} {cell(document[key], DECIMALS)}" for key in RANKINGS]
        sections.append(f"{'   '.join(figures)}   ({whose})")
    if args.plots:
        _plot(confusion, samples if can_rank else None, document.get("positive"), args)
    return Part(document, sections)


def _read(args: argparse.Namespace) -> Samples:
    labels, outputs = _labels_and_outputs(args)
    labels = _checks.as_labels(labels)
    predicted, scored = outputs.find(_files.PREDICTIONS), outputs.find(_files.SCORES)
    predictions = None if predicted is None else outputs.named[predicted]
    rest = outputs.without(predicted)
    scores = None
    # Beside a column of predictions, only a name or a column per class marks scores.
    if predicted is None or scored is not None or (rest.is_table and _all_fractions(rest)):
        scores = _checks.without_unit_column(rest.array(_files.SCORES))
    if scores is None and predictions is not None and holds_scores(predictions):
        scores, predictions = _checks.without_unit_column(predictions), None
    elif scores is not None and scored is None and args.threshold is None:
        predictions, scores = (predictions, scores) if holds_scores(scores) else (scores, None)

    classes = None
    if args.classes:
        classes = _parsed(args.classes.split(","))
    elif scores is not None and scores.ndim == 2:
        if rest.is_table and rest.has_header:
            classes = _parsed([SCORE_PREFIX.sub("", name) for name in rest.named])
    elif scores is not None:
        classes = _negative_and_positive(labels, args.positive)
    if scores is not None:
        scores = _checks.as_numbers(scores, "scores", allow_infinite=True)
    return Samples(labels, predictions, scores, classes)


def _labels_and_outputs(args: argparse.Namespace) -> tuple[np.ndarray, _files.Arrays]:
    first = _files.read(args.first)
    if args.second is not None:
        second = _files.read(args.second)
        outputs = second.without(second.find(_files.LABELS)) if len(second.named) > 1 else second
        return first.array(_files.LABELS), outputs
    name = first.find(_files.LABELS) or next(iter(first.named), None)
    if name is None or len(first.named) < 2:
        raise InputError(
            f"{args.first}: holds only one column or array; "
            "give the predictions or scores beside the labels, or as a second file"
        )
    return first.named[name], first.without(name)


def _all_fractions(columns: _files.Arrays) -> bool:
    return len(columns.named) > 1 and all(map(holds_scores, columns.named.values()))


def _parsed(names: list[str]) -> list[Any]:
    whole = all(re.fullmatch(r"-?[0-9]+", name) for name in names)
    return [int(name) for name in names] if whole else names


def _negative_and_positive(labels: np.ndarray, positive: str | None) -> list[Any]:
    """Give the two classes of a single score, with the one that it is for last."""
    present = np.unique(labels).tolist()
    if positive is None and set(present) <= {0, 1}:
        return [0, 1]
    if positive is None and set(present) <= {-1, 1}:
        return [-1, 1]
    if len(present) == 2 and positive in [str(label) for label in present]:
        return sorted(present, key=lambda label: str(label) == positive)
    raise InputError(
        f"the labels are {first_few(present)}. One score per sample needs two classes, "
        f"and the one that it is for as {option('positive')}"
    )


def _has_two_classes(labels: np.ndarray) -> bool:
    if len(np.unique(labels)) > 1:
        return True
    message = "the labels hold a single class, so there is no AUC, AP or curve"
    warnings.warn(metrics.MetricWarning(message, "single-class"), stacklevel=1)
    return False


def _confusion(samples: Samples, threshold: float | None) -> metrics.ConfusionMatrix | None:
    outputs, scores = samples.predictions, samples.scores
    if outputs is None or threshold is not None:
        if scores is None or (threshold is not None and scores.ndim > 1):
            raise InputError(f"{option('threshold')} needs one score per sample")
        outputs = scores
        if scores.ndim == 1 and threshold is None:
            if ((scores < 0) | (scores > 1)).any():
                message = (
                    "the scores are not probabilities; for a confusion matrix, give "
                    f"{option('threshold')}"
                )
                warnings.warn(metrics.MetricWarning(message, "no-threshold"), stacklevel=1)
                return None
            threshold = 0.5
    confusion = metrics.ConfusionMatrix(samples.classes, threshold=threshold)
    confusion.update(samples.labels, outputs)
    return confusion


def _class_figures(
    confusion: metrics.ConfusionMatrix, ranked: Samples | None, beta: float
) -> dict[str, Any]:
    def rates(average: Any) -> dict[str, Any]:
        figures = {
            "precision": confusion.precision(average),
            "recall": confusion.recall(average),
            "specificity": confusion.specificity(average),
            "fpr": confusion.fpr(average),
            "f": confusion.f_beta(average, beta=beta),
        }
        if ranked is not None:
            for key, rank in RANKINGS.items():
                figures[key] = rank(
                    ranked.labels, ranked.scores, classes=ranked.classes, average=average
                )
        return figures

    counts = {key: getattr(confusion, key) for key in COUNTS}
    columns = {"name": confusion.classes, **counts, **rates(None)}
    return {
        "accuracy": confusion.accuracy(),
        "matrix": confusion.matrix,
        "beta": beta,
        "per_class": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ],
        **{average: rates(average) for average in AVERAGES},
    }


def _ranking_figures(samples: Samples, positive: str | None) -> dict[str, Any]:
    assert samples.scores is not None
    classes = samples.classes or list(range(samples.scores.shape[1]))
    by_name = {str(name): name for name in classes}
    chosen = (
        by_name.get(positive, positive) if positive else classes[1] if len(classes) == 2 else None
    )
    figures = {
        key: rank(samples.labels, samples.scores, positive=chosen, classes=classes)
        for key, rank in RANKINGS.items()
    }
    return figures if chosen is None else {"positive": chosen, **figures}


def _class_table(document: dict[str, Any], beta: float) -> TextTable:
    keys = [*COUNTS, *document["macro"]]
    headings = HEADINGS | {key: key.upper() for key in COUNTS} | {"f": f"F{beta:g}"}
    rows = [*document["per_class"], *({"name": f"{a} mean", **document[a]} for a in AVERAGES)]
    return TextTable(
        ["class", *(headings.get(key, key) for key in keys)],
        [[str(row["name"]), *(cell(row.get(key, ""), DECIMALS) for key in keys)] for row in rows],
    )


def _plot(
    confusion: metrics.ConfusionMatrix | None,
    ranked: Samples | None,
    positive: Any,
    args: argparse.Namespace,
) -> None:
    figures = {} if confusion is None else {"confusion": confusion.plot()}
    if ranked is not None:
        every = ranked.classes or np.unique(ranked.labels).tolist()
        for name, curve in (("precision-recall", metrics.pr_curve), ("roc", metrics.roc_curve)):
            drawn = {
                label: curve(ranked.labels, ranked.scores, positive=label, classes=ranked.classes)
                for label in (every if positive is None else [positive])
            }
            figures[name] = metrics.plot_curves(drawn)
    charts.save_all(figures, args.plots, args.plot_format)
