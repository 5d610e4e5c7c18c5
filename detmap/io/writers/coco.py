"""COCO JSON: a dataset, or a list of results."""

import json
import math
from typing import Any

from detmap.data.tables import CROWD, DIFFICULT, IGNORE
from detmap.io.writers.export import Export, Written, coco_ids, number, whole_ids
from detmap.utils.output import jsonable


def write(export: Export) -> Written:
    images, classes, table = export.images, export.classes, export.table
    image_ids, class_ids = coco_ids(images), coco_ids(classes)
    records = _records(export, image_ids, class_ids)
    losses = export.lost(flags=CROWD | IGNORE, shapes=False, areas=False)
    # Results are a bare list where their ids mean something. Otherwise they bring their names.
    keeps_ids = whole_ids(images) is not None and whole_ids(classes) is not None
    is_numbered = not (images.names or classes.names) and whole_ids(images) and whole_ids(classes)
    if table.scores is not None and export.follows_gt and not keeps_ids:
        losses.append(
            "names in a list of results, so convert the ground truth to coco too, and score "
            "against that"
        )
    if table.scores is not None and (export.follows_gt or is_numbered):
        return Written(_text(records), losses)
    if table.scores is not None:
        losses.append(
            "names in a bare list of results, so this is a dataset. For loadRes, give --gt"
        )

    known, listing = images.attributes(), []
    for own_id, new_id, name, size in zip(
        images.ids, image_ids, export.file_names(), export.sizes(), strict=True
    ):
        sides = dict(zip(("width", "height"), size or (), strict=False))
        listing.append({**known.get(own_id, {}), "id": new_id, "file_name": name, **sides})
    categories: list[dict[str, Any]] = [
        {"id": each, "name": name}
        for each, name in zip(class_ids, classes.display_names(), strict=True)
    ]
    for category, letter in zip(categories, classes.frequencies or (), strict=False):
        category["frequency"] = letter
    has_own_ids = table.ids is not None and len(set(table.ids.tolist()) - {0}) == len(table)
    ids = table.ids.tolist() if table.ids is not None and has_own_ids else range(1, len(table) + 1)
    annotations = [{"id": each, **record} for each, record in zip(ids, records, strict=True)]
    dataset = {"info": {}, "images": listing, "categories": categories, "annotations": annotations}
    return Written(_text(dataset), losses)


def _records(export: Export, image_ids: list[int], class_ids: list[int]) -> list[dict[str, Any]]:
    table = export.table
    columns: dict[str, Any] = {
        "image_id": [image_ids[image] for image in table.image.tolist()],
        "category_id": [class_ids[label] for label in table.label.tolist()],
        "bbox": [[*map(number, box)] for box in table.boxes_as("xywh").tolist()],
        "segmentation": export.masks,
        "keypoints": export.keypoints,
    }
    if table.scores is not None:
        columns["score"] = table.scores.tolist()
        if export.masks and not export.has_box_areas():  # with a bbox, its area would set the size
            del columns["bbox"]
    else:
        columns["area"] = [*map(number, table.areas().tolist())]
        columns["iscrowd"] = table.flagged(CROWD).astype(int).tolist()
        columns["ignore"] = [1 if flag else None for flag in table.flagged(IGNORE)]
        if export.keypoints:
            stated = export.keypoint_counts or [math.nan] * len(table)
            columns["num_keypoints"] = [
                sum(seen > 0 for seen in pose[2::3]) if math.isnan(count) else number(count)
                for pose, count in zip(export.keypoints, stated, strict=True)
            ]
    attributes = export.attributes()
    if table.flagged(DIFFICULT).any():
        attributes["difficult"] = table.flagged(DIFFICULT).tolist()
    if attributes:
        columns["attributes"] = _by_row(attributes)
    return _by_row({key: column for key, column in columns.items() if column is not None})


def _by_row(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]


def _text(document: Any) -> str:
    return json.dumps(jsonable(document), default=str)
