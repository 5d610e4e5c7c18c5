"""Which confidence to deploy."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import Counts, MatchesAtIou
from detmap.analysis.base import AnalysisResult, score_text
from detmap.analysis.saved_thresholds import SavedThresholds, read_saved
from detmap.analysis.tuning import Goal, ScoreThresholds, image_folds, tune
from detmap.display.overview import pluralize
from detmap.display.terminal import Section, TextTable, cell, long_table
from detmap.engine.scoring import Scoring
from detmap.native import Floats
from detmap.utils.exceptions import InputWarning
from detmap.utils.output import write_atomically
from detmap.utils.rates import Sweep, sweep
from detmap.utils.validation import whole_number

FEW_OBJECTS = 30  # a rate measured on fewer has a 95% interval of up to ±0.18 or more
MAX_FOLDS = 20
MAX_SEED = 2**63 - 1


class Rates(NamedTuple):
    precision: float
    recall: float
    f: float


class Point(NamedTuple):
    """What keeping the scores of at least `threshold` gives. Undefined figures are NaN."""

    threshold: float
    precision: float
    recall: float
    f: float
    tp: int
    fp: int
    fn: int
    held_out: Rates | None = None  # by cross-validation; None where nothing was tuned
    reached: bool = True  # False if no threshold meets the goal
    few_objects: bool = False

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"held_out": self.held_out and self.held_out._asdict()}


@dataclass(frozen=True, eq=False, repr=False)
class Thresholds(AnalysisResult):
    """Confidence thresholds and what they give. docs/thresholds.md has the definitions.

    Attributes
    ----------
    overall : Point
        One threshold for all classes, with their counts pooled.
    per_class : dict of str to Point
        Each class with its own threshold. One that has none is counted at the overall one.
    combined : Point
        The rows of `per_class`, pooled.
    break_even : Point
        The overall threshold at which precision is nearest to recall.
    sweep : Sweep
        Pooled `thresholds`, `tp`, `fp`, `precision` and `recall` at every distinct score.
    warnings : list of InputWarning
        A target that cannot be reached, or saved thresholds that do not fit the data.
    """

    goal: Goal
    overall: Point
    per_class: dict[str, Point]
    combined: Point
    break_even: Point
    sweep: Sweep
    folds: int = 0  # 0 if there was no cross-validation
    source: str | None = None  # where the thresholds were saved, if they were not chosen here
    warnings: list[InputWarning] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `detmap eval --thresholds` and `thresholds(saved=...)` read."""
        write_atomically(path, json.dumps(self.to_dict(), indent=2) + "\n")

    def _document(self) -> dict[str, Any]:
        return {
            "goal": asdict(self.goal),
            "folds": self.folds,
            "overall": self.overall.to_dict(),
            "combined": self.combined.to_dict(),
            "break_even": self.break_even.to_dict(),
            "per_class": [{"name": name, **row.to_dict()} for name, row in self.per_class.items()],
            "warnings": self.warnings,
        }

    @property
    def _is_tuned(self) -> bool:
        return self.source is None and self.goal.score is None

    def _sections(self, most_rows: int | None) -> list[Section]:
        purpose = f"thresholds from {self.source}" if self.source else str(self.goal)
        sections: list[Section] = [f"{self._rules}: {purpose}", self._pooled_table()]
        if self.folds:
            sections.append(
                f"Expect the held-out figures on new images. They come from {self.folds} folds, "
                "each scored with thresholds tuned on the others."
            )
        elif self._is_tuned:
            sections.append("These figures are optimistic: no images were held out to test them.")
        return [*sections, *self._class_table(most_rows), *self._legend()]

    def _pooled_table(self) -> TextTable:
        points = {"one threshold": self.overall}
        if self.goal.score is None:
            points["one per class"] = self.combined
        if self.source is None and not self.goal.break_even:
            points["break-even"] = self.break_even
        rows: list[tuple[Any, ...]] = []
        for name, point in points.items():
            rows.append((name, *_plain_cells(point)))
            if point.held_out:
                rows.append(("  held out", "", *point.held_out, "", "", ""))
        return TextTable(("all classes", *self._plain_header()), rows)

    def _plain_header(self) -> tuple[str, ...]:
        return ("threshold", "precision", "recall", self.goal.f_name, "TP", "FP", "FN")

    def _class_table(self, most_rows: int | None) -> list[Section]:
        points = [(name, row) for name, row in self.per_class.items() if row.tp + row.fp + row.fn]
        if not self._is_tuned:
            rows = [(name, *_plain_cells(point)) for name, point in points]
            return long_table(("class", *self._plain_header()), rows, most_rows)
        rates = ("P", "R", self.goal.f_name)
        held_out = [f"held {rate}" for rate in rates if self.folds]
        rows = [
            (name, *_plain_cells(point)[:4], *(point.held_out or ()), _note(point))
            for name, point in points
        ]
        return long_table(("class", "threshold", *rates, *held_out, "note"), rows, most_rows)

    def _legend(self) -> list[str]:
        shown = [row for row in self.per_class.values() if row.tp + row.fp + row.fn]
        notes = [_note(row) for row in shown if self._is_tuned]
        meanings = {
            "few": f"under {FEW_OBJECTS} objects, too few to trust a threshold of its own",
            "unmet": "no threshold that meets the goal",
            "empty": "no objects to tune on",
        }
        lines = [
            f"{note} ({pluralize(notes.count(note), 'class')}): {meaning}."
            for note, meaning in meanings.items()
            if note in notes
        ]
        if any(math.isnan(row.threshold) for row in shown):
            fate = "keeps nothing" if math.isnan(self.overall.threshold) else "uses the overall one"
            lines.append(f"A class with no threshold of its own {fate}.")
        return [" ".join(lines)] if lines else []


