"""A row per box: CSV, TSV, Parquet, data frames, and Open Images' CSV."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import CORNER_ORDERS, Annotations, Id, Origin, Table, in_box_format
from detmap.data.columns import Column, Ragged
from detmap.formats import PARQUET, SWAPPED, is_data_frame, warn_of_scores
from detmap.formats.attributes import OF_IMAGE, OF_OBJECT
from detmap.formats.fields import (
    QUADRILATERAL,
    box_layout,
    centre_or_corner,
    in_fractions,
    stated_fields,
)
from detmap.formats.folders import label_files, walk
from detmap.formats.outlines import extents, no_outlines, outline_shapes, rings, rotated_corners
from detmap.formats.table.columns import (
    BOX_LAYOUTS,
    ColumnsByRole,
    cuboid_columns,
    first_row_of_each,
    is_constant_within,
    read_classes,
    read_images,
    refuse_3d_boxes,
    unread_class_notes,
)
from detmap.formats.table.kaggle import unpack_predictions
from detmap.formats.table.wkt import holds_wkt, read_wkt
from detmap.geometry import geometry
from detmap.geometry.base import CUBOID
from detmap.keywords import BoxFormat, BoxLayout
from detmap.native import FloatGrid, Indices, Ints
from detmap.options import SIDE_NAMES, Options, Side
from detmap.parsing import as_path, is_folder, read_head, suffix
from detmap.parsing.frames import ArrowSheet, FrameSheet, ParquetSheet, objects
from detmap.parsing.sheets import BOX_HEADER, Attributes, DelimitedSheet, Sheet, TableFinder
from detmap.parsing.table_columns import FLAG_ROLES, SPELLINGS, find_roles, plain
from detmap.utils import InputError, NoScoresError, UndescribedError

PARQUET_MAGIC = b"PAR1"
SCORED_ROLES = ("image_id", "file", "class_id", "class", "bbox", "image_width", "image_height")
ROBOFLOW_COLUMNS = {"detection_id", "prediction_type"}  # beside which x and y are the centre
# The role of each field that a caller can state, and those of a box's columns, by their number.
STATED_ROLES = {"image": "file", "width": "image_width", "height": "image_height"}
STATED_ROLES |= {
    name: name for name in ("class", "class_id", "score", "crowd", "difficult", "video")
}
STATED_BOXES = {
    0: [],
    1: ["bbox"],
    4: QUADRILATERAL[:4],
    5: ["cx", "cy", "w", "h", "angle"],
    8: QUADRILATERAL,
}


def read(source: Any, side: Side, options: Options) -> Annotations:
    name, sheet = open_sheet(source, SIDE_NAMES[side])
    if "predictions" in find_roles(sheet.names):
        return read_sheet(unpack_predictions(sheet, name, side, options), name, side, options)
    return read_sheet(sheet, name, side, options)


def read_columns(
    source: Any, side: Side, options: Options, finder: TableFinder
) -> Annotations | None:
    """Read a table whose stated fields are whole columns, with a row per box and its image.

    Gives None for any other, such as one with lists in its cells, or a folder with one per image.
    """
    fields = stated_fields(options, side)
    is_many = not is_data_frame(source) and is_folder(source) and not _is_parquet(os.fspath(source))
    if is_many or fields.keys() - {*STATED_ROLES, "box"}:
        return None
    wanted = [path for paths in fields.values() for path in paths]
    try:
        name, sheet = open_sheet(source, SIDE_NAMES[side], finder, wanted)
    except InputError:  # lines may differ in length, where names have spaces
        return None
    column_of = {
        key: at for spell in (plain, str) for at, key in enumerate(map(spell, sheet.names))
    }
    found_at: dict[str, Any] = {
        path: column_of.get(path, column_of.get(plain(path) or path)) for path in wanted
    }
    if None in found_at.values():
        return None
    roles = [STATED_ROLES[field] for field in fields if field != "box"]
    columns = [found_at[fields[field][0]] for field in fields if field != "box"]
    box = [found_at[path] for path in fields.get("box", ())]
    if len(box) == 1 and holds_wkt(sheet, box[0]):
        roles.append("wkt")
    else:
        roles += STATED_BOXES[len(box)]
    found = ColumnsByRole(sheet, name, dict(zip(roles, columns + box, strict=True)))
    try:
        if not found.has("wkt"):
            found.boxes()
    except InputError:
        return None
    has_image = found.has("file") or found.has("image_id")
    if not has_image or (side == "dt" and not found.has("score") and not options.is_tracking):
        return None
    return _read_roles(found, side, options, "table")


class _RowShapes(NamedTuple):
    """What the rows say of their objects' places."""

    layout: list[str]  # the roles that these columns would otherwise have
    columns: list[int]
    numbers: FloatGrid  # as written
    boxes: FloatGrid
    box_format: BoxFormat
    shapes: Mapping[str, Column]
    normalized: bool = False
    in_pixels: bool = True  # False on a map


