"""Two models on the same images, with the change in any figure that a gate can name."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import overlap_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.compare.contrast import Verdict, ap_differences, signed, verdict_of
from detmap.analysis.fppi import froc
from detmap.analysis.intervals import Interval, Resampling, as_intervals, class_names
from detmap.analysis.intervals.estimates import Estimates, shared_level, t_quantile, unit_freedom
from detmap.analysis.intervals.jackknife import FigureJackknife, estimate, resample_models
from detmap.analysis.limits import figures_of, is_lower_better, look_up
from detmap.analysis.lrp import find_lrp
from detmap.analysis.slices import SliceFinder
from detmap.analysis.thresholds.result import SavedThresholds
from detmap.analysis.units import MIN_UNITS, Units
from detmap.challenges import challenge_of
from detmap.data import Id
from detmap.display import Section, TextTable, score_text
from detmap.engine import Scoring
from detmap.engine.summary import MetricValue, class_mean
from detmap.native import Flags, FloatGrid, Floats
from detmap.pipeline import score, select
from detmap.protocols import MetricSpec, Protocol
from detmap.rates import ratio
from detmap.utils import InputError, InputWarning

# ---- Rates at one threshold ----------------------------------------------------------------------
#
# Compare two models at one deployed threshold, where equal mAPs may still hide a loss.

# Each takes true positives, kept detections, objects and images.
RATES: dict[str, Callable[..., Floats]] = {
    "precision": lambda tp, kept, objects, images: ratio(tp, kept),
    "recall": lambda tp, kept, objects, images: ratio(tp, objects),
    "f": lambda tp, kept, objects, images: ratio(2 * tp, kept + objects),
    "fppi": lambda tp, kept, objects, images: ratio(kept - tp, images),
}
TITLES = {"precision": "precision", "recall": "recall", "f": "F1", "fppi": "FP per image"}
BEST_OF_A = "A's best threshold"
# B's scores have shifted if it keeps under this share of its best F1, and loses at least this much.
KEPT_F1, LOST_F1 = 0.8, 0.05


class Change(NamedTuple):
    """One figure of both models, and B's minus A's."""

    a: float
    b: float
    difference: Interval
    verdict: Verdict

    @classmethod
    def of(cls, figure: str, a: float, b: float, difference: Interval) -> "Change":
        return cls(a, b, difference, verdict_of(difference, is_lower_better(figure)))

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"difference": self.difference._asdict()}


class AtThreshold(NamedTuple):
    """Both models at one confidence: the saved one, the one given, or that of A's best F1.

    `rates` has a `Change` for "precision", "recall", "f" and "fppi", with the classes pooled.
    `best_for_b` is the confidence of B's own best F1, and `best_f_of_b` is that F1.
    """

    threshold: float
    source: str
    overlap: str
    rates: dict[str, Change]
    best_for_b: float
    best_f_of_b: float

    def to_dict(self) -> dict[str, Any]:
        rates = {name: each.to_dict() for name, each in self.rates.items()}
        return {"threshold": self.threshold, **rates, "best_for_b": self.best_for_b}

    def sections(self) -> list[Section]:
        rows = [
            (TITLES[name], a, b, *signed(difference), verdict)
            for name, (a, b, difference, verdict) in self.rates.items()
        ]
        return [
            f"At {self.source}, {score_text(self.threshold)}, and {self.overlap}:",
            TextTable(("all classes", "A", "B", "B - A", "low", "high", "B is"), rows),
        ]

    def warnings(self) -> list[InputWarning]:
        """Warn if B needs another threshold, as it does when its scores are merely scaled."""
        f = self.rates["f"]
        reference = min(self.best_f_of_b, f.a)
        if not f.b < min(KEPT_F1 * reference, reference - LOST_F1) or f.difference.high >= 0:
            return []
        name = "recall" if self.best_for_b < self.threshold else "precision"
        a, b = self.rates[name][:2]
        message = (
            f"At {self.source}, {score_text(self.threshold)}, the {name} falls from {a:.3f} for A "
            f"to {b:.3f} for B. B's scores have shifted, which the mAP does not see. Choose its "
            f"threshold again: its best F1 is at {score_text(self.best_for_b)}."
        )
        return [InputWarning("scores-shifted", message)]


class Deployed(NamedTuple):
    """The thresholds at which rates are taken: one overall, and any that classes have."""

    threshold: float
    source: str
    iou: float | None = None
    per_class: dict[str, float] = {}  # noqa: RUF012

    @classmethod
    def of(cls, a: Scoring, saved: SavedThresholds | None, confidence: float | None) -> "Deployed":
        if saved is not None:
            if math.isnan(saved.overall):
                raise InputError(f"{saved.source} has no threshold: none met its goal")
            return cls(
                saved.overall, "the saved threshold", saved.iou_in(a.protocol), saved.per_class
            )
        source = BEST_OF_A if confidence is None else "the confidence"
        return cls(MatchesAtIou(a).operating_confidence(confidence), source)

    @property
    def differs_by_class(self) -> bool:
        return any(self.of_class(name) != self.threshold for name in self.per_class)

    def of_class(self, name: str | None) -> float:
        own = math.nan if name is None else self.per_class.get(name, math.nan)
        return self.threshold if math.isnan(own) else own


def left_out_interval(
    difference: float, without: Floats, sizes: Floats, level: float, step: float = 0
) -> Interval:
    """Make a difference's interval from its value without each unit, and the units' objects.

    A large unit is taken to be no surer than a small one, only weightier. Models that are nearly
    the same may agree on a whole set by chance, so each is allowed one more mistake, which moves
    the figure by `step`.
    """
    if (labelled := int(np.count_nonzero(sizes))) < MIN_UNITS:
        return Interval.around(difference, math.nan)
    sizes = sizes.astype(float)
    total, squares = sizes.sum(), np.sum(sizes**2)
    freedom = unit_freedom(total**2 / squares, total, squares)
    variance = (len(without) - 1) * np.nan_to_num(without - difference).var() + 2 * step**2
    # As for AP, allow for one more unit in which the models do not differ.
    error = math.sqrt(variance + (difference / labelled) ** 2)
    return Interval.around(difference, float(t_quantile((1 - level) / 2, freedom) * error))


class RateCounter:
    """Two models' counts by unit, from which one unit at a time is left out."""

    def __init__(self, a: MatchesAtIou, b: MatchesAtIou, units: Units) -> None:
        self.models = a, b
        number_of: dict[str, int] = {}
        unit_of_image: dict[Id, int] = {}
        self._unit_of = []
        for model in self.models:
            own = [number_of.setdefault(key, len(number_of)) for key in units.keys(model.dataset)]
            self._unit_of.append(np.array(own, np.int64))
            unit_of_image |= zip(model.dataset.images.portable_ids(), own, strict=True)
        # An empty image may be known to one model only, and both ran on it.
        self._images = np.bincount(np.array([*unit_of_image.values()], np.int64))

    def changes(
        self, threshold: float | Deployed, level: float, name: str | None = None
    ) -> dict[str, Change]:
        """Give the rates of all classes, or of the named one.

        `Deployed` has each one's threshold.
        """
        counts = [
            self._counts(*each, threshold, name)
            for each in zip(self.models, self._unit_of, strict=True)
        ]
        changes = {}
        for figure, rate in RATES.items():
            a, b = (float(rate(*each.sum(axis=1))) for each in counts)
            without = [rate(*(each.sum(axis=1, keepdims=True) - each)) for each in counts]
            step = float(rate(*(counts[0].sum(axis=1) - (1, 0, 0, 0)))) - a
            moved = without[1] - without[0]
            difference = left_out_interval(b - a, moved, counts[0][2], level, step)
            changes[figure] = Change.of(figure, a, b, difference)
        return changes

    def _counts(
        self, model: MatchesAtIou, unit_of: np.ndarray, threshold: Any, name: str | None
    ) -> FloatGrid:
        """Count each unit's true positives, detections, objects and images, for `RATES`."""
        objects, rows, counted = model.dataset.objects, slice(None), model.counted
        if name is not None:
            label = model.class_names.index(name)
            rows, counted = (
                slice(*model.starts[label : label + 2]),
                counted & (objects.label == label),
            )
        if isinstance(threshold, Deployed):
            threshold = np.array([*map(threshold.of_class, model.class_names)])[model.label[rows]]
        is_kept, image = model.scores[rows] >= threshold, model.image[rows]
        images = image[is_kept & model.is_tp[rows]], image[is_kept], objects.image[counted]
        counts = [np.bincount(unit_of[each], minlength=len(self._images)) for each in images]
        return np.array([*counts, self._images], float)


