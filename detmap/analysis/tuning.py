"""Choose confidence thresholds for a goal, on all images and with each fold left out."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detmap.analysis.assurance import PRECISION_VARIANCES, RECALL_VARIANCES, Increments, RateSums
from detmap.analysis.at_iou import MatchesAtIou
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints
from detmap.utils.exceptions import InputError
from detmap.utils.rates import f_beta_of_counts, ratio
from detmap.utils.validation import finite_number

BETA_RANGE = (1e-6, 1e6)


@dataclass(frozen=True)
class Goal:
    """What a threshold is chosen for. With only `beta`, that is the best F-beta."""

    beta: float = 1.0
    min_precision: float | None = None
    min_recall: float | None = None
    break_even: bool = False
    score: float | None = None  # a given confidence, so that nothing is chosen
    assurance: float | None = None  # how often the minimums must be met on new images

    def __post_init__(self) -> None:
        if not BETA_RANGE[0] <= finite_number(self.beta, "beta") <= BETA_RANGE[1]:
            raise InputError(f"beta must be a positive number, such as 0.5 or 2; got {self.beta}")
        for name, target in (("precision", self.min_precision), ("recall", self.min_recall)):
            if target is not None and not 0 <= finite_number(target, f"the minimum {name}") <= 1:
                raise InputError(f"the minimum {name} must be from 0 to 1, as in 0.9; got {target}")
        if self.score is not None:
            finite_number(self.score, "the confidence")
        if self.assurance is not None:
            if not 0.5 <= finite_number(self.assurance, "--assurance") < 1:
                raise InputError(
                    f"--assurance must be from 0.5 to below 1, as in 0.95; got {self.assurance}"
                )
            if not self.has_target:
                raise InputError("--assurance needs a minimum precision or recall to be sure of")
        if self.has_target + bool(self.break_even) + (self.score is not None) > 1:
            raise InputError(
                "choose one goal: a confidence, break-even, or a minimum precision or recall"
            )

    @property
    def has_target(self) -> bool:
        return self.min_precision is not None or self.min_recall is not None

    @property
    def f_name(self) -> str:
        return f"F{self.beta:g}"

    def __str__(self) -> str:
        if self.score is not None:
            return f"confidence {self.score:g}"
        if self.break_even:
            return "break-even, where precision meets recall"
        sure = "" if self.assurance is None else f", at assurance {self.assurance:g}"
        if self.min_recall is None and self.min_precision is not None:
            return f"the best recall with precision at least {self.min_precision:g}{sure}"
        if self.min_precision is None and self.min_recall is not None:
            return f"the best precision with recall at least {self.min_recall:g}{sure}"
        limits = f" with precision at least {self.min_precision} and recall {self.min_recall}"
        return f"the best {self.f_name}{limits if self.has_target else ''}{sure}"


def merit(goal: Goal, tp: np.ndarray, fp: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """What is maximised among the thresholds that the goal allows."""
    if (goal.min_precision is None) == (goal.min_recall is None):
        return f_beta_of_counts(tp, fp, objects - tp, goal.beta)
    return tp if goal.min_recall is None else ratio(tp, tp + fp)


def chance_of_meeting(goal: Goal, at_iou: MatchesAtIou, threshold: float) -> float:
    """How often this threshold would meet the goal's minimums, on new sets of the same size."""
    tp, fp, fn = at_iou.by_image(at_iou.scores >= threshold)
    leads = _leads(goal, RateSums.of_images(tp, tp + fp), RateSums.of_images(tp, tp + fn))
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
    """The detections of one class or of all, and the image of each object that they should find."""

    scores: Floats
    is_tp: Flags
    image: Indices
    object_image: Indices


def image_folds(image_count: int, folds: int, seed: int) -> Ints:
    """Assign each image to a fold at random, keeping the folds even."""
    return np.random.default_rng(seed).permutation(image_count) % folds


