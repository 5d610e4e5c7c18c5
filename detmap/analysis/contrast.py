"""Two models' figures side by side, with an interval for the difference and a verdict."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.analysis.enclosure import Enclosing, find_enclosing
from detmap.analysis.intervals import Bootstrap, Interval, as_intervals, why_no_bounds
from detmap.analysis.jackknife import MIN_MEAN_IMAGES, estimate
from detmap.analysis.rare_classes import MIN_CLASS_IMAGES
from detmap.engine.scoring import Scoring
from detmap.native import Flags

Verdict = Literal["better", "worse", "unclear"]


class Contrast(NamedTuple):
    """Both models' figures, B's minus A's, and whose precision-recall curve encloses the other.

    `images` is the number that hold its objects. With too few, the bounds are NaN and `reason`
    says so; otherwise `reason` is None.
    """

    a: Interval
    b: Interval
    difference: Interval
    encloses: Enclosing
    images: int
    reason: str | None

    @property
    def verdict(self) -> Verdict:
        """What can be said of B: "unclear" unless the difference's interval excludes zero."""
        return verdict_of(self.difference)


def verdict_of(difference: Interval) -> Verdict:
    return "better" if difference.low > 0 else "worse" if difference.high < 0 else "unclear"


def contrast_json(contrast: Contrast) -> dict[str, Any]:
    intervals = {key: getattr(contrast, key)._asdict() for key in ("a", "b", "difference")}
    return contrast._asdict() | intervals | {"verdict": contrast.verdict}


def signed(interval: Interval) -> list[str | None]:
    """A difference's cells."""
    return [None if np.isnan(value) else f"{value:+.3f}" for value in interval]


def find_contrasts(
    a: Scoring, b: Scoring, subsets: Sequence[Flags], bootstrap: Bootstrap
) -> list[Contrast]:
    """One for the mean over each subset of the classes that have objects, then one per class."""
    of_a, of_b, change = estimate([a, b], subsets, bootstrap.resamples, bootstrap.seed)
    differences = as_intervals(change.value, change.difference_bounds(bootstrap.level))
    images = change.images.tolist()
    needed = [MIN_MEAN_IMAGES] * len(subsets) + [MIN_CLASS_IMAGES] * (len(images) - len(subsets))
    columns = (
        as_intervals(of_a.value, of_a.ap_bounds(bootstrap.level)),
        as_intervals(of_b.value, of_b.ap_bounds(bootstrap.level)),
        differences,
        find_enclosing(a, b, subsets),
        images,
        map(why_no_bounds, differences, images, needed),
    )
    return list(map(Contrast._make, zip(*columns, strict=True)))
