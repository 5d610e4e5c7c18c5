"""supervision's `Detections` and Ultralytics' `Results`, as dicts of arrays.

Both are known by their attributes, so neither library is imported.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detmap.data.options import Options, Side
from detmap.data.tables import Id
from detmap.geometry import geometry
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_array

CORNERS = "xyxyxyxy"  # both libraries' name for a rotated box
CLASS_NAME = "class_name"  # in `Detections.data`
RAW_SEGMENTATION = "coco_raw_segmentation"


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
        return [{**record, "image_id": key} for key, record in zip(source, records, strict=True)]
    return records


def class_names(values: Sequence[Any]) -> dict[Id, str]:
    """The name of each class number, as far as the objects state it."""
    names: dict[Id, str] = {}
    previous = None
    for value in values:
        if _is_results(value):
            if (stated := getattr(value, "names", None)) is not previous:  # a model shares one
                names |= stated if isinstance(stated, Mapping) else dict(enumerate(stated or ()))
            previous = stated
        elif _is_detections(value) and value.class_id is not None and CLASS_NAME in value.data:
            names |= zip(value.class_id.tolist(), map(str, value.data[CLASS_NAME]), strict=True)
    return names


def file_names(values: Sequence[Any]) -> list[str] | None:
    """Each image's path, unless some lack one or share one, as the frames of a video do."""
    paths = [str(path) for value in values if (path := getattr(value, "path", None))]
    return paths if len(set(paths)) == len(values) else None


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
