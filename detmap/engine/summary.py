"""From curves to a protocol's named figures, overall and per class."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.engine.curves import Curves
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.native import FloatGrid, Floats, Ints
from detmap.protocols import MetricSpec, Protocol

STATS_CAPS = 3  # pycocotools' `stats` has three entries for AR at a cap
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING_WIDTH = 101


class MetricValue(NamedTuple):
    """One entry of the summary, computed at one cap."""

    name: str
    spec: MetricSpec
    cap: int | None
    value: float


class Summary:
    """A protocol's figures, overall and per class. A class's AP is NaN where it is undefined."""

    def __init__(
        self,
        metric_values: list[MetricValue],
        map: float,
        stats: Floats,
        class_ap: Floats,
        class_ap50: Floats,
    ) -> None:
        self.metric_values, self.map, self.stats = metric_values, map, stats
        self.class_ap, self.class_ap50 = class_ap, class_ap50

    def mean_of(self, class_ap: Floats) -> float:
        """Take the mean of a figure per class, in the way that the mAP is taken."""
        return class_mean(class_ap)

    def by_name(self) -> dict[str, float]:
        return {metric.name: metric.value for metric in self.metric_values}

    def class_columns(self) -> dict[str, Floats]:
        """Give the figures that each class has, by name."""
        return {"AP": self.class_ap, "AP50": self.class_ap50}

    def class_rows(self, counts: "DatasetCounts") -> dict[str, dict[str, Any]]:
        """Give each class's counts and figures, by its name."""
        columns = {"objects": counts.objects, "detections": counts.detections}
        lists = {key: each.tolist() for key, each in (columns | self.class_columns()).items()}
        rows = zip(counts.class_names, *lists.values(), strict=True)
        return {name: dict(zip(lists, row, strict=True)) for name, *row in rows}


def class_mean(values: Floats, weights: Ints | None = None) -> float:
    """Give the mean over the classes whose value is defined."""
    shares = ~np.isnan(values) * (1 if weights is None else weights)
    return (
        float((np.nan_to_num(values) * shares).sum() / shares.sum()) if shares.any() else math.nan
    )


class DatasetCounts(NamedTuple):
    images: int
    class_names: list[str]
    objects: Ints  # per class
    detections: Ints


class _CurveMeans(NamedTuple):
    """What the summary needs from one set of curves, so that the curves can be freed."""

    means: dict[MetricSpec, float]
    class_ap: Floats
    class_ap50: Floats


def _size_index(protocol: Protocol, spec: MetricSpec) -> int | None:
    """Find a figure's size range.

    None if the protocol lacks it, as an evaluator state of version 1 may.
    """
    names = [size.name for size in protocol.size_ranges]
    if spec.size in names:
        return names.index(spec.size)
    return None if spec.size else 0


def _caps(protocol: Protocol, spec: MetricSpec) -> Sequence[int | None]:
    return protocol.max_dets if "{cap}" in spec.name else [protocol.cap_of(spec)]


def curves_needed(protocol: Protocol) -> list[CurveSpec]:
    """Give the curves that `summarize` reads."""
    with_precision = {(0, protocol.main_cap): True}
    for spec in protocol.summary:
        if (size := _size_index(protocol, spec)) is not None:
            for cap in _caps(protocol, spec):
                wanted = with_precision.get((size, cap), False)
                with_precision[size, cap] = wanted or spec.measure == "AP"
    return [CurveSpec(size, cap, wanted) for (size, cap), wanted in with_precision.items()]


def needs_confidences(protocol: Protocol) -> bool:
    return any(spec.measure in ("P", "R") for spec in protocol.summary)


def summarize(
    protocol: Protocol,
    curves: Iterable[Curves],
    frequencies: Sequence[str] | None,
    by_confidence: Callable[[], FloatGrid],
) -> Summary:
    """Compute the protocol's figures.

    `curves` are those of `curves_needed`. `by_confidence` computes `confidence_curves`.
    """
    curve_specs = curves_needed(protocol)
    means = map(functools.partial(_curve_means, protocol, frequencies), curve_specs, curves)
    keys: list[tuple[int | None, int | None]] = [(each.size, each.cap) for each in curve_specs]
    by_size_and_cap = dict(zip(keys, means, strict=True))
    point = _operating_point(by_confidence()) if needs_confidences(protocol) else {}
    metric_values, stats = [], []
    for spec in protocol.summary:
        values = []
        for cap in _caps(protocol, spec):
            at_cap = by_size_and_cap.get((_size_index(protocol, spec), cap))
            if spec.measure in point:
                values.append(point[spec.measure])
            else:
                values.append(at_cap.means[spec] if at_cap else math.nan)
            name = spec.name.format(cap=cap or "", max_per_image=protocol.max_per_image or "all")
            metric_values.append(MetricValue(name, spec, cap, values[-1]))
        if "{cap}" in spec.name:
            values = [math.nan] * (STATS_CAPS - len(values)) + values[:STATS_CAPS]
        stats += values

    return Summary(
        metric_values=metric_values,
        map=next(each.value for each in metric_values if each.spec == protocol.headline),
        stats=np.where(np.isnan(stats), -1.0, stats),
        class_ap=by_size_and_cap[0, protocol.cap_of(protocol.headline)].class_ap,
        class_ap50=by_size_and_cap[0, protocol.main_cap].class_ap50,
    )