def tune(at_iou: MatchesAtIou, goal: Goal, fold_of_image: Ints, folds: int) -> Tuned:
    objects = at_iou.dataset.objects
    by_class = objects.label[at_iou.counted].argsort()
    object_image, object_stops = objects.image[at_iou.counted][by_class], at_iou.objects.cumsum()
    columns = (at_iou.scores, at_iou.is_tp, at_iou.image)
    per_class = np.full((folds + 1, len(at_iou.objects)), np.nan)
    if goal.score is not None:
        overall = np.full(folds + 1, goal.score, float)
        per_class[:] = goal.score
    else:
        overall = _choose(goal, _Sample(*columns, object_image), fold_of_image, folds)
        for label, span in at_iou.classes():
            own_objects = object_image[: object_stops[label]][-at_iou.objects[label] :]
            sample = _Sample._make([*(column[span] for column in columns), own_objects])
            per_class[:, label] = _choose(goal, sample, fold_of_image, folds)

    fold, merits = fold_of_image[at_iou.image], np.empty(folds + 1)
    for left_out, threshold in enumerate(overall, -1):
        is_tp = at_iou.is_tp[(at_iou.scores >= threshold) & (fold != left_out)]
        positives = np.sum(fold_of_image[object_image] != left_out)
        merits[left_out + 1] = merit(goal, is_tp.sum(), np.sum(~is_tp), positives)
    merits[np.isnan(overall) | np.isnan(merits)] = -np.inf
    return Tuned(ScoreThresholds(overall, per_class), merits)


def _choose(goal: Goal, sample: _Sample, fold_of_image: Ints, folds: int) -> Floats:
    """The best threshold on all folds, then with each left out. Ties go to the highest."""
    scores, is_tp, fold = sample.scores, sample.is_tp, fold_of_image[sample.image]
    positives = np.bincount(fold_of_image[sample.object_image], minlength=folds)
    if goal.break_even:
        candidates = np.unique(scores[scores >= _lowest_break_even(scores, fold, positives)])
    else:  # lowering a threshold helps only when it finds an object
        candidates = np.unique(scores[is_tp])
    if not len(candidates):
        return np.full(folds + 1, np.nan)
    shape = (folds + 1, len(candidates) + 1)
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
    if goal.assurance is not None:
        images, counts = np.unique(sample.object_image, return_counts=True)
        in_image = counts[images.searchsorted(sample.image).clip(max=len(images) - 1)]
        sums = Increments._make(map(kept_sum, Increments.of(scores, is_tp, sample.image, in_image)))
        objects_squared = _without_each(np.bincount(fold_of_image[images], counts**2, folds))
        precision = RateSums(
            tp, kept, sums.tp_squared, sums.tp_times_detections, sums.detections_squared
        )
        recall = RateSums(tp, objects, sums.tp_squared, sums.tp_times_objects, objects_squared)
        leads = _leads(goal, precision, recall)
        allowed &= np.min(leads, axis=0) >= NormalDist().inv_cdf(goal.assurance ** (1 / len(leads)))
    best = np.where(allowed, merits, -np.inf).argmax(axis=1)
    return np.where(allowed.any(axis=1), candidates[::-1][best], np.nan)


def _without_each(by_fold: np.ndarray) -> np.ndarray:
    """A column with the total, and then the total without each fold."""
    return by_fold.sum() - np.append(0, by_fold)[:, None]


def _leads(goal: Goal, precision: RateSums, recall: RateSums) -> list[Floats]:
    """For each of the goal's minimums, how many standard errors the rate lies above it."""
    rates = [
        (precision, goal.min_precision, PRECISION_VARIANCES),
        (recall, goal.min_recall, RECALL_VARIANCES),
    ]
    return [sums.lead_over(target, factor) for sums, target, factor in rates if target is not None]


def _lowest_break_even(scores: Floats, fold: Ints, positives: Ints) -> float:
    """A score that keeps as many detections as there are objects, whichever fold is left out."""
    needed, lowest = int(positives.sum()), np.inf
    for left_out in range(len(positives)):
        rest = scores[fold != left_out]
        if not 0 < needed <= len(rest):
            return -np.inf
        lowest = min(lowest, np.partition(rest, -needed)[-needed])
    return lowest
