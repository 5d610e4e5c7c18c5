"""A table's columns by the role that each plays, and the images that its rows name."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data import Id, Images
from detmap.data.columns import number_distinct
from detmap.io.ids import canonical_ids, folded_name, image_name, number_ids
from detmap.io.readers.layouts import LARGEST_FRACTION
from detmap.keywords import BoxFormat
from detmap.native import Flags, FloatGrid, Floats, Indices
from detmap.parsing.sheets import Sheet
from detmap.parsing.table_columns import find_roles
from detmap.utils import InputError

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
NAMED_NUMBER = re.compile(r"""(\w{1,40})['"]\s*:\s*([^,}]+)""")  # in the text of a dict


class ColumnsByRole:
    """A sheet's columns by role."""

    def __init__(self, sheet: Sheet, source: str) -> None:
        self.sheet, self.source, self.roles = sheet, source, find_roles(sheet.names)
        self._unpacked: dict[str, Floats] = {}  # from a column of dicts
        for column in self.roles.values():
            if sheet.names.count(sheet.names[column]) > 1:
                raise InputError(f"{source} has two columns called {sheet.names[column]!r}")

    def numbers(self, role: str) -> Floats:
        return (
            self._unpacked[role] if role in self._unpacked else self.sheet.numbers(self.roles[role])
        )

    def grid(self, roles: list[str]) -> FloatGrid:
        return np.column_stack([self.numbers(role) for role in roles])

    def has(self, *roles: str) -> bool:
        return all(role in self.roles or role in self._unpacked for role in roles)

    def missing(self, what: str, examples: str) -> InputError:
        return InputError(
            f"{self.source} has no {what}. Its columns are {', '.join(self.sheet.names)[:300]}; "
            f"name {examples}."
        )

    def heading(self, role: str) -> str:
        return self.sheet.names[self.roles[role]]

    def boxes(self) -> tuple[list[str], BoxFormat, FloatGrid]:
        """The roles that make up a box, their meaning, and their numbers."""
        found = next((each for each in BOX_LAYOUTS if self.has(*each[0])), None)
        if found is None:
            raise self.missing("box", "four of them xmin, ymin, xmax, ymax, or x, y, width, height")
        layout, box_format = found
        if layout != ["bbox"]:
            return layout, box_format, self.grid(layout)
        try:
            return layout, box_format, self.sheet.boxes(self.roles["bbox"])
        except InputError:
            if self._unpacked or not self._unpack_dicts():
                raise
            return self.boxes()

    def _unpack_dicts(self) -> bool:
        """A box may be a dict, or the text of one, as in Ultralytics' `to_df` and `to_csv`."""
        cells = self.sheet.values(self.roles["bbox"])
        first = _as_dict(next(filter(None, cells), None))
        keys = {role: list(first)[position] for role, position in find_roles(list(first)).items()}
        numbers = np.full((len(keys), len(cells)), np.nan)
        for row, cell in enumerate(cells if keys else ()):
            try:
                if cell is not None:
                    box = _as_dict(cell)
                    numbers[:, row] = [float(box[key]) for key in keys.values()]
            except (KeyError, TypeError, ValueError, OverflowError):
                raise InputError(
                    f"{self.sheet.locate(row)}: {self.heading('bbox')} must hold a number for "
                    f"each of {', '.join(keys.values())}"
                ) from None
        self._unpacked = dict(zip(keys, numbers, strict=True))
        return bool(keys)

    def labels(self, role: str, needed: Flags | None = None) -> tuple[Indices, list[Any]]:
        """As `Sheet.labels`, with whole floats as integers. Cells that are needed must be full."""
        codes, values = self.sheet.labels(self.roles[role])
        if None in values:
            is_empty = np.array([value is None for value in values])[codes]
            if len(rows := np.flatnonzero(is_empty if needed is None else is_empty & needed)):
                place = self.sheet.locate(rows[0])
                raise InputError(f"{place}: {self.heading(role)} is empty. Fill it in.")
        return codes, [as_id(value) for value in values]

    def require_one_name(
        self, id_role: str, codes: Indices, name_role: str, name_codes: Indices, names: list[Any]
    ) -> None:
        """Rows are grouped by their id, so an id with two names would merge what is not one."""
        folded = number_ids([folded_name(str(name)) for name in names])[0]
        rows = np.flatnonzero(np.array([name is not None for name in names], bool)[name_codes])
        groups, first_rows = number_distinct(codes[rows].astype(np.int64))
        own, first = name_codes[rows], name_codes[rows[first_rows]][groups]
        if len(wrong := np.flatnonzero(folded[own] != folded[first])):
            id_column, column = self.heading(id_role), self.heading(name_role)
            raise InputError(
                f"{self.sheet.locate(rows[wrong[0]])}: {column} is {names[own[wrong[0]]]!r}, but "
                f"an earlier row with the same {id_column} has {names[first[wrong[0]]]!r}. "
                "Correct it, or remove one of the two columns."
            )


def _as_dict(cell: Any) -> Mapping[str, Any]:
    return cell if isinstance(cell, Mapping) else dict(NAMED_NUMBER.findall(str(cell)))


def as_id(value: Any) -> Id | None:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, int) else str(value).strip()


def first_row_of_each(codes: Indices, count: int) -> np.ndarray:
    first = np.zeros(count, np.intp)
    first_rows = number_distinct(codes.astype(np.int64)).first_rows
    first[codes[first_rows]] = first_rows
    return first


def read_images(columns: ColumnsByRole, layout: list[str]) -> tuple[Indices, Images]:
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
    first_rows = first_row_of_each(image, len(ids))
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


def _with_videos(
    columns: ColumnsByRole, codes: Indices, frames: list[Any]
) -> tuple[Indices, list[Any]]:
    """Frames that recur in several videos are different images, each in its video's folder."""
    if not columns.has("video"):
        return codes, frames
    video_codes, videos = columns.sheet.labels(columns.roles["video"])
    pairs, first_rows = number_distinct(video_codes.astype(np.int64) * len(frames) + codes)
    if len(first_rows) == len(frames):
        return codes, frames
    firsts = zip(video_codes[first_rows].tolist(), codes[first_rows].tolist(), strict=True)
    return pairs, [f"{as_id(videos[video])}/{frames[frame]}" for video, frame in firsts]


def _are_image_sizes(
    stated: FloatGrid, by_image: FloatGrid, columns: ColumnsByRole, layout: list[str]
) -> bool:
    if not np.array_equal(stated, by_image, equal_nan=True) or (stated <= LARGEST_FRACTION).any():
        return False
    if len(layout) != 4 or layout[2] == "w":
        return True
    return not np.allclose(
        columns.numbers(layout[2]) - columns.numbers(layout[0]), stated[:, 0], atol=1
    )
