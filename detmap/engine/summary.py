"""From curves to a protocol's named figures, overall and per class."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.engine.average_precision import Curves
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.native import FloatGrid, Floats, Ints
from detmap.protocols import MetricSpec, Protocol

CLASS_COLUMNS = ("objects", "detections", "AP", "AP50")
STATS_CAPS = 3  # pycocotools has a place for three
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING_WIDTH = 101


class MetricValue(NamedTuple):
    """A figure with its cap settled and its value found."""

    name: str
    figure: MetricSpec
    cap: int | None
    value: float


class Summary(NamedTuple):
    metric_values: list[MetricValue]
    map: float
    stats: Floats
    class_ap: Floats  # per class, NaN where undefined
    class_ap50: Floats

    def by_name(self) -> dict[str, float]:
        return {metric.name: metric.value for metric in self.metric_values}

    def class_rows(self, counts: "DatasetCounts") -> dict[str, dict[str, Any]]:
        """`CLASS_COLUMNS` for each class, by its name."""
        columns = (counts.objects, counts.detections, self.class_ap, self.class_ap50)
        rows = zip(counts.class_names, *(column.tolist() for column in columns), strict=True)
        return {name: dict(zip(CLASS_COLUMNS, row, strict=True)) for name, *row in rows}


class DatasetCounts(NamedTuple):
    images: int
    class_names: list[str]
    objects: Ints  # per class
    detections: Ints


class _Digest(NamedTuple):
    """What is read from one view's curves, which can then be freed."""

    means: dict[MetricSpec, float]
    class_ap: Floats
    class_ap50: Floats


def _size_index(protocol: Protocol, figure: MetricSpec) -> int | None:
    names = [size.name for size in protocol.size_ranges]
    return names.index(figure.size) if figure.size in names else None if figure.size else 0


def _caps(protocol: Protocol, figure: MetricSpec) -> Sequence[int | None]:
    return protocol.max_dets if "{cap}" in figure.name else [protocol.cap_of(figure)]


def curves_needed(protocol: Protocol) -> list[CurveSpec]:
    """The curves that `summarize` reads."""
    with_precision = {(0, protocol.main_cap): True}
    for figure in protocol.summary:
        if (size := _size_index(protocol, figure)) is not None:
            for cap in _caps(protocol, figure):
                wanted = with_precision.get((size, cap), False)
                with_precision[size, cap] = wanted or figure.measure == "AP"
    return [CurveSpec(size, cap, wanted) for (size, cap), wanted in with_precision.items()]


def needs_confidences(protocol: Protocol) -> bool:
    return any(figure.measure in ("P", "R") for figure in protocol.summary)


def summarize(
    protocol: Protocol,
    curves: Iterable[Curves],
    frequencies: Sequence[str] | None,
    by_confidence: Callable[[], FloatGrid],
) -> Summary:
    """`curves` answers `curves_needed`. `by_confidence` gives `confidence_curves`, if asked."""
    views = curves_needed(protocol)
    digests = map(functools.partial(_digest, protocol, frequencies), views, curves)
    traced: dict[tuple[int | None, int | None], _Digest]
    traced = {view[:2]: each for view, each in zip(views, digests, strict=True)}
    point = _operating_point(by_confidence()) if needs_confidences(protocol) else {}
    metric_values, stats = [], []
    for figure in protocol.summary:
        values = []
        for cap in _caps(protocol, figure):
            found = traced.get((_size_index(protocol, figure), cap))
            if figure.measure in point:
                values.append(point[figure.measure])
            else:
                values.append(found.means[figure] if found else math.nan)
            name = figure.name.format(cap=cap or "", max_per_image=protocol.max_per_image or "all")
            metric_values.append(MetricValue(name, figure, cap, values[-1]))
        if "{cap}" in figure.name:
            values = [math.nan] * (STATS_CAPS - len(values)) + values[:STATS_CAPS]
        stats += values

    headline, main = traced[0, protocol.cap_of(protocol.headline)], traced[0, protocol.main_cap]
    return Summary(
        metric_values,
        next(reading.value for reading in metric_values if reading.figure == protocol.headline),
        np.where(np.isnan(stats), -1.0, stats),
        headline.class_ap,
        main.class_ap50,
    )


def _digest(
    protocol: Protocol, frequencies: Sequence[str] | None, view: CurveSpec, curves: Curves
) -> _Digest:
    means = {
        figure: _mean(protocol, figure, curves, frequencies)
        for figure in protocol.summary
        if figure.measure in ("AP", "AR")
        and _size_index(protocol, figure) == view.size
        and view.cap in _caps(protocol, figure)
    }
    ap = at_half = np.full(curves.ap.shape[1], np.nan)
    if view.with_precision:
        ap, half = curves.ap.mean(axis=0), protocol.threshold_index(0.5)
        at_half = at_half if half is None else curves.ap[half]
    return _Digest(means, curves.for_all_classes(ap), curves.for_all_classes(at_half))


def _mean(
    protocol: Protocol, figure: MetricSpec, curves: Curves, frequencies: Sequence[str] | None
) -> float:
    if figure.measure == "AR":
        values = curves.recall
    else:
        values = curves.precision if protocol.integration == "samples" else curves.ap
    if figure.iou is not None:
        if (threshold := protocol.threshold_index(figure.iou)) is None:
            return math.nan
        values = values[threshold]
    if figure.frequency is not None:
        if not frequencies:
            return math.nan
        values = values.compress(np.array(frequencies)[curves.defined] == figure.frequency, axis=-1)
    # One flat NumPy mean, as in pycocotools: any other order of summing changes the low bits.
    return float(values.reshape(-1).mean()) if values.size else math.nan


def confidence_curves(ranking: Ranking) -> FloatGrid:
    """Precision and recall at even confidences: (2, confidences, classes with an object)."""
    protocol = ranking.protocol
    tp_fp = ranking.tp_fp(protocol.operating_threshold, cap=protocol.main_cap)
    labels = np.flatnonzero(ranking.objects[0])
    curves = np.empty((2, len(CONFIDENCES), len(labels)))
    for column, label in enumerate(labels):
        span = slice(tp_fp.starts[label], tp_fp.starts[label + 1])
        hits, scores = tp_fp.is_tp[span].cumsum(), ranking.scores[tp_fp.rows[span]]
        tried = np.arange(1, len(hits) + 1)
        curves[..., column] = at_confidences(hits, tried, scores, ranking.objects[0, label])
    return curves


def at_confidences(hits: Ints, tried: Ints, scores: Floats, objects: int) -> FloatGrid:
    """One class's precision and recall, from its running counts at falling scores."""
    if not len(hits):
        return np.zeros((2, len(CONFIDENCES)))
    precision = np.interp(-CONFIDENCES, -scores, hits / tried, left=1)
    return np.array([precision, np.interp(-CONFIDENCES, -scores, hits / objects, left=0)])


def _operating_point(curves: FloatGrid) -> Mapping[str, float]:
    """Ultralytics' P and R: class means at the confidence with the best smoothed mean F1."""
    precision, recall = curves
    if not precision.size:
        return {"P": math.nan, "R": math.nan}
    blocks = np.array_split(curves, 10, axis=1)  # with many classes, each temporary is large
    f1 = np.hstack([(2 * p * r / (p + r + 1e-16)).mean(axis=1) for p, r in blocks])
    window = np.ones(SMOOTHING_WIDTH) / SMOOTHING_WIDTH
    best = np.convolve(np.pad(f1, SMOOTHING_WIDTH // 2, "edge"), window, "valid").argmax()
    return {"P": float(precision[best].mean()), "R": float(recall[best].mean())}
