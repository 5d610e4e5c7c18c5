"""What the checks look at, and how they try another reading of the input."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import Classes, Dataset, Images, Origin, Table
from detmap.engine.scoring import Scoring, score
from detmap.engine.selection import MERGED_CLASS, merge_classes, select
from detmap.native import Flags, Ints
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputWarning

Warnings: TypeAlias = Iterator[InputWarning]

SAMPLE_ROWS = 2000
TRIAL_DETECTIONS = 10_000
POOR_AP50 = 0.2  # below it, other readings are tried even if nothing else is suspicious

# What another reading must gain before it is mentioned.
LEAST_AP_GAIN = 0.01
LEAST_AP_RATIO = 1.2
LEAST_NEW_HITS = 3
STANDARD_DEVIATIONS = 3


class Side(NamedTuple):
    """The objects or the detections."""

    field: str  # of `Dataset`
    option: str  # how its options begin
    table: Table
    origin: Origin


class Hypothesis(NamedTuple):
    """Another way to understand the input."""

    code: str
    claim: str
    remedy: str  # completes "... AP would be 0.149"
    apply: Callable[[Dataset], Dataset]
    mistakes: int = 1  # how many it supposes
    is_plausible: bool = True  # by the numbers alone


class Evidence:
    def __init__(
        self, unfiltered: Dataset, scoring: Scoring, options: Options, thorough: bool
    ) -> None:
        self.unfiltered, self.scoring, self.options, self.thorough = (
            unfiltered,
            scoring,
            options,
            thorough,
        )
        self.protocol = scoring.protocol
        self.truth = Side("objects", "gt", unfiltered.objects, unfiltered.object_origin)
        self.found = Side("detections", "dt", unfiltered.detections, unfiltered.detection_origin)
        scored_classes = scoring.dataset.classes.ids
        self.is_class_agnostic = scored_classes == [MERGED_CLASS] != unfiltered.classes.ids

    def sample(self, column: np.ndarray) -> np.ndarray:
        """Evenly spaced rows. The step is odd, so as not to keep time with 100 rows per image."""
        return column if self.thorough else column[:: len(column) // SAMPLE_ROWS | 1]

    @functools.cached_property
    def is_poor(self) -> bool:
        summary = self.scoring.summary
        at_half = summary.class_ap50[~np.isnan(summary.class_ap50)]
        return bool((at_half.mean() if len(at_half) else summary.map) < POOR_AP50)

    @functools.cached_property
    def objects_per_image(self) -> Ints:
        """For the images that were scored."""
        dataset = self.scoring.dataset
        return np.bincount(dataset.objects.image, minlength=len(dataset.images.ids))

    @functools.cached_property
    def detections_per_image(self) -> Ints:
        return np.diff(self.scoring.matches.by_image.starts)

    def rescore(self, dataset: Dataset, protocol: Protocol | None = None) -> Scoring:
        """Score a variant of `unfiltered` on the images and classes that the caller chose."""
        protocol = protocol or self.protocol
        dataset = select(dataset, protocol, *self._chosen)
        return score(merge_classes(dataset) if self.is_class_agnostic else dataset, protocol)

    def would_be(self, other: Scoring) -> str:
        """Such as "AP would be 0.149 rather than 0.021"."""
        name, before, after = self.protocol.headline.name, self.scoring.summary, other.summary
        return f"{name} would be {figure(after.map)} rather than {figure(before.map)}"

    def best_hypothesis(self, readings: Sequence[Hypothesis]) -> tuple[Hypothesis, Scoring] | None:
        """The reading that scores best, with its scoring, if it clearly beats the one written."""
        if not readings or not len(self.unfiltered.detections):
            return None
        dataset, as_written = self._trial
        trials = [(reading, self.rescore(reading.apply(dataset))) for reading in readings]
        better = [trial for trial in trials if _is_clearly_better(trial[1], as_written)]
        if not better:
            return None
        reading, scoring = max(better, key=lambda trial: _merit(*trial))
        if dataset is not self.unfiltered:
            scoring = self.rescore(reading.apply(self.unfiltered))
        return (reading, scoring) if _is_clearly_better(scoring, self.scoring) else None

    @functools.cached_property
    def _trial(self) -> tuple[Dataset, Scoring]:
        """Few enough images that trying several readings is cheap, and their scoring."""
        unfiltered = self.unfiltered
        step = len(unfiltered.detections) // TRIAL_DETECTIONS
        if step < 2:
            return unfiltered, self.scoring
        has_objects = (
            np.bincount(unfiltered.objects.image, minlength=len(unfiltered.images.ids)) > 0
        )
        images = self._chosen[0]
        kept = np.zeros(len(has_objects), bool)
        kept[np.flatnonzero(has_objects if images is None else has_objects & images)[::step]] = True
        objects, detections = (
            table.take(np.flatnonzero(kept.take(table.image)))
            for table in (unfiltered.objects, unfiltered.detections)
        )
        dataset = replace(unfiltered, objects=objects, detections=detections)
        return dataset, self.rescore(dataset)

    @functools.cached_property
    def _chosen(self) -> tuple[Flags | None, Flags | None]:
        unfiltered, scored = self.unfiltered, self.scoring.dataset
        classes = _among(unfiltered.classes, scored.classes)
        images = _among(unfiltered.images, scored.images)
        return images, unfiltered.classes.listed if self.is_class_agnostic else classes


def _among(every: Images | Classes, kept: Images | Classes) -> Flags | None:
    if len(kept.ids) == len(every.ids):
        return None
    return np.fromiter(map(set(kept.ids).__contains__, every.ids), bool, len(every.ids))


def count_hits(scoring: Scoring) -> int:
    """True positives at the loosest threshold."""
    loosest = int(np.argmin(scoring.protocol.iou_thresholds))
    return int(np.count_nonzero(scoring.matches.hits(loosest)))


def _merit(reading: Hypothesis, scoring: Scoring) -> tuple[bool, float]:
    """The figure alone would mislead: misreading both sides alike can score above the truth."""
    return reading.is_plausible, scoring.summary.map / LEAST_AP_RATIO**reading.mistakes


def _is_clearly_better(other: Scoring, as_written: Scoring) -> bool:
    """Chance improves a bad detector too, but by few hits, and in no more classes than it harms."""
    before, after = np.nan_to_num(as_written.summary.map), other.summary.map
    if not after >= max(before * LEAST_AP_RATIO, before + LEAST_AP_GAIN):
        return False
    old_hits, new_hits = count_hits(as_written), count_hits(other)
    noise = STANDARD_DEVIATIONS * math.sqrt(old_hits + new_hits)
    needed = max(min(noise, other.ranking.objects[0].sum() / 2), LEAST_NEW_HITS)
    change = other.summary.class_ap - as_written.summary.class_ap
    return bool(new_hits - old_hits >= needed and (change > 0).sum() >= 2 * (change < 0).sum())


def figure(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"


def some(values: Iterable[Any], most: int = 4) -> str:
    """The first few values, for a message."""
    shown = [f"{value!r:.60}" for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
