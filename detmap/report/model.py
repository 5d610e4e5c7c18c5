"""One detector's analyses, as far as the page cannot count them from the rows."""

import decimal
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.errors import Loss, find_errors
from detmap.analysis.errors.tide import diagnose, mean_ap
from detmap.analysis.intervals import Interval
from detmap.analysis.thresholds import choose_thresholds
from detmap.analysis.thresholds.goal import Goal
from detmap.analysis.units import Units
from detmap.challenges import challenge_of, compared_figure, supports
from detmap.display import SCORE_DIGITS
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.native import FloatGrid
from detmap.pipeline import Evaluation, score, select
from detmap.protocols import COCO, Protocol
from detmap.rates import Sweep

FOLDS = 5
ENOUGH_OBJECTS = 10  # a class with fewer is too often the weakest by chance
USUAL_CURVES = (0.5, 0.75, 0.9)
FLOAT_DIGITS = 17
MAX_SIZES = 31  # each is a bit of a signed 32-bit integer


class Size(NamedTuple):
    name: str
    sides: str


class ModelIntervals(NamedTuple):
    map: Interval
    per_class: dict[str, Interval]
    without_rare_classes: Interval | None


class Model:
    """`at_iou` has the classes that were scored, and `rows` also those that were left out."""

    def __init__(
        self,
        letter: str,
        evaluation: Evaluation,
        units: Units,
        intervals: ModelIntervals,
    ) -> None:
        self.letter, self.scoring, self.units = letter, evaluation.scoring, units
        self.protocol, summary = self.scoring.protocol, self.scoring.summary
        self.metrics = summary.by_name()
        self.per_class = summary.class_rows(self.scoring.counts())
        self.figure = compared_figure(self.protocol)  # of the intervals
        self.interval, self.class_intervals, self.without_rare_classes = intervals
        self.summary = challenge_of(self.protocol).summary_table(
            self.protocol, summary.metric_values
        )
        self.at_iou = MatchesAtIou.of(evaluation)
        self.rows = self.at_iou.all_classes
        self.dataset = self.rows.dataset
        self.thresholds = choose_thresholds(self.at_iou, Goal(), units, FOLDS, seed=0)
        has_types = supports(self.protocol, "errors")
        self.errors = find_errors(self.at_iou, None, top=0) if has_types else None
        self.diagnosis = self.errors._diagnosis if self.errors else diagnose(self.rows)
        self.confidence = quotable(self.at_iou.operating_confidence(None), self.rows.sweep)

    @property
    def losses(self) -> list[tuple[str, Loss]]:
        """The error types that cost something, the costliest first."""
        losses = self.errors.errors if self.errors else {}
        costly = [(kind, loss) for kind, loss in losses.items() if loss.cost > 0]
        return sorted(costly, key=lambda item: -item[1].cost)

    @property
    def ranked_classes(self) -> tuple[list[tuple[str, float]], int]:
        """Names and APs, weakest first, and the least count of objects if some were left out."""
        rows = [(name, row) for name, row in self.per_class.items() if not math.isnan(row["AP"])]
        rows.sort(key=lambda item: (item[1]["AP"], -item[1]["objects"]))
        common = [(name, row) for name, row in rows if row["objects"] >= ENOUGH_OBJECTS] or rows
        least = ENOUGH_OBJECTS if len(common) < len(rows) else 0
        return [(name, row["AP"]) for name, row in common], least

    @functools.cached_property
    def sized_protocol(self) -> Protocol:
        """The protocol with the page's size ranges: its own, or else COCO's."""
        protocol, ranges = self.protocol, self.protocol.size_ranges
        if len(ranges) == 1 and self.dataset.in_pixels and supports(protocol, "sizes"):
            ranges = (*ranges, *COCO.size_ranges[1:])
            return protocol.derive(protocol.name, size_ranges=ranges)
        return protocol

    @property
    def size_ranges(self) -> Sequence[tuple[str, float, float]]:
        return self.sized_protocol.size_ranges[1 : 1 + MAX_SIZES * self.dataset.in_pixels]

    @property
    def sizes(self) -> list[Size]:
        return [Size(name, _sides(low, high)) for name, low, high in self.size_ranges]

    def ap_by_size(self, images: Sequence[int] | None = None) -> FloatGrid:
        """Give each class's AP and the mean, on some images or all: (1 + sizes, classes + 1)."""
        scoring, protocol = self.scoring, self.sized_protocol
        if images is not None or protocol is not self.protocol:
            is_member = np.zeros(self.at_iou.image_count, bool)
            is_member[slice(None) if images is None else list(images)] = True
            scoring = score(select(scoring.dataset, protocol, is_member), protocol)
        cap = protocol.cap_of(protocol.headline)
        specs = [CurveSpec(1 + size, cap, with_samples=False) for size in range(len(self.sizes))]
        sized = [each.for_all_classes(each.ap.mean(0)) for each in scoring.ranking.curves(specs)]
        whole = np.append(scoring.summary.class_ap, scoring.summary.map)
        return np.array([whole, *(np.append(each, mean_ap(each)) for each in sized)])

    @functools.cached_property
    def curve_ious(self) -> list[float]:
        if not challenge_of(self.protocol).can_be_narrowed:
            return [self.at_iou.iou]
        return curve_ious(self.protocol, self.at_iou.iou)

    @functools.cached_property
    def curve_ranking(self) -> Ranking:
        """The ranking of all the rows at `curve_ious`."""
        scoring = self.scoring
        if len(self.curve_ious) > len(self.protocol.iou_thresholds):
            protocol = self.rows.narrow_protocol.derive("curves", iou_thresholds=self.curve_ious)
            scoring = score(self.dataset, protocol)
        elif self.rows is not self.at_iou:
            scoring = score(self.dataset, self.protocol)
        places = [scoring.protocol.threshold_index(iou) or 0 for iou in self.curve_ious]
        return scoring.ranking.narrowed(places)

    def curve_ap(self) -> FloatGrid:
        """Give each scored class's AP at `curve_ious`, then the mean, as (curves, classes + 1)."""
        if not challenge_of(
            self.protocol
        ).can_be_narrowed:  # its AP is not the area under this curve
            return np.full((1, len(self.at_iou.objects) + 1), np.nan)
        spec = CurveSpec(0, self.protocol.main_cap, with_samples=False)
        (curves,) = self.curve_ranking.curves([spec])
        class_ap = curves.for_all_classes(curves.ap)[:, self.at_iou.is_chosen]
        return np.column_stack([class_ap, [mean_ap(each) for each in class_ap]])


