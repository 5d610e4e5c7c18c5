"""CSV, with a row per box, and one for each labelled image that has none."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from detmap.data import FLAG_KEYS, pick
from detmap.data.ids import image_name
from detmap.display.rows import NUMBER_TYPES, csv_cell, csv_text
from detmap.formats.attributes import OF_IMAGE, OF_OBJECT
from detmap.formats.export import Columns, Export, Written, lost_attributes, numbers, whole_ids
from detmap.formats.fields import QUADRILATERAL
from detmap.formats.table.columns import CUBOID_SPELLINGS
from detmap.geometry import geometry
from detmap.parsing.table_columns import find_roles, plain

CORNERS = ("xmin", "ymin", "xmax", "ymax")
CUBOID_COLUMNS = ("center_x", "center_y", "center_z", "size_x", "size_y", "size_z", "yaw")


def write(export: Export) -> Written:
    table, (class_names, losses) = export.table, export.plain_class_names()
    of_images, of_objects = _image_columns(export), _object_columns(export, class_names)
    empty = np.empty(0, np.intp)
    if table.scores is None:
        empty = np.setdiff1d(np.arange(len(export.images.ids)), table.image)

    def of_rows(per_image: list[Any]) -> list[Any]:
        return pick(per_image, np.concatenate([table.image, empty])) or []

    columns = {name: of_rows(values) for name, values in of_images.items()}
    columns |= {name: values + [None] * len(empty) for name, values in of_objects.items()}
    if any(sizes := export.sizes()):
        for side, name in enumerate(("image_width", "image_height")):
            columns[name] = of_rows([size and size[side] for size in sizes])
    reserved = {*map(plain, columns), "", "unnamed0", "indexlevel0"}
    reserved.update(" ".join(CUBOID_SPELLINGS).split() if export.shapes.cuboids else ())

    def heading(name: str, prefix: str) -> str:
        """An attribute called "label" or "x" would be read back as the class or a coordinate."""
        is_taken = name in columns or plain(name) in reserved or csv_cell(name) != name
        return prefix + name if is_taken or find_roles([name]).keys() - {"video"} else name

    nested = [name for name, each in export.image_attributes.items() if any(map(_is_nested, each))]
    for name, values in export.attributes.items():
        of_empty = pick(export.image_attributes.get(name), empty) or [None] * len(empty)
        columns[heading(name, OF_OBJECT)] = values + of_empty
    for name, values in export.image_attributes.items():
        if name not in nested and columns.get(name) != of_rows(values):
            columns[heading(name, OF_IMAGE)] = of_rows(values)

    kept = ("cuboids", "masks") if export.iou_type == "obb" else ("cuboids",)
    losses += export.lost_flags(sum(FLAG_KEYS.values())) + export.lost_shapes(kept)
    losses += export.lost_class_lists() + lost_attributes("lists among the images'", nested)
    losses += export.lost_order(of_images.get("image_id") or [*map(image_name, of_images["image"])])
    losses += export.lost_areas() if table.scores is not None and export.iou_type == "bbox" else []
    of_text = (
        values for values in columns.values() if not NUMBER_TYPES.issuperset(map(type, values))
    )
    texts = dict.fromkeys(cell for values in of_text for cell in values if isinstance(cell, str))
    if (changed := next((text for text in texts if csv_cell(text) != text), None)) is not None:
        losses.append(
            f"text that a spreadsheet would run, so {changed!r:.60} is {csv_cell(changed)!r:.60}"
        )
    is_3d = geometry(export.iou_type).is_ground_plan
    text = csv_text(list(columns), [columns.values()])
    return Written(text, losses, ".csv", "3d" if is_3d else "bbox", keeps_boxes=not is_3d)


def _image_columns(export: Export) -> Columns:
    """Give the columns that say which image a row is of, with a value per image."""
    images, columns = export.images, {}
    ids: Any = whole_ids(images) if export.origin.has_ids or not images.names else None
    if not ids and export.origin.has_ids and images.names:
        ids = images.ids if images.ids != [*map(image_name, images.names)] else None
    if ids:
        columns["image_id"] = ids
    if images.names or not ids:
        columns["image"] = images.display_names()
    return columns


def _object_columns(export: Export, class_names: list[str]) -> Columns:
    table, classes, columns = export.table, export.classes, {}
    ids = whole_ids(classes) if export.origin.has_ids or not classes.names else None
    if ids:
        columns["category_id"] = pick(ids, table.label) or []
    if classes.names or not ids:
        columns["class"] = pick(class_names, table.label) or []
    if table.scores is not None:
        columns["score"] = table.scores.tolist()
    if export.iou_type == "obb":
        columns |= _number_columns(QUADRILATERAL, table.shapes["corners"])
    elif not np.isnan(table.boxes).all() or not len(table):
        columns |= _number_columns(CORNERS, table.boxes_as("xyxy"))
    if cuboids := export.shapes.cuboids:
        width = len(CUBOID_COLUMNS)
        rows = [(each or [math.nan] * width)[:width] for each in cuboids]
        columns |= _number_columns(CUBOID_COLUMNS, rows)
    if table.area is not None and table.scores is None:
        columns |= _number_columns(["area"], table.area[:, None])
    for name, flag in FLAG_KEYS.items():
        if (flagged := table.flagged(flag)).any():
            columns[name] = flagged.astype(int).tolist()
    if table.ids is not None and len(np.unique(table.ids)) == len(table):
        columns["object_id"] = table.ids.tolist()
    return columns


def _number_columns(names: Iterable[str], rows: Any) -> Columns:
    return dict(zip(names, numbers(np.asarray(rows, float).T), strict=True))


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | dict)
