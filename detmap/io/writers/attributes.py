"""The attributes that are worth writing: those that do not restate a column of the table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detmap.data import Classes, Images, Origin, Table, pick
from detmap.io.readers import table_3d
from detmap.parsing.table_columns import FLAG_ROLES, find_roles

Columns = dict[str, list[Any]]
CLASS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")  # LVIS's, in an image's record
IMAGE_FIELDS = ("id", "file_name", "width", "height", *CLASS_LISTS)
COCO_FIELDS = ("id", "num_keypoints", "iscrowd", "ignore")


def object_attributes(origin: Origin, table: Table, images: Images, classes: Classes) -> Columns:
    """A value per row for each attribute."""
    stated = origin.attributes()
    if origin.format == "coco":
        stated = {name: values for name, values in stated.items() if name not in COCO_FIELDS}
    if not stated:
        return {}
    own: dict[str, Any] = {role: table.flagged(flag) for role, flag in FLAG_ROLES.items()}
    own |= {"area": table.area, "score": table.scores, "object_id": table.ids}
    own |= {"class": pick(classes.names, table.label), "class_id": pick(classes.ids, table.label)}
    own |= {"file": pick(images.names, table.image), "image_id": pick(images.ids, table.image)}
    columns = {}
    for name in stated:
        values = pick(stated[name], table.positions()) or []
        is_own = any(_restates(values, own.get(role)) for role in find_roles([name]))
        if not is_own and any(each is not None for each in values):
            columns[name] = values
    return columns


def _restates(values: Sequence[Any], own: Any) -> bool:
    if own is None:
        return False
    pairs = zip(values, own.tolist() if isinstance(own, np.ndarray) else own, strict=True)
    return all(value is None or value == each or str(value) == str(each) for value, each in pairs)


def image_attributes(origin: Origin, images: Images, of_objects: Mapping[str, Any]) -> Columns:
    """A value per image for each attribute. `of_objects` are the objects' attributes."""
    records = images.attributes()
    own = [records.get(image, {}) for image in images.ids]
    skipped = set(IMAGE_FIELDS) if origin.format == "coco" else set()
    if origin.format != "coco":  # a table's constant columns describe its images too
        skipped |= origin.attributes().keys() - of_objects.keys()
    names = dict.fromkeys(name for record in own for name in record if name not in skipped)
    columns = {name: [record.get(name) for record in own] for name in names}
    return {name: each for name, each in columns.items() if each.count(None) < len(each)}


def without_shape_columns(attributes: Columns) -> Columns:
    """A table with both kinds of box has, under either geometry, the other's as attributes."""
    names = [*attributes]
    roles = find_roles(names)
    shapes = table_3d.find_columns(names) or [
        roles.get(role, -1) for role in ("x1", "y1", "x2", "y2")
    ]
    return {name: attributes[name] for at, name in enumerate(names) if at not in shapes}
