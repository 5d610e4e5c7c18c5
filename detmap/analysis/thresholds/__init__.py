"""Choose thresholds, or apply saved ones, and measure what they give."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import Counts, MatchesAtIou
from detmap.analysis.thresholds.goal import Goal, nearest_goal
from detmap.analysis.thresholds.result import (
    FEW_OBJECTS,
    Point,
    Rates,
    mismatch_warnings,
    read_saved,
)
from detmap.analysis.thresholds.result import Thresholds as Thresholds
from detmap.analysis.thresholds.tuning import (
    Folds,
    ScoreThresholds,
    Tuned,
    chance_of_meeting,
    overall_threshold,
    tune,
)
from detmap.analysis.units import Units
from detmap.display import cell
from detmap.engine import Scoring
from detmap.native import Floats, Ints
from detmap.pipeline import Evaluation, apply_selection, score
from detmap.rates import Sweep, ratio
from detmap.run import option
from detmap.utils import InputError, InputWarning, as_list, fraction, pluralize, whole_number

MAX_FOLDS = 20
MAX_SEED = 2**63 - 1
MAX_NMS_OVERLAPS = 20


class _HeldOut(NamedTuple):
    """Counts per class, with each fold at thresholds that were tuned on the others."""

    at_overall: Counts
    at_own: Counts


def tune_thresholds(
    evaluation: Evaluation,
    goal: Goal,
    units: Units,
    folds: int,
    seed: int,
    iou: float | None,
    nms: Any = None,
) -> Thresholds:
    """Choose the thresholds for a goal.

    `nms` has overlaps at which to try suppression, and the best of them is chosen too.
    """
    if nms is None:
        candidates = {evaluation.applied.get("nms"): MatchesAtIou.of(evaluation, iou)}
    else:
        candidates = {
            each: _suppressed(evaluation, each, iou) for each in _overlaps(evaluation, nms)
        }
    return _choose(candidates, goal, units, folds, seed)


def choose_thresholds(
    at_iou: MatchesAtIou, goal: Goal, units: Units, folds: int, seed: int
) -> Thresholds:
    return _choose({None: at_iou}, goal, units, folds, seed)


def _overlaps(evaluation: Evaluation, nms: Any) -> list[float]:
    if evaluation.applied.get("nms") is not None:
        raise InputError(
            f"this result is already suppressed. Evaluate without {option('nms')} to try others."
        )
    overlaps = sorted({fraction(each, "nms") for each in as_list(nms)})
    if not 0 < len(overlaps) <= MAX_NMS_OVERLAPS:
        raise InputError(f"nms takes 1 to {MAX_NMS_OVERLAPS} overlaps, not {len(overlaps)}")
    return overlaps


def _suppressed(evaluation: Evaluation, overlap: float, iou: float | None) -> MatchesAtIou:
    from detmap.engine.edits import suppress

    dataset = apply_selection(suppress(evaluation.unfiltered, overlap), evaluation.options)
    return MatchesAtIou(score(dataset, evaluation.scoring.protocol), iou)


def _choose(
    candidates: dict[Any, MatchesAtIou], goal: Goal, units: Units, folds: int, seed: int
) -> Thresholds:
    """Tune thresholds for each candidate, and keep the best.

    `candidates` has the same images' matches, by the overlap at which they were suppressed.
    """
    overlaps, models = list(candidates), list(candidates.values())
    groups = units.groups(models[0].dataset)
    folds = min(whole_number(folds, "folds", 0, MAX_FOLDS), groups.count)
    if folds < 2 or (goal.score is not None and len(models) == 1):
        folds = 0
    seed = whole_number(seed, "seed", 0, MAX_SEED)
    dealt = Folds.deal(models[0], units, max(folds, 1), seed)
    tuned = [tune(at_iou, goal, dealt) for at_iou in models]

    def measure(best: Ints) -> Thresholds:
        """`best` picks a candidate for all the images, and then one for each fold."""
        at_iou, (overall, per_class) = models[best[0]], tuned[best[0]].thresholds
        chosen = ScoreThresholds(overall[0, ...], per_class[0])
        held_out = _held_out(models, tuned, dealt.of_image, best[1:]) if folds else None
        has_chance = goal.has_target and not np.isnan(overall[0])
        chance = chance_of_meeting(goal, at_iou, overall[0], dealt) if has_chance else None
        details = {"folds": folds, "groups": groups, "chance": chance, "nms": overlaps[best[0]]}
        return _measure(at_iou, goal, chosen, held_out, **details)

    # Each fold chooses the overlap too, or the held-out figures would share its luck.
    best = np.argmax([each.merit for each in tuned], axis=0)
    result = _with_alternatives(measure(best), models[best[0]], dealt)
    if len(models) == 1:
        return result
    alone = (measure(np.full(folds + 1, index)).overall for index in range(len(models)))
    return replace(result, by_nms=dict(zip(overlaps, alone, strict=True)))


def _with_alternatives(result: Thresholds, at_iou: MatchesAtIou, folds: Folds) -> Thresholds:
    """Add the threshold that just fits, and what can be had if the goal cannot."""

    def point(goal: Goal) -> Point:
        threshold = overall_threshold(at_iou, goal, folds)
        counts = at_iou.by_class(at_iou.scores >= threshold).total()
        return _points(goal, np.array([threshold]), counts, at_iou.image_count)[0]

    goal = result.goal
    if goal.is_assured:
        result = replace(result, fitted=point(goal.without_margin()))
    if goal.has_target and not result.overall.reached:
        nearest = nearest_goal(goal, lambda each: overall_threshold(at_iou, each, folds))
        result = replace(result, nearest_goal=nearest, nearest=point(nearest) if nearest else None)
    warnings = [] if goal.score is not None else _unreachable_warnings(at_iou, result)
    return replace(result, warnings=warnings)


def _held_out(
    models: Sequence[MatchesAtIou], tuned: Sequence[Tuned], fold_of_image: Ints, best: Ints
) -> _HeldOut:
    """Count each fold at the thresholds tuned on the others.

    A fold for which the others gave no threshold says nothing of one, and is left out.
    """
    objects, counted = models[0].dataset.objects, models[0].counted
    object_fold, label = fold_of_image[objects.image[counted]], objects.label[counted]
    counts = np.zeros((2, 3, len(models[0].objects)), np.int64)  # overall or own; TP, FP or objects
    for index in np.unique(best):
        at_iou, thresholds = models[index], tuned[index].thresholds
        fold, own = fold_of_image[at_iou.image], thresholds.with_fallback()[1:]
        overall = np.broadcast_to(thresholds.overall[1:, None], own.shape)
        for total, by_fold in zip(counts, (overall, own), strict=True):
            lowest = np.where(best[:, None] == index, by_fold, np.nan)
            total[:2] += at_iou.by_class(at_iou.scores >= lowest[fold, at_iou.label])[:2]
            total[2] += np.bincount(
                label[~np.isnan(lowest[object_fold, label])], None, len(total[2])
            )
    return _HeldOut(*(Counts(tp, fp, positives - tp) for tp, fp, positives in counts))


def apply_thresholds(
    scoring: Scoring, source: Any, beta: float, iou: float | None, nms: float | None = None
) -> Thresholds:
    """Score saved thresholds, at the overlap they were tuned for if the protocol has it."""
    saved = read_saved(source)
    at_iou = MatchesAtIou(scoring, saved.iou_in(scoring.protocol) if iou is None else iou)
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

    images = at_iou.image_count
    pooled, own = counts(chosen.overall).total(), counts(chosen.with_fallback()[at_iou.label])
    (overall,) = _points(
        goal, chosen.overall[None], pooled, images, held_out and held_out.at_overall.total()
    )
    per_class = _points(goal, chosen.per_class, own, images, held_out and held_out.at_own)
    (combined,) = _points(
        goal, np.array([np.nan]), own.total(), images, held_out and held_out.at_own.total()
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
        break_even=_points(goal, even, counts(even).total(), images)[0],
        sweep=at_iou.sweep,
        **details,
    )


def _points(
    goal: Goal, thresholds: Floats, counts: Counts, images: int, held_out: Counts | None = None
) -> list[Point]:
    figures = (thresholds, *counts.rates(goal.beta), *counts)
    estimates: list[Rates | None] = [None] * len(thresholds)
    if held_out is not None:
        estimates = [Rates(*row) for row in np.transpose(held_out.rates(goal.beta)).tolist()]
    rest = (~np.isnan(thresholds), counts.tp + counts.fn < FEW_OBJECTS, ratio(counts.fp, images))
    columns = (*(each.tolist() for each in figures), estimates, *(each.tolist() for each in rest))
    return [Point(*row) for row in zip(*columns, strict=True)]


def _unreachable_warnings(at_iou: MatchesAtIou, result: Thresholds) -> list[InputWarning]:
    goal, reasons = result.goal, []
    if not result.overall.reached and at_iou.objects.any():
        reason = f"no single threshold gives {goal}: {_limits(at_iou.sweep)}."
        reasons.append(f"{reason} {result.describe_nearest()}".strip())
    rows = [*result.per_class.values()]
    failing = [label for label, _ in at_iou.classes() if not rows[label].reached]
    if failing and goal.has_target and goal.max_fppi is None:
        margin = " Assurance needs a margin, which more images narrow." * goal.is_assured
        reasons.append(
            f"{pluralize(len(failing), 'class')} cannot reach the target at any threshold. For "
            f"{at_iou.class_names[failing[0]]}, {_limits(at_iou.class_sweep(failing[0]))}.{margin}"
        )
    return [InputWarning("target-unreachable", reason) for reason in reasons]


def _limits(counts: Sweep) -> str:
    if not counts.tp.any():
        return "no detection is correct"
    precision, recall = cell(counts.precision.max()), cell(counts.recall[-1])
    return f"precision peaks at {precision} and recall at {recall}"
