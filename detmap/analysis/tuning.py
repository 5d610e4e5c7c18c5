"""Choose confidence thresholds for a goal, on all images and with each fold left out."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detmap.analysis.assurance import (
    FPPI_VARIANCES,
    PRECISION_VARIANCES,
    RECALL_VARIANCES,
    Increments,
    RateSums,
)
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.goal import Goal
from detmap.analysis.units import Units
from detmap.native import Flags, FloatGrid, Floats, Ints
from detmap.utils.rates import f_beta_of_counts, ratio


class Folds(NamedTuple):
    """Each image's unit, and each unit's fold."""

    unit_of: Ints
    of_unit: Ints
    count: int  # type: ignore[assignment]

    @classmethod
    def deal(cls, at_iou: MatchesAtIou, units: Units, count: int, seed: int) -> "Folds":
        """Assign each unit to a fold at random, keeping the folds even."""
        unit_of = units.numbers(at_iou.dataset)
        order = np.random.default_rng(seed).permutation(unit_of.max(initial=-1) + 1)
        return cls(unit_of, order % count, count)

    @property
    def of_image(self) -> Ints:
        return self.of_unit[self.unit_of]

    @property
    def images(self) -> Ints:
        """The number in each unit."""
        return np.bincount(self.unit_of)

    def as_one(self) -> "Folds":
        return Folds(self.unit_of, np.zeros_like(self.of_unit), 1)


def merit(goal: Goal, tp: np.ndarray, fp: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """What is maximised among the thresholds that the goal allows."""
    if goal.limits_false_positives == (goal.min_recall is not None):
        return f_beta_of_counts(tp, fp, objects - tp, goal.beta)
    return tp if goal.min_recall is None else ratio(tp, tp + fp)


def chance_of_meeting(goal: Goal, at_iou: MatchesAtIou, threshold: float, folds: Folds) -> float:
    """How often this threshold would meet the goal's limits, on new sets of the same size."""
    by_image = at_iou.by_image(at_iou.scores >= threshold)
    tp, fp, fn = (np.bincount(folds.unit_of, each) for each in by_image)
    pairs = (tp, tp + fp), (tp, tp + fn), (fp, folds.images)
    leads = _leads(goal, *(RateSums.of_units(*each) for each in pairs))
    return math.prod(NormalDist().cdf(float(lead)) for lead in leads)


class ScoreThresholds(NamedTuple):
    """One threshold for all classes, and each class's own. NaN where there is none."""

    overall: Floats  # (...)
    per_class: FloatGrid  # (..., classes)

    def with_fallback(self) -> FloatGrid:
        """Each class's own threshold, or the overall one where it has none."""
        return np.where(np.isnan(self.per_class), self.overall[..., None], self.per_class)


class Tuned(NamedTuple):
    """Entry 0 is from all the images, and entry `1 + fold` from those outside that fold."""

    thresholds: ScoreThresholds
    merit: Floats  # of the overall threshold; -inf if there is none


class _Sample(NamedTuple):
    """The detections of one class or of all, and the unit of each object that they should find."""

    scores: Floats
    is_tp: Flags
    unit: Ints
    object_unit: Ints


def _pooled(at_iou: MatchesAtIou, folds: Folds) -> _Sample:
    """All classes, with the objects in the order of their classes."""
    objects = at_iou.dataset.objects
    object_image = objects.image[at_iou.counted][objects.label[at_iou.counted].argsort()]
    return _Sample(
        at_iou.scores, at_iou.is_tp, *(folds.unit_of[each] for each in (at_iou.image, object_image))
    )


def overall_threshold(at_iou: MatchesAtIou, goal: Goal, folds: Folds) -> float:
    """Choose one threshold for all classes on all the images. NaN if none meets the goal."""
    return float(_choose(goal, _pooled(at_iou, folds), folds.as_one())[0])


def tune(at_iou: MatchesAtIou, goal: Goal, folds: Folds) -> Tuned:
    pooled, object_stops = _pooled(at_iou, folds), at_iou.objects.cumsum()
    per_class = np.full((folds.count + 1, len(at_iou.objects)), np.nan)
    overall = (
        np.full(folds.count + 1, goal.score, float)
        if goal.score is not None
        else _choose(goal, pooled, folds)
    )
    # Classes that each kept to a budget of false positives would exceed it together.
    if goal.score is not None or goal.max_fppi is not None:
        per_class[:] = overall[:, None]
    else:
        for label, span in at_iou.classes():
            own_objects = pooled.object_unit[: object_stops[label]][-at_iou.objects[label] :]
            sample = _Sample._make([*(column[span] for column in pooled[:3]), own_objects])
            per_class[:, label] = _choose(goal, sample, folds)

    fold, merits = folds.of_unit[pooled.unit], np.empty(folds.count + 1)
    for left_out, threshold in enumerate(overall, -1):
        is_tp = at_iou.is_tp[(at_iou.scores >= threshold) & (fold != left_out)]
        positives = np.sum(folds.of_unit[pooled.object_unit] != left_out)
        merits[left_out + 1] = merit(goal, is_tp.sum(), np.sum(~is_tp), positives)
    merits[np.isnan(overall) | np.isnan(merits)] = -np.inf
    return Tuned(ScoreThresholds(overall, per_class), merits)