def at_threshold(counter: RateCounter, deployed: Deployed, level: float) -> AtThreshold:
    a, b = counter.models
    return AtThreshold(
        threshold=deployed.threshold,
        source=deployed.source,
        overlap=overlap_text(a),
        rates=counter.changes(deployed.threshold, level),
        best_for_b=b.operating_confidence(None),
        best_f_of_b=float(np.nanmax(b.sweep.f_beta(), initial=0)),
    )


# ---- Any figure ----------------------------------------------------------------------------------

LIMIT_KEYWORD = "fail_if_drop"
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
        resampling: Resampling,
        deployed: Deployed,
    ) -> None:
        self.scorings, self.units, self.resampling = scorings, units, resampling
        self.deployed = deployed
        self._ap: dict[str, _ApEstimates] = {}

    def of_slice(self, finders: list[SliceFinder], attribute: str, value: str) -> "Pair":
        a, b = (finder.scoring(attribute, value) for finder in finders)
        return Pair((a, b), self.units.within(a.dataset, b.dataset), self.resampling, self.deployed)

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
        first, level = self.scorings[0], shared_level(self.resampling.level, among)
        own = [*figures_of(first), *(self._class_columns if class_name else ())]
        known = {name: name for name in [*own, *RATES, *ANALYSES]} | {"F1": "f"}
        figure = look_up(figure, known, LIMIT_KEYWORD)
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
        return [*self.scorings[0].summary.class_columns()]

    def _ap_estimates(self, figure: str) -> _ApEstimates | None:
        """Resample an AP as the mAP of a narrower protocol. None for any other kind of figure."""
        if figure not in self._ap:
            narrowed = (as_headline(each, figure) for each in self.scorings)
            if len(scorings := [*filter(None, narrowed)]) < len(self.scorings):
                return None
            classes, (resamples, _, seed) = class_names(scorings[0]), self.resampling
            found = estimate(scorings, [np.ones(len(classes), bool)], self.units, resamples, seed)
            self._ap[figure] = _ApEstimates(found, classes)
        return self._ap[figure]

    def _by_rescoring(self, figure: str, class_name: str | None, level: float) -> Change:
        classes = np.array([class_name in (None, each) for each in class_names(self.scorings[0])])
        models = [
            FigureJackknife(
                each, classes.astype(bool), self.units, _rescorer(each, figure, class_name)
            )
            for each in self.scorings
        ]
        resamples = min(self.resampling.resamples, MOST_RESCORINGS)
        a, b, change = resample_models(models, 1, resamples, self.resampling.seed)
        difference = as_intervals(change.value, change.difference_bounds(level))[0]
        return Change.of(figure, float(a.value[0]), float(b.value[0]), difference)


