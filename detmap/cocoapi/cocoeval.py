"""`COCOeval`: pycocotools' three steps, and the methods that its subclasses replace."""

import functools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.cocoapi import accumulation
from detmap.cocoapi.accumulation import UNDEFINED
from detmap.cocoapi.coco import overrides
from detmap.cocoapi.entries import Entry, best_first, entry_for_cell
from detmap.cocoapi.outcome import MatchedSides, all_overlaps
from detmap.cocoapi.params import Params, class_ids, entry_layout, preset_for, protocol_of, snapshot
from detmap.cocoapi.results import Record
from detmap.cocoapi.sides import RecordsByCell, pair_records, records_by_cell
from detmap.engine.summary import STATS_CAPS
from detmap.protocols import MetricSpec
from detmap.utils import InputError

STEPS = ("_prepare", "computeIoU", "computeOks", "evaluateImg")
BUILT_WHEN_READ = ("evalImgs", "ious", "_gts", "_dts")
REGION_KEYS = {"bbox": "bbox", "segm": "segmentation"}


class COCOeval:
    """pycocotools' evaluator. Call `evaluate`, `accumulate` and `summarize` in that order.

    Parameters
    ----------
    cocoGt, cocoDt
        Ground truth and results, as detmap's `COCO` or pycocotools' own.
    iouType
        "bbox", "segm" or "keypoints".

    Attributes
    ----------
    params : Params
        The settings, to be edited before `evaluate`.
    evalImgs : list
        A dict or None for each class, size range and image, class slowest. Built when read.
    ious : dict
        A (detections, objects) array, or [], for each (image id, class id). Built when read.
    eval : dict
        `precision` and `scores` shaped (threshold, recall level, class, size range, cap), and
        `recall` without the second axis. Undefined is -1.
    stats : ndarray
        The figures that `summarize` printed.

    Examples
    --------
    >>> import contextlib, io
    >>> from detmap.cocoapi import COCO
    >>> with contextlib.redirect_stdout(io.StringIO()):
    ...     gt = COCO("fixtures/sample/gt.json")
    ...     evaluation = COCOeval(gt, gt.loadRes("fixtures/sample/dt.json"), "bbox")
    ...     evaluation.evaluate()
    ...     evaluation.accumulate()
    ...     evaluation.summarize()
    >>> evaluation.stats.shape
    (12,)
    """

    _matched: MatchedSides | None = None

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        self.cocoGt, self.cocoDt = cocoGt, cocoDt
        self.params = Params(iouType)
        self._paramsEval: Any = {}
        self.eval: dict[str, Any] = {}
        self.stats: Any = []
        if cocoGt is not None:
            self.params.imgIds = sorted(cocoGt.getImgIds())
            self.params.catIds = sorted(cocoGt.getCatIds())

    @functools.cached_property
    def evalImgs(self) -> Any:
        return self._matched.entries() if self._matched else defaultdict(list)

    @functools.cached_property
    def ious(self) -> dict[tuple[Any, Any], Any]:
        return self._matched.ious() if self._matched else {}

    @functools.cached_property
    def _gts(self) -> RecordsByCell:
        matched = self._matched
        return records_by_cell(self.cocoGt, "gt", matched.params) if matched else defaultdict(list)

    @functools.cached_property
    def _dts(self) -> RecordsByCell:
        matched = self._matched
        return records_by_cell(self.cocoDt, "dt", matched.params) if matched else defaultdict(list)

    def evaluate(self) -> None:
        """Match detections to objects. Sorts the ids and caps in `params`."""
        start, params = time.perf_counter(), self.params
        print("Running per image evaluation...")
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
            print(f"useSegm (deprecated) is not None. Running {params.iouType} evaluation")
        print(f"Evaluate annotation type *{params.iouType}*")
        params.imgIds, params.maxDets = list(np.unique(params.imgIds)), sorted(params.maxDets)
        if params.useCats:
            params.catIds = list(np.unique(params.catIds))

        if overrides(self, _OWN_METHODS, *STEPS):
            self._evaluate_cell_by_cell()
        else:
            self._matched, self.eval = MatchedSides(self.cocoGt, self.cocoDt, snapshot(params)), {}
            for name in BUILT_WHEN_READ:
                vars(self).pop(name, None)
        self._paramsEval = snapshot(self.params)
        print(f"DONE (t={time.perf_counter() - start:0.2f}s).")

    def accumulate(self, p: Params | None = None) -> None:
        """Fill `eval`, from `evalImgs` if that was read or assigned. `p` stands in for `params`."""
        start, params = time.perf_counter(), self.params if p is None else p
        print("Accumulating evaluation results...")
        evaluated = self._paramsEval
        if not evaluated:
            raise RuntimeError("Please run evaluate() first")
        if not all(entry_layout(evaluated)):
            print("Please run evaluate() first")  # pycocotools' words for an empty selection
        if not params.useCats:
            params.catIds = class_ids(params)
        matched = None if "evalImgs" in vars(self) else self._matched
        if matched and entry_layout(matched.params) == entry_layout(evaluated) == entry_layout(
            params
        ):
            arrays = accumulation.from_matches(matched, params, evaluated)
        else:
            arrays = accumulation.from_entries(self.evalImgs, params, evaluated)
        counts, date = list(arrays["precision"].shape), time.strftime("%Y-%m-%d %H:%M:%S")
        self.eval = {"params": params, "counts": counts, "date": date, **arrays}
        print(f"DONE (t={time.perf_counter() - start:0.2f}s).")

    def summarize(self) -> None:
        """Print the summary and keep its figures in `stats`."""
        if not self.eval:
            raise RuntimeError("Please run accumulate() first")
        values = []
        for line in summary_lines(self.eval, self.params):
            print(line.text)
            values.append(line.value)
        self.stats = np.array(values)

    def _evaluate_cell_by_cell(self) -> None:
        self._matched = None
        self._prepare()
        params, classes = self.params, class_ids(self.params)
        measure = self.computeOks if params.iouType == "keypoints" else self.computeIoU
        self.ious = {
            (image, class_id): measure(image, class_id)
            for image in params.imgIds
            for class_id in classes
        }
        self.evalImgs = [
            self.evaluateImg(image, class_id, limits, params.maxDets[-1])
            for class_id in classes
            for limits in params.areaRng
            for image in params.imgIds
        ]

    def _prepare(self) -> None:
        """Group the chosen records by image and class, in `_gts` and `_dts`."""
        self._gts = records_by_cell(self.cocoGt, "gt", self.params)
        self._dts = records_by_cell(self.cocoDt, "dt", self.params)
        self.evalImgs, self.eval = defaultdict(list), {}

    def _cell(self, image_id: Any, class_id: Any) -> tuple[list[Record], list[Record]]:
        if self.params.useCats:
            return self._gts[image_id, class_id], self._dts[image_id, class_id]
        objects, detections = (
            [record for each in self.params.catIds for record in side[image_id, each]]
            for side in (self._gts, self._dts)
        )
        return objects, detections

    def computeIoU(self, imgId: Any, catId: Any) -> Any:
        """Give the (detections, objects) IoUs of one image and class, or [] if it lacks either."""
        objects, detections = self._cell(imgId, catId)
        if not objects or not detections:
            return []
        from pycocotools import mask

        if (key := REGION_KEYS.get(self.params.iouType)) is None:
            raise InputError(f"computeIoU takes bbox or segm, not {self.params.iouType!r}")
        return mask.iou(
            [record[key] for record in best_first(detections, self.params.maxDets[-1])],
            [record[key] for record in objects],
            [int(record.get("iscrowd", 0)) for record in objects],
        )

    def computeOks(self, imgId: Any, catId: Any) -> Any:
        """Compute keypoint similarities, as `computeIoU` does overlaps."""
        objects, detections = self._cell(imgId, catId)
        if not objects or not detections:
            return []
        detections = best_first(detections, self.params.maxDets[-1])
        dataset = pair_records(objects, detections, self.params).dataset
        overlaps, _ = all_overlaps(dataset, protocol_of(self.params), np.arange(len(detections)))
        return overlaps.reshape(len(detections), len(objects))

    def evaluateImg(self, imgId: Any, catId: Any, aRng: Any, maxDet: int) -> Entry | None:
        """Give one entry of `evalImgs`, matched by the overlaps in `ious`."""
        objects, detections = self._cell(imgId, catId)
        if not objects and not detections:
            return None
        cell, ious = (imgId, catId, aRng, maxDet), self.ious[imgId, catId]
        return entry_for_cell(cell, objects, detections, ious, self.params.iouThrs)


_OWN_METHODS = dict(vars(COCOeval))


# ---- The summary ---------------------------------------------------------------------------------
#
# pycocotools' summary: its figures, read from `eval`, and its exact lines.

TITLES = {"AP": "Average Precision", "AR": "Average Recall"}
ARRAYS = {"AP": "precision", "AR": "recall"}


class SummaryLine(NamedTuple):
    text: str
    value: float


def summary_lines(arrays: Mapping[str, Any], params: Params) -> Iterator[SummaryLine]:
    """Give the summary's lines.

    They come from `eval` and not the matches, since subclasses fill it themselves.
    """
    for metric in preset_for(params.iouType).summary:
        for cap in _caps(metric, params):
            yield _line(arrays[ARRAYS[metric.measure]], metric, cap, params)


def _caps(metric: MetricSpec, params: Params) -> list[int]:
    """Give the caps at which a figure is printed.

    As in pycocotools, the first AP and all keypoint figures use a fixed cap, not `maxDets`.
    """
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
