"""The variance and the bias of APs and their means, by leaving out groups of units.

Drawing units with replacement would understate the variance of a class in few of them, and
centre the draws on a figure with twice the bias. docs/compare.md has the method in words.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from detmap.analysis.intervals.estimates import Estimates, Support, unit_freedom
from detmap.analysis.intervals.rare_classes import ClassCounts, pooled_ap
from detmap.analysis.intervals.resampling import SubsetScorer, ranked_rows
from detmap.analysis.units import MIN_UNITS, Units
from detmap.challenges import challenge_of
from detmap.challenges.base import Resampler
from detmap.engine import Scoring
from detmap.engine.summary import class_mean
from detmap.native import Flags, FloatGrid, Floats, Ints, parallel_map, parallel_map_in_order
from detmap.protocols import Protocol
from detmap.rates import ratio

# ---- Splits --------------------------------------------------------------------------------------
#
# Deal a test set's units into the groups that the jackknife leaves out in turn.

GROUPS = 4  # with two, intervals are too narrow for rare classes; with more, needlessly wide
FEW_UNITS = 30  # up to so many videos or the like are left out one at a time
# Two refinements narrow the interval of a difference. They rest on large-sample arguments, and
# simulation shows them to be safe from about this many units, so smaller sets get a share of them.
MANY_UNITS = 200
FEW_LEVELS = 50


def has_coarse_steps(protocol: Protocol) -> bool:
    """Tell whether AP jumps as recall passes each of a few levels, as VOC 2007's eleven."""
    is_sampled = protocol.integration == "samples" and len(protocol.recall_levels) < FEW_LEVELS
    return is_sampled or challenge_of(protocol).ap_moves_in_steps


class Splits:
    """Deals units by their keys, so that models are paired whatever their images' order."""

    def __init__(self, scoring: Scoring, units: Units) -> None:
        self.unit_of = units.numbers(scoring.dataset)  # per image
        keys = [*dict.fromkeys(units.keys(scoring.dataset))]
        image = scoring.dataset.objects.image[scoring.matches.counted[0]]
        objects = np.bincount(self.unit_of[image], minlength=len(keys))
        by_key = sorted(np.flatnonzero(objects).tolist(), key=lambda i: (len(keys[i]), keys[i]))
        self._labelled, self._empty = np.array(by_key, np.intp), np.flatnonzero(objects == 0)
        texts = (keys[unit].encode(errors="replace") for unit in self._empty.tolist())
        self._checksums = np.array([zlib.crc32(text) for text in texts], np.uint64)
        # Leaving out one unit measures a slope, which a figure that moves in steps lacks.
        self.is_stepped = has_coarse_steps(scoring.protocol)
        are_few = not units.are_images and MIN_UNITS <= len(by_key) <= FEW_UNITS
        self.is_one_by_one = are_few and not self.is_stepped
        self.group_count = len(by_key) if self.is_one_by_one else GROUPS
        self.refinement = 1.0 if self.is_one_by_one else min(len(by_key) / MANY_UNITS, 1.0)

    def count(self, resamples: int) -> int:
        """Count the splits to make. One that leaves out each unit alone is all that there is."""
        return 1 if self.is_one_by_one else math.ceil(resamples / GROUPS)

    def groups(self, seed: int, split: int) -> Ints:
        """Give each image's group."""
        rng = np.random.default_rng([0 if self.is_one_by_one else seed, split])
        group = np.empty(len(self._labelled) + len(self._empty), np.int64)
        group[self._labelled] = rng.permutation(len(self._labelled)) % self.group_count
        # An empty unit may be known to one model only, so a random hash of its key decides.
        multiplier, addend = rng.integers(1 << 64, size=2, dtype=np.uint64)
        hashes = (self._checksums * multiplier + addend) >> np.uint64(32)
        group[self._empty] = hashes % np.uint64(self.group_count)
        return group[self.unit_of]

    @property
    def bias_growth(self) -> float:
        """The share by which leaving out a group raises AP's bias.

        That bias falls about as the cube root of the number of units.
        """
        return (self.group_count / (self.group_count - 1)) ** (1 / 3) - 1

    def inflation(self, class_units: Ints) -> Floats:
        """Find how many times too large the jackknife's variance is, for a class in so many units.

        A random quarter may hold most of a small class, which moves its AP by more than a quarter
        would. To first order that adds 4 / 3n to the variance of a mean of n values.
        """
        if self.is_one_by_one:
            return np.ones(len(class_units))
        excess = GROUPS / (GROUPS - 1) * (1 / class_units - 1 / max(len(self._labelled), 1))
        return 1 + self.refinement * np.where(class_units > 1, excess, 0)


