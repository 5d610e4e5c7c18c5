"""What `loadRes` adds to results, and the dataset that it makes of them."""

import copy
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from detmap.cocoapi.files import CocoFile
from detmap.utils import InputError

Record = dict[str, Any]


class RefusedInput(InputError, AssertionError):
    """Input that pycocotools refuses with an `assert`, which its callers may catch."""


def require_known_images(image_ids: Iterable[Any], known: Container[Any]) -> None:
    if unknown := [image for image in dict.fromkeys(image_ids) if image not in known]:
        raise RefusedInput(
            f"Results do not correspond to current coco set: image {unknown[0]!r} is not in the "
            f"ground truth ({len(unknown):,} unknown in all). Are both from the same split, and "
            "are the ids of the same type?"
        )


def require_list(records: Any) -> list[Record]:
    if not isinstance(records, list):
        raise RefusedInput(f"results must be a list of records, got {type(records).__name__}")
    return records


def complete(records: list[Record]) -> None:
    """Give each record its id and area, in place. The first record chooses the rule for all."""
    first = records[0] if records else {}
    if "caption" in first:
        pass
    elif len(first.get("bbox", ())):
        _complete_boxes(records)
    elif "segmentation" in first:
        _complete_masks(records)
    elif "keypoints" in first:
        _complete_keypoints(records)
    elif records:
        raise InputError('the first result has no "bbox", "segmentation", "keypoints" or "caption"')
    for number, record in enumerate(records, start=1):
        record["id"] = number


def _complete_boxes(records: list[Record]) -> None:
    for record in records:
        box = record["bbox"]
        left, top, width, height = box if len(box) == 4 else box[:4]  # detectron2 appends an angle
        if "segmentation" not in record:
            right, bottom = left + width, top + height
            record["segmentation"] = [[left, top, left, bottom, right, bottom, right, top]]
        record["area"], record["iscrowd"] = width * height, 0


def _complete_masks(records: list[Record]) -> None:
    from pycocotools import mask

    for record in records:
        record["area"], record["iscrowd"] = mask.area(record["segmentation"]), 0
        if "bbox" not in record:
            record["bbox"] = mask.toBbox(record["segmentation"])


def _complete_keypoints(records: list[Record]) -> None:
    for record in records:
        points = np.reshape(record["keypoints"], (-1, 3))[:, :2]
        corner = points.min(axis=0)
        width, height = points.max(axis=0) - corner
        record["area"], record["bbox"] = width * height, [*corner, width, height]


def as_dataset(gt: Record | CocoFile, results: list[Record] | CocoFile) -> Record:
    """Put results with the ground truth's images and classes. A list has been completed already."""
    header = gt.content if isinstance(gt, CocoFile) else gt
    records = results.content if isinstance(results, CocoFile) else results
    if isinstance(results, CocoFile):
        complete(records)
    dataset = {"info": copy.deepcopy(header.get("info", {})), "images": list(header["images"])}
    if records and "caption" in records[0]:
        described = {record["image_id"] for record in records}
        dataset["images"] = [image for image in header["images"] if image["id"] in described]
    else:
        dataset["categories"] = copy.deepcopy(header.get("categories", []))
    return dataset | {"annotations": records}