def read_sheet(
    sheet: Sheet, source: str, side: Side, options: Options, format_name: str = "table"
) -> Annotations:
    """Read a table. A row with an image and nothing else stands for an image without objects."""
    return _read_roles(ColumnsByRole(sheet, source), side, options, format_name)


def _read_roles(
    columns: ColumnsByRole, side: Side, options: Options, format_name: str
) -> Annotations:
    sheet, source = columns.sheet, columns.source
    if geometry(options.protocol.iou_type).is_ground_plan:
        found = _cuboids(columns)
    elif _has_only_polygons(columns, options):
        found = _polygons(columns, options)
    else:
        found = _boxes(columns, side, options)
    image, images = read_images(columns, found.layout, options.is_tracking)
    label, classes, class_numbers, is_object, notes = read_classes(columns, image, found.numbers)
    extra = (
        _object_columns(columns, found.normalized)
        if side == "gt"
        else _score_column(columns, len(image), options)
    )
    table = Table(image, label, found.boxes, found.box_format, shapes=found.shapes, **extra)
    if is_object is not None:
        table = table.take(np.flatnonzero(is_object))
    origin = Origin(
        source,
        format_name,
        sheet.locate,
        class_numbers=class_numbers,
        has_ids=True,
        in_pixels=found.in_pixels,
    )
    if others := _other_columns(columns, found.columns, side):
        attributes = sheet.later(others)
        origin = origin._replace(attributes=functools.partial(_object_attributes, attributes))
        of_images = functools.partial(_image_attributes, attributes, image, images.ids)
        images = images._replace(attributes=of_images)
    unknown = [column for column in others if column not in columns.roles.values()]
    if unknown and not (columns.has("class") or columns.has("class_id") or options.class_agnostic):
        rows = table.positions()
        values = {
            name: objects(each)[rows].tolist() for name, each in sheet.later(unknown)().items()
        }
        notes += unread_class_notes(source, side, table.image, values)
    if side == "gt" and columns.has("score"):
        with contextlib.suppress(InputError):  # an annotator's "high" or "low" is no score
            notes += warn_of_scores(columns.numbers("score")[table.positions()], source)
    return Annotations(origin, images, classes, table, found.normalized, notes=notes)


def _boxes(columns: ColumnsByRole, side: Side, options: Options) -> _RowShapes:
    layout, usual, numbers = columns.boxes()
    if layout[0] in ("x", "cx"):
        refuse_3d_boxes(columns.sheet, columns.source)
    units = options.units(side)
    normalized = in_fractions(numbers) if units is None else units == "fractions"
    outlines = _outlines(columns, layout, numbers, normalized)
    if outlines is None:
        stated = options.boxes(side) or _layout(columns, layout, usual, numbers, side, options)
        if CORNER_ORDERS.get(stated) == _order_in_file(columns, layout, side, options):
            stated = "xyxy"  # the columns' names say the same, and have been followed already
        boxes, box_format = in_box_format(numbers, stated)
    else:
        boxes, box_format = extents(outlines), "xyxy"
    return _RowShapes(
        layout=layout,
        columns=[columns.roles[role] for role in layout if role in columns.roles],
        numbers=numbers,
        boxes=boxes,
        box_format=box_format,
        shapes=outline_shapes(outlines or no_outlines(len(numbers)), options, columns.source),
        normalized=normalized,
    )


