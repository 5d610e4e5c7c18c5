"""One detector's analyses, in the form that the page shows."""

import decimal
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.base import SCORE_DIGITS
from detmap.analysis.bootstrap import Interval
from detmap.analysis.errors import Loss, find_errors
from detmap.analysis.evaluation import Evaluation
from detmap.analysis.thresholds import choose_thresholds
from detmap.analysis.tuning import Goal
from detmap.display import overview
from detmap.engine.average_precision import Curves
from detmap.engine.ranking import CurveSpec
from detmap.engine.scoring import score
from detmap.protocols import COCO, Protocol
from detmap.report.excerpts import matrix_excerpt
from detmap.utils.output import jsonable
from detmap.utils.rates import Sweep, ratio, sweep

FOLDS = 5
WORST_IMAGES = 6
TELLING_OBJECTS = 10  # a class with fewer is too often the weakest by chance
SLIDER_STEPS = 100
USUAL_CURVES = (0.5, 0.75, 0.9)
FLOAT_DIGITS = 17


class Size(NamedTuple):
    name: str
    sides: str
    objects: int
    ap: float


class Model:
    def __init__(
        self,
        letter: str,
        evaluation: Evaluation,
        interval: Interval,
        class_intervals: dict[str, Interval],
    ) -> None:
        self.scoring = scoring = evaluation.scoring
        self.letter, self.dataset, self.protocol = letter, scoring.dataset, scoring.protocol
        self.metrics = scoring.summary.by_name()
        self.per_class = scoring.summary.class_rows(scoring.counts())
        self.interval, self.class_intervals = interval, class_intervals
        self.source = self.dataset.detection_origin.source
        self.at_iou = MatchesAtIou(scoring)
        self.thresholds = choose_thresholds(self.at_iou, Goal(), FOLDS, seed=0)
        self.errors = find_errors(self.at_iou, None, WORST_IMAGES)
        self.confidence = quotable(self.errors.score, self.at_iou.sweep)
        self.matrix = matrix_excerpt(self.errors.confusion)
        self.summary = overview.summary_table(self.protocol, scoring.summary.metric_values)

    @property
    def occurring(self) -> list[str]:
        rows = self.per_class.items()
        return [name for name, row in rows if row["objects"] or row["detections"]]

    @property
    def losses(self) -> list[tuple[str, Loss]]:
        """The error types that cost something, dearest first."""
        costly = [(kind, loss) for kind, loss in self.errors.errors.items() if loss.cost > 0]
        return sorted(costly, key=lambda item: -item[1].cost)

    @property
    def ranked_classes(self) -> tuple[list[tuple[str, float]], int]:
        """Names and APs, weakest first, and the least count of objects if some were left out."""
        rows = [(name, row) for name, row in self.per_class.items() if row["objects"]]
        rows.sort(key=lambda item: (item[1]["AP"], -item[1]["objects"]))
        telling = [(name, row) for name, row in rows if row["objects"] >= TELLING_OBJECTS] or rows
        least = TELLING_OBJECTS if len(telling) < len(rows) else 0
        return [(name, row["AP"]) for name, row in telling], least

    @functools.cached_property
    def sizes(self) -> list[Size]:
        """AP by size: in the protocol's own ranges, or else in COCO's. Empty without pixels."""
        if not self.dataset.in_pixels:
            return []
        scoring, protocol = self.scoring, self.protocol
        if len(protocol.size_ranges) == 1:
            ranges = (*protocol.size_ranges, *COCO.size_ranges[1:])
            scoring = score(self.dataset, protocol.derive(protocol.name, size_ranges=ranges))
        ranges, ranking = scoring.protocol.size_ranges, scoring.ranking
        traced = ranking.curves(
            [
                CurveSpec(size, protocol.main_cap, with_samples=False)
                for size in range(1, len(ranges))
            ]
        )
        return [
            Size(name, _sides(low, high), int(objects.sum()), ratio(each.ap.sum(), each.ap.size))
            for (name, low, high), objects, each in zip(
                ranges[1:], ranking.objects[1:], traced, strict=True
            )
        ]

    def _curves(self) -> Curves:
        """The curves at `curve_ious`."""
        protocol, ranking = self.protocol, self.scoring.ranking
        ious = curve_ious(protocol)
        if len(protocol.iou_thresholds) == 1:
            protocol = protocol.derive(protocol.name, iou_thresholds=ious)
            ranking = score(self.dataset, protocol).ranking
        ranking = ranking.narrowed([protocol.threshold_index(iou) or 0 for iou in ious])
        return ranking.curves([CurveSpec(0, protocol.cap_of(protocol.headline))])[0]

    def data(self, class_names: Sequence[str], positions: Sequence[float]) -> dict[str, Any]:
        """The numbers that the scripts draw. `groups` has all classes pooled, then each class."""
        at_iou, traced = self.at_iou, self._curves()
        precision, ap = traced.precision, traced.ap
        column_of = np.cumsum(traced.defined) - 1

        def group(counts: Sweep, columns: slice | None) -> dict[str, Any]:
            tp, fp = counts.counts_at(positions)
            numbers = {"objects": counts.positives, "tp": tp.tolist(), "fp": fp.tolist()}
            if columns is None:
                return numbers | {"ap": [], "precision": []}
            thousandths = np.rint(1000 * precision[..., columns].mean(axis=-1)).astype(int)
            mean_ap = ap[:, columns].mean(axis=-1)
            return numbers | {"ap": mean_ap.tolist(), "precision": thousandths.tolist()}

        groups = [group(at_iou.sweep, slice(None) if traced.defined.any() else None)]
        label_of = {name: label for label, name in enumerate(at_iou.class_names)}
        for label in map(label_of.get, class_names):
            if label is None:  # only the other model knows the class
                groups.append(group(sweep(np.empty(0), np.empty(0, bool)), None))
                continue
            span, column = slice(*at_iou.starts[label : label + 2]), column_of[label]
            own = sweep(at_iou.scores[span], at_iou.is_tp[span], at_iou.objects[label])
            groups.append(group(own, slice(column, column + 1) if traced.defined[label] else None))
        bins = [each for each in self.errors.calibration.bins if each.detections]
        return {
            "letter": self.letter,
            "best": positions.index(self.confidence),
            "groups": groups,
            "calibration": jsonable([each._asdict() for each in bins]),
        }


