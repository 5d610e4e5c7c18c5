"""Run pycocotools in silence, and read its figures by name."""

import contextlib
import importlib.metadata
import io
import json
import math
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detmap.data import CROWD, EXCLUDED, IGNORE_REGION, UNLABELLED, Dataset, Table
from detmap.data.ids import canonical_ids
from detmap.engine.summary import MetricValue
from detmap.formats.export import coco_keypoints, coco_masks
from detmap.geometry import geometry
from detmap.native import Flags
from detmap.parsing import is_stream
from detmap.protocols import COCO_KEYPOINTS, PROTOCOLS, Protocol

# ---- Running it ----------------------------------------------------------------------------------

NO_CAP = 2**31 - 1
LARGEST_AREA = 1e10  # of its size ranges
Record = dict[str, Any]


class UnreadableError(Exception):
    """pycocotools cannot take this input. The message completes "because ..."."""


class Selection(NamedTuple):
    """What the caller asked for."""

    protocol: Protocol
    images: Flags | None
    classes: Flags | None
    class_agnostic: bool
    sigmas: np.ndarray | None


class ReferenceInput(NamedTuple):
    gt: Record
    results: list[Record]
    request: Selection
    image_ids: list[Any]  # those to score
    class_ids: list[Any]
    is_original: bool  # the results still need `loadRes` to give them ids and areas
    uses_summarize: bool = True


def version() -> str:
    return importlib.metadata.version("pycocotools")


def figures(job: ReferenceInput, metrics: list[MetricValue]) -> dict[str, float]:
    """Give pycocotools' value for each of `metrics`, with NaN for its -1."""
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


def _evaluate(job: ReferenceInput) -> COCOeval:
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
    """Index copies of the records, since pycocotools writes into them."""
    coco = COCO()
    coco.dataset = {"info": {}, **dataset, "annotations": [dict(each) for each in annotations]}
    coco.createIndex()
    return coco


def _can_summarize(protocol: Protocol) -> bool:
    if geometry(protocol.iou_type).is_pose:
        return protocol.max_dets == (20,) and protocol.summary == COCO_KEYPOINTS.summary
    return len(protocol.max_dets) == 3 and protocol.summary == PROTOCOLS["coco"].summary


def _mean(evaluation: COCOeval, protocol: Protocol, metric: MetricValue) -> float:
    """Average as `summarize` would, for caps that it has no place for."""
    spec = metric.spec
    values = evaluation.eval["precision" if spec.measure == "AP" else "recall"]
    size = evaluation.params.areaRngLbl.index(spec.size or "all")
    values = values[..., size, protocol.max_dets.index(metric.cap)]
    if spec.iou is not None:
        values = values[np.isclose(evaluation.params.iouThrs, spec.iou, rtol=0, atol=1e-7)]
    values = values[values > -1]
    return float(values.mean()) if values.size else -1.0


# ---- Its input -----------------------------------------------------------------------------------
#
# The input as pycocotools wants it: the user's own COCO files, or records made from tables.

SMALLEST_POLYGON = 6  # numbers; pycocotools takes four for a box


def original(gt: Any, dt: Any, dataset: Dataset, request: Selection) -> ReferenceInput:
    """Read the files with Python's own parser, so that detmap's reader is checked too."""
    formats = {dataset.object_origin.format, dataset.detection_origin.format}
    layouts = {dataset.objects.box_format, dataset.detections.box_format}
    if formats != {"coco"}:
        raise UnreadableError("it reads only COCO files")
    if layouts != {"xywh"} and geometry(dataset.iou_type).is_box:
        raise UnreadableError("it reads only xywh boxes")
    coco, results = _parsed(gt), _parsed(dt)
    if not isinstance(coco, dict) or not (coco.get("images") and coco.get("categories")):
        raise UnreadableError("it needs lists of images and categories")
    if not isinstance(results, list) or not results:
        raise UnreadableError("it reads results only as a list that is not empty")
    image_ids = _kept(dataset.images.ids, request.images)
    return ReferenceInput(
        coco, results, request, image_ids, _kept(dataset.classes.ids, request.classes), True
    )