def _curve_means(
    protocol: Protocol, frequencies: Sequence[str] | None, curve_spec: CurveSpec, curves: Curves
) -> _CurveMeans:
    means = {
        spec: _mean(protocol, spec, curves, frequencies)
        for spec in protocol.summary
        if spec.measure in ("AP", "AR")
        and _size_index(protocol, spec) == curve_spec.size
        and curve_spec.cap in _caps(protocol, spec)
    }
    ap = ap50 = np.full(curves.ap.shape[1], np.nan)
    if curve_spec.with_precision:
        ap, index50 = curves.ap.mean(axis=0), protocol.threshold_index(0.5)
        ap50 = ap50 if index50 is None else curves.ap[index50]
    return _CurveMeans(means, curves.for_all_classes(ap), curves.for_all_classes(ap50))


def _mean(
    protocol: Protocol, spec: MetricSpec, curves: Curves, frequencies: Sequence[str] | None
) -> float:
    if spec.measure == "AR":
        values = curves.recall
    else:
        values = curves.precision if protocol.integration == "samples" else curves.ap
    if spec.iou is not None:
        if (threshold := protocol.threshold_index(spec.iou)) is None:
            return math.nan
        values = values[threshold]
    if spec.frequency is not None:
        if not frequencies:
            return math.nan
        values = values.compress(np.array(frequencies)[curves.defined] == spec.frequency, axis=-1)
    # One flat NumPy mean, as in pycocotools: any other order of summing changes the low bits.
    return float(values.reshape(-1).mean()) if values.size else math.nan


def confidence_curves(ranking: Ranking) -> FloatGrid:
    """Give precision and recall at even confidences: (2, confidences, classes with objects)."""
    protocol = ranking.protocol
    tp_fp = ranking.tp_fp(protocol.operating_threshold, cap=protocol.main_cap)
    labels = np.flatnonzero(ranking.objects[0])
    curves = np.empty((2, len(CONFIDENCES), len(labels)))
    for column, label in enumerate(labels):
        span = slice(tp_fp.starts[label], tp_fp.starts[label + 1])
        tp_count, scores = tp_fp.is_tp[span].cumsum(), ranking.scores[tp_fp.rows[span]]
        dt_count = np.arange(1, len(tp_count) + 1)
        curves[..., column] = at_confidences(tp_count, dt_count, scores, ranking.objects[0, label])
    return curves


def at_confidences(tp_count: Ints, dt_count: Ints, scores: Floats, objects: int) -> FloatGrid:
    """Give one class's precision and recall, from its running counts at falling scores."""
    if not len(tp_count):
        return np.zeros((2, len(CONFIDENCES)))
    precision = np.interp(-CONFIDENCES, -scores, tp_count / dt_count, left=1)
    return np.array([precision, np.interp(-CONFIDENCES, -scores, tp_count / objects, left=0)])


def _operating_point(curves: FloatGrid) -> Mapping[str, float]:
    """Give Ultralytics' P and R: class means at the confidence with the best smoothed mean F1."""
    precision, recall = curves
    if not precision.size:
        return {"P": math.nan, "R": math.nan}
    blocks = np.array_split(curves, 10, axis=1)  # with many classes, each temporary is large
    f1 = np.hstack([(2 * p * r / (p + r + 1e-16)).mean(axis=1) for p, r in blocks])
    window = np.ones(SMOOTHING_WIDTH) / SMOOTHING_WIDTH
    best = np.convolve(np.pad(f1, SMOOTHING_WIDTH // 2, "edge"), window, "valid").argmax()
    return {"P": float(precision[best].mean()), "R": float(recall[best].mean())}
