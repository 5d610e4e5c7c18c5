"""The input as pycocotools wants it: the user's own COCO files, or records made from tables."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detmap.api.verification.reference import LARGEST_AREA, Job, Record, Request, UnreadableError
from detmap.data import CROWD, EXCLUDED, IGNORE_REGION, UNLABELLED, Dataset, Table
from detmap.geometry import geometry
from detmap.io.writers.shapes import coco_keypoints, coco_masks
from detmap.native import Flags
from detmap.parsing import is_stream

SMALLEST_POLYGON = 6  # numbers; pycocotools takes four for a box


def original(gt: Any, dt: Any, dataset: Dataset, request: Request) -> Job:
    """The files as Python's own parser reads them, so that detmap's reader is checked too."""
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
    return Job(coco, results, request, image_ids, _kept(dataset.classes.ids, request.classes), True)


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


def converted(joined: Dataset, prepared: Dataset, request: Request) -> Job:
    """Shapes come from `joined`, as they were read, and boxes, areas and flags from `prepared`."""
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
    return Job(coco, results, request, *kept, is_original=False)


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