def _parsed(source: Any) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    if is_stream(source):
        raise UnreadableError("it cannot read a pipe")
    try:
        return json.loads(Path(source).read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise UnreadableError(f"{source} is not plain JSON") from error


def _kept(values: Sequence[Any], flags: Flags | None) -> list[Any]:
    return list(values) if flags is None else [values[at] for at in np.flatnonzero(flags).tolist()]


def converted(joined: Dataset, prepared: Dataset, request: Selection) -> ReferenceInput:
    """Convert a dataset to COCO records.

    Shapes come from `joined`, as they were read, and boxes, areas and flags from `prepared`.
    """
    image_ids, class_ids = range(len(prepared.images.ids)), range(len(prepared.classes.ids))
    images: list[Record] = [{"id": image} for image in image_ids]
    if prepared.images.sizes is not None:
        for image, (width, height) in zip(images, prepared.images.sizes.tolist(), strict=True):
            if width > 0:
                image.update(width=round(width), height=round(height))
    objects = _records(joined.objects, prepared.objects, prepared.iou_type)
    results = _records(joined.detections, prepared.detections, prepared.iou_type)
    for record in (*objects, *results):
        if isinstance(mask := record.get("segmentation"), dict):
            images[record["image_id"]].update(zip(("height", "width"), mask["size"], strict=True))
    coco = {
        "images": images,
        "categories": [{"id": label} for label in class_ids],
        "annotations": objects,
    }
    kept = _kept(image_ids, request.images), _kept(class_ids, request.classes)
    return ReferenceInput(coco, results, request, *kept, is_original=False)


def _records(read: Table, table: Table, iou_type: str) -> list[Record]:
    row_of = np.zeros(read.positions().max(initial=0) + 1, np.int64)
    row_of[read.positions()] = np.arange(len(read))
    read = read.take(row_of[table.positions()])  # options may have dropped or copied rows
    arrays = {
        "id": np.arange(1, len(table) + 1),
        "image_id": table.image,
        "category_id": table.label,
        "bbox": table.boxes_as("xywh"),
        "area": table.areas(),
        "iscrowd": table.flagged(CROWD | IGNORE_REGION).astype(int),
    }
    if not geometry(iou_type).is_pose:  # a pose's area is its scale, so it is ignored another way
        arrays["area"] = np.where(table.flagged(EXCLUDED), 2 * LARGEST_AREA, arrays["area"])
    if table.scores is not None:
        arrays["score"] = table.scores
    columns = {key: array.tolist() for key, array in arrays.items()}
    if geometry(iou_type).is_raster:
        masks = zip(coco_masks(read), columns["bbox"], strict=True)
        columns["segmentation"] = [_mask(mask, *box) for mask, box in masks]
    elif geometry(iou_type).is_pose:
        columns["keypoints"] = coco_keypoints(read)
        is_labelled = ~table.flagged(UNLABELLED | EXCLUDED)
        columns["num_keypoints"] = is_labelled.tolist()  # only 0 matters
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _mask(mask: Any, left: float, top: float, width: float, height: float) -> Any:
    if isinstance(mask, dict):
        return mask
    if mask is None:
        right, bottom = left + width, top + height
        return [[left, top, left, bottom, right, bottom, right, top]]
    parts = [mask] if mask and not isinstance(mask[0], list) else mask
    return [part for part in parts if len(part) >= SMALLEST_POLYGON] or [[0] * SMALLEST_POLYGON]


# ---- Its faults ----------------------------------------------------------------------------------
#
# The known faults of pycocotools, each with a way to run it without that fault.


class Fault(NamedTuple):
    code: str
    description: str
    # It gives None if the job cannot have the fault.
    remove: Callable[[ReferenceInput], ReferenceInput | None]


def _renumber_objects(job: ReferenceInput, first: int) -> ReferenceInput:
    objects = [each | {"id": n} for n, each in enumerate(job.gt["annotations"], first)]
    return job._replace(gt=job.gt | {"annotations": objects})


def _without_id_zero(job: ReferenceInput) -> ReferenceInput | None:
    objects = job.gt["annotations"]
    ids = [each["id"] for each in objects]
    if 0 not in ids:
        return None
    unused = min(set(range(1, len(ids) + 1)) - set(ids))
    objects = [each | {"id": each["id"] or unused} for each in objects]
    return job._replace(gt=job.gt | {"annotations": objects})


def _without_repeated_ids(job: ReferenceInput) -> ReferenceInput | None:
    ids = [each["id"] for each in job.gt["annotations"]]
    return None if len(set(ids)) == len(ids) else _renumber_objects(job, 1)


def _with_plain_ids(job: ReferenceInput) -> ReferenceInput | None:
    """Replace every id by a small integer, in the same order."""
    if not job.is_original:
        return None
    numbers = {
        "image_id": {each: n for n, each in enumerate(canonical_ids(job.image_ids), 1)},
        "category_id": {each: n for n, each in enumerate(canonical_ids(job.class_ids), 1)},
    }

    def number(kind: str, spelling: Any) -> int:
        return numbers[kind].get(canonical_ids([spelling])[0], 0)  # 0 is not scored

    def renumbered(records: list[Record]) -> list[Record]:
        return [each | {kind: number(kind, each[kind]) for kind in numbers} for each in records]

    gt = job.gt | {"annotations": renumbered(job.gt["annotations"])}
    for key, kind in (("images", "image_id"), ("categories", "category_id")):
        gt[key] = [each | {"id": number(kind, each["id"])} for each in gt[key]]
    job = job._replace(
        gt=gt,
        results=renumbered(job.results),
        image_ids=list(numbers["image_id"].values()),
        class_ids=list(numbers["category_id"].values()),
    )
    return _renumber_objects(job, 1)


def _without_fixed_cap(job: ReferenceInput) -> ReferenceInput | None:
    return None if 100 in job.request.protocol.max_dets else job._replace(uses_summarize=False)


def _with_one_class(job: ReferenceInput) -> ReferenceInput | None:
    """Merge the classes as `useCats = 0` should: in class order, and then in input order."""
    if not job.request.class_agnostic or not geometry(job.request.protocol.iou_type).is_pose:
        return None
    order = {each: place for place, each in enumerate(job.class_ids)}

    def merged(records: list[Record]) -> list[Record]:
        kept = [each for each in records if each["category_id"] in order]
        kept.sort(key=lambda each: order[each["category_id"]])
        return [each | {"category_id": 1} for each in kept]

    return job._replace(
        gt=job.gt | {"annotations": merged(job.gt["annotations"]), "categories": [{"id": 1}]},
        results=merged(job.results),
        request=job.request._replace(class_agnostic=False),
        class_ids=[1],
    )


FAULTS = (
    Fault(
        "class-agnostic-keypoints",
        "without classes it looks for poses under the class -1, and so matches none.",
        _with_one_class,
    ),
    Fault(
        "no-cap-of-100",
        "it reads its first figure at a cap of 100, and gives -1 when no cap is 100.",
        _without_fixed_cap,
    ),
    Fault(
        "annotation-id-zero",
        "it takes a match with the object whose id is 0 for no match.",
        _without_id_zero,
    ),
    Fault(
        "repeated-annotation-ids",
        "of the objects that share an id, it scores the last one in place of each.",
        _without_repeated_ids,
    ),
    Fault(
        "mistyped-ids",
        "it loses records whose ids mix strings with numbers, or are too large for its arrays.",
        _with_plain_ids,
    ),
)