def curve_ious(protocol: Protocol) -> list[float]:
    """The overlap thresholds whose curves are drawn, loosest first. A lone one gets company."""
    rising = sorted(protocol.iou_thresholds)
    if len(rising) == 1:
        others = [iou for iou in USUAL_CURVES if protocol.threshold_index(iou) is None]
        return sorted([*rising, *others[:2]])
    if all(protocol.threshold_index(iou) is not None for iou in USUAL_CURVES):
        return list(USUAL_CURVES)
    return sorted({rising[0], rising[(len(rising) - 1) // 2], rising[-1]})


def slider_positions(models: Sequence[Model]) -> list[float]:
    """Round confidences that span the scores, in hundredths as a rule, and each model's best."""
    low = min(float(model.at_iou.scores.min(initial=0)) for model in models)
    high = max(float(model.at_iou.scores.max(initial=1)) for model in models)
    least_step = decimal.Decimal(high / SLIDER_STEPS - low / SLIDER_STEPS)
    power = decimal.Decimal(10) ** least_step.adjusted()
    step = next(power * each for each in (1, 2, 5, 10) if float(power * each) >= float(least_step))
    multiples = range(math.floor(low / float(step)), math.ceil(high / float(step)) + 1)
    grid = [float(step * multiple) for multiple in multiples]
    return sorted({*filter(math.isfinite, grid), *(model.confidence for model in models)})


def quotable(threshold: float, counts: Sweep) -> float:
    """`threshold` rounded down to a few digits, or to as many as keep the same detections."""
    next_lower = counts.thresholds[counts.thresholds < threshold].max(initial=-math.inf)
    for digits in range(SCORE_DIGITS, FLOAT_DIGITS):
        rounded = float(
            decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(repr(threshold))
        )
        if rounded > next_lower:
            return rounded
    return threshold


def _sides(low: float, high: float) -> str:
    """An area range as the side of a square."""
    least, most = (f"{math.sqrt(max(area, 0)):.4g}²" for area in (low, high))
    if high >= 1e10:  # pycocotools' infinity
        return f"over {least} pixels"
    return f"{least} to {most} pixels" if low > 0 else f"under {most} pixels"
