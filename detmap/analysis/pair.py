"""Two models on the same images, with the change in any figure that a gate can name."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.contrast import ap_differences
from detmap.analysis.estimates import Estimates, shared_level
from detmap.analysis.figures import figures_of, look_up
from detmap.analysis.froc import froc
from detmap.analysis.intervals import Bootstrap, Interval, as_intervals, class_names
from detmap.analysis.jackknife import FigureJackknife, estimate, resample_models
from detmap.analysis.lrp import find_lrp
from detmap.analysis.rate_changes import BEST_OF_A, RATES, Change, Deployed, RateCounter
from detmap.analysis.slices import SliceFinder
from detmap.analysis.units import Units
from detmap.engine import Scoring, score
from detmap.engine.selection import select
from detmap.engine.summary import MetricValue, class_mean
from detmap.native import Flags
from detmap.protocols import MetricSpec
from detmap.utils.rates import ratio

FLAG = "--fail-if-drop"
MOST_RESCORINGS = 100  # for a figure that has no quicker way to be resampled
ANALYSES: dict[str, Callable[[Scoring], float]] = {
    "FROC": lambda scoring: froc(MatchesAtIou(scoring)).mean_sensitivity,
    "oLRP": lambda scoring: find_lrp(scoring).olrp,
}
UNDEFINED = Interval(math.nan, math.nan, math.nan)


class _ApEstimates(NamedTuple):
    """For A, B and the difference: the mean, and then each of these classes."""

    estimates: list[Estimates]
    classes: list[str]


class Pair:
    def __init__(
        self,
        scorings: tuple[Scoring, Scoring],
        units: Units,
        bootstrap: Bootstrap,
        deployed: Deployed,
    ) -> None:
        self.scorings, self.units, self.bootstrap = scorings, units, bootstrap
        self.deployed = deployed
        self._ap: dict[str, _ApEstimates] = {}

    def of_slice(self, finders: list[SliceFinder], attribute: str, value: str) -> "Pair":
        a, b = (finder.scoring(attribute, value) for finder in finders)
        return Pair((a, b), self.units.within(a.dataset, b.dataset), self.bootstrap, self.deployed)

    @functools.cached_property
    def rates(self) -> RateCounter:
        a, b = (MatchesAtIou(each, self.deployed.iou) for each in self.scorings)
        return RateCounter(a, b, self.units)

    def change(
        self, figure: str, class_name: str | None, among: int, by_class: bool = False
    ) -> Change:
        """Measure one figure's change, with an interval that holds together with `among` in all.

        `by_class` takes a pooled rate with each class at its own saved threshold.
        """
        first, level = self.scorings[0], shared_level(self.bootstrap.level, among)
        own = [*figures_of(first), *(self._class_columns if class_name else ())]
        known = {name: name for name in [*own, *RATES, *ANALYSES]} | {"F1": "f"}
        figure = look_up(figure, known, FLAG)
        # CrowdHuman has a recall of its own, which is meant unless a threshold was given.
        if figure in RATES and not (figure in own and self.deployed.source == BEST_OF_A):
            threshold = self.deployed if by_class else self.deployed.of_class(class_name)
            return self.rates.changes(threshold, level, class_name)[figure]
        if (found := self._ap_estimates(figure)) is None:
            return self._by_rescoring(figure, class_name, level)
        if class_name is not None and class_name not in found.classes:
            return Change.of(figure, math.nan, math.nan, UNDEFINED)
        place = 0 if class_name is None else 1 + found.classes.index(class_name)
        a, b, change = found.estimates
        difference = ap_differences(change, level)[place]
        return Change.of(figure, float(a.value[place]), float(b.value[place]), difference)

    @functools.cached_property
    def _class_columns(self) -> list[str]:
        return ["AP50", *self.scorings[0].summary.class_figures]

    def _ap_estimates(self, figure: str) -> _ApEstimates | None:
        """Resample an AP as the mAP of a narrower protocol. None for any other kind of figure."""
        if figure not in self._ap:
            if (scorings := self._with_headline(figure)) is None:
                return None
            classes, (resamples, _, seed) = class_names(scorings[0]), self.bootstrap
            found = estimate(scorings, [np.ones(len(classes), bool)], self.units, resamples, seed)
            self._ap[figure] = _ApEstimates(found, classes)
        return self._ap[figure]

    def _with_headline(self, figure: str) -> tuple[Scoring, ...] | None:
        protocol, metrics = self.scorings[0].protocol, self.scorings[0].summary.metric_values
        metric = next((each for each in metrics if each.name == figure), None)
        if metric is None or metric.figure == protocol.headline:
            return self.scorings if metric or figure in ("AP", "mAP") else None
        spec = metric.figure
        if protocol.benchmark or spec.measure != "AP" or spec.frequency or math.isnan(metric.value):
            return None
        sizes = [each for each in protocol.size_ranges if spec.size in (None, each.name)]
        place = None if spec.iou is None else protocol.threshold_index(spec.iou)
        narrow = protocol.derive(
            protocol.name,
            iou_thresholds=protocol.iou_thresholds[
                slice(place, None if place is None else place + 1)
            ],
            size_ranges=sizes[:1],
            max_dets=(metric.cap,),
            summary=(MetricSpec("AP"),),
        )
        return tuple(score(each.dataset, narrow) for each in self.scorings)

    def _by_rescoring(self, figure: str, class_name: str | None, level: float) -> Change:
        classes = np.array([class_name in (None, each) for each in class_names(self.scorings[0])])
        models = [
            FigureJackknife(
                each, classes.astype(bool), self.units, _rescorer(each, figure, class_name)
            )
            for each in self.scorings
        ]
        resamples = min(self.bootstrap.resamples, MOST_RESCORINGS)
        a, b, change = resample_models(models, 1, resamples, self.bootstrap.seed)
        difference = as_intervals(change.value, change.difference_bounds(level))[0]
        return Change.of(figure, float(a.value[0]), float(b.value[0]), difference)


def _rescorer(scoring: Scoring, figure: str, class_name: str | None) -> Callable[[Flags], float]:
    """Give a function that scores the flagged images afresh, and picks out the figure."""
    dataset, protocol = scoring.dataset, scoring.protocol
    metric = next((each for each in scoring.summary.metric_values if each.name == figure), None)
    is_ar = metric and metric.figure.measure == "AR" and not metric.figure.frequency
    if metric and is_ar and not protocol.benchmark and not math.isnan(metric.value):
        return _recall_counter(scoring, metric, class_name)
    if class_name is not None:
        is_class = np.array(dataset.classes.display_names()) == class_name
        dataset = select(dataset, protocol, classes=is_class)

    def value(kept: Flags) -> float:
        afresh = score(select(dataset, protocol, kept), protocol)
        return (
            ANALYSES[figure](afresh)
            if figure in ANALYSES
            else figures_of(afresh, class_name)[figure]
        )

    return value


def _recall_counter(
    scoring: Scoring, metric: MetricValue, class_name: str | None
) -> Callable[[Flags], float]:
    """As `_rescorer`, for an AR, which needs only counts."""
    dataset, protocol, spec = scoring.dataset, scoring.protocol, metric.figure
    size = [spec.size in (None, each.name) for each in protocol.size_ranges].index(True)
    every = range(len(protocol.iou_thresholds))
    places = [
        each for each in every if spec.iou is None or each == protocol.threshold_index(spec.iou)
    ]
    lists = (scoring.ranking.tp_fp(place, size, metric.cap) for place in places)
    hits = np.concatenate([each.rows[each.is_tp] for each in lists])
    is_wanted = np.array([class_name in (None, each) for each in dataset.classes.display_names()])
    sides = []
    for table, rows in (
        (dataset.detections, hits),
        (dataset.objects, np.flatnonzero(scoring.matches.counted[size])),
    ):
        own = rows[is_wanted[table.label[rows]]]
        sides.append((table.label[own], table.image[own]))

    def value(kept: Flags) -> float:
        found, objects = (np.bincount(label, kept[image], len(is_wanted)) for label, image in sides)
        return class_mean(ratio(found, objects * len(places)))

    return value