def _order_in_file(
    columns: ColumnsByRole, roles: list[str], side: Side, options: Options
) -> list[int]:
    """Give the order in which the columns of a box stand, if they were found by their names."""
    if "box" in stated_fields(options, side):
        return []
    return np.argsort([columns.roles.get(role, 0) for role in roles], kind="stable").tolist()


def _layout(
    columns: ColumnsByRole,
    roles: list[str],
    usual: BoxFormat,
    numbers: FloatGrid,
    side: Side,
    options: Options,
) -> BoxLayout:
    """Tell what a box's numbers are, from the names of their columns where those say."""
    stated = stated_fields(options, side).get("box")
    if stated and columns.roles.keys() >= set(roles):
        return box_layout(numbers, stated, columns.source, side, options)
    if roles[0] == "x" and not ROBOFLOW_COLUMNS.isdisjoint(columns.sheet.names):
        return "cxcywh"
    if roles[0] in ("x", "bbox") and in_fractions(numbers):
        raise centre_or_corner(columns.source, side)
    return usual


def _has_only_polygons(columns: ColumnsByRole, options: Options) -> bool:
    """Tell whether to score a column of WKT. Boxes beside it serve where boxes are scored."""
    if not columns.has("wkt"):
        return False
    if any(columns.has(*roles) for roles, _ in BOX_LAYOUTS):
        is_box = geometry(options.protocol.iou_type).is_box
        return not is_box and holds_wkt(columns.sheet, columns.roles["wkt"])
    return True


def _polygons(columns: ColumnsByRole, options: Options) -> _RowShapes:
    column = columns.roles["wkt"]
    boxes, shapes = read_wkt(columns.sheet, column, columns.source, options)
    # A building is a small part of a degree wide, and many pixels.
    in_pixels = not (boxes[:, 2] - boxes[:, 0] < 1).all() or not len(boxes)
    return _RowShapes(["wkt"], [column], boxes, boxes, "xyxy", shapes, in_pixels=in_pixels)


def _cuboids(columns: ColumnsByRole) -> _RowShapes:
    used, cuboids = cuboid_columns(columns.sheet, columns.source)
    boxes = np.full((len(cuboids), 4), np.nan)  # the geometry fills these in
    return _RowShapes(["width"], list(used), cuboids, boxes, "xyxy", {CUBOID: cuboids})


def _is_parquet(path: str) -> bool:
    if is_folder(path):
        return any(suffix(name) in PARQUET for name in walk(path))
    return suffix(path) in PARQUET or read_head(path, 4) == PARQUET_MAGIC


def open_sheet(
    source: Any, name: str, finder: TableFinder = BOX_HEADER, wanted: Sequence[str] = ()
) -> tuple[str, Sheet]:
    """Give a table's path, or else `name`, and its columns.

    `wanted` are needed, whatever their names suggest.
    """
    if hasattr(source, "column_names") and hasattr(source, "schema"):
        return name, ArrowSheet(source, name)
    if is_data_frame(source):
        is_lazy = type(source).__name__ == "LazyFrame"
        return name, FrameSheet(source.collect() if is_lazy else source, name)
    path = as_path(source, "a table that is not a data frame")
    if is_folder(path) or _is_parquet(path):
        if not (paths := label_files(path, PARQUET).paths):
            raise InputError(f"{path} has no Parquet files. Name the table's own file.")
        return path, ParquetSheet(paths, path, wanted)
    return path, DelimitedSheet(path, finder)


