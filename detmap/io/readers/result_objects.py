"""supervision's `Detections` and Ultralytics' `Results`, as dicts of arrays.

Both are known by their attributes, so neither library is imported.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data.options import Options, Side
from detmap.geometry import geometry
from detmap.io.readers.label_names import LABEL_NAMES
from detmap.utils import InputError, as_array

CORNERS = "xyxyxyxy"  # both libraries' name for a rotated box
CLASS_NAME = "class_name"  # in `Detections.data`
RAW_SEGMENTATION = "coco_raw_segmentation"
ARRAY_PATH = re.compile(r"image\d+\.jpg")  # Ultralytics' path for an image that came from no file


def is_result_object(value: Any) -> bool:
    return _is_detections(value) or _is_results(value)


def holds_result_objects(source: Any) -> bool:
    """Whether this is one such object, a list of them, or a dict of them by image."""
    if isinstance(source, Mapping):
        source = next(iter(source.values()), None)
    elif isinstance(source, list | tuple):
        source = source[0] if source else None
    return is_result_object(source)


def _is_detections(value: Any) -> bool:
    return hasattr(value, "xyxy") and hasattr(value, "class_id") and hasattr(value, "confidence")


def _is_results(value: Any) -> bool:
    return hasattr(value, "boxes") and hasattr(value, "orig_shape")


def listed(source: Any) -> list[Any]:
    if isinstance(source, Mapping):
        return list(source.values())
    return list(source) if isinstance(source, list | tuple) else [source]


def as_records(source: Any, side: Side, name: str, options: Options) -> list[Any]:
    """A dict per image, with boxes in the side's format. The keys of a dict become image ids."""
    records = []
    for index, value in enumerate(listed(source)):
        if is_result_object(value):
            convert = _from_detections if _is_detections(value) else _from_results
            value = convert(value, f"{name}, image {index}", options.protocol.iou_type)
            if "boxes" in value and value["boxes"].shape[1:] == (4,):
                value["boxes"] = _from_corners(value["boxes"], options.boxes(side))
        records.append(value)
    if isinstance(source, Mapping):
        keys = (os.fspath(key) if isinstance(key, os.PathLike) else key for key in source)
        return [{**record, "image_id": key} for key, record in zip(keys, records, strict=True)]
    return records


def file_names(source: Any) -> list[str] | None:
    """Give each image's path, or None where the paths do not say which image is which.

    A dict's keys say that instead. A video's frames share one path, and arrays get made-up ones.
    """
    if isinstance(source, Mapping):
        return None
    paths = [str(getattr(value, "path", None) or "") for value in listed(source)]
    are_files = all(path and not ARRAY_PATH.fullmatch(path) for path in paths)
    return paths if are_files and len(set(paths)) == len(paths) else None


def _from_detections(detections: Any, place: str, iou_type: str) -> dict[str, Any]:
    if not len(detections.xyxy):
        return {"labels": []}
    data = detections.data
    labels = data.get(CLASS_NAME) if detections.class_id is None else detections.class_id
    if labels is None:
        raise InputError(f"{place}: the Detections have no class_id. For one class, give zeros.")
    # The rest of `data` holds `iscrowd`, `area` and attributes.
    record = {key: data[key] for key in data if key not in (CORNERS, CLASS_NAME, RAW_SEGMENTATION)}
    boxes = data[CORNERS] if iou_type == "obb" and CORNERS in data else detections.xyxy
    record |= {"labels": labels, "boxes": as_array(boxes, f"{place}, xyxy")}
    if detections.class_id is not None and data.get(CLASS_NAME) is not None:
        record[LABEL_NAMES] = data[CLASS_NAME]
    if detections.confidence is not None:
        record["scores"] = detections.confidence
    if geometry(iou_type).is_raster and detections.mask is not None:
        record["masks"] = detections.mask
    return record


def _from_results(results: Any, place: str, iou_type: str) -> dict[str, Any]:
    rotated = getattr(results, "obb", None)
    rows = results.boxes if rotated is None else rotated
    if rows is None:
        raise InputError(f"{place}: the Results have no boxes. Is the model a classifier?")
    if not len(rows.cls):
        return {"labels": []}
    boxes = getattr(rows, CORNERS) if iou_type == "obb" and rotated is not None else rows.xyxy
    record = {"labels": rows.cls, "scores": rows.conf, "boxes": as_array(boxes, f"{place}, boxes")}
    if names := getattr(results, "names", None):
        names = names if isinstance(names, Mapping) else dict(enumerate(names))
        record[LABEL_NAMES] = [str(names.get(label, "")) for label in rows.cls.tolist()]
    if geometry(iou_type).is_raster and results.masks is not None:
        record["masks"] = masks = results.masks.data
        if (size := tuple(masks.shape[-2:])) != tuple(results.orig_shape):
            raise InputError(
                f"{place}: the masks have the network's size {size}, not the image's "
                f"{tuple(results.orig_shape)}. Predict with retina_masks=True."
            )
    if geometry(iou_type).is_pose and results.keypoints is not None:
        record["keypoints"] = results.keypoints.data
    return record


def _from_corners(boxes: np.ndarray, box_format: str | None) -> np.ndarray:
    if box_format in (None, "xyxy"):
        return boxes
    start, stop = np.split(boxes.astype(float), 2, axis=1)
    return np.hstack([start if box_format == "xywh" else (start + stop) / 2, stop - start])
