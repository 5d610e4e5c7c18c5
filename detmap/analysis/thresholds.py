"""Choose thresholds, or apply saved ones, and measure what they give."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import Counts, MatchesAtIou
from detmap.analysis.evaluation import Evaluation
from detmap.analysis.saved_thresholds import mismatch_warnings, read_saved
from detmap.analysis.thresholds_result import FEW_OBJECTS, Point, Rates
from detmap.analysis.thresholds_result import Thresholds as Thresholds
from detmap.analysis.tuning import (
    Goal,
    ScoreThresholds,
    Tuned,
    chance_of_meeting,
    image_folds,
    tune,
)
from detmap.display.overview import pluralize
from detmap.display.terminal import cell
from detmap.engine.scoring import Scoring, score
from detmap.engine.selection import apply_selection
from detmap.native import Floats, Ints
from detmap.utils.exceptions import InputError, InputWarning
from detmap.utils.rates import Sweep, sweep
from detmap.utils.validation import as_list, fraction, whole_number

MAX_FOLDS = 20
MAX_SEED = 2**63 - 1
MAX_NMS_OVERLAPS = 20


class _HeldOut(NamedTuple):
    """Counts per class, with each fold at thresholds that were tuned on the others."""

    at_overall: Counts
    at_own: Counts


def tune_thresholds(
    evaluation: Evaluation, goal: Goal, folds: int, seed: int, iou: float | None, nms: Any = None
) -> Thresholds:
    """`nms` has overlaps at which to try suppression. The best is chosen with the thresholds."""
    if nms is None:
        candidates = {evaluation.applied.get("nms"): MatchesAtIou.of(evaluation, iou)}
    else:
        candidates = {
            each: _suppressed(evaluation, each, iou) for each in _overlaps(evaluation, nms)
        }
    return replace(_choose(candidates, goal, folds, seed), _inputs=evaluation.inputs)


def choose_thresholds(at_iou: MatchesAtIou, goal: Goal, folds: int, seed: int) -> Thresholds:
    return _choose({None: at_iou}, goal, folds, seed)


def _overlaps(evaluation: Evaluation, nms: Any) -> list[float]:
    if evaluation.applied.get("nms") is not None:
        raise InputError("this result is already suppressed. Evaluate without --nms to try others.")
    overlaps = sorted({fraction(each, "nms") for each in as_list(nms)})
    if not 0 < len(overlaps) <= MAX_NMS_OVERLAPS:
        raise InputError(f"nms takes 1 to {MAX_NMS_OVERLAPS} overlaps, not {len(overlaps)}")
    return overlaps


def _suppressed(evaluation: Evaluation, overlap: float, iou: float | None) -> MatchesAtIou:
    from detmap.engine.nms import suppress

    dataset = apply_selection(suppress(evaluation.unfiltered, overlap), evaluation.options)
    return MatchesAtIou(score(dataset, evaluation.scoring.protocol), iou)


def _choose(candidates: dict[Any, MatchesAtIou], goal: Goal, folds: int, seed: int) -> Thresholds:
    """`candidates` has the same images' matches, by the overlap at which they were suppressed."""
    overlaps, models = list(candidates), list(candidates.values())
    folds = min(whole_number(folds, "folds", 0, MAX_FOLDS), models[0].image_count)
    if folds < 2 or (goal.score is not None and len(models) == 1):
        folds = 0
    seed = whole_number(seed, "seed", 0, MAX_SEED)
    fold_of_image = image_folds(models[0].image_count, max(folds, 1), seed)
    tuned = [tune(at_iou, goal, fold_of_image, max(folds, 1)) for at_iou in models]

    def measure(best: Ints) -> Thresholds:
        """`best` picks a candidate for all the images, and then one for each fold."""
        at_iou, (overall, per_class) = models[best[0]], tuned[best[0]].thresholds
        chosen = ScoreThresholds(overall[0, ...], per_class[0])
        held_out = _held_out(models, tuned, fold_of_image, best[1:]) if folds else None
        warnings = [] if goal.score is not None else _unreachable_warnings(at_iou, goal, chosen)
        has_chance = goal.has_target and not np.isnan(overall[0])
        chance = chance_of_meeting(goal, at_iou, overall[0]) if has_chance else None
        details = {"folds": folds, "warnings": warnings, "chance": chance, "nms": overlaps[best[0]]}
        return _measure(at_iou, goal, chosen, held_out, **details)

    # Each fold chooses the overlap too, or the held-out figures would share its luck.
    result = measure(np.argmax([each.merit for each in tuned], axis=0))
    if len(models) == 1:
        return result
    alone = (measure(np.full(folds + 1, index)).overall for index in range(len(models)))
    return replace(result, by_nms=dict(zip(overlaps, alone, strict=True)))