def _other_columns(columns: ColumnsByRole, of_shapes: list[int], side: Side) -> list[int]:
    """Give the columns that become attributes. One without a name is pandas' index."""
    roles = (*SCORED_ROLES, "score") if side == "dt" else SCORED_ROLES
    used = {*of_shapes, *map(columns.roles.get, roles)}
    return [
        column
        for column, name in enumerate(columns.sheet.names)
        if column not in used and plain(name) not in ("", "unnamed0", "indexlevel0")
    ]


def _object_attributes(attributes: Attributes) -> dict[str, list[Any]]:
    columns = attributes().items()
    return {name.removeprefix(OF_OBJECT): each for name, each in columns if OF_IMAGE not in name}


def _image_attributes(
    attributes: Attributes, image: Indices, ids: list[Id]
) -> dict[Id, dict[str, Any]]:
    """Give the columns that have one value in each image."""
    first_rows = first_row_of_each(image, len(ids)).tolist()
    constant = {
        name.removeprefix(OF_IMAGE): values
        for name, values in attributes().items()
        if not name.startswith(OF_OBJECT) and is_constant_within(image, objects(values))
    }
    return {
        each: {name: values[row] for name, values in constant.items()}
        for each, row in zip(ids, first_rows, strict=True)
    }


def _outlines(
    columns: ColumnsByRole, layout: list[str], boxes: FloatGrid, normalized: bool
) -> Ragged | None:
    if layout == QUADRILATERAL:
        return rings(boxes.reshape(-1, 4, 2))
    if not columns.has("angle") or not (angles := np.nan_to_num(columns.numbers("angle"))).any():
        return None
    if layout[0] != "cx" or normalized or np.abs(angles).max() > 2 * np.pi + 1e-3:
        raise InputError(
            f"{columns.source}: a rotated box needs the columns cx, cy, w and h in pixels, and "
            "its angle in radians. If the column is something else, rename it."
        )
    return rings(rotated_corners(np.column_stack([boxes, angles])))


def _object_columns(columns: ColumnsByRole, normalized: bool) -> dict[str, Any]:
    flags = [
        (columns.numbers(role) > 0) * np.uint8(flag)  # Open Images writes -1 for "unknown"
        for role, flag in FLAG_ROLES.items()
        if columns.has(role)
    ]
    has_area = columns.has("area") and not normalized
    return {
        "flags": np.bitwise_or.reduce(flags) if flags else None,
        "area": columns.numbers("area") if has_area else None,
        "ids": _object_ids(columns) if columns.has("object_id") else None,
    }


def _object_ids(columns: ColumnsByRole) -> Ints | None:
    """Give the objects' ids, if each row has a whole number of its own, as tracks do not."""
    try:
        ids = columns.numbers("object_id")
    except InputError:
        return None
    are_whole = (np.abs(ids) < 2**53).all() and (ids == np.round(ids)).all()
    return ids.astype(np.int64) if are_whole and len(np.unique(ids)) == len(ids) else None


class _NoScoreColumnError(UndescribedError, NoScoresError):
    """The table has no scores, or has them under a name of its own."""


def _score_column(columns: ColumnsByRole, rows: int, options: Options) -> dict[str, Any]:
    if options.is_tracking and not columns.has("score"):
        return {"scores": np.full(rows, np.nan)}
    if not columns.has("score"):
        names = " or ".join(SPELLINGS["score"][:2])
        raise _NoScoreColumnError(
            f"{columns.missing('column of scores', f'one {names}')} {SWAPPED}"
        )
    scores = columns.numbers("score")
    if columns.has("group_of") and len(scores) and (scores == 1).all():
        raise NoScoresError(f"{columns.source} looks like Open Images ground truth. {SWAPPED}")
    return {"scores": scores}
