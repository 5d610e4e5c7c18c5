"""Choose confidence thresholds for a goal, on all images and with each fold left out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.native import Flags, FloatGrid, Floats, IntGrid, Ints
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

    def __post_init__(self) -> None:
        if not BETA_RANGE[0] <= finite_number(self.beta, "beta") <= BETA_RANGE[1]:
            raise InputError(f"beta must be a positive number, such as 0.5 or 2; got {self.beta}")
        for name, target in (("precision", self.min_precision), ("recall", self.min_recall)):
            if target is not None and not 0 <= finite_number(target, f"the minimum {name}") <= 1:
                raise InputError(f"the minimum {name} must be from 0 to 1, as in 0.9; got {target}")
        if self.score is not None:
            finite_number(self.score, "the confidence")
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
        if self.min_recall is None and self.min_precision is not None:
            return f"the best recall with precision at least {self.min_precision:g}"
        if self.min_precision is None and self.min_recall is not None:
            return f"the best precision with recall at least {self.min_recall:g}"
        limits = f" with precision at least {self.min_precision} and recall {self.min_recall}"
        return f"the best {self.f_name}{limits if self.has_target else ''}"

    def objective(self, tp: IntGrid, fp: IntGrid, objects: IntGrid) -> FloatGrid:
        """How good each threshold is: -inf if it misses the target or finds no object."""
        if self.break_even:
            return np.where((objects > 0) & (tp + fp > 0), -np.abs(tp + fp - objects), -np.inf)
        allowed = tp > 0
        if self.min_precision is not None:
            objective = tp
            allowed &= ratio(tp, tp + fp) >= self.min_precision
        if self.min_recall is not None:
            objective = ratio(tp, tp + fp)
            allowed &= ratio(tp, objects) >= self.min_recall
        if (self.min_precision is None) == (self.min_recall is None):
            objective = f_beta_of_counts(tp, fp, objects - tp, self.beta)
        return np.where(allowed, objective, -np.inf)


class ScoreThresholds(NamedTuple):
    """One threshold for all classes, and each class's own. NaN where there is none."""

    overall: Floats  # (...)
    per_class: FloatGrid  # (..., classes)

    def with_fallback(self) -> FloatGrid:
        """Each class's own threshold, or the overall one where it has none."""
        return np.where(np.isnan(self.per_class), self.overall[..., None], self.per_class)


def image_folds(image_count: int, folds: int, seed: int) -> Ints:
    """Assign each image to a fold at random, keeping the folds even."""
    return np.random.default_rng(seed).permutation(image_count) % folds


def tune(
    at_iou: MatchesAtIou, goal: Goal, fold_of_image: Ints, folds: int
) -> tuple[ScoreThresholds, ScoreThresholds]:
    """The thresholds for all images, and for each fold those chosen without it."""
    objects, class_count = at_iou.dataset.objects, len(at_iou.objects)
    cells = objects.label.astype(np.int64) * folds + fold_of_image[objects.image]
    positives = np.bincount(cells[at_iou.counted], minlength=class_count * folds)
    positives = positives.reshape(class_count, folds)
    scores, is_tp, fold = at_iou.scores, at_iou.is_tp, fold_of_image[at_iou.image]

    overall = _choose(goal, scores, is_tp, fold, positives.sum(axis=0))
    per_class = np.full((folds + 1, class_count), np.nan)
    for label, span in at_iou.classes():
        per_class[:, label] = _choose(goal, scores[span], is_tp[span], fold[span], positives[label])
    return ScoreThresholds(overall[0, ...], per_class[0]), ScoreThresholds(
        overall[1:], per_class[1:]
    )


def _choose(goal: Goal, scores: Floats, is_tp: Flags, fold: Ints, positives: Ints) -> Floats:
    """The best threshold on all folds, then with each left out. Ties go to the highest."""
    if goal.break_even:
        candidates = np.unique(scores[scores >= _lowest_break_even(scores, fold, positives)])
    else:  # lowering a threshold helps only when it finds an object
        candidates = np.unique(scores[is_tp])
    if not len(candidates):
        return np.full(len(positives) + 1, np.nan)
    first_keeping = len(candidates) - candidates.searchsorted(scores, "right")
    shape = (len(positives) + 1, 2, len(candidates) + 1)
    cells = ((fold + 1) * 2 + is_tp) * shape[2] + first_keeping
    left_out = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)[..., :-1].cumsum(axis=2)
    fp, tp = (left_out.sum(axis=0) - left_out).swapaxes(0, 1)
    objective = goal.objective(tp, fp, positives.sum() - np.append(0, positives)[:, None])
    return np.where(
        objective.max(axis=1) > -np.inf, candidates[::-1][objective.argmax(axis=1)], np.nan
    )


def _lowest_break_even(scores: Floats, fold: Ints, positives: Ints) -> float:
    """A score that keeps as many detections as there are objects, whichever fold is left out."""
    needed, lowest = int(positives.sum()), np.inf
    for left_out in range(len(positives)):
        rest = scores[fold != left_out]
        if not 0 < needed <= len(rest):
            return -np.inf
        lowest = min(lowest, np.partition(rest, -needed)[-needed])
    return lowest
