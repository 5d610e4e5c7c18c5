"""What the checks look at, and how they test a hypothesis about a mistake in the input."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from detmap.challenges import challenge_of
from detmap.challenges.base import Challenge
from detmap.data import IGNORE_REGION, MERGED_CLASS, Classes, Dataset, Images, Origin, Table
from detmap.data.columns import count_keys
from detmap.engine import Scoring
from detmap.engine.matching import match
from detmap.geometry import geometry
from detmap.keywords import BoxLayout
from detmap.native import Flags, FloatGrid, Ints
from detmap.options import Options
from detmap.pipeline import merge_classes, score, select
from detmap.protocols import Protocol
from detmap.utils import InputWarning

Warnings: TypeAlias = Iterator[InputWarning]
Comparison: TypeAlias = Callable[[Scoring, Scoring], bool]  # whether the first is clearly better

SAMPLE_ROWS = 2000
TRIAL_DETECTIONS = 10_000
ENOUGH_ROWS, MANY_ROWS = 20, 100
LEAST_EFFECT = 0.001  # on AP, for a mistake to be worth a warning
POOR_AP50 = 0.2  # below it, hypotheses are tested even if nothing else is suspicious

OVERHANG = 1.05  # how far a sound box may reach, as a share of its image
RESIZED = "boxes-look-resized"

# What a hypothesis must gain before it is mentioned.
LEAST_AP_GAIN = 0.01
LEAST_AP_RATIO = 1.2
LEAST_NEW_TP = 3
STANDARD_DEVIATIONS = 3


class SideTable(NamedTuple):
    """The objects or the detections."""

    field: str  # its name in `Dataset`
    prefix: str  # of its options: "gt" or "dt"
    table: Table
    origin: Origin
    layout: BoxLayout  # of the boxes in the source

    def locate(self, row: int | np.integer) -> str:
        """Say where a row of the table stands in the user's input."""
        return self.origin.locate(self.table.position_of(int(row)))


def _side(field: str, prefix: str, table: Table, origin: Origin) -> SideTable:
    return SideTable(field, prefix, table, origin, origin.corner_order or table.box_format)


class Hypothesis(NamedTuple):
    """A possible mistake in the input. `apply` corrects it."""

    code: str
    claim: str
    remedy: str  # completes "... AP would be 0.149"
    apply: Callable[[Dataset], Dataset]
    mistakes: int = 1  # how many separate mistakes it assumes
    is_plausible: bool = True  # judging by the coordinates, without scoring