def _plain_cells(point: Point) -> tuple[Any, ...]:
    rates = (point.precision, point.recall, point.f)
    return (score_text(point.threshold), *rates, point.tp, point.fp, point.fn)


def _note(point: Point) -> str:
    if point.tp + point.fn == 0:
        return "empty"
    return "unmet" if not point.reached else "few" if point.few_objects else ""


def choose_thresholds(at_iou: MatchesAtIou, goal: Goal, folds: int, seed: int) -> Thresholds:
    folds = min(whole_number(folds, "folds", 0, MAX_FOLDS), at_iou.image_count)
    seed = whole_number(seed, "seed", 0, MAX_SEED)
    if goal.score is not None:
        given = ScoreThresholds(
            np.array(goal.score, float), np.full(len(at_iou.objects), goal.score, float)
        )
        return _measure(at_iou, goal, given)
    fold_of_image = image_folds(at_iou.image_count, max(folds, 1), seed)
    chosen, by_fold = tune(at_iou, goal, fold_of_image, max(folds, 1))
    warnings = _unreachable_warnings(at_iou, goal, chosen)
    if folds < 2:
        return _measure(at_iou, goal, chosen, warnings=warnings)
    fold = fold_of_image[at_iou.image]
    out_of_fold = (by_fold.overall[fold], by_fold.with_fallback()[fold, at_iou.label])
    return _measure(at_iou, goal, chosen, out_of_fold, folds=folds, warnings=warnings)


def apply_thresholds(scoring: Scoring, source: Any, beta: float, iou: float | None) -> Thresholds:
    """Score saved thresholds, at the overlap they were tuned for if the protocol has it."""
    saved = read_saved(source.to_dict() if isinstance(source, Thresholds) else source)
    if iou is None and scoring.protocol.threshold_index(saved.iou) is not None:
        iou = saved.iou
    at_iou = MatchesAtIou(scoring, iou)
    per_class = [saved.per_class.get(name, math.nan) for name in at_iou.class_names]
    chosen = ScoreThresholds(np.array(saved.overall), np.array(per_class, float))
    warnings = _mismatch_warnings(saved, at_iou)
    return _measure(at_iou, Goal(beta), chosen, source=saved.source, warnings=warnings)


