"""Choose confidence thresholds for a goal, on all images and with each fold left out."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.thresholds.goal import Goal
from detmap.analysis.units import Units
from detmap.native import Flags, FloatGrid, Floats, Ints
from detmap.rates import f_beta_of_counts, ratio

# ---- Assurance -----------------------------------------------------------------------------------
#
# How likely a rate is to stay within its limit on a new set of the same size.
#
# A rate is `part / whole`, summed over independent units. Detections in one image or video tend to
# be right or wrong together, so its variance comes from the sums of squares of each unit's counts.
# explorer/src/model/assurance.ts does the same for the report.

# This set and the new one are both samples, so the change between them has twice the variance.
RECALL_VARIANCES = 2.0
# Precision rises and falls along the curve, and the search stops on a lucky peak. Simulation
# sets the allowance for that.
PRECISION_VARIANCES = 2.5
FPPI_VARIANCES = 2.0
LEAST_FREEDOM = 0.01  # a single unit then assures nothing


class RateSums(NamedTuple):
    """Sums over units. The arrays broadcast against each other."""

    part: np.ndarray
    whole: np.ndarray
    part_squared: np.ndarray
    product: np.ndarray
    whole_squared: np.ndarray

    @classmethod
    def of_units(cls, part: Ints, whole: Ints) -> "RateSums":
        return cls(*map(np.sum, (part, whole, part**2, part * whole, whole**2)))

    def lead_over(self, target: float, variances: float) -> Floats:
        """How far a share is above the target, in standard errors of the change to a new set."""
        rate = np.asarray(ratio(self.part, self.whole))
        # At the target, as in a score test, or at the rate if that gives more.
        spread = np.maximum(target * (1 - target), rate * (1 - rate))
        return self._lead(rate - target, rate * (1 - rate), variances * spread)

    def lead_under(self, target: float, variances: float) -> Floats:
        """Give how far a count per image lies under the target, in the units of `lead_over`."""
        rate = np.asarray(ratio(self.part, self.whole))
        return self._lead(target - rate, rate, variances * np.maximum(target, rate))

    def _lead(self, gap: Floats, own_spread: Floats, spread: Floats) -> Floats:
        """Turn a gap to the target into a normal deviate, allowing for units.

        Each spread is the variance of one trial, if all trials were independent.
        """
        rate = np.asarray(ratio(self.part, self.whole))
        clustered = self.part_squared - 2 * rate * self.product + rate**2 * self.whole_squared
        # With hardly any mistakes to go by, assume that a unit's detections partly fail together.
        prior = np.sqrt(ratio(self.whole_squared, self.whole))
        inflation = np.maximum((clustered + prior) / (self.whole * own_spread + 1), 1)
        error = np.sqrt(ratio(inflation * spread, self.whole))
        # Few or uneven units give a variance that is too low on average, and itself uncertain.
        units = np.asarray(ratio(np.square(self.whole, dtype=float), self.whole_squared))
        freedom = np.maximum(units - 1, LEAST_FREEDOM)
        t = np.asarray(ratio(gap, error)) * np.sqrt(freedom / (freedom + 1))
        return np.where(error == 0, np.where(gap > 0, np.inf, 0), _as_normal(t, freedom))


def _as_normal(t: Floats, freedom: Floats) -> Floats:
    """The normal deviate that is as likely as this value of Student's t, by Wallace's formula."""
    size = np.sqrt(freedom * np.log1p(t**2 / freedom))
    return np.sign(t) * size * (8 * freedom + 1) / (8 * freedom + 3)


class Increments(NamedTuple):
    """What keeping each detection adds to those sums, once the better ones are kept."""

    tp_squared: Ints
    tp_times_detections: Ints
    detections_squared: Ints
    tp_times_objects: Ints
    fp_times_images: Ints

    @classmethod
    def of(
        cls, scores: Floats, is_tp: Flags, unit: Ints, objects: Ints, images: Ints
    ) -> "Increments":
        """Compute what each detection adds.

        `objects` and `images` are the numbers in each detection's unit.
        """
        order = np.lexsort((-scores, unit))
        first_of_unit = unit[order].searchsorted(unit[order])
        running_tp = is_tp[order].cumsum() - is_tp[order]
        earlier, earlier_tp = np.empty((2, len(order)), np.int64)
        earlier[order] = np.arange(len(order)) - first_of_unit
        earlier_tp[order] = running_tp - running_tp[first_of_unit]
        return cls(
            tp_squared=is_tp * (2 * earlier_tp + 1),
            tp_times_detections=earlier_tp + is_tp * (earlier + 1),
            detections_squared=2 * earlier + 1,
            tp_times_objects=is_tp * objects,
            fp_times_images=~is_tp * images,
        )


# ---- Tuning --------------------------------------------------------------------------------------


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
        """The number of images in each unit."""
        return np.bincount(self.unit_of)

    def as_one(self) -> "Folds":
        return Folds(self.unit_of, np.zeros_like(self.of_unit), 1)


def merit(goal: Goal, tp: np.ndarray, fp: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Give the figure to maximise among the thresholds that the goal allows."""
    if goal.limits_false_positives == (goal.min_recall is not None):
        return f_beta_of_counts(tp, fp, objects - tp, goal.beta)
    return tp if goal.min_recall is None else ratio(tp, tp + fp)


def chance_of_meeting(goal: Goal, at_iou: MatchesAtIou, threshold: float, folds: Folds) -> float:
    """Find how often this threshold would meet the goal's limits, on new sets of the same size."""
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
        """Give each class's own threshold, or the overall one where it has none."""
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
    """Take all classes as one sample, with the objects in the order of their classes."""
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
    """Choose the best threshold on all folds, then with each left out. Ties go to the highest."""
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
    """Give a column with the total, and then the total without each fold."""
    return by_fold.sum() - np.append(0, by_fold)[:, None]


def _leads(goal: Goal, precision: RateSums, recall: RateSums, fppi: RateSums) -> list[Floats]:
    """Give how many standard errors each rate lies within its limit in the goal."""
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