def _choose(goal: Goal, sample: _Sample, folds: Folds) -> Floats:
    """The best threshold on all folds, then with each left out. Ties go to the highest."""
    scores, is_tp, fold = sample.scores, sample.is_tp, folds.of_unit[sample.unit]
    positives = np.bincount(folds.of_unit[sample.object_unit], minlength=folds.count)
    if goal.break_even:
        candidates = np.unique(scores[scores >= _lowest_break_even(scores, fold, positives)])
    else:  # lowering a threshold helps only when it finds an object
        candidates = np.unique(scores[is_tp])
    if not len(candidates):
        return np.full(folds.count + 1, np.nan)
    shape = (folds.count + 1, len(candidates) + 1)
    first_keeping = len(candidates) - candidates.searchsorted(scores, "right")
    cells = (fold + 1) * shape[1] + first_keeping

    def kept_sum(weights: np.ndarray | None) -> np.ndarray:
        """(1 + folds, candidates from the highest), over the detections that each keeps."""
        left_out = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)[:, :-1].cumsum(1)
        return left_out.sum(axis=0) - left_out

    tp, kept, objects = kept_sum(is_tp), kept_sum(None), _without_each(positives)
    if goal.break_even:
        allowed, merits = (objects > 0) & (kept > 0), -np.abs(kept - objects)
    else:
        allowed, merits = tp > 0, merit(goal, tp, kept - tp, objects)
    if goal.min_precision is not None:
        allowed &= ratio(tp, kept) >= goal.min_precision
    if goal.min_recall is not None:
        allowed &= ratio(tp, objects) >= goal.min_recall
    # Only a budget of false positives needs these, and it is never sought class by class.
    sizes = folds.images if goal.max_fppi is not None else np.zeros(0, np.int64)
    images, images_squared = (
        _without_each(np.bincount(folds.of_unit[: len(sizes)], each, folds.count))
        for each in (sizes, sizes**2)
    )
    if goal.max_fppi is not None:
        allowed &= ratio(kept - tp, images) <= goal.max_fppi
    if goal.is_assured:
        units, counts = np.unique(sample.object_unit, return_counts=True)
        in_unit = counts[units.searchsorted(sample.unit).clip(max=len(units) - 1)]
        unit_sizes = sizes[sample.unit] if len(sizes) else np.zeros_like(in_unit)
        increments = Increments.of(scores, is_tp, sample.unit, in_unit, unit_sizes)
        sums = Increments._make(map(kept_sum, increments))
        objects_squared = _without_each(np.bincount(folds.of_unit[units], counts**2, folds.count))
        fp_squared = sums.detections_squared - 2 * sums.tp_times_detections + sums.tp_squared
        leads = _leads(
            goal,
            RateSums(tp, kept, sums.tp_squared, sums.tp_times_detections, sums.detections_squared),
            RateSums(tp, objects, sums.tp_squared, sums.tp_times_objects, objects_squared),
            RateSums(kept - tp, images, fp_squared, sums.fp_times_images, images_squared),
        )
        assert goal.assurance is not None
        allowed &= np.min(leads, axis=0) >= NormalDist().inv_cdf(goal.assurance ** (1 / len(leads)))
    best = np.where(allowed, merits, -np.inf).argmax(axis=1)
    return np.where(allowed.any(axis=1), candidates[::-1][best], np.nan)


def _without_each(by_fold: np.ndarray) -> np.ndarray:
    """A column with the total, and then the total without each fold."""
    return by_fold.sum() - np.append(0, by_fold)[:, None]


def _leads(goal: Goal, precision: RateSums, recall: RateSums, fppi: RateSums) -> list[Floats]:
    """For each of the goal's limits, how many standard errors the rate lies within it."""
    rates = [
        (precision.lead_over, goal.min_precision, PRECISION_VARIANCES),
        (recall.lead_over, goal.min_recall, RECALL_VARIANCES),
        (fppi.lead_under, goal.max_fppi, FPPI_VARIANCES),
    ]
    return [lead(target, factor) for lead, target, factor in rates if target is not None]


def _lowest_break_even(scores: Floats, fold: Ints, positives: Ints) -> float:
    """A score that keeps as many detections as there are objects, whichever fold is left out."""
    needed, lowest = int(positives.sum()), np.inf
    for left_out in range(len(positives)):
        rest = scores[fold != left_out]
        if not 0 < needed <= len(rest):
            return -np.inf
        lowest = min(lowest, np.partition(rest, -needed)[-needed])
    return lowest