# ---- The jackknife -------------------------------------------------------------------------------

UNSEEN_BIAS = 0.5  # set by simulation, with false positives that fall on every class alike


class Jackknife:
    """One model, ready to be scored with images left out.

    `subsets` flags the classes of each mean, among those that have objects. `moves` gives how the
    figures move on each set of kept images, in these columns: the means as a difference takes
    them, the means, and the common classes.
    """

    def __init__(self, scoring: Scoring, subsets: Sequence[Flags], units: Units) -> None:
        self._scoring, self._subsets = scoring, subsets
        self.splits, self._counts = Splits(scoring, units), ClassCounts.of(scoring, units)
        self._labels, self._is_common = np.flatnonzero(self._counts.images), self._counts.is_common
        class_ap = scoring.summary.class_ap[self._labels]
        means = [
            scoring.summary.map if subset.all() else ratio(class_ap[subset].sum(), subset.sum())
            for subset in subsets
        ]
        self._means, self._class_ap = np.array(means, float), class_ap
        self._support = self._find_support()

    def moves(self, kept: Sequence[Flags]) -> FloatGrid:
        raise NotImplementedError

    def resample(self, seed: int, split: int) -> FloatGrid:
        """Give a row of moves for each group that is left out."""
        group = self.splits.groups(seed, split)
        return np.nan_to_num(self.moves([group != each for each in range(self.splits.group_count)]))

    def estimates(self, sums: "_Sums") -> Estimates:
        means = len(self._subsets)
        bias, variance = sums.mean()[means:] / self.splits.bias_growth, sums.variance()[means:]
        bias = self._believable(bias, variance)
        class_bias = self.widen(bias[means:])
        has_enough = self._support.units[:means] >= MIN_UNITS
        deviations, groups = np.vstack(sums.mean_deviations), self.splits.group_count
        return Estimates(
            value=np.append(self._means, self._class_ap),
            bias=np.append(self._mean_bias(bias[:means], class_bias), class_bias),
            variance=np.append(
                np.where(has_enough, variance[:means], np.nan), self.widen(variance[means:])
            ),
            support=self._support,
            deviations=deviations,
            resampling_freedom=(
                math.inf if self.splits.is_one_by_one else len(deviations) * (groups - 1) / groups
            ),
            refinement=self.splits.refinement,
        )

    def widen(self, of_common: Floats) -> Floats:
        """Spread the common classes' values over all that have objects, with NaN for the rare."""
        values = np.full(len(self._labels), np.nan)
        values[self._is_common] = of_common
        return values

    def _believable(self, bias: Floats, variance: Floats) -> Floats:
        """Hold a bias to one standard error. More would come from a figure's steps, magnified."""
        return bias.clip(-np.sqrt(variance), np.sqrt(variance))

    def _mean_bias(self, from_moves: Floats, class_bias: Floats) -> Floats:
        return from_moves

    def _for_all(self, subset: Flags) -> Flags:
        """Spread a flag per class that has objects to a flag per class."""
        return np.isin(np.arange(len(self._counts.images)), self._labels[subset])

    def _find_support(self) -> Support:
        objects, counted = self._scoring.dataset.objects, self._scoring.matches.counted[0]
        of_class = np.array(self._counts, float)[:, self._labels]
        of_mean, weights = np.empty((len(of_class), len(self._subsets))), []
        for index, subset in enumerate(self._subsets):
            is_labelled = np.bincount(objects.image[counted & self._for_all(subset)[objects.label]])
            sizes = np.bincount(self.splits.unit_of[np.flatnonzero(is_labelled)])
            of_mean[:, index] = sizes.sum(), np.count_nonzero(sizes), np.sum(sizes**2)
            weights.append(ratio(np.sum(1 / of_class[0, subset]), subset.sum() ** 2))
        images, unit_counts, squares = np.hstack([of_mean, of_class])
        return Support(
            images=images.astype(np.int64),
            units=unit_counts.astype(np.int64),
            freedom=unit_freedom(unit_counts, images, squares),
            image_weight=np.append(weights, 1 / of_class[0]),
        )


