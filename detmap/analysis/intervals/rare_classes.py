"""Classes in few images, whose AP runs high by an amount that depends on the model's mistakes.

A lone object seldom has a false positive of its class ranked above it, so false positives cost a
rare class less than they would on a larger set, while a miss costs the same.
"""

from typing import NamedTuple

import numpy as np

from detmap.analysis.intervals.resampling import RankedRows, distinct_images
from detmap.analysis.units import IMAGE, MIN_UNITS, UnitCount, Units
from detmap.engine import Scoring
from detmap.engine.curves import Integrator
from detmap.native import Flags, Floats, Ints
from detmap.utils import pluralize

MIN_CLASS_IMAGES = 10  # a class in fewer images is rare
LARGE_RARE_SHARE = 0.25  # of the classes
WARNING_CODE = "rare-classes"


class ClassCounts(NamedTuple):
    """For each class, how many images and units have a counted object of it."""

    images: Ints
    units: Ints
    squares: Ints  # the sum over those units of the square of their number of such images

    @classmethod
    def of(cls, scoring: Scoring, units: Units) -> "ClassCounts":
        dataset, counted = scoring.dataset, scoring.matches.counted[0]
        objects, count, classes = dataset.objects, len(dataset.images.ids), len(dataset.classes.ids)
        label, image = distinct_images(objects.label[counted], objects.image[counted], count)
        images = np.bincount(label, minlength=classes)
        if units.are_images:
            return cls(images, images, images)
        cells, sizes = np.unique(label * count + units.numbers(dataset)[image], return_counts=True)
        label = cells // max(count, 1)
        squares = np.bincount(label, sizes**2, classes).astype(np.int64)
        return cls(images, np.bincount(label, minlength=classes), squares)

    @property
    def is_common(self) -> Flags:
        """Whether each class that has objects is common, and not rare."""
        return ((self.images >= MIN_CLASS_IMAGES) & (self.units >= MIN_UNITS))[self.images > 0]


def are_many(common: Flags) -> bool:
    """Tell whether rare classes decide a large part of the mAP."""
    return bool(np.sum(~common) >= max(LARGE_RARE_SHARE * len(common), 1))


def can_tell(units: Units, low: float) -> bool:
    """Tell whether rarity means anything.

    In too few videos for a bound `low`, every class is rare.
    """
    return units.are_images or not np.isnan(low)


def describe(rare: int, classes: int, groups: UnitCount) -> str:
    count = f"{rare:,} of {pluralize(classes, 'class')} {'is' if rare == 1 else 'are'}"
    in_units = "" if groups.unit == IMAGE else f" or {groups.counted(MIN_UNITS)}"
    return f"{count} rare, with objects in fewer than {MIN_CLASS_IMAGES} images{in_units}"


def pooled_ap(scoring: Scoring, rows: RankedRows, images: Ints, rare: Flags) -> float:
    """Give the AP of the `rare` classes as one class, in which each of them weighs the same.

    That has many objects, so it estimates what their mean AP would be on a large set. A class that
    is present has more than its usual share of objects, by chance. Dividing its false positives by
    one image more, and counting those of the absent classes too, undoes that: for a Poisson count
    n, the mean of 1 / (n + 1) is P(n > 0) / mean(n). Where units are not images, `images` counts
    each class's units.
    """
    objects, bit_layout = scoring.ranking.objects[0], scoring.ranking.bit_layout
    tp_weight = 1 / np.maximum(objects, 1)
    images_per_object = np.where(rare, images * tp_weight, np.mean((images * tp_weight)[rare]))
    fp_weight = images_per_object / (images + 1)
    chosen = np.flatnonzero((rare | (images == 0))[rows.label])
    chosen = chosen[np.argsort(-rows.scores[chosen], kind="stable")]
    scores, label = rows.scores[chosen], rows.label[chosen]
    ends_tie = np.append(scores[1:] != scores[:-1], True)[: len(chosen)]
    hits, ignored = rows.hits[:, chosen], rows.ignored[:, chosen]
    integrator, total = Integrator.of(scoring.protocol), 0.0
    for threshold in range(bit_layout.threshold_count):
        is_tp = bit_layout.read(hits, threshold, 0)
        is_fp = ~(is_tp | bit_layout.read(ignored, threshold, 0))
        tp = (is_tp * tp_weight[label]).cumsum()[ends_tie]
        fp = (is_fp * fp_weight[label]).cumsum()[ends_tie]
        tp, fp = tp[tp > 0], fp[tp > 0]
        total += _average_precision(tp / rare.sum(), tp / (tp + fp), integrator)
    return total / bit_layout.threshold_count


def _average_precision(recall: Floats, precision: Floats, integrator: Integrator) -> float:
    """Integrate a curve as the engine does, but from counts that are not whole."""
    if not len(recall):
        return 0.0
    recall = recall.round(9)  # a sum of fractions can stop just short of a recall level
    envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    if integrator.ends_in_slope:
        return float(
            np.diff(recall, prepend=0) @ envelope[:-1] + (1 - recall[-1]) * precision[-1] / 2
        )
    if integrator.by_area or integrator.by_trapezoids:
        return float(np.diff(recall, prepend=0) @ envelope[:-1])
    return float(envelope[recall.searchsorted(integrator.levels)].mean())