def as_headline(scoring: Scoring, figure: str) -> Scoring | None:
    """Give a scoring whose mAP is this figure, if the figure is an AP."""
    protocol, metrics = scoring.protocol, scoring.summary.metric_values
    metric = next((each for each in metrics if each.name == figure), None)
    if challenge_of(protocol).loss:  # which is what its resampler gives
        return None
    if metric is None or metric.spec == protocol.headline:
        return scoring if metric or figure in ("AP", "mAP") else None
    spec = metric.spec
    is_ap = _is_engines(protocol, spec) and spec.measure == "AP"
    if not is_ap or spec.frequency or math.isnan(metric.value):
        return None
    sizes = [each for each in protocol.size_ranges if spec.size in (None, each.name)]
    place = None if spec.iou is None else protocol.threshold_index(spec.iou)
    narrow = protocol.derive(
        protocol.name,
        iou_thresholds=protocol.iou_thresholds[slice(place, None if place is None else place + 1)],
        size_ranges=sizes[:1],
        max_dets=(metric.cap,),
        summary=(MetricSpec("AP"),),
    )
    return score(scoring.dataset, narrow)


def _is_engines(protocol: Protocol, spec: MetricSpec) -> bool:
    """Tell whether a figure is all that its spec says, and not a challenge's own."""
    return challenge_of(protocol).can_be_narrowed and spec in protocol.summary


def _rescorer(scoring: Scoring, figure: str, class_name: str | None) -> Callable[[Flags], float]:
    """Give a function that scores the flagged images afresh, and picks out the figure."""
    dataset, protocol = scoring.dataset, scoring.protocol
    metric = next((each for each in scoring.summary.metric_values if each.name == figure), None)
    is_ar = metric and metric.spec.measure == "AR" and not metric.spec.frequency
    if metric and is_ar and _is_engines(protocol, metric.spec) and not math.isnan(metric.value):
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
    """Give a function that finds an AR on the flagged images.

    Unlike `_rescorer`, it only counts.
    """
    dataset, protocol, spec = scoring.dataset, scoring.protocol, metric.spec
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
