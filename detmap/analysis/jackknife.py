"""The variance and the bias of APs and their means, by leaving out a quarter of the images.

Drawing images with replacement would understate the variance of a class in few images, and
centre the draws on a figure with twice the bias. docs/compare.md has the method in words.
"""

import math
import sys
import zlib
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from detmap.analysis.rare_classes import MIN_CLASS_IMAGES, images_per_class, pooled_ap
from detmap.analysis.resampling import Resampler, ranked_rows
from detmap.engine.scoring import Scoring, own_resampler
from detmap.engine.summary import class_mean
from detmap.native import Flags, FloatGrid, Floats, Ints, parallel_map, parallel_map_in_order
from detmap.protocols import supports
from detmap.utils.rates import ratio

GROUPS = 4  # with two, intervals are too narrow for rare classes; with more, needlessly wide
MIN_MEAN_IMAGES = 5  # a mean over classes has no interval from fewer labelled images
# AP's bias falls about as the cube root of the number of images, so leaving out a group
# raises it by this share.
BIAS_GROWTH = (GROUPS / (GROUPS - 1)) ** (1 / 3) - 1
UNSEEN_BIAS = 0.5  # set by simulation, with false positives that fall on every class alike


class Estimates(NamedTuple):
    """An entry for each mean over classes, then one for each class that has objects."""

    value: Floats
    bias: Floats  # how far the value is likely to lie above that of a very large set
    variance: Floats  # NaN with too few images
    images: Ints  # those with an object of the class, or of any class in the mean
    image_weight: Floats  # the share of the figure that one image decides
    deviations: FloatGrid  # (resamples, means), scaled so that their mean square is the variance

    def minus(self, other: "Estimates", class_variance: Floats | float = math.nan) -> "Estimates":
        """The paired difference. Both must come from the same ground truth and seed."""
        deviations = self.deviations - other.deviations
        variance = np.empty(len(self.value))
        means = deviations.shape[1]
        variance[:means], variance[means:] = np.mean(deviations**2, axis=0), class_variance
        # A class has few images in which the models differ, so allow for one more that one misses.
        one_miss = (np.maximum(self.value, other.value) * self.image_weight)[means:]
        variance[means:] += np.where(variance[means:] > 0, one_miss**2, 0)
        variance[np.isnan(self.variance)] = np.nan
        value, bias = self.value - other.value, self.bias - other.bias
        return self._replace(value=value, bias=bias, variance=variance, deviations=deviations)

    def means_only(self) -> "Estimates":
        means = self.deviations.shape[1]
        *columns, deviations = self
        return Estimates._make([*(column[:means].copy() for column in columns), deviations])

    def ap_bounds(self, level: float) -> tuple[Floats, Floats]:
        """Bounds on the figure expected on test sets of this size."""
        # The images may all agree by chance, so allow for one more with an AP of 0, or of 1.
        low = self.value - self._margin(level, self.value)
        high = self.value + self._margin(level, 1 - self.value)
        return low.clip(0), high.clip(max=1)

    def difference_bounds(self, level: float) -> tuple[Floats, Floats]:
        """Bounds on the difference expected on test sets of this size, and on a very large one."""
        margin = self._margin(level, self.value)  # allows for one more image with no difference
        low = self.value - self.bias.clip(0) - margin
        high = self.value - self.bias.clip(max=0) + margin
        return low.clip(-1), high.clip(max=1)

    def _margin(self, level: float, surprise: Floats) -> Floats:
        """`surprise` is how far from the figure an image that was not seen might lie."""
        resampling_freedom = len(self.deviations) * (GROUPS - 1) / GROUPS
        freedom = 1 / (1 / np.maximum(self.images - 1, 1) + 1 / resampling_freedom)
        error = np.sqrt(self.variance + (surprise * self.image_weight) ** 2)
        return t_quantile(max((1 - level) / 2, sys.float_info.epsilon), freedom) * error


def t_quantile(tail: float, freedom: Floats) -> Floats:
    """The value that Student's t exceeds with probability `tail`, by Fisher's expansion."""
    z = -NormalDist().inv_cdf(tail)
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return np.polyval(terms[::-1], 1 / freedom)


