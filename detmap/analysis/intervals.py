"""Confidence intervals for one model's mAP, and the settings of all resampling."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import rare_classes
from detmap.analysis.jackknife import MIN_MEAN_IMAGES, estimate
from detmap.analysis.rare_classes import MIN_CLASS_IMAGES
from detmap.display import terminal
from detmap.display.printable import Printable
from detmap.engine.scoring import Scoring
from detmap.native import Floats
from detmap.protocols import require_support
from detmap.utils.exceptions import InputWarning
from detmap.utils.output import jsonable
from detmap.utils.validation import positive_number, whole_number

MAX_RESAMPLES = 100_000


class Interval(NamedTuple):
    """A figure, and the bounds of its confidence interval: NaN if there are too few images."""

    value: float
    low: float
    high: float


class Bootstrap(NamedTuple):
    """How the images are resampled. The method is a repeated jackknife."""

    resamples: int = 1000
    level: float = 0.95
    seed: int = 0

    def describe(self) -> str:
        return f"{self.level * 100:g}% intervals from {self.resamples:,} resamples of the images"


def checked(bootstrap: Bootstrap) -> Bootstrap:
    return Bootstrap(
        whole_number(bootstrap.resamples, "resamples", 2, MAX_RESAMPLES),
        positive_number(bootstrap.level, "level", below=1),
        whole_number(bootstrap.seed, "seed", 0),
    )


def as_intervals(values: Floats, bounds: tuple[Floats, Floats]) -> list[Interval]:
    # Tuples that hold the same NaN object compare equal.
    rows = np.column_stack([values, *bounds]).tolist()
    return [
        Interval(value, math.nan, math.nan) if math.isnan(low) else Interval(value, low, high)
        for value, low, high in rows
    ]


def why_no_bounds(interval: Interval, images: int, needed: int = MIN_CLASS_IMAGES) -> str | None:
    if not math.isnan(interval.low):
        return None
    if images >= needed:
        return "no interval: this protocol's own scoring cannot be resampled"
    return f"too few images: it has objects in {images}, and an interval needs {needed}"


@dataclass(frozen=True, repr=False)
class Intervals(Printable):
    """Intervals for the figures that this model is expected to get on test sets of this size.

    Attributes
    ----------
    map : Interval
    per_class : dict of str to Interval
        The classes that have objects. A rare one, in fewer than 10 images, has NaN bounds.
    images : dict of str to int
        How many images each of those classes is in.
    without_rare_classes : Interval or None
        The mean over the other classes, if some are rare and some are not.
    warnings : list of InputWarning

    Notes
    -----
    `to_dict()`, which is `ci` in the JSON of `detmap eval`, has `value`, `low`, `high`,
    `without_rare_classes` and `per_class`.
    """

    map: Interval
    per_class: dict[str, Interval]
    bootstrap: Bootstrap
    images: dict[str, int]
    without_rare_classes: Interval | None
    warnings: list[InputWarning]

    def to_dict(self) -> dict[str, Any]:
        per_class = [
            {"name": name, **each._asdict(), "images": n, "reason": why_no_bounds(each, n)}
            for (name, each), n in zip(self.per_class.items(), self.images.values(), strict=True)
        ]
        without_rare = self.without_rare_classes and self.without_rare_classes._asdict()
        details = {"without_rare_classes": without_rare, "per_class": per_class}
        document = {**self.map._asdict(), **self.bootstrap._asdict(), **details}
        return jsonable(document | {"warnings": self.warnings})

    def _sections(self, most_rows: int | None) -> list[terminal.Section]:
        if math.isnan(self.map.low):
            return [f"No intervals: they need objects in at least {MIN_MEAN_IMAGES} images."]
        rows: list[tuple[Any, ...]] = [("(mean)", *self.map)]
        if self.without_rare_classes:
            rows.append(("(mean without rare classes)", *self.without_rare_classes))
        common = [(name, *each) for name, each in self.per_class.items() if each.low >= 0]
        sections = [
            f"{self.bootstrap.describe()}, for the figure expected on test sets of this size:",
            *terminal.long_table(("class", "AP", "low", "high"), rows + common, most_rows),
        ]
        if rare := len(self.per_class) - len(common):
            description = rare_classes.describe(rare, len(self.per_class))
            sections.append(f"{description}, too few for an interval.")
        return sections


def class_names(scoring: Scoring) -> list[str]:
    """Of the classes that have objects."""
    names = scoring.dataset.classes.display_names()
    return [names[label] for label in np.flatnonzero(scoring.ranking.objects[0]).tolist()]


def find_intervals(scoring: Scoring, bootstrap: Bootstrap) -> Intervals:
    require_support(scoring.protocol, "intervals")
    bootstrap, names = checked(bootstrap), class_names(scoring)
    is_common = rare_classes.is_common(scoring)
    subsets = [np.ones(len(names), bool), is_common]
    (estimates,) = estimate([scoring], subsets, bootstrap.resamples, bootstrap.seed)
    overall, common, *per_class = as_intervals(
        estimates.value, estimates.ap_bounds(bootstrap.level)
    )
    rare, warnings = int(np.sum(~is_common)), []
    if rare_classes.are_many(is_common) or abs(common.value - overall.value) > _margin(common):
        without = f" Without them the mAP is {common.value:.3f}." if is_common.any() else ""
        message = (
            f"{rare_classes.describe(rare, len(names))}. AP runs high for such a class, so expect "
            f"a lower mAP on a larger set, even below the interval.{without}"
        )
        warnings.append(InputWarning(rare_classes.WARNING_CODE, message))
    return Intervals(
        map=overall,
        per_class=dict(zip(names, per_class, strict=True)),
        bootstrap=bootstrap,
        images=dict(zip(names, estimates.images[len(subsets) :].tolist(), strict=True)),
        without_rare_classes=common if 0 < rare < len(names) else None,
        warnings=warnings,
    )


def _margin(interval: Interval) -> float:
    return (interval.high - interval.low) / 2