def curve_ious(protocol: Protocol, main: float) -> list[float]:
    """Choose up to three overlap thresholds to draw curves at.

    A protocol with one gets two more.
    """
    rising = sorted(protocol.iou_thresholds)
    others = [iou for iou in USUAL_CURVES if not math.isclose(iou, main)]
    if len(rising) > 1 and any(protocol.threshold_index(iou) is None for iou in others):
        others = sorted({rising[(len(rising) - 1) // 2], rising[-1], rising[0]} - {main})[-2:]
    return sorted([main, *others[:2]])


def quotable(threshold: float, counts: Sweep) -> float:
    """Round a threshold down to a few digits, or to as many as keep the same detections."""
    next_lower = counts.thresholds[counts.thresholds < threshold].max(initial=-math.inf)
    for digits in range(SCORE_DIGITS, FLOAT_DIGITS):
        rounding = decimal.Context(digits, decimal.ROUND_FLOOR)
        if (rounded := float(rounding.create_decimal(repr(threshold)))) > next_lower:
            return rounded
    return threshold


def _sides(low: float, high: float) -> str:
    """Give an area range as the side of a square."""
    least, most = (f"{math.sqrt(max(area, 0)):.4g}²" for area in (low, high))
    if high >= 1e10:  # pycocotools' infinity
        return f"over {least} px"
    return f"{least} to {most} px" if low > 0 else f"under {most} px"