class Jackknife:
    """One model, ready to be scored with images left out.

    `subsets` flags the classes of each mean, among those that have objects.
    """

    def __init__(self, scoring: Scoring, subsets: Sequence[Flags]) -> None:
        self._scoring, self._subsets, self._rows = scoring, subsets, ranked_rows(scoring)
        self._resampler = Resampler(scoring, self._rows)
        self._labels = np.flatnonzero(scoring.ranking.objects[0])
        self._images_per_class = images_per_class(scoring)
        self._is_common = self._images_per_class[self._labels] >= MIN_CLASS_IMAGES
        self._members = [np.flatnonzero(subset) for subset in subsets]
        self._plain = _values_only(scoring, subsets)
        self._means, self._class_ap = np.split(self._plain.value, [len(subsets)])
        self._splitter = _Splitter(scoring)

    def resample(self, seed: int, split: int) -> FloatGrid:
        """(groups, means + common classes): how the figures move when each group is left out."""
        group = self._splitter.groups(seed, split)
        ap = np.array([self._resampler.class_ap(group != each) for each in range(GROUPS)])
        is_defined = ~np.isnan(ap)
        moves = [ap[:, self._is_common] - self._class_ap[self._is_common]]
        np.fmax(ap, 0, out=ap)  # NaN becomes 0
        for members, mean in zip(self._members[::-1], self._means[::-1], strict=True):
            columns = slice(None) if len(members) == ap.shape[1] else members
            counts = [np.count_nonzero(row) for row in is_defined[:, columns]]
            moves.insert(0, (ratio(ap[:, columns].sum(axis=1), counts) - mean)[:, None])
        return np.nan_to_num(np.hstack(moves))

    def estimates(self, sums: "_Sums") -> Estimates:
        means, variance = len(self._subsets), sums.variance()
        class_bias = self.widen(sums.mean()[means:] / BIAS_GROWTH)
        has_enough = self._plain.images[:means] >= MIN_MEAN_IMAGES
        return self._plain._replace(
            bias=np.append([self._mean_bias(s, class_bias) for s in self._subsets], class_bias),
            variance=np.append(
                np.where(has_enough, variance[:means], np.nan), self.widen(variance[means:])
            ),
            deviations=np.vstack(sums.mean_deviations),
        )

    def widen(self, of_common: Floats) -> Floats:
        """A value for each class that has objects, with NaN for the rare."""
        values = np.full(len(self._labels), np.nan)
        values[self._is_common] = of_common
        return values

    def _mean_bias(self, subset: Flags, class_bias: Floats) -> float:
        """Leaving out images says little about a rare class's bias, so those are pooled."""
        total, rare = class_bias[subset & self._is_common].sum(), subset & ~self._is_common
        if rare.any():
            pooled = pooled_ap(
                self._scoring, self._rows, self._images_per_class, _for_all(self._scoring, rare)
            )
            # Many classes in a single image mean that others, rarer still, are not seen at all.
            single_share = np.mean(self._images_per_class[self._labels[rare]] == 1)
            total += np.sum(self._class_ap[rare] - pooled) * (1 + UNSEEN_BIAS * single_share)
        return ratio(total, subset.sum())


class _BenchmarkJackknife(Jackknife):
    """For a benchmark with its own AP and its own mean over classes."""

    def __init__(self, scoring: Scoring, subsets: Sequence[Flags]) -> None:
        super().__init__(scoring, subsets)
        self._figures = own_resampler(scoring)

    def resample(self, seed: int, split: int) -> FloatGrid:
        group, rows = self._splitter.groups(seed, split), []
        for each in range(GROUPS):
            ap, mean = self._figures(group != each)
            ap = ap[self._labels]
            means = [mean if subset.all() else class_mean(ap[subset]) for subset in self._subsets]
            rows.append(np.append(means - self._means, (ap - self._class_ap)[self._is_common]))
        return np.nan_to_num(rows)

    def estimates(self, sums: "_Sums") -> Estimates:
        """Pooling rare classes would give the engine's AP, so a mean's own moves give its bias."""
        estimates, means = super().estimates(sums), len(self._subsets)
        estimates.bias[:means] = sums.mean()[:means] / BIAS_GROWTH
        return estimates


