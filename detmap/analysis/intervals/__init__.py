"""Confidence intervals for one model's mAP, and the settings of all resampling."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap import display
from detmap.analysis.intervals import rare_classes
from detmap.analysis.intervals.estimates import Estimates
from detmap.analysis.intervals.jackknife import FEW_UNITS, estimate
from detmap.analysis.intervals.rare_classes import MIN_CLASS_IMAGES, ClassCounts
from detmap.analysis.units import IMAGE, MIN_UNITS, VIDEO, UnitCount, Units, count_units
from detmap.challenges import challenge_of, compared_figure
from detmap.display import Presentable
from detmap.engine import Scoring
from detmap.native import Floats
from detmap.protocols import Protocol
from detmap.utils import InputWarning, positive_number, whole_number

MAX_RESAMPLES = 100_000


class Interval(NamedTuple):
    """A figure, and the bounds of its confidence interval: NaN if there are too few units."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float) -> "Interval":
        # Tuples that hold the same NaN object compare equal.
        bounds = (value - margin, value + margin) if margin >= 0 else (math.nan, math.nan)
        return cls(value, *bounds)


class Resampling(NamedTuple):
    """How the units are resampled. The method is a repeated jackknife."""

    resamples: int = 1000
    level: float = 0.95
    seed: int = 0

    def describe(self, groups: UnitCount) -> str:
        """Say how the intervals were made, and from what units."""
        are_few = groups.unit != IMAGE and groups.count <= FEW_UNITS
        how = "leaving units out" if are_few else f"{self.resamples:,} resamples"
        return f"{groups.describe()} {self.level * 100:g}% intervals from {how}"


def checked_resampling(resampling: Resampling) -> Resampling:
    return Resampling(
        whole_number(resampling.resamples, "resamples", 2, MAX_RESAMPLES),
        positive_number(resampling.level, "level", below=1),
        whole_number(resampling.seed, "seed", 0),
    )


def as_intervals(values: Floats, bounds: tuple[Floats, Floats]) -> list[Interval]:
    # Tuples that hold the same NaN object compare equal.
    rows = np.column_stack([values, *bounds]).tolist()
    return [
        Interval(value, math.nan, math.nan) if math.isnan(low) else Interval(value, low, high)
        for value, low, high in rows
    ]


def as_compared(intervals: list[Interval], protocol: Protocol, whole: float = 1) -> list[Interval]:
    """Turn intervals of what was resampled into those of the compared figure.

    A loss is resampled as 1 less itself, which behaves as an AP. For differences, `whole` is 0.
    """
    if not challenge_of(protocol).loss:
        return intervals
    values, lows, highs = whole - np.array(intervals, float).reshape(-1, 3).T
    return as_intervals(values, (highs, lows))


def reasons_for_no_bounds(estimates: Estimates, units: Units) -> list[str | None]:
    """Say why each figure has no interval, or give None where it has one."""
    means, reasons = estimates.deviations.shape[1], []
    counts = zip(estimates.support.images.tolist(), estimates.support.units.tolist(), strict=True)
    for place, (images, unit_count) in enumerate(counts):
        needed = MIN_UNITS if place < means else MIN_CLASS_IMAGES
        reason = f"too few images: it has objects in {images}, and an interval needs {needed}"
        if images >= needed:
            reason = (
                f"too few units: it has objects in {count_units(unit_count, units.unit)}, "
                f"and an interval needs {MIN_UNITS}"
            )
        reasons.append(reason if np.isnan(estimates.variance[place]) else None)
    return reasons


def few_units_advice(groups: UnitCount) -> str:
    if groups.unit != VIDEO:
        return ""
    return " If they are long, grouping by block gives a verdict on these videos alone."