def _held_out(
    models: Sequence[MatchesAtIou], tuned: Sequence[Tuned], fold_of_image: Ints, best: Ints
) -> _HeldOut:
    objects = models[0].objects
    counts = np.zeros((2, 2, len(objects)), np.int64)  # overall or own; TP or FP
    for index in np.unique(best):
        at_iou, thresholds = models[index], tuned[index].thresholds
        fold = fold_of_image[at_iou.image]
        lowest = (thresholds.overall[fold + 1], thresholds.with_fallback()[fold + 1, at_iou.label])
        counts += [
            at_iou.by_class((at_iou.scores >= each) & (best[fold] == index))[:2] for each in lowest
        ]
    return _HeldOut(*(Counts(tp, fp, objects - tp) for tp, fp in counts))


def apply_thresholds(
    scoring: Scoring, source: Any, beta: float, iou: float | None, nms: float | None = None
) -> Thresholds:
    """Score saved thresholds, at the overlap they were tuned for if the protocol has it."""
    saved = read_saved(source.to_dict() if isinstance(source, Thresholds) else source)
    if iou is None and scoring.protocol.threshold_index(saved.iou) is not None:
        iou = saved.iou
    at_iou = MatchesAtIou(scoring, iou)
    per_class = [saved.per_class.get(name, math.nan) for name in at_iou.class_names]
    chosen = ScoreThresholds(np.array(saved.overall), np.array(per_class, float))
    warnings = mismatch_warnings(saved, at_iou, nms)
    return _measure(
        at_iou, Goal(beta), chosen, None, warnings=warnings, source=saved.source, nms=nms
    )


def _measure(
    at_iou: MatchesAtIou,
    goal: Goal,
    chosen: ScoreThresholds,
    held_out: _HeldOut | None,
    **details: Any,
) -> Thresholds:
    def counts(thresholds: Any) -> Counts:
        return at_iou.by_class(at_iou.scores >= thresholds)

    pooled, own = counts(chosen.overall).total(), counts(chosen.with_fallback()[at_iou.label])
    (overall,) = _points(
        goal, chosen.overall[None], pooled, held_out and held_out.at_overall.total()
    )
    per_class = _points(goal, chosen.per_class, own, held_out and held_out.at_own)
    (combined,) = _points(
        goal, np.array([np.nan]), own.total(), held_out and held_out.at_own.total()
    )
    even_row = at_iou.sweep.break_even_row()
    even = np.array([np.nan if even_row is None else at_iou.sweep.thresholds[even_row]])
    return Thresholds(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        goal=goal,
        overall=overall,
        per_class=dict(zip(at_iou.class_names, per_class, strict=True)),
        combined=combined._replace(
            reached=all(row.reached for row in per_class if row.tp + row.fn)
        ),
        break_even=_points(goal, even, counts(even).total())[0],
        sweep=at_iou.sweep,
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
    margin = (
        "" if goal.assurance is None else " Assurance needs a margin, which more images narrow."
    )
    return [InputWarning("target-unreachable", f"{reason}.{margin}") for reason in reasons]


def _limits(counts: Sweep) -> str:
    if not counts.tp.any():
        return "no detection is correct"
    precision, recall = cell(counts.precision.max()), cell(counts.recall[-1])
    return f"precision peaks at {precision} and recall at {recall}"
