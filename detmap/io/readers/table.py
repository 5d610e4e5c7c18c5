"""A row per box: CSV, TSV, Parquet, data frames, and Open Images' CSV."""

from typing import Any

import numpy as np

from detmap.data.columns import Ragged, number_distinct
from detmap.data.options import Options, Side
from detmap.data.tables import Annotations, BoxFormat, Classes, Id, Images, Origin, Table
from detmap.io.folders import label_files
from detmap.io.ids import canonical_ids, folded_name, image_name, number_ids
from detmap.io.names import number_labels
from detmap.io.readers.layouts import LARGEST_FRACTION, SWAPPED
from detmap.io.readers.outlines import extents, no_outlines, outline_shapes, rings, rotated_corners
from detmap.native import Flags, FloatGrid, Indices
from detmap.parsing.files import as_path, is_folder, suffix
from detmap.parsing.frames import ArrowSheet, FrameSheet
from detmap.parsing.parquet import ParquetSheet
from detmap.parsing.sheets import DelimitedSheet, Sheet
from detmap.parsing.table_columns import FLAG_ROLES, SPELLINGS, find_roles, plain
from detmap.utils.exceptions import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
QUADRILATERAL = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]
BOX_LAYOUTS: list[tuple[list[str], BoxFormat]] = [
    (QUADRILATERAL, "xyxy"),
    (["x0", "y0", "x1", "y1"], "xyxy"),
    (["x1", "y1", "x2", "y2"], "xyxy"),
    (["cx", "cy", "w", "h"], "cxcywh"),
    (["x1", "y1", "w", "h"], "xywh"),
    (["x0", "y0", "w", "h"], "xywh"),
    (["x", "y", "w", "h"], "xywh"),
    (["cx", "cy", "width", "height"], "cxcywh"),
    (["x1", "y1", "width", "height"], "xywh"),
    (["x0", "y0", "width", "height"], "xywh"),
    (["x", "y", "width", "height"], "xywh"),
    (["bbox"], "xywh"),
]


def read(source: Any, side: Side, options: Options) -> Annotations:
    """A row with an image and nothing else stands for an image without objects."""
    name, sheet = _open(source, side)
    columns = _Columns(sheet, name)
    layout, box_format = columns.box_layout()
    boxes = sheet.boxes(columns.roles["bbox"]) if layout == ["bbox"] else columns.grid(layout)
    image, images = _images(columns, layout)
    has_box = ~np.isnan(boxes).all(axis=1) if np.isnan(boxes).any() else None
    label, classes, rows = _classes(columns, has_box)
    normalized = _in_fractions(boxes)
    if normalized and layout[0] in ("x", "bbox") and not options.boxes(side):
        raise InputError(
            f"{name}: the layout is ambiguous. The boxes are fractions, and x and y may be a "
            f"centre or a corner. Say which with --{side}-boxes cxcywh or --{side}-boxes xywh."
        )
    outlines = _outlines(columns, layout, boxes, normalized)
    box_format = options.boxes(side) or box_format
    if outlines is not None:
        boxes, box_format = extents(outlines), "xyxy"
    shapes = outline_shapes(outlines or no_outlines(len(boxes)), options, name)
    extra = _object_columns(columns, normalized) if side == "gt" else _score_column(columns)
    table = Table(image, label, boxes, box_format, shapes=shapes, **extra)
    if rows is not None:
        table = table.take(rows)
    origin = Origin(name, "table", sheet.locate, has_ids=True)
    return Annotations(origin, images, classes, table, normalized)


def _open(source: Any, side: Side) -> tuple[str, Sheet]:
    name = "the ground truth" if side == "gt" else "the detections"
    if hasattr(source, "column_names") and hasattr(source, "schema"):
        return name, ArrowSheet(source, name)
    if hasattr(source, "columns"):
        return name, FrameSheet(source, name)
    path = as_path(source, "a table that is not a data frame")
    if is_folder(path) or suffix(path) in PARQUET_SUFFIXES:
        if not (paths := label_files(path, PARQUET_SUFFIXES).paths):
            raise InputError(f"{path} has no Parquet files. Name the table's own file.")
        return path, ParquetSheet(paths, path)
    return path, DelimitedSheet(path)


