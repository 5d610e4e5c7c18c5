"""Compare two models at one deployed threshold, where equal mAPs may still hide a loss."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.base import score_text
from detmap.analysis.contrast import Verdict, signed, verdict_of
from detmap.analysis.estimates import t_quantile, unit_freedom
from detmap.analysis.intervals import Interval
from detmap.analysis.saved_thresholds import SavedThresholds
from detmap.analysis.units import MIN_UNITS, Units
from detmap.data import Id
from detmap.display import Section, TextTable
from detmap.display.overview import threshold_text
from detmap.engine import Scoring
from detmap.native import FloatGrid, Floats
from detmap.utils import InputError, InputWarning
from detmap.utils.limits import is_lower_better
from detmap.utils.rates import ratio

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
        return cls(MatchesAtIou(a).operating_score(confidence), source)

    @property
    def differs_by_class(self) -> bool:
        return any(self.of_class(name) != self.threshold for name in self.per_class)

    def of_class(self, name: str | None) -> float:
        own = math.nan if name is None else self.per_class.get(name, math.nan)
        return self.threshold if math.isnan(own) else own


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
        """The rates of all classes, or of the named one. `Deployed` has each one's threshold."""
        counts = [
            self._counts(*each, threshold, name)
            for each in zip(self.models, self._unit_of, strict=True)
        ]
        sizes = counts[0][2]
        labelled = int(np.count_nonzero(sizes))
        freedom = unit_freedom(np.array(labelled), sizes.sum(), np.sum(sizes**2))
        reach = t_quantile((1 - level) / 2, freedom) if labelled >= MIN_UNITS else math.nan
        changes = {}
        for figure, rate in RATES.items():
            a, b = (float(rate(*each.sum(axis=1))) for each in counts)
            without = [rate(*(each.sum(axis=1, keepdims=True) - each)) for each in counts]
            moves = np.nan_to_num(without[1] - without[0] - (b - a))
            variance = (len(moves) - 1) * moves.var() if len(moves) else math.nan
            # As for AP, allow for one more unit in which the models do not differ.
            margin = float(reach * math.sqrt(variance + ((b - a) / max(labelled, 1)) ** 2))
            changes[figure] = Change.of(figure, a, b, Interval.around(b - a, margin))
        return changes

    def _counts(
        self, model: MatchesAtIou, unit_of: np.ndarray, threshold: Any, name: str | None
    ) -> FloatGrid:
        """(4, units): what each function of `RATES` takes."""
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
        overlap=threshold_text(a.protocol, a.iou),
        rates=counter.changes(deployed.threshold, level),
        best_for_b=b.operating_score(None),
        best_f_of_b=float(np.nanmax(b.sweep.f_beta(), initial=0)),
    )