@dataclass(frozen=True, repr=False)
class Intervals(Presentable):
    """Intervals for the figures that this model is expected to get on test sets of this size.

    Attributes
    ----------
    map : Interval
    figure : str
        What the intervals are of: "mAP", or under citypersons "MR_reasonable".
    per_class : dict of str to Interval
        The classes that have objects. A rare one, in fewer than 10 images or 5 units, has NaN
        bounds.
    images : dict of str to int
        How many images each of those classes is in.
    without_rare_classes : Interval or None
        The mean over the other classes, if some are rare and some are not.
    groups : UnitCount
        The independent units, with their `unit` and `count`.
    warnings : list of InputWarning

    Notes
    -----
    `to_dict()`, which is `ci` in the JSON of `detmap eval`, has `value`, `low`, `high`,
    `figure`, `groups`, `without_rare_classes` and `per_class`.
    """

    map: Interval
    per_class: dict[str, Interval]
    resampling: Resampling
    images: dict[str, int]
    without_rare_classes: Interval | None
    warnings: list[InputWarning]
    groups: UnitCount
    _reasons: list[str | None]  # for the mAP, and then each class
    figure: str = "mAP"

    def _document(self) -> dict[str, Any]:
        per_class = [
            {"name": name, **each._asdict(), "images": self.images[name], "reason": reason}
            for (name, each), reason in zip(self.per_class.items(), self._reasons[1:], strict=True)
        ]
        without_rare = self.without_rare_classes and self.without_rare_classes._asdict()
        details = {"without_rare_classes": without_rare, "per_class": per_class}
        document = {**self.map._asdict(), **self.resampling._asdict(), **details}
        return document | {"figure": self.figure, "groups": self.groups._asdict()}

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        if math.isnan(self.map.low):
            why = f"The {self.figure} has {self._reasons[0]}.{few_units_advice(self.groups)}"
            return [f"No intervals. {why} {self.groups.describe()}"]
        rows: list[tuple[Any, ...]] = [("(mean)", *self.map)]
        if self.without_rare_classes:
            rows.append(("(mean without rare classes)", *self.without_rare_classes))
        common = [(name, *each) for name, each in self.per_class.items() if each.low >= 0]
        sections = [
            f"{self.resampling.describe(self.groups)}, for the figure expected on test sets of "
            "this size:",
            *display.long_table(
                ("class", self.figure.removeprefix("m"), "low", "high"), rows + common, most_rows
            ),
        ]
        if rare := len(self.per_class) - len(common):
            description = rare_classes.describe(rare, len(self.per_class), self.groups)
            sections.append(f"{description}, too few for an interval.")
        return sections


def class_names(scoring: Scoring) -> list[str]:
    """Give the names of the classes that have objects."""
    names = scoring.dataset.classes.display_names()
    return [names[label] for label in np.flatnonzero(scoring.ranking.objects[0]).tolist()]


def find_intervals(scoring: Scoring, units: Units, resampling: Resampling) -> Intervals:
    resampling, names = checked_resampling(resampling), class_names(scoring)
    is_common, groups = ClassCounts.of(scoring, units).is_common, units.groups(scoring.dataset)
    subsets = [np.ones(len(names), bool), is_common]
    (estimates,) = estimate([scoring], subsets, units, resampling.resamples, resampling.seed)
    overall, common, *per_class = as_compared(
        as_intervals(estimates.value, estimates.ap_bounds(resampling.level)), scoring.protocol
    )
    rare, warnings = int(np.sum(~is_common)), []
    matter = rare_classes.are_many(is_common) or abs(common.value - overall.value) > _margin(common)
    if matter and rare_classes.can_tell(units, overall.low):
        without = f" Without them the mAP is {common.value:.3f}." if is_common.any() else ""
        message = (
            f"{rare_classes.describe(rare, len(names), groups)}. AP runs high for such a class, so "
            f"expect a lower mAP on a larger set, even below the interval.{without}"
        )
        warnings.append(InputWarning(rare_classes.WARNING_CODE, message))
    reasons = reasons_for_no_bounds(estimates, units)
    return Intervals(
        map=overall,
        per_class=dict(zip(names, per_class, strict=True)),
        resampling=resampling,
        images=dict(zip(names, estimates.support.images[len(subsets) :].tolist(), strict=True)),
        without_rare_classes=common if 0 < rare < len(names) else None,
        warnings=warnings,
        groups=groups,
        _reasons=reasons[:1] + reasons[len(subsets) :],
        figure=compared_figure(scoring.protocol),
    )


def _margin(interval: Interval) -> float:
    return (interval.high - interval.low) / 2
