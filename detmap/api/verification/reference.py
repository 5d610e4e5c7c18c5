"""Run pycocotools in silence, and read its figures by name."""

import contextlib
import importlib.metadata
import io
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detmap.engine.summary import MetricValue
from detmap.geometry import geometry
from detmap.native import Flags
from detmap.protocols import COCO_KEYPOINTS, PROTOCOLS, Protocol

NO_CAP = 2**31 - 1
LARGEST_AREA = 1e10  # of its size ranges
Record = dict[str, Any]


class UnreadableError(Exception):
    """pycocotools cannot take this input. The message completes "because ..."."""


class Request(NamedTuple):
    """What the caller asked for."""

    protocol: Protocol
    images: Flags | None
    classes: Flags | None
    class_agnostic: bool
    sigmas: np.ndarray | None


class Job(NamedTuple):
    gt: Record
    results: list[Record]
    request: Request
    image_ids: list[Any]  # those to score
    class_ids: list[Any]
    is_original: bool  # the results still need `loadRes` to give them ids and areas
    uses_summarize: bool = True


def version() -> str:
    return importlib.metadata.version("pycocotools")


def figures(job: Job, metrics: list[MetricValue]) -> dict[str, float]:
    """pycocotools' value for each of `metrics`, with NaN for its -1."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            evaluation = _evaluate(job)
            if job.uses_summarize and _can_summarize(job.request.protocol):
                evaluation.summarize()
                values = evaluation.stats.tolist()
            else:
                values = [_mean(evaluation, job.request.protocol, each) for each in metrics]
    except MemoryError:
        raise
    except Exception as error:  # it checks little, and so fails in every way
        raise UnreadableError(f"pycocotools stops with {error!r:.120}") from error
    return {
        metric.name: math.nan if value == -1 else value
        for metric, value in zip(metrics, values, strict=True)
    }


def _evaluate(job: Job) -> COCOeval:
    protocol = job.request.protocol
    gt = _indexed(job.gt, job.gt["annotations"])
    if job.is_original:
        dt = gt.loadRes([dict(record) for record in job.results])
    else:
        dt = _indexed(job.gt, job.results)
    evaluation = COCOeval(gt, dt, protocol.iou_type)
    params = evaluation.params
    params.imgIds, params.catIds = job.image_ids, job.class_ids
    params.iouThrs = np.array(protocol.iou_thresholds)
    params.maxDets = [cap or NO_CAP for cap in protocol.max_dets]
    params.areaRng = [[size.low, min(size.high, LARGEST_AREA)] for size in protocol.size_ranges]
    params.areaRngLbl = [size.name for size in protocol.size_ranges]
    params.useCats = int(not job.request.class_agnostic)
    if job.request.sigmas is not None:
        params.kpt_oks_sigmas = job.request.sigmas
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def _indexed(dataset: Record, annotations: list[Record]) -> COCO:
    """It writes into the records, so each run has its own copies."""
    coco = COCO()
    coco.dataset = {"info": {}, **dataset, "annotations": [dict(each) for each in annotations]}
    coco.createIndex()
    return coco


def _can_summarize(protocol: Protocol) -> bool:
    if geometry(protocol.iou_type).is_pose:
        return protocol.max_dets == (20,) and protocol.summary == COCO_KEYPOINTS.summary
    return len(protocol.max_dets) == 3 and protocol.summary == PROTOCOLS["coco"].summary


def _mean(evaluation: COCOeval, protocol: Protocol, metric: MetricValue) -> float:
    """What `summarize` would give, for caps that it has no place for."""
    figure = metric.figure
    values = evaluation.eval["precision" if figure.measure == "AP" else "recall"]
    size = evaluation.params.areaRngLbl.index(figure.size or "all")
    values = values[..., size, protocol.max_dets.index(metric.cap)]
    if figure.iou is not None:
        values = values[np.isclose(evaluation.params.iouThrs, figure.iou, rtol=0, atol=1e-7)]
    values = values[values > -1]
    return float(values.mean()) if values.size else -1.0
