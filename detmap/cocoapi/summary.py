"""pycocotools' summary: its figures, read from `eval`, and its exact lines."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.cocoapi.accumulation import UNDEFINED
from detmap.cocoapi.params import Params, preset_for
from detmap.engine.summary import STATS_CAPS
from detmap.protocols import MetricSpec

TITLES = {"AP": "Average Precision", "AR": "Average Recall"}
ARRAYS = {"AP": "precision", "AR": "recall"}


class SummaryLine(NamedTuple):
    text: str
    value: float


def summary_lines(arrays: Mapping[str, Any], params: Params) -> Iterator[SummaryLine]:
    """These come from `eval` rather than the matches, because subclasses fill it themselves."""
    for metric in preset_for(params.iouType).summary:
        for cap in _caps(metric, params):
            yield _line(arrays[ARRAYS[metric.measure]], metric, cap, params)


def _caps(metric: MetricSpec, params: Params) -> list[int]:
    """As in pycocotools, the first AP and all keypoint figures use a fixed cap, not `maxDets`."""
    if usual := metric.cap or (params.iouType == "keypoints" and preset_for("keypoints").main_cap):
        return [usual]
    if len(params.maxDets) < STATS_CAPS:
        raise IndexError(f"summarize needs three caps in params.maxDets, got {params.maxDets}")
    caps = list(params.maxDets[:STATS_CAPS])
    return caps if "{cap}" in metric.name else caps[-1:]


def _line(values: np.ndarray, metric: MetricSpec, cap: int, params: Params) -> SummaryLine:
    size, thresholds = metric.size or "all", np.asarray(params.iouThrs)
    sizes = [index for index, name in enumerate(params.areaRngLbl) if name == size]
    values = values[..., sizes, np.flatnonzero(np.equal(params.maxDets, cap))]
    if metric.iou is None:
        iou = f"{thresholds[0]:0.2f}:{thresholds[-1]:0.2f}"
    else:
        iou, values = f"{metric.iou:0.2f}", values[thresholds == metric.iou]
    defined = values[values > UNDEFINED]
    value = float(defined.mean()) if len(defined) else UNDEFINED
    scope = f"IoU={iou:<9} | area={size:>6} | maxDets={cap:>3d}"
    return SummaryLine(
        f" {TITLES[metric.measure]:<18} ({metric.measure}) @[ {scope} ] = {value:0.3f}", value
    )
