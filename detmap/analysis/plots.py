"""An evaluation as matplotlib figures, for papers and notebooks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detmap.analysis import overlap_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.errors import find_errors
from detmap.analysis.errors.calibration import calibration
from detmap.analysis.errors.confusion import BACKGROUND, Confusion, confusion
from detmap.analysis.fppi import FROC_FPPI, within_budgets
from detmap.challenges import require_support, supports
from detmap.display import cell, charts, score_text
from detmap.display.charts import Line
from detmap.engine.ranking import CurveSpec
from detmap.native import IntGrid
from detmap.pipeline import Evaluation
from detmap.protocols import Protocol
from detmap.rates import Sweep
from detmap.utils import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# ---- Excerpts ------------------------------------------------------------------------------------
#
# The names of the error types, and a confusion matrix cut to a size that a plot can show.

MATRIX_CLASSES = 20
OTHER_CLASSES = "(other classes)"
EACH_OTHER = "(each other)"
ERROR_NAMES = {
    "cls": "Wrong class",
    "loc": "Wrong place",
    "both": "Wrong class and place",
    "dupe": "Duplicate",
    "bkg": "Background",
    "miss": "Undetected",  # "missed" is any object that is not found at a confidence
}
ERROR_MEANINGS = {
    "cls": "On an object of another class",
    "loc": "The right class, but badly placed",
    "both": "Near an object of another class",
    "dupe": "On an object that was already found",
    "bkg": "Where no object is labelled",
    "miss": "An object that nothing finds or nearly finds",
}


class Matrix(NamedTuple):
    """Some classes of a confusion matrix. The rest are pooled, so that every sum still holds.

    One pooled class taken for another has a column of its own, since the diagonal is what is right.
    """

    rows: list[str]  # the classes shown, then any pool, then the background
    columns: list[str]  # the same, with any `EACH_OTHER` before the background
    counts: IntGrid
    pooled: int  # how many classes are in the pool


def matrix_excerpt(confusion: Confusion, labels: Sequence[int] | None = None) -> Matrix:
    """Give the given classes, or else those that take part in the most errors."""
    actual, predicted, counts = confusion._entries
    background = len(confusion.labels) - 1
    occurring = np.setdiff1d([actual, predicted], [background])
    if labels is None:
        wrong = np.tile(counts * (actual != predicted), 2)
        errors = np.bincount(np.append(actual, predicted), wrong, background + 1)[occurring]
        labels = sorted(occurring[np.argsort(-errors, kind="stable")[:MATRIX_CLASSES]].tolist())
    pooled = len(np.setdiff1d(occurring, labels))
    names = [confusion.labels[label] for label in labels] + [OTHER_CLASSES] * (pooled > 0)
    pool = len(labels)
    place = np.full(background + 1, pool)
    place[[*labels, background]] = [*range(pool), -1]
    row, column = place[actual], place[predicted]
    is_within_pool = (row == pool) & (column == pool) & (actual != predicted)
    column[is_within_pool] = pool + 1
    rows = [*names, BACKGROUND]
    columns = [*names, EACH_OTHER, BACKGROUND] if is_within_pool.any() else rows
    matrix = np.zeros((len(rows), len(columns)), np.int64)
    np.add.at(matrix, (row, column), counts)
    return Matrix(rows, columns, matrix, pooled)


# ---- Plots ---------------------------------------------------------------------------------------

MAX_COLOURED_CLASSES = 6  # the palette, less the black of the mean
MAX_FAINT_CLASSES = 100
CALIBRATION_BINS = 10


class PlotChoices(NamedTuple):
    evaluation: Evaluation
    at_iou: MatchesAtIou
    labels: list[int] | None  # the classes that were asked for
    confidence: float | None

    @property
    def overlap(self) -> str:
        return overlap_text(self.at_iou)


def plot(
    evaluation: Evaluation,
    kind: str,
    classes: str | Iterable[str] | None = None,
    confidence: float | None = None,
    iou: float | None = None,
) -> "Figure":
    if not isinstance(kind, str) or kind not in PLOTS:
        raise InputError(f"unknown plot {kind!r}; choose from {', '.join(PLOTS)}")
    require_support(evaluation.scoring.protocol, kind)
    draw, takes = PLOTS[kind]
    for name, value in (("classes", classes), ("confidence", confidence)):
        if value is not None and name not in takes:
            raise InputError(f"the {kind} plot takes no {name}")
    at_iou = MatchesAtIou.of(evaluation, iou)
    labels = None if classes is None else _labels(classes, at_iou.class_names)
    return draw(PlotChoices(evaluation, at_iou, labels, confidence))


def kinds_under(protocol: Protocol) -> list[str]:
    """Give the kinds of plot that have a meaning under a protocol."""
    return [kind for kind in PLOTS if supports(protocol, kind)]


def _labels(classes: str | Iterable[str], names: list[str]) -> list[int]:
    is_several = isinstance(classes, Iterable) and not isinstance(classes, str)
    wanted = list(dict.fromkeys(map(str, classes if is_several else [classes])))
    label_of = {name: label for label, name in enumerate(names)}
    if unknown := [name for name in wanted if name not in label_of]:
        raise InputError(f"there is no class {unknown[0]!r}")
    if not wanted:
        raise InputError("classes is empty: name at least one, or leave it out")
    return [label_of[name] for name in wanted]


def _precision_recall(request: PlotChoices) -> "Figure":
    evaluation, at_iou, labels, _ = request
    protocol = at_iou.protocol
    (traced,) = evaluation.scoring.ranking.curves(
        [CurveSpec(0, protocol.cap_of(protocol.headline))]
    )
    threshold = protocol.threshold_index(at_iou.iou)
    ap = traced.for_all_classes(traced.ap[threshold])
    precision = traced.for_all_classes(traced.precision[threshold])
    recall, lines = protocol.recall_levels, []
    if labels is None:
        labels = np.flatnonzero(traced.defined).tolist()
        if len(labels) > MAX_COLOURED_CLASSES:
            commonest = sorted(labels, key=lambda label: -at_iou.objects[label])
            faint, labels = commonest[:MAX_FAINT_CLASSES], []
            name = "each class" if faint == commonest else f"the {len(faint)} commonest classes"
            lines += [
                Line(recall, precision[:, label], name if label == faint[0] else "", "faint")
                for label in faint
            ]
    for label in labels:
        name = f"{at_iou.class_names[label]}, AP {cell(ap[label])}"
        lines.append(Line(recall, precision[:, label], name, "steps"))
    if request.labels is None and traced.defined.sum() > 1:
        mean = traced.precision[threshold].mean(axis=1)
        lines.append(Line(recall, mean, f"mean, AP {cell(np.nanmean(ap))}", "bold"))
    title = f"Precision and recall at {request.overlap}"
    return charts.curves(lines, title=title, x_label="Recall", y_label="Precision")


def _f1(request: PlotChoices) -> "Figure":
    _, at_iou, labels, _ = request
    if labels is None:
        pooled = at_iou.sweep
        lines = [
            _f1_curve(pooled, "F1"),
            Line(pooled.thresholds, pooled.precision, "precision", "steps"),
            Line(pooled.thresholds, pooled.recall, "recall", "steps"),
        ]
    else:
        lines = [_f1_curve(at_iou.class_sweep(each), at_iou.class_names[each]) for each in labels]
    # A sweep's scores fall, and each figure holds for the thresholds down to the next score.
    lines = [replace(each, x=np.flip(each.x), y=np.flip(each.y)) for each in lines]
    are_fractions = ((at_iou.scores >= 0) & (at_iou.scores <= 1)).all()
    return charts.curves(
        lines,
        title=f"F1 against confidence at {request.overlap}",
        x_label="Confidence",
        y_label="All classes pooled" if labels is None else "F1",
        x_limits=(0, 1) if are_fractions else None,
    )


def _f1_curve(counts: Sweep, name: str) -> Line:
    f1 = counts.f_beta()
    if not counts.tp.any():
        return Line(counts.thresholds, f1, name, "steps")
    score, best = counts.thresholds[f1.argmax()], f1.max()
    label = f"{name}, best {cell(best)} at {score_text(score)}"
    return Line(counts.thresholds, f1, label, "steps", (score, best))


def _froc(request: PlotChoices) -> "Figure":
    _, at_iou, labels, _ = request
    sweeps = (
        {"all classes": at_iou.sweep}
        if labels is None
        else {at_iou.class_names[label]: at_iou.class_sweep(label) for label in labels}
    )
    images, (least, *_, most), lines = max(at_iou.image_count, 1), FROC_FPPI, []
    for name, counts in sweeps.items():
        fppi = np.unique(np.append(counts.fp / images, FROC_FPPI).clip(least, most))[::-1]
        mean = within_budgets(counts, images, FROC_FPPI)[0].mean()
        recall = within_budgets(counts, images, fppi)[0]
        lines.append(Line(fppi, recall, f"{name}, mean {cell(mean)}", "steps"))
    return charts.curves(
        lines,
        title=f"FROC at {request.overlap}",
        x_label="False positives per image",
        y_label="Sensitivity",
        x_limits=(least, most),
        log_x=True,
        x_ticks=FROC_FPPI,
    )


def _confusion(request: PlotChoices) -> "Figure":
    matrix = confusion(request.at_iou, request.confidence)
    labels = request.labels  # the matrix may also have classes that were left out of the scoring
    if labels is not None:
        labels = [matrix.labels.index(request.at_iou.class_names[label]) for label in labels]
    rows, columns, counts, _ = matrix_excerpt(matrix, labels)
    title = f"Confusion at confidence {score_text(matrix.score)}, {request.overlap}"
    return charts.confusion(counts, rows, columns=columns, title=title)


def _errors(request: PlotChoices) -> "Figure":
    errors = find_errors(request.at_iou, None, top=1)
    if request.labels is None:
        series = {"all classes": errors.errors}
        gain = f"mAP that fixing the type would add to {cell(errors.map)}"
    else:
        names = [request.at_iou.class_names[label] for label in request.labels]
        series = {name: errors.per_class[name] for name in names}
        gain = f"AP that fixing the type would add{f' to {names[0]}' if len(names) == 1 else ''}"
    return charts.bars(
        list(ERROR_NAMES.values()),
        {name: [losses[kind].cost for kind in ERROR_NAMES] for name, losses in series.items()},
        title=f"The cost of each error at {request.overlap}",
        x_label=gain,
    )


def _calibration(request: PlotChoices) -> "Figure":
    measured = calibration(request.at_iou, CALIBRATION_BINS, request.confidence)
    bins = [each for each in measured.bins if each.detections]
    note = f"expected error {cell(measured.expected_error)}"
    if not measured.bins:
        note = "undefined, since some scores lie outside 0 to 1"
    line = Line([each.confidence for each in bins], [each.precision for each in bins], "", "dots")
    return charts.curves(
        [line],
        title=f"Calibration at {request.overlap}",
        x_label=f"Confidence ({note})",
        y_label="Precision",
        diagonal=True,
    )


# Each kind's function, and the options that it takes besides `iou`.
PLOTS: dict[str, tuple[Callable[[PlotChoices], "Figure"], tuple[str, ...]]] = {
    "precision-recall": (_precision_recall, ("classes",)),
    "f1": (_f1, ("classes",)),
    "froc": (_froc, ("classes",)),
    "confusion": (_confusion, ("classes", "confidence")),
    "errors": (_errors, ("classes",)),
    "calibration": (_calibration, ("confidence",)),
}