class _Columns:
    """A sheet's columns by role."""

    def __init__(self, sheet: Sheet, source: str) -> None:
        self.sheet, self.source, self.roles = sheet, source, find_roles(sheet.names)
        for column in self.roles.values():
            if sheet.names.count(sheet.names[column]) > 1:
                raise InputError(f"{source} has two columns called {sheet.names[column]!r}")

    def numbers(self, role: str) -> np.ndarray:
        return self.sheet.numbers(self.roles[role])

    def grid(self, roles: list[str]) -> FloatGrid:
        return np.column_stack([self.numbers(role) for role in roles])

    def has(self, *roles: str) -> bool:
        return all(role in self.roles for role in roles)

    def missing(self, what: str, examples: str) -> InputError:
        return InputError(
            f"{self.source} has no {what}. Its columns are {', '.join(self.sheet.names)[:300]}; "
            f"name {examples}."
        )

    def box_layout(self) -> tuple[list[str], BoxFormat]:
        for layout, box_format in BOX_LAYOUTS:
            if self.has(*layout):
                return layout, box_format
        raise self.missing("box", "four of them xmin, ymin, xmax, ymax, or x, y, width, height")

    def labels(self, role: str, needed: Flags | None = None) -> tuple[Indices, list[Any]]:
        """As `Sheet.labels`, with whole floats as integers. Cells that are needed must be full."""
        codes, values = self.sheet.labels(self.roles[role])
        if None in values:
            is_empty = np.array([value is None for value in values])[codes]
            if len(rows := np.flatnonzero(is_empty if needed is None else is_empty & needed)):
                name = self.sheet.names[self.roles[role]]
                raise InputError(f"{self.sheet.locate(rows[0])}: {name} is empty. Fill it in.")
        return codes, [_as_id(value) for value in values]

    def require_one_name(
        self, id_role: str, codes: Indices, name_role: str, name_codes: Indices, names: list[Any]
    ) -> None:
        """Rows are grouped by their id, so an id with two names would merge what is not one."""
        folded = number_ids([folded_name(str(name)) for name in names])[0]
        rows = np.flatnonzero(np.array([name is not None for name in names], bool)[name_codes])
        groups, first_rows = number_distinct(codes[rows].astype(np.int64))
        own, first = name_codes[rows], name_codes[rows[first_rows]][groups]
        if len(wrong := np.flatnonzero(folded[own] != folded[first])):
            id_column, column = (
                self.sheet.names[self.roles[role]] for role in (id_role, name_role)
            )
            raise InputError(
                f"{self.sheet.locate(rows[wrong[0]])}: {column} is {names[own[wrong[0]]]!r}, but "
                f"an earlier row with the same {id_column} has {names[first[wrong[0]]]!r}. "
                "Correct it, or remove one of the two columns."
            )


def _as_id(value: Any) -> Id | None:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, int) else str(value).strip()


def _first_rows(codes: Indices, count: int) -> np.ndarray:
    first = np.zeros(count, np.intp)
    first_rows = number_distinct(codes.astype(np.int64)).first_rows
    first[codes[first_rows]] = first_rows
    return first


def _images(columns: _Columns, layout: list[str]) -> tuple[Indices, Images]:
    if not (roles := [role for role in ("image_id", "file") if columns.has(role)]):
        raise columns.missing("column for the image", "one image, image_id or filename")
    codes, values = _with_videos(columns, *columns.labels(roles[0]))
    stems = [image_name(each) if isinstance(each, str) else each for each in values]
    canonical = canonical_ids(stems)
    has_files = stems != values
    are_numbers = not has_files and all(isinstance(each, int) for each in canonical)
    # Two files that differ only in their extension stay apart, for the join to judge.
    is_distinct = len(set(stems)) == len(stems)
    image_of, ids = number_ids(canonical if are_numbers else stems if is_distinct else values)
    image = image_of[codes]
    first_rows = _first_rows(image, len(ids))
    names = [str(values[code]) for code in codes[first_rows].tolist()] if has_files else None
    if len(roles) == 2:
        file_codes, files = _with_videos(columns, *columns.labels("file"))
        columns.require_one_name("image_id", image, "file", file_codes, files)
        names = [str(files[code]) for code in file_codes[first_rows].tolist()]
    for size in (["image_width", "image_height"], ["width", "height"]):
        if columns.has(*size) and size[0] not in layout:
            stated = columns.grid(size)
            sizes = stated[first_rows]
            # Beside corners, "width" is the image's if it never varies there, else the box's.
            if size[0] == "image_width" or _are_image_sizes(stated, sizes[image], columns, layout):
                return image, Images(ids, names, np.where(sizes > 0, sizes, np.nan))
    return image, Images(ids, names)


