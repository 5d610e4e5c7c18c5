"""COCO JSON: a dataset, or a list of results. A COCO source keeps every key that it has."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from detmap.data import CROWD, DIFFICULT, IGNORE, pick
from detmap.data.columns import group_by
from detmap.data.ids import canonical_ids
from detmap.display import jsonable
from detmap.formats.attributes import OF_OBJECT
from detmap.formats.export import Export, Written, coco_ids, numbers, whole_ids
from detmap.geometry import geometry
from detmap.run import option

NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def write(export: Export) -> Written:
    images, classes, table = export.images, export.classes, export.table
    image_ids, class_ids = coco_ids(images), coco_ids(classes)
    records = _records(export, image_ids, class_ids)
    losses = export.lost_flags(kept=CROWD | IGNORE)
    if export.sigmas is not None and export.shapes.keypoints and table.scores is None:
        losses.append(
            f"the keypoints' sigmas: give {option('sigmas', ','.join(map(str, export.sigmas)))}"
        )
    # Results are a bare list where their ids mean something. Otherwise they bring their names.
    keeps_ids = whole_ids(images) is not None and whole_ids(classes) is not None
    is_numbered = not (images.names or classes.names) and whole_ids(images) and whole_ids(classes)
    if table.scores is not None and export.follows_gt and not keeps_ids:
        losses.append(
            "names in a list of results, so convert the ground truth to coco too, and score "
            "against that"
        )
    is_list = table.scores is not None and (export.follows_gt or is_numbered)
    if table.scores is not None and not is_list:
        losses.append(
            "names in a bare list of results, so this is a dataset. For loadRes, give "
            f"{option('gt')}"
        )
    document = records if is_list else _dataset(export, records, image_ids, class_ids)
    read_as = export.iou_type if geometry(export.iou_type).is_ground_plan else "bbox"
    return Written(_as_json(document), losses, ".json", read_as)


def _as_json(document: Any) -> str:
    """Write JSON in ASCII, since pycocotools opens a file in the system's encoding.

    NaN becomes null.
    """
    try:
        text = orjson.dumps(document, _plain, orjson.OPT_PASSTHROUGH_DATETIME).decode()
    except TypeError:  # such as an id past 64 bits, or a file name that is not Unicode
        return json.dumps(jsonable(document), default=_plain, separators=(",", ":"))
    return text if text.isascii() else NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text)


def _plain(value: Any) -> Any:
    """Convert any other value to what JSON can hold.

    pycocotools' masks have their counts as bytes.
    """
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if (plain := jsonable(value)) is value else plain


def _dataset(
    export: Export, records: list[dict[str, Any]], image_ids: list[int], class_ids: list[int]
) -> dict[str, Any]:
    table = export.table
    has_own_ids = table.ids is not None and len(set(table.ids.tolist()) - {0}) == len(table)
    ids = table.ids.tolist() if table.ids is not None and has_own_ids else range(1, len(table) + 1)
    members = {
        "images": _images(export, image_ids, class_ids),
        "categories": _categories(export, class_ids),
        "annotations": [record | {"id": each} for each, record in zip(ids, records, strict=True)],
    }
    others = {key: value for key, value in (export.document or {}).items() if key not in members}
    return {"info": {}, **others, **members}  # pycocotools' loadRes needs "info"


def _images(export: Export, image_ids: list[int], class_ids: list[int]) -> list[dict[str, Any]]:
    images, listing = export.images, []
    own = images.attributes() if export.document else {}
    lacks_names = own and not images.names and whole_ids(images)  # as LVIS does
    for at, (name, size) in enumerate(zip(export.file_names(), export.sizes(), strict=True)):
        attributes = {key: values[at] for key, values in export.image_attributes.items()}
        record = dict(own.get(images.ids[at]) or _without_none(attributes)) | {"id": image_ids[at]}
        if not lacks_names:
            record["file_name"] = name
        listing.append(record | dict(zip(("width", "height"), size or (), strict=False)))
    for key, pairs in export.class_lists.items():
        rows, starts = group_by(pairs.image, len(listing))
        for at, record in enumerate(listing):
            labels = pairs.label[rows[starts[at] : starts[at + 1]]].tolist()
            record[key] = [class_ids[label] for label in dict.fromkeys(labels)]
    return listing


def _categories(export: Export, class_ids: list[int]) -> list[dict[str, Any]]:
    classes, stated = export.classes, (export.document or {}).get("categories") or []
    own = dict(zip(canonical_ids([each["id"] for each in stated]), stated, strict=True))
    names = classes.names or classes.display_names()
    categories = [
        {**own.get(old_id, {}), "id": new_id, "name": name}
        for old_id, new_id, name in zip(canonical_ids(classes.ids), class_ids, names, strict=True)
    ]
    for category, letter in zip(categories, classes.frequencies or (), strict=False):
        category["frequency"] = letter
    return categories


def _records(export: Export, image_ids: list[int], class_ids: list[int]) -> list[dict[str, Any]]:
    table, is_coco = export.table, export.document is not None
    boxes, own = _known_numbers(table.boxes_as("xywh")), export.records()
    columns: dict[str, Any] = {
        "image_id": pick(image_ids, table.image),
        "category_id": pick(class_ids, table.label),
        "bbox": boxes,
    }
    if table.scores is None:
        columns["area"] = _known_numbers(table.areas())
        columns["iscrowd"] = table.flagged(CROWD).astype(int).tolist()
    else:
        columns["score"] = table.scores.tolist()
        # A result's bbox sets its size, which otherwise is that of its mask or its pose.
        if is_coco:
            pairs = zip(boxes, own, strict=True)
            columns["bbox"] = [box if record.get("bbox") else None for box, record in pairs]
        elif export.iou_type == "segm" and export.shapes.masks and not export.has_box_areas():
            del columns["bbox"]
    if not is_coco:
        columns |= _other_columns(export)
    records = _with_columns(own, columns)
    if table.scores is None:
        for record in records:
            record["segmentation"] = record.get("segmentation") or []  # CVAT requires the key
    return records


def _other_columns(export: Export) -> dict[str, Sequence[Any]]:
    """Give the shapes, flags and attributes of a source that has no COCO records to keep."""
    table, shapes = export.table, export.shapes
    columns: dict[str, Sequence[Any] | None] = {
        "segmentation": shapes.masks,
        "keypoints": shapes.keypoints,
        "bbox3d": shapes.cuboids,
    }
    if table.scores is None:
        columns["ignore"] = [1 if flag else None for flag in table.flagged(IGNORE)]
    if table.scores is None and shapes.keypoints:
        stated = numbers(shapes.keypoint_counts or [math.nan] * len(table))
        columns["num_keypoints"] = [
            sum(seen > 0 for seen in (pose or [])[2::3]) if math.isnan(count) else count
            for pose, count in zip(shapes.keypoints, stated, strict=True)
        ]
    # CVAT would turn the box by its rotation, but the shapes here are as they lie.
    attributes = {
        OF_OBJECT + name if name == "rotation" and any(values) else name: values
        for name, values in export.attributes.items()
    }
    if table.flagged(DIFFICULT).any():
        attributes["difficult"] = table.flagged(DIFFICULT).tolist()
    columns["attributes"] = _with_columns([{}] * len(table), attributes) if attributes else None
    return {key: column for key, column in columns.items() if column is not None}


def _known_numbers(values: np.ndarray) -> list[Any]:
    """Give a number or a list for each row, and None for one that has NaN."""
    rows = numbers(values)
    for row in np.nonzero(np.isnan(values))[0].tolist():
        rows[row] = None
    return rows


def _with_columns(
    records: Sequence[Mapping[str, Any]], columns: Mapping[str, Sequence[Any]]
) -> list[dict[str, Any]]:
    """Copy the records, and add the columns' values that are not None."""
    copies = [*map(dict, records)]
    for key, values in columns.items():
        for record, value in zip(copies, values, strict=True):
            if value is not None:
                record[key] = value
    return copies


def _without_none(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}