class _EngineJackknife(Jackknife):
    """For the engine's own AP, whose mean is a plain one over the classes that have objects."""

    def __init__(self, scoring: Scoring, subsets: Sequence[Flags], units: Units) -> None:
        super().__init__(scoring, subsets, units)
        self._rows = ranked_rows(scoring)
        self._resampler = SubsetScorer(scoring, self._rows, scoring.protocol)
        self._smooth = None
        # Extrapolating to a bias magnifies AP's steps, so the exact area stands in for it there.
        if self.splits.is_stepped or self.splits.is_one_by_one:
            by_area = replace(scoring.protocol, integration="area")
            self._smooth = SubsetScorer(scoring, self._rows, by_area)
            self._smooth_ap = self._smooth.class_ap(np.ones(len(scoring.dataset.images.ids), bool))
        self._members = np.array(subsets, bool)
        self._to_means = self._means[:, None] - self._class_ap
        self._scale = 1 / np.sqrt(self.splits.inflation(self._counts.units[self._labels]))

    def moves(self, kept: Sequence[Flags]) -> FloatGrid:
        moves = np.array([*map(self._resampler.class_ap, kept)]) - self._class_ap
        is_gone, common = np.isnan(moves), np.nan_to_num(moves[:, self._is_common])
        if self._smooth is not None:  # the mean of the moves gives the bias, and no variance
            smooth = np.array([*map(self._smooth.class_ap, kept)]) - self._smooth_ap
            common += np.nan_to_num(smooth[:, self._is_common]).mean(axis=0) - common.mean(axis=0)
        # A class that is left out moves a mean as it would by scoring that mean.
        parts = np.where(is_gone[:, None], self._to_means, moves[:, None]) * self._members
        left = (~is_gone[:, None] & self._members).sum(axis=2)
        totals = np.hstack([(parts * self._scale).sum(axis=2), parts.sum(axis=2)])
        return np.hstack([ratio(totals, np.tile(left, 2)), common])

    def _believable(self, bias: Floats, variance: Floats) -> Floats:
        return bias

    def _mean_bias(self, from_moves: Floats, class_bias: Floats) -> Floats:
        return np.array([self._bias_of(subset, class_bias) for subset in self._subsets])

    def _bias_of(self, subset: Flags, class_bias: Floats) -> float:
        """Give the bias of the mean AP of a subset of classes.

        Leaving out units says little about a rare class's bias, so those are pooled.
        """
        total, rare = class_bias[subset & self._is_common].sum(), subset & ~self._is_common
        if rare.any():
            pooled = pooled_ap(self._scoring, self._rows, self._counts.units, self._for_all(rare))
            # Many classes in a single unit mean that others, rarer still, are not seen at all.
            single_share = np.mean(self._counts.units[self._labels[rare]] == 1)
            total += np.sum(self._class_ap[rare] - pooled) * (1 + UNSEEN_BIAS * single_share)
        return ratio(total, subset.sum())


