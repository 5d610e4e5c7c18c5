"""Records that another reader takes: COCO, the dicts of `evaluate`, and a table's flat rows."""

import re
from collections.abc import Mapping
from typing import Any

from detmap.data import Annotations
from detmap.formats import arrays, coco
from detmap.formats.fields import in_fractions
from detmap.formats.records.descriptions import (
    BoxContext,
    has_box_name,
    named_boxes,
)
from detmap.formats.records.files import (
    RecordFile,
    Records,
)
from detmap.formats.table import read_sheet
from detmap.geometry import geometry
from detmap.options import Options, Side
from detmap.parsing.frames import FrameSheet, objects
from detmap.parsing.json_records import MAX_KEYS, KeyTree
from detmap.parsing.table_columns import find_roles, is_header
from detmap.utils import InputError, UndescribedError

COCO_KEYS = {"annotations", "categories", "info", "licenses"}
EMPTY_TABLE = ["label", "score", "x1", "y1", "x2", "y2"]
IMAGE_WORD = re.compile(r"(?i)im|pic|photo|file|frame|page|scene|sample")


def read_plain(
    source: Any, records: Records, root: KeyTree, side: Side, options: Options
) -> Annotations | None:
    """Read COCO, the dicts that `evaluate` takes, and flat rows. Give None for other records."""
    every = records.every_record()
    first = every[0] if every else {}
    if not isinstance(first, Mapping) or records.faults is not None:
        return None
    boxes = named_boxes(root)
    context = BoxContext(root, boxes[0]) if boxes else None
    is_flat = context is None or context.depth == 0
    if records.is_one_file and (not every or _is_coco(root, first, is_flat)):
        return coco.read(source, side, options)
    if records.is_one_file and _are_arrays(records.files[0], first, context, options):
        found = arrays.read(every, side, options, records.source)
        return found._replace(normalized=in_fractions(found.table.boxes))
    has_other_image = context and context.pictures() and not context.named("image")
    has_masks = context and context.named("mask") and not geometry(options.protocol.iou_type).is_box
    is_table_row = is_header([*first]) and is_flat and not has_masks
    if not every or (is_table_row and not (has_other_image and records.needs_image)):
        return _read_rows(records, side, options)
    return None


def is_coco_dataset(root: KeyTree) -> bool:
    return bool(root.at("images") and root.at("annotations.image_id") and root.at("categories"))


def _is_coco(root: KeyTree, record: Mapping[str, Any], is_flat: bool) -> bool:
    """Tell whether a record is a COCO dataset or result, perhaps with a key missing.

    COCO's reader will name that.
    """
    if "annotations" in record:
        return record.keys() <= COCO_KEYS or bool(
            root.at("images") or root.at("annotations.image_id")
        )
    roles = find_roles([*record])
    is_other_table = "bbox" not in record or ("class" in roles and "category_id" not in record)
    has_ids = "image_id" in record or "category_id" in record
    is_listed = (
        any(tree.is_empty_list for tree in root.walk() if has_box_name(tree)) or "labels" in record
    )
    return has_ids and is_flat and not is_listed and not (is_header([*record]) and is_other_table)


def _are_arrays(
    file: RecordFile, first: Mapping[str, Any], context: BoxContext | None, options: Options
) -> bool:
    """Tell whether a file is a saved list of the dicts that `evaluate` takes."""
    others = context.named("image") + context.identifiers() if context else []
    if context and context.box[0].row_length == 5 and geometry(options.protocol.iou_type).is_box:
        return False  # each box has its score
    has_keys = isinstance(first.get("labels"), list) and not arrays.SHAPE_KEYS.isdisjoint(first)
    is_list = file.is_list or file.is_lines or "image_id" in first
    is_named_otherwise = any(tree.path != ("image_id",) for tree in others)
    return has_keys and is_list and not is_named_otherwise


def _read_rows(records: Records, side: Side, options: Options) -> Annotations:
    """Read flat records, such as supervision's JSONSink and pandas write, as a table."""
    files, source = records.files, records.source
    first: Any = next((file.records[0] for file in files if file.records), {})
    is_per_image = {"image_id", "file"}.isdisjoint(find_roles(list(first)))
    if is_per_image and records.is_one_file and _may_name_images(files[0].records):
        raise UndescribedError(f"{source} has no usual key for the image.")
    rows, places = [], []
    for file in files:
        for position, record in enumerate(file.records or [{}] * is_per_image):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"{file.place(position)}: expected a JSON object, got {record!r:.40}"
                )
            rows.append(record)
            places.append((file, position))
    keys = [*dict.fromkeys(key for row in rows for key in row)] or EMPTY_TABLE
    if len(keys) > MAX_KEYS:
        raise InputError(f"{source}: the records have more than {MAX_KEYS} keys, the limit")
    columns = {key: objects([_cell(row.get(key)) for row in rows]) for key in keys}
    roles, file_names = find_roles(keys), objects([file.image for file, _ in places])
    if (image := roles.get("image_id", roles.get("file"))) is None:
        columns["file"] = file_names
    elif "frame" in keys[image].lower() and "video" not in roles and len(files) > 1:
        columns["video"] = file_names
    locate_row = [file.place(position) for file, position in places].__getitem__
    annotations = read_sheet(FrameSheet(columns, source, locate_row), source, side, options, "json")
    return annotations._replace(notes=records.notes + annotations.notes)


def _may_name_images(rows: list[Any]) -> bool:
    """Tell whether the rows of a lone file have a key that sounds like an image's, and varies."""
    first, last = rows[0], rows[-1]
    known = set(find_roles([*first]).values())
    keys = (key for at, key in enumerate(first) if at not in known and IMAGE_WORD.match(key))
    return isinstance(last, Mapping) and any(first[key] != last.get(key) for key in keys)


def _cell(value: Any) -> Any:
    return None if isinstance(value, str) and not value else value
