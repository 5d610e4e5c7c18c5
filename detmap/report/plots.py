"""An evaluation as matplotlib figures, for papers and notebooks."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detmap.analysis.at_iou import Verdicts
from detmap.analysis.base import score_text
from detmap.display import charts
from detmap.display.charts import Curve
from detmap.display.overview import overlap_name
from detmap.display.terminal import cell
from detmap.report.excerpts import ERROR_NAMES, matrix_excerpt
from detmap.utils.exceptions import InputError
from detmap.utils.rates import Sweep, sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from detmap.api.result import Result

MAX_COLOURED_CLASSES = 6  # the palette, less the black of the mean
MAX_FAINT_CLASSES = 100


class Request(NamedTuple):
    result: "Result"
    verdicts: Verdicts
    labels: list[int] | None  # the classes that were asked for
    score: float | None

    @property
    def overlap(self) -> str:
        return f"{overlap_name(self.result.protocol)} {self.verdicts.iou:g}"


def plot(
    result: "Result",
    kind: str,
    classes: str | Iterable[str] | None = None,
    score: float | None = None,
    iou: float | None = None,
) -> "Figure":
    if not isinstance(kind, str) or kind not in PLOTS:
        raise InputError(f"unknown plot {kind!r}; choose from {', '.join(PLOTS)}")
    draw, options = PLOTS[kind]
    for option, value in (("classes", classes), ("score", score)):
        if value is not None and option not in options:
            raise InputError(f"the {kind} plot takes no {option}")
    verdicts = result._verdicts(iou)
    labels = None if classes is None else _labels(classes, verdicts.class_names)
    return draw(Request(result, verdicts, labels, score))


def _labels(classes: str | Iterable[str], names: list[str]) -> list[int]:
    is_several = isinstance(classes, Iterable) and not isinstance(classes, str)
    wanted = list(dict.fromkeys(map(str, classes if is_several else [classes])))
    label_of = {name: label for label, name in enumerate(names)}
    if unknown := [name for name in wanted if name not in label_of]:
        raise InputError(f"there is no class {unknown[0]!r}")
    if not wanted:
        raise InputError("classes is empty: name at least one, or leave it out")
    return [label_of[name] for name in wanted]


def _precision_recall(request: Request) -> "Figure":
    result, verdicts, labels, _ = request
    traced, threshold = result._headline_curves, result.protocol.threshold_index(verdicts.iou)
    ap = traced.for_all_classes(traced.ap[threshold])
    precision = traced.for_all_classes(traced.precision[threshold])
    recall, lines = result.protocol.recall_levels, []
    if labels is None:
        labels = np.flatnonzero(traced.defined).tolist()
        if len(labels) > MAX_COLOURED_CLASSES:
            commonest = sorted(labels, key=lambda label: -verdicts.objects[label])
            faint, labels = commonest[:MAX_FAINT_CLASSES], []
            name = "each class" if faint == commonest else f"the {len(faint)} commonest classes"
            lines += [
                Curve(recall, precision[:, label], name if label == faint[0] else "", "faint")
                for label in faint
            ]
    for label in labels:
        name = f"{verdicts.class_names[label]}, AP {cell(ap[label])}"
        lines.append(Curve(recall, precision[:, label], name, "steps"))
    if request.labels is None and traced.defined.sum() > 1:
        mean = result.curve(iou=verdicts.iou).precision
        lines.append(Curve(recall, mean, f"mean, AP {cell(np.nanmean(ap))}", "bold"))
    title = f"Precision and recall at {request.overlap}"
    return charts.curves(lines, title=title, x_label="Recall", y_label="Precision")


def _f1(request: Request) -> "Figure":
    _, verdicts, labels, _ = request
    if labels is None:
        pooled = verdicts.sweep
        lines = [
            _f1_curve(pooled, "F1"),
            Curve(pooled.thresholds, pooled.precision, "precision", "steps"),
            Curve(pooled.thresholds, pooled.recall, "recall", "steps"),
        ]
    else:
        lines = []
        for label in labels:
            span = slice(*verdicts.starts[label : label + 2])
            own = sweep(verdicts.scores[span], verdicts.is_hit[span], verdicts.objects[label])
            lines.append(_f1_curve(own, verdicts.class_names[label]))
    # A sweep's scores fall, and each figure holds for the thresholds down to the next score.
    lines = [replace(each, x=np.flip(each.x), y=np.flip(each.y)) for each in lines]
    are_fractions = ((verdicts.scores >= 0) & (verdicts.scores <= 1)).all()
    return charts.curves(
        lines,
        title=f"F1 against confidence at {request.overlap}",
        x_label="Confidence",
        y_label="All classes pooled" if labels is None else "F1",
        x_limits=(0, 1) if are_fractions else None,
    )


def _f1_curve(counts: Sweep, name: str) -> Curve:
    f1 = counts.f_beta()
    if not counts.tp.any():
        return Curve(counts.thresholds, f1, name, "steps")
    score, best = counts.thresholds[f1.argmax()], f1.max()
    label = f"{name}, best {cell(best)} at {score_text(score)}"
    return Curve(counts.thresholds, f1, label, "steps", (score, best))


def _confusion(request: Request) -> "Figure":
    confusion = request.result.confusion(score=request.score, iou=request.verdicts.iou)
    names, counts, _ = matrix_excerpt(confusion, request.labels)
    title = f"Confusion at confidence {score_text(confusion.score)}, {request.overlap}"
    return charts.confusion(counts, names, title=title)


def _errors(request: Request) -> "Figure":
    errors = request.result.errors(iou=request.verdicts.iou)
    if request.labels is None:
        series = {"all classes": errors.errors}
        gain = f"mAP that fixing the type would add to {cell(errors.map)}"
    else:
        names = [request.verdicts.class_names[label] for label in request.labels]
        series = {name: errors.per_class[name] for name in names}
        gain = f"AP that fixing the type would add{f' to {names[0]}' if len(names) == 1 else ''}"
    return charts.bars(
        list(ERROR_NAMES.values()),
        {name: [losses[kind].cost for kind in ERROR_NAMES] for name, losses in series.items()},
        title=f"The cost of each error at {request.overlap}",
        x_label=gain,
    )


def _calibration(request: Request) -> "Figure":
    calibration = request.result.calibration(score=request.score, iou=request.verdicts.iou)
    bins = [each for each in calibration.bins if each.detections]
    note = f"expected error {cell(calibration.expected_error)}"
    if not calibration.bins:
        note = "undefined, since some scores lie outside 0 to 1"
    line = Curve([each.confidence for each in bins], [each.precision for each in bins], "", "dots")
    return charts.curves(
        [line],
        title=f"Calibration at {request.overlap}",
        x_label=f"Confidence ({note})",
        y_label="Precision",
        diagonal=True,
    )


# Each kind's function, and the options that it takes besides `iou`.
PLOTS: dict[str, tuple[Callable[[Request], "Figure"], tuple[str, ...]]] = {
    "precision-recall": (_precision_recall, ("classes",)),
    "f1": (_f1, ("classes",)),
    "confusion": (_confusion, ("classes", "score")),
    "errors": (_errors, ("classes",)),
    "calibration": (_calibration, ("score",)),
}