def _with_videos(columns: _Columns, codes: Indices, frames: list[Any]) -> tuple[Indices, list[Any]]:
    """Frames that recur in several videos are different images, each in its video's folder."""
    if not columns.has("video"):
        return codes, frames
    video_codes, videos = columns.sheet.labels(columns.roles["video"])
    pairs, first_rows = number_distinct(video_codes.astype(np.int64) * len(frames) + codes)
    if len(first_rows) == len(frames):
        return codes, frames
    firsts = zip(video_codes[first_rows].tolist(), codes[first_rows].tolist(), strict=True)
    return pairs, [f"{_as_id(videos[video])}/{frames[frame]}" for video, frame in firsts]


def _are_image_sizes(
    stated: FloatGrid, by_image: FloatGrid, columns: _Columns, layout: list[str]
) -> bool:
    if not np.array_equal(stated, by_image, equal_nan=True) or (stated <= LARGEST_FRACTION).any():
        return False
    if len(layout) != 4 or layout[2] == "w":
        return True
    return not np.allclose(
        columns.numbers(layout[2]) - columns.numbers(layout[0]), stated[:, 0], atol=1
    )


def _classes(
    columns: _Columns, has_box: Flags | None
) -> tuple[Indices, Classes, np.ndarray | None]:
    """Each row's class, the classes, and the rows that are objects if some are not."""
    found = [columns.labels(role, has_box) for role in ("class_id", "class") if columns.has(role)]
    if not found:
        raise columns.missing("column for the class", "one label, class or category_id")
    # Ultralytics and YOLOv5 put the index under "class", and its name under "name".
    headings = [*map(plain, columns.sheet.names)]
    codes, values = found[0]
    if len(found) == 2:
        columns.require_one_name("class_id", codes, "class", *found[1])
    elif {"class", "name"} <= set(headings):
        are_indices = all(isinstance(each, int | None) for each in canonical_ids(values))
        found += [columns.sheet.labels(headings.index("name"))] if are_indices else []
    is_present = np.array([value is not None for value in values], bool)
    rows = None if is_present.all() else np.flatnonzero(is_present[codes])
    present = [value for value in values if value is not None]
    numbers, classes = number_labels(np.arange(len(present), dtype=np.int32), present)
    label_of = np.zeros(len(values), np.int32)
    label_of[is_present] = numbers
    if len(found) == 2:
        name_codes, names = found[1]
        examples = name_codes[_first_rows(codes, len(values))[is_present]].tolist()
        name_of = dict(zip(numbers.tolist(), examples, strict=True))
        classes = classes._replace(names=[str(names[name_of[each]]) for each in sorted(name_of)])
    return label_of[codes], classes, rows


def _in_fractions(boxes: FloatGrid) -> bool:
    """Whole numbers, however small, are pixels."""
    if not len(boxes) or (boxes > LARGEST_FRACTION).any():
        return False
    return bool((boxes > np.floor(boxes)).any())


def _outlines(
    columns: _Columns, layout: list[str], boxes: FloatGrid, normalized: bool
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


def _object_columns(columns: _Columns, normalized: bool) -> dict[str, Any]:
    flags = [
        (columns.numbers(role) > 0) * np.uint8(flag)  # Open Images writes -1 for "unknown"
        for role, flag in FLAG_ROLES.items()
        if columns.has(role)
    ]
    has_area = columns.has("area") and not normalized
    return {
        "flags": np.bitwise_or.reduce(flags) if flags else None,
        "area": columns.numbers("area") if has_area else None,
    }


def _score_column(columns: _Columns) -> dict[str, Any]:
    if not columns.has("score"):
        names = " or ".join(SPELLINGS["score"][:2])
        raise InputError(f"{columns.missing('column of scores', f'one {names}')} {SWAPPED}")
    scores = columns.numbers("score")
    if columns.has("group_of") and len(scores) and (scores == 1).all():
        raise InputError(f"{columns.source} looks like Open Images ground truth. {SWAPPED}")
    return {"scores": scores}