class Evidence:
    def __init__(
        self, unfiltered: Dataset, scoring: Scoring, options: Options, thorough: bool
    ) -> None:
        self.unfiltered, self.scoring = unfiltered, scoring
        self.options, self.thorough = options, thorough
        self.protocol, self.geometry = scoring.protocol, geometry(unfiltered.iou_type)
        self.gt = _side("objects", "gt", unfiltered.objects, unfiltered.object_origin)
        self.dt = _side("detections", "dt", unfiltered.detections, unfiltered.detection_origin)
        self._sampled_boxes: dict[str, FloatGrid] = {}
        scored_classes = scoring.dataset.classes.ids
        self.is_class_agnostic = scored_classes == [MERGED_CLASS] != unfiltered.classes.ids

    def sample(self, column: np.ndarray) -> np.ndarray:
        """Take evenly spaced rows.

        An odd step does not pick the same one of each image's 100 rows.
        """
        return column if self.thorough else column[:: len(column) // SAMPLE_ROWS | 1]

    def sampled_boxes(self, side: SideTable) -> FloatGrid:
        """Give a `sample` of a side's boxes, kept for all checks. Its columns are contiguous."""
        if side.field not in self._sampled_boxes:
            self._sampled_boxes[side.field] = np.asfortranarray(self.sample(side.table.boxes))
        return self._sampled_boxes[side.field]

    @functools.cached_property
    def is_poor(self) -> bool:
        summary = self.scoring.summary
        ap50 = summary.class_ap50[~np.isnan(summary.class_ap50)]
        return bool((ap50.mean() if len(ap50) else summary.map) < POOR_AP50)

    @functools.cached_property
    def objects_per_image(self) -> Ints:
        """The number of objects in each image that was scored."""
        dataset = self.scoring.dataset
        return count_keys(dataset.objects.image, len(dataset.images.ids))

    @functools.cached_property
    def detections_per_image(self) -> Ints:
        return np.diff(self.scoring.matches.by_image.starts)

    @functools.cached_property
    def is_not_region(self) -> Flags:
        """False for the copies of ignore regions, which the user's file does not hold."""
        return ~self.gt.table.flagged(IGNORE_REGION)

    def rescore(self, dataset: Dataset, protocol: Protocol | None = None) -> Scoring:
        """Score a variant of `unfiltered` on the images and classes that the caller chose."""
        protocol = protocol or self.protocol
        return score(self._as_chosen(dataset, protocol), protocol)

    def _as_chosen(self, dataset: Dataset, protocol: Protocol) -> Dataset:
        dataset = select(dataset, protocol, *self._chosen)
        return merge_classes(dataset) if self.is_class_agnostic else dataset

    def would_be(self, other: Scoring) -> str:
        """Compare in words, as "AP would be 0.149 rather than 0.021"."""
        name, before, after = self.protocol.headline.name, self.scoring.summary, other.summary
        return f"{name} would be {format_figure(after.map)} rather than {format_figure(before.map)}"

    def best_hypothesis(
        self, hypotheses: Sequence[Hypothesis], is_better: Comparison | None = None
    ) -> tuple[Hypothesis, Scoring] | None:
        """Give the hypothesis that scores best, with its scoring, if it clearly beats the input."""
        if not hypotheses or not len(self.unfiltered.detections):
            return None
        dataset, as_written = self.trial
        if is_better is None and self.challenge.can_be_narrowed:
            hypotheses = [each for each in hypotheses if self._matches_more(each)]
        is_better = is_better or finds_more_objects
        trials = [
            (hypothesis, self.rescore(hypothesis.apply(dataset), as_written.protocol))
            for hypothesis in hypotheses
        ]
        better = [trial for trial in trials if is_better(trial[1], as_written)]
        if not better:
            return None
        hypothesis, scoring = max(better, key=lambda trial: _merit(*trial))
        if dataset is not self.unfiltered:
            scoring = self.rescore(hypothesis.apply(self.unfiltered))
        return (hypothesis, scoring) if is_better(scoring, self.scoring) else None

    def _matches_more(self, hypothesis: Hypothesis) -> bool:
        """Tell quickly whether a hypothesis matches more. Most do not."""
        dataset, as_written = self.trial
        return self.count_matches(hypothesis.apply(dataset)) >= count_tp(as_written) + LEAST_NEW_TP

    def count_matches(self, dataset: Dataset) -> int:
        """Count a variant's true positives at the loosest threshold, if need be by scoring it."""
        if not self.challenge.can_be_narrowed:
            return count_tp(self.rescore(dataset))
        matches = match(self._as_chosen(dataset, self._loosest), self._loosest)
        return int(np.count_nonzero(matches.hits(0)))

    @functools.cached_property
    def _loosest(self) -> Protocol:
        return replace(self.trial_protocol, iou_thresholds=(min(self.protocol.iou_thresholds),))

    @functools.cached_property
    def trial(self) -> tuple[Dataset, Scoring]:
        """A sample of the images, on which hypotheses are cheap to test, and its scoring."""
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
        return dataset, self.rescore(dataset, self.trial_protocol)

    @functools.cached_property
    def trial_protocol(self) -> Protocol:
        """The protocol with the mAP as its only figure, since trials are compared on no other."""
        protocol = self.protocol
        if not self.challenge.can_be_narrowed or protocol.headline.size is not None:
            return protocol
        return replace(protocol, size_ranges=protocol.size_ranges[:1], summary=(protocol.headline,))

    @property
    def challenge(self) -> Challenge:
        return challenge_of(self.protocol)

    @functools.cached_property
    def _chosen(self) -> tuple[Flags | None, Flags | None]:
        unfiltered, scored = self.unfiltered, self.scoring.dataset
        classes = _among(unfiltered.classes, scored.classes)
        if self.challenge.keeps_other_classes:
            classes = scored.classes.listed
        images = _among(unfiltered.images, scored.images)
        return images, unfiltered.classes.listed if self.is_class_agnostic else classes


def _among(every: Images | Classes, kept: Images | Classes) -> Flags | None:
    if len(kept.ids) == len(every.ids):
        return None
    return np.fromiter(map(set(kept.ids).__contains__, every.ids), bool, len(every.ids))


def count_tp(scoring: Scoring) -> int:
    """Count the true positives at the loosest threshold."""
    loosest = int(np.argmin(scoring.protocol.iou_thresholds))
    return int(np.count_nonzero(scoring.matches.hits(loosest)))


def _merit(hypothesis: Hypothesis, scoring: Scoring) -> tuple[bool, float]:
    """Give the key by which hypotheses rank.

    Plausibility comes first, since misreading both sides alike can give the highest AP.
    """
    return hypothesis.is_plausible, scoring.summary.map / LEAST_AP_RATIO**hypothesis.mistakes


def finds_more_objects(other: Scoring, as_written: Scoring) -> bool:
    """Tell whether another reading finds clearly more objects.

    Chance can raise a weak model's AP too, but by few matches, and it harms as many classes.
    """
    before, after = np.nan_to_num(as_written.summary.map), other.summary.map
    if not after >= max(before * LEAST_AP_RATIO, before + LEAST_AP_GAIN):
        return False
    old_tp, new_tp = count_tp(as_written), count_tp(other)
    noise = STANDARD_DEVIATIONS * math.sqrt(old_tp + new_tp)
    needed = max(min(noise, other.ranking.objects[0].sum() / 2), LEAST_NEW_TP)
    change = other.summary.class_ap - as_written.summary.class_ap
    return bool(new_tp - old_tp >= needed and (change > 0).sum() >= 2 * (change < 0).sum())


def format_figure(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"