class _ChallengeJackknife(Jackknife):
    """For a challenge with its own AP and its own mean over classes."""

    def __init__(
        self, scoring: Scoring, subsets: Sequence[Flags], units: Units, figures: Resampler
    ) -> None:
        super().__init__(scoring, subsets, units)
        self._figures = figures
        if challenge_of(scoring.protocol).loss:
            ap, mean = figures(np.ones(len(scoring.dataset.images.ids), bool))
            self._class_ap = ap[self._labels]
            self._means = np.array([mean if subset.any() else np.nan for subset in subsets])

    def estimates(self, sums: "_Sums") -> Estimates:
        found = super().estimates(sums)
        step = challenge_of(self._scoring.protocol).unseen_step(self._scoring)
        return found._replace(variance=found.variance + step**2)

    def moves(self, kept: Sequence[Flags]) -> FloatGrid:
        return np.array([*map(self._moves_on, kept)])

    def _moves_on(self, kept: Flags) -> Floats:
        ap, mean = self._figures(kept)
        ap = ap[self._labels]
        means = [mean if subset.all() else class_mean(ap[subset]) for subset in self._subsets]
        moves = means - self._means
        return np.hstack([moves, moves, (ap - self._class_ap)[self._is_common]])


class FigureJackknife(Jackknife):
    """For any one figure of the flagged classes, given a function that finds it on kept images."""

    def __init__(
        self, scoring: Scoring, classes: Flags, units: Units, figure: Callable[[Flags], float]
    ) -> None:
        super().__init__(scoring, [classes], units)
        self._figure, self._is_common = figure, np.zeros_like(self._is_common)
        self._means = np.array([figure(np.ones(len(scoring.dataset.images.ids), bool))])

    def moves(self, kept: Sequence[Flags]) -> FloatGrid:
        return np.array([[value, value] for value in map(self._figure, kept)]) - self._means


class _Sums:
    """Running sums over the splits, so that memory does not grow as resamples times classes."""

    def __init__(self, means: int) -> None:
        self._means = means
        self._moves = self._squares = np.zeros(())
        self.mean_deviations: list[FloatGrid] = []

    def add(self, moves: FloatGrid) -> None:
        centre = moves.mean(axis=0)
        deviations = (moves - centre) * math.sqrt(len(moves) - 1)
        self._moves = self._moves + centre
        self._squares = self._squares + np.mean(deviations**2, axis=0)
        self.mean_deviations.append(deviations[:, : self._means].copy())

    def mean(self) -> Floats:
        return self._moves / len(self.mean_deviations)

    def variance(self) -> Floats:
        return self._squares / len(self.mean_deviations)


def estimate(
    scorings: Sequence[Scoring], subsets: Sequence[Flags], units: Units, resamples: int, seed: int
) -> list[Estimates]:
    """Give one model's estimates; or two models', and those of the second minus the first."""

    def prepare(scoring: Scoring) -> Jackknife:
        if (own := challenge_of(scoring.protocol).resampler(scoring)) is None:
            return _EngineJackknife(scoring, subsets, units)
        return _ChallengeJackknife(scoring, subsets, units, own)

    models = parallel_map(prepare, scorings)
    return resample_models(models, len(subsets), resamples, seed)


def resample_models(
    models: Sequence[Jackknife], means: int, resamples: int, seed: int
) -> list[Estimates]:
    """Give `estimate`'s results for models that are ready and have this number of means."""
    sums = [_Sums(means) for _ in range(2 * len(models) - 1)]

    def resample(split: int) -> list[FloatGrid]:
        moves = [model.resample(seed, split) for model in models]
        return moves + [second - moves[0] for second in moves[1:]]

    def add(moves: list[FloatGrid]) -> bool:
        for running, each in zip(sums, moves, strict=True):
            running.add(each)
        return True

    parallel_map_in_order(resample, add, models[0].splits.count(resamples), "resampling")
    estimates = [model.estimates(running) for model, running in zip(models, sums, strict=False)]
    if len(models) == 2:
        class_variance = models[0].widen(sums[2].variance()[2 * means :])
        estimates.append(estimates[1].minus(estimates[0], class_variance))
    return estimates