def _measure(
    at_iou: MatchesAtIou,
    goal: Goal,
    chosen: ScoreThresholds,
    out_of_fold: tuple[Floats, Floats] | None = None,
    **details: Any,
) -> Thresholds:
    """`out_of_fold` has each detection's overall and class thresholds, tuned on other folds."""

    def counts(thresholds: Any) -> Counts:
        return at_iou.by_class(at_iou.scores >= thresholds)

    pooled, own = counts(chosen.overall).total(), counts(chosen.with_fallback()[at_iou.label])
    held_pooled = held_own = held_combined = None
    if out_of_fold is not None:
        held_pooled, held_own = counts(out_of_fold[0]).total(), counts(out_of_fold[1])
        held_combined = held_own.total()
    (overall,) = _points(goal, chosen.overall[None], pooled, held_pooled)
    per_class = _points(goal, chosen.per_class, own, held_own)
    (combined,) = _points(goal, np.array([np.nan]), own.total(), held_combined)
    even_row = at_iou.sweep.break_even_row()
    even = np.array([np.nan if even_row is None else at_iou.sweep.thresholds[even_row]])
    return Thresholds(
        at_iou.protocol,
        at_iou.iou,
        goal,
        overall,
        dict(zip(at_iou.class_names, per_class, strict=True)),
        combined._replace(reached=all(row.reached for row in per_class if row.tp + row.fn)),
        _points(goal, even, counts(even).total())[0],
        at_iou.sweep,
        **details,
    )


def _points(
    goal: Goal, thresholds: Floats, counts: Counts, held_out: Counts | None = None
) -> list[Point]:
    figures = (thresholds, *counts.rates(goal.beta), *counts)
    estimates: list[Rates | None] = [None] * len(thresholds)
    if held_out is not None:
        estimates = [Rates(*row) for row in np.transpose(held_out.rates(goal.beta)).tolist()]
    flags = (~np.isnan(thresholds), counts.tp + counts.fn < FEW_OBJECTS)
    columns = (*(each.tolist() for each in figures), estimates, *(each.tolist() for each in flags))
    return [Point(*row) for row in zip(*columns, strict=True)]


def _unreachable_warnings(
    at_iou: MatchesAtIou, goal: Goal, chosen: ScoreThresholds
) -> list[InputWarning]:
    reasons = []
    if np.isnan(chosen.overall) and at_iou.objects.any():
        reasons.append(f"no single threshold gives {goal}: {_limits(at_iou.sweep)}")
    failing = [
        (label, span)
        for label, span in at_iou.classes()
        if goal.has_target and np.isnan(chosen.per_class[label])
    ]
    if failing:
        label, span = failing[0]
        own = sweep(at_iou.scores[span], at_iou.is_tp[span], at_iou.objects[label])
        reasons.append(
            f"{pluralize(len(failing), 'class')} cannot reach the target at any threshold. "
            f"For {at_iou.class_names[label]}, {_limits(own)}"
        )
    return [InputWarning("target-unreachable", f"{reason}.") for reason in reasons]


def _limits(counts: Sweep) -> str:
    if not counts.tp.any():
        return "no detection is correct"
    precision, recall = cell(counts.precision.max()), cell(counts.recall[-1])
    return f"precision peaks at {precision} and recall at {recall}"


def _mismatch_warnings(saved: SavedThresholds, at_iou: MatchesAtIou) -> list[InputWarning]:
    warnings = []
    iou_type = at_iou.protocol.iou_type
    if saved.iou_type not in (None, iou_type) or abs(saved.iou - at_iou.iou) > 1e-7:
        message = (
            f"{saved.source}: tuned for {saved.iou_type!s:.20} at overlap {saved.iou:g}, but "
            f"scored for {iou_type} at {at_iou.iou:g}. Give --iou and --iou-type to match."
        )
        warnings.append(InputWarning("thresholds-other-rules", message))
    occurring = np.flatnonzero(at_iou.objects + np.diff(at_iou.starts))
    names = [at_iou.class_names[label] for label in occurring]
    if saved.per_class and (absent := [name for name in names if name not in saved.per_class]):
        message = (
            f"{saved.source}: no entry for {pluralize(len(absent), 'class')}, such as "
            f"{absent[0]!r}, so the overall threshold applies. Classes are matched by name."
        )
        warnings.append(InputWarning("thresholds-missing-classes", message))
    return warnings
