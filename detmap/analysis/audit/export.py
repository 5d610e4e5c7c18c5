"""An audit's findings as a COCO set, to open in a labelling tool."""

from typing import Any

import numpy as np

from detmap.analysis.audit.suspects import Suspects
from detmap.data import CROWD, IGNORE_REGION, Dataset, Table
from detmap.io.writers.export import coco_ids
from detmap.utils import InputError

SUGGESTED = "suggested: "  # begins the name of the category that a suggested box is put in


def coco_with_suggestions(
    dataset: Dataset, suspects: Suspects, findings: list[dict[str, Any]]
) -> dict[str, Any]:
    """The images that have findings, most suspicious first, with all their labels as they are.

    A doubted label carries its finding as attributes. A suggested box has a category of its own,
    so that no tool can mistake it for a label.
    """
    if not dataset.in_pixels:
        raise InputError(
            "COCO's boxes are in pixels, but the sizes of the images are unknown. "
            "Give --images or --image-sizes."
        )
    objects, detections = dataset.objects, dataset.detections
    image_ids, class_ids = coco_ids(dataset.images), coco_ids(dataset.classes)
    names = dataset.classes.display_names()
    suggested = np.unique(detections.label[suspects.detection_row[suspects.detection_row >= 0]])
    suggested_ids = {
        int(label): new for new, label in enumerate(suggested, max(class_ids, default=0) + 1)
    }

    def records(table: Table, rows: np.ndarray, ids: Any) -> list[dict[str, Any]]:
        table = table.take(rows)
        columns = (table.image, table.label, table.boxes_as("xywh"), table.areas())
        is_crowd = table.flagged(CROWD | IGNORE_REGION).astype(int)
        return [
            {
                "image_id": image_ids[image],
                "category_id": ids[label],
                "bbox": box,
                "area": area,
                "iscrowd": crowd,
            }
            for image, label, box, area, crowd in zip(
                *(column.tolist() for column in (*columns, is_crowd)), strict=True
            )
        ]

    # An ignore region has a row for each class, and is one label.
    once = np.unique(objects.positions(), return_index=True)[1]
    rows = once[np.isin(objects.image[once], suspects.image)]
    labels = dict(zip(rows.tolist(), records(objects, rows, class_ids), strict=True))
    with_box = np.flatnonzero(suspects.detection_row >= 0)
    boxes = records(detections, suspects.detection_row[with_box], suggested_ids)
    for place, row in enumerate(suspects.object_row.tolist()):
        if row in labels:
            labels[row]["attributes"] = _attributes(findings[place])
    for place, record in zip(with_box.tolist(), boxes, strict=True):
        record["attributes"] = _attributes(findings[place])

    ids = [] if objects.ids is None else objects.ids[rows].tolist()
    ids = ids if len(set(ids)) == len(rows) else list(range(1, len(rows) + 1))
    first_free = max(ids, default=0) + 1
    ids.extend(range(first_free, first_free + len(boxes)))
    categories = dict(zip(class_ids, names, strict=True))
    categories |= {new: SUGGESTED + names[label] for label, new in suggested_ids.items()}
    return {
        "images": _images(dataset, list(dict.fromkeys(suspects.image.tolist())), image_ids),
        "categories": [{"id": each, "name": name} for each, name in categories.items()],
        "annotations": [
            {"id": each, **record}
            for each, record in zip(ids, [*labels.values(), *boxes], strict=True)
        ],
    }


def _images(dataset: Dataset, images: list[int], ids: list[int]) -> list[dict[str, Any]]:
    names, sizes = dataset.images.display_names(), dataset.images.sizes
    records = [{"id": ids[image], "file_name": names[image]} for image in images]
    for image, record in zip(images, records, strict=True):
        if sizes is not None and np.isfinite(sizes[image]).all():
            record["width"], record["height"] = map(round, sizes[image].tolist())
    return records


def _attributes(finding: dict[str, Any]) -> dict[str, Any]:
    keys = ("kind", "suspicion", "fix", "suggested_class", "object_index", "duplicate_of")
    return {key: finding[key] for key in keys if finding[key] is not None}
