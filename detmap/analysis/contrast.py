"""Two models' figures side by side, with an interval for the difference and a verdict."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.analysis.enclosure import Enclosing, find_enclosing
from detmap.analysis.estimates import Estimates, shared_level
from detmap.analysis.intervals import Bootstrap, Interval, as_intervals, reasons_for_no_bounds
from detmap.analysis.jackknife import estimate
from detmap.analysis.units import Units
from detmap.engine import Scoring
from detmap.native import Flags

Verdict = Literal["better", "worse", "unclear"]


class Contrast(NamedTuple):
    """Both models' figures, B's minus A's, and whose precision-recall curve encloses the other.

    `images` is the number that hold its objects. With too few, or too few independent units, the
    bounds are NaN and `reason` says so; otherwise `reason` is None.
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


def verdict_of(difference: Interval, lower_is_better: bool = False) -> Verdict:
    if not (difference.low > 0 or difference.high < 0):
        return "unclear"
    return "better" if (difference.low > 0) != lower_is_better else "worse"


def contrast_json(contrast: Contrast) -> dict[str, Any]:
    intervals = {key: getattr(contrast, key)._asdict() for key in ("a", "b", "difference")}
    return contrast._asdict() | intervals | {"verdict": contrast.verdict}


def signed(interval: Interval) -> list[str | None]:
    """A difference's cells."""
    return [None if np.isnan(value) else f"{value:+.3f}" for value in interval]


def ap_differences(change: Estimates, level: float) -> list[Interval]:
    """Intervals for differences of APs, which lie from -1 to 1."""
    low, high = change.difference_bounds(level)
    return as_intervals(change.value, (low.clip(-1), high.clip(max=1)))


def find_contrasts(
    a: Scoring,
    b: Scoring,
    subsets: Sequence[Flags],
    units: Units,
    bootstrap: Bootstrap,
    mean_level: float | None = None,
) -> list[Contrast]:
    """One for the mean over each subset of the classes that have objects, then one per class.

    The intervals of the classes' differences hold together, so that none is parted by chance.
    `mean_level` is the level for the means' differences, where those are among many.
    """
    of_a, of_b, change = estimate([a, b], subsets, units, bootstrap.resamples, bootstrap.seed)
    means = len(subsets)
    class_level = shared_level(bootstrap.level, int(np.sum(change.variance[means:] >= 0)))
    of_means = ap_differences(change, mean_level or bootstrap.level)[:means]
    columns = (
        as_intervals(of_a.value, of_a.ap_bounds(bootstrap.level)),
        as_intervals(of_b.value, of_b.ap_bounds(bootstrap.level)),
        of_means + ap_differences(change, class_level)[means:],
        find_enclosing(a, b, subsets),
        change.support.images.tolist(),
        reasons_for_no_bounds(change, units),
    )
    return list(map(Contrast._make, zip(*columns, strict=True)))