class _Splitter:
    """Deals images into groups by their ids, so that models are paired whatever their order."""

    def __init__(self, scoring: Scoring) -> None:
        ids, objects = scoring.dataset.images.portable_ids(), scoring.dataset.objects
        counts = np.bincount(objects.image[scoring.matches.counted[0]], minlength=len(ids))
        by_id = sorted(
            np.flatnonzero(counts).tolist(), key=lambda i: (len(str(ids[i])), str(ids[i]))
        )
        self._labelled, self._empty = np.array(by_id, np.intp), np.flatnonzero(counts == 0)
        texts = (str(ids[image]).encode(errors="replace") for image in self._empty.tolist())
        self._checksums = np.array([zlib.crc32(text) for text in texts], np.uint64)

    def groups(self, seed: int, split: int) -> Ints:
        rng = np.random.default_rng([seed, split])
        group = np.empty(len(self._labelled) + len(self._empty), np.int64)
        group[self._labelled] = rng.permutation(len(self._labelled)) % GROUPS
        # An empty image may be known to one model only, so a random hash of its id decides.
        multiplier, addend = rng.integers(1 << 64, size=2, dtype=np.uint64)
        group[self._empty] = ((self._checksums * multiplier + addend) >> np.uint64(32)) % GROUPS
        return group


class _Sums:
    """Running sums over the splits, so that memory does not grow as resamples times classes."""

    def __init__(self, means: int) -> None:
        self._means = means
        self._moves = self._squares = np.zeros(())
        self.mean_deviations: list[FloatGrid] = []

    def add(self, moves: FloatGrid) -> None:
        centre = moves.mean(axis=0)
        deviations = (moves - centre) * math.sqrt(GROUPS - 1)
        self._moves = self._moves + centre
        self._squares = self._squares + np.mean(deviations**2, axis=0)
        self.mean_deviations.append(deviations[:, : self._means].copy())

    def mean(self) -> Floats:
        return self._moves / len(self.mean_deviations)

    def variance(self) -> Floats:
        return self._squares / len(self.mean_deviations)


def estimate(
    scorings: Sequence[Scoring], subsets: Sequence[Flags], resamples: int, seed: int
) -> list[Estimates]:
    """One model's estimates; or two models', and those of the second minus the first."""
    if not supports(scorings[0].protocol, "intervals"):
        plain = [_values_only(scoring, subsets) for scoring in scorings]
        return plain + [second.minus(plain[0]) for second in plain[1:]]
    kind = _BenchmarkJackknife if scorings[0].protocol.benchmark else Jackknife
    models = parallel_map(lambda scoring: kind(scoring, subsets), scorings)
    sums = [_Sums(len(subsets)) for _ in range(2 * len(models) - 1)]

    def resample(split: int) -> list[FloatGrid]:
        moves = [model.resample(seed, split) for model in models]
        return moves + [second - moves[0] for second in moves[1:]]

    def add(moves: list[FloatGrid]) -> bool:
        for running, each in zip(sums, moves, strict=True):
            running.add(each)
        return True

    parallel_map_in_order(resample, add, math.ceil(resamples / GROUPS), "resampling")
    estimates = [model.estimates(running) for model, running in zip(models, sums, strict=False)]
    if len(models) == 2:
        class_variance = models[0].widen(sums[2].variance()[len(subsets) :])
        estimates.append(estimates[1].minus(estimates[0], class_variance))
    return estimates


def _values_only(scoring: Scoring, subsets: Sequence[Flags]) -> Estimates:
    has_objects, objects = scoring.ranking.objects[0] > 0, scoring.dataset.objects
    class_ap, images = scoring.summary.class_ap[has_objects], images_per_class(scoring)[has_objects]
    means = np.empty((3, len(subsets)))
    for index, subset in enumerate(subsets):
        size = np.count_nonzero(subset)
        counted = scoring.matches.counted[0] & _for_all(scoring, subset)[objects.label]
        means[:, index] = (
            scoring.summary.map if subset.all() else ratio(class_ap[subset].sum(), size),
            np.count_nonzero(np.bincount(objects.image[counted])),
            ratio(np.sum(1 / images[subset]), size**2),
        )
    value, image_counts, image_weight = np.hstack([means, [class_ap, images, 1 / images]])
    return Estimates(
        value=value,
        bias=np.zeros(len(value)),
        variance=np.full(len(value), np.nan),
        images=image_counts.astype(np.int64),
        image_weight=image_weight,
        deviations=np.zeros((GROUPS, len(subsets))),
    )


def _for_all(scoring: Scoring, subset: Flags) -> Flags:
    """From a flag per class that has objects to a flag per class."""
    flags = scoring.ranking.objects[0] > 0
    flags[flags.copy()] = subset
    return flags
