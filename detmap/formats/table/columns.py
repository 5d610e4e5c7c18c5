"""A table's columns by the role that each plays, and the images that its rows name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Classes, ClassNumbers, Id, Images
from detmap.data.columns import number_distinct
from detmap.data.ids import canonical_ids, folded_name, image_name, number_ids
from detmap.formats import NO_CLASS
from detmap.formats.fields import LARGEST_FRACTION, NAMED_BOXES
from detmap.formats.names import normalized_name, number_labels
from detmap.keywords import BoxFormat
from detmap.native import Flags, FloatGrid, Floats, Indices
from detmap.options import Side
from detmap.parsing.sheets import Sheet
from detmap.parsing.table_columns import find_roles, plain
from detmap.run import option
from detmap.utils import InputError, InputWarning, UndescribedError

# ---- Roles ---------------------------------------------------------------------------------------

BOX_LAYOUTS: list[tuple[list[str], BoxFormat]] = [*NAMED_BOXES, (["bbox"], "xywh")]
# The roles whose columns a stated one replaces.
RIVAL_ROLES = (
    {"image_id", "file"},
    {"class", "class_id"},
    {"angle", "wkt", *(role for roles, _ in BOX_LAYOUTS for role in roles)},
)
NAMED_NUMBER = re.compile(r"""(\w{1,40})['"]\s*:\s*([^,}]+)""")  # in the text of a dict


class ColumnsByRole:
    """A sheet's columns by role."""

    def __init__(self, sheet: Sheet, source: str, stated: Mapping[str, int] = {}) -> None:
        """Find the roles by the columns' names, apart from those that are `stated`."""
        replaced = set().union(*(roles for roles in RIVAL_ROLES if not roles.isdisjoint(stated)))
        usual = find_roles(sheet.names).items()
        roles = {
            role: at for role, at in usual if role not in replaced and at not in stated.values()
        }
        self.sheet, self.source, self.roles = sheet, source, roles | dict(stated)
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
        return UndescribedError(
            f"{self.source} has no {what}. Its columns are {', '.join(self.sheet.names)[:300]}; "
            f"name {examples}."
        )

    def heading(self, role: str) -> str:
        return self.sheet.names[self.roles[role]]

    def boxes(self) -> tuple[list[str], BoxFormat, FloatGrid]:
        """Give the roles that make up a box, their meaning, and their numbers."""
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
        """Unpack boxes that are dicts or their text, as in Ultralytics' `to_df` and `to_csv`."""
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
        """Give `Sheet.labels`, with whole floats as integers.

        Cells that are needed must be full.
        """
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
        """Refuse an id with two names.

        Rows are grouped by id, which would merge what is not one.
        """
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


def read_images(
    columns: ColumnsByRole, layout: list[str], is_tracking: bool
) -> tuple[Indices, Images]:
    if not (roles := [role for role in ("image_id", "file") if columns.has(role)]):
        raise columns.missing("column for the image", "one image, image_id or filename")
    are_frames = is_tracking and "frame" in plain(columns.sheet.names[columns.roles[roles[0]]])
    codes, values = _with_videos(columns, *columns.labels(roles[0]), are_frames)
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
    columns: ColumnsByRole, codes: Indices, frames: list[Any], always: bool = False
) -> tuple[Indices, list[Any]]:
    """Tell apart frames that recur in several videos, by putting each in its video's folder."""
    if not columns.has("video"):
        return codes, frames
    video_codes, videos = columns.sheet.labels(columns.roles["video"])
    pairs, first_rows = number_distinct(video_codes.astype(np.int64) * len(frames) + codes)
    if len(first_rows) == len(frames) and not always:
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


# ---- Classes -------------------------------------------------------------------------------------
#
# A table's classes, and the rows that stand for an image without objects.

# What people call the class of a row that only says that its image is empty.
PLACEHOLDER_NAME = re.compile(
    r"no(finding|object|detection|defect)s?|nobox|background|negative|normal|empty|none|null|nan?"
)
UNIT_BOX = (0, 0, 1, 1)  # Kaggle's stand-in for no box
MOST_CLASS_NUMBERS = 100


class RowClasses(NamedTuple):
    label: Indices
    classes: Classes
    numbers: ClassNumbers
    is_object: Flags | None = None  # None if every row is
    notes: tuple[InputWarning, ...] = ()


def read_classes(columns: ColumnsByRole, image: Indices, boxes: FloatGrid) -> RowClasses:
    has_box = _has_box(boxes)
    roles = [role for role in ("class_id", "class") if columns.has(role)]
    if not roles:
        is_object, notes = _objects(columns, image, boxes, has_box, np.zeros_like(image), [None])
        return RowClasses(
            np.zeros_like(image), Classes([NO_CLASS], [NO_CLASS]), "name", is_object, notes
        )
    found = [columns.labels(role, has_box) for role in roles]
    codes, values = found[0]
    headings = [*map(plain, columns.sheet.names)]
    if len(found) == 2:
        columns.require_one_name("class_id", codes, "class", *found[1])
    elif {"class", "name"} <= set(headings):
        # Ultralytics and YOLOv5 put the index under "class", and its name under "name".
        are_indices = all(isinstance(each, int | None) for each in canonical_ids(values))
        found += [columns.sheet.labels(headings.index("name"))] if are_indices else []
    names = values
    if len(found) == 2:
        name_codes, distinct = found[1]
        names = [distinct[code] for code in name_codes[first_row_of_each(codes, len(values))]]
    is_object, notes = _objects(columns, image, boxes, has_box, codes, names)
    is_used = np.bincount(codes if is_object is None else codes[is_object], minlength=len(values))
    used = np.flatnonzero(is_used).tolist()
    numbers, classes = number_labels(
        np.arange(len(used), dtype=np.int32), [values[each] for each in used]
    )
    label_of = np.zeros(len(values), np.int32)
    label_of[used] = numbers
    if len(found) == 2:
        name_of = dict(zip(numbers.tolist(), used, strict=True))
        classes = classes._replace(
            names=[normalized_name(str(names[name_of[each]])) for each in sorted(name_of)]
        )
    kind: ClassNumbers = "number" if roles[0] == "class_id" or len(found) == 2 else "any"
    if kind == "any" and plain(columns.heading("class")).endswith("name"):
        kind = "name"
    return RowClasses(label_of[codes], classes, kind, is_object, notes)


def _has_box(boxes: FloatGrid) -> Flags | None:
    """Flag the rows that have a box, or give None if all do.

    Empty cells, four zeros and four times -1 all mean no box.
    """
    corner = boxes[:, -2]
    if not (np.isnan(corner) | (corner <= 0)).any():
        return None
    return ~(np.isnan(boxes).all(axis=1) | (boxes == 0).all(axis=1) | (boxes == -1).all(axis=1))


def _objects(
    columns: ColumnsByRole,
    image: Indices,
    boxes: FloatGrid,
    has_box: Flags | None,
    codes: Indices,
    names: list[Any],
) -> tuple[Flags | None, tuple[InputWarning, ...]]:
    """Flag the rows that are objects.

    Any other row without a box is left for later stages to judge.
    """
    if has_box is None and not (boxes[:, -1] == 1).any():
        return None, ()
    is_blank = np.zeros(len(boxes), bool) if has_box is None else ~has_box
    is_unnamed = np.array([name is None for name in names], bool)[codes]
    says_empty = np.array([bool(PLACEHOLDER_NAME.fullmatch(plain(each))) for each in names], bool)
    says_empty = says_empty[codes] & ~is_unnamed
    # In fractions the unit box is the whole image, which may be a real box.
    is_unit = (boxes[:, :4] == UNIT_BOX).all(axis=1) & (says_empty | (boxes > 2).any())
    is_real = ~is_blank & ~is_unit
    class_has_no_box = (np.bincount(codes, is_real, len(names)) == 0)[codes]
    image_has_no_box = (np.bincount(image, is_real) == 0)[image]
    has_numbers = ~np.isnan(boxes[:, 0])
    is_certain = (is_blank & is_unnamed) | (says_empty & (is_blank | class_has_no_box))
    is_likely = class_has_no_box & (image_has_no_box | has_numbers)
    is_likely |= is_blank & has_numbers & image_has_no_box  # zeros, under a real class
    is_likely &= ~is_certain
    notes: tuple[InputWarning, ...] = ()
    if is_likely.any():
        first = int(is_likely.argmax())
        message = (
            f"{columns.sheet.locate(first)}: class {names[codes[first]]!r:.60} has no real box "
            f"({np.count_nonzero(is_likely):,} such rows), so the row was read as a placeholder "
            "and not as an object. To say so, leave the class and the box empty."
        )
        notes = (InputWarning("placeholder-rows", message),)
    is_object = ~(is_certain | is_likely)
    return (None if is_object.all() else is_object), notes


def unread_class_notes(
    source: str, side: Side, image: Indices, others: Mapping[str, Sequence[Any]]
) -> tuple[InputWarning, ...]:
    """Warn if a table has no class column, but another column looks like one."""
    has_several_rows = len(image) > len(np.unique(image))
    for name, values in others.items():
        if not all(isinstance(value, str | int) for value in values):
            continue
        codes, distinct = number_ids([str(value) for value in values])
        is_of_image = has_several_rows and is_constant_within(image, codes)
        repeats = 1 < len(distinct) <= min(len(values) / 2, MOST_CLASS_NUMBERS)
        # Such as SpaceNet's BuildingId, which numbers the objects of each image.
        is_once_per_image = len(np.unique(np.column_stack([image, codes]), axis=0)) == len(image)
        counts_objects = has_several_rows and is_once_per_image and name.lower().endswith("id")
        if repeats and not is_of_image and not counts_objects and "track" not in name.lower():
            message = (
                f"{source} has no column for the class, so all its boxes are of one class. If "
                f"{name!r:.60}, with values such as {distinct[0]!r:.40}, is the class, give "
                f"{option(f'{side}_fields', f'class={name:.60}')}."
            )
            return (InputWarning("one-class-assumed", message),)
    return ()


def is_constant_within(image: Indices, values: np.ndarray) -> bool:
    first_rows = first_row_of_each(image, int(image.max(initial=-1)) + 1)
    return bool((values == values[first_rows[image]]).all())


# ---- 3D boxes ------------------------------------------------------------------------------------

# In the order of the geometry's seven numbers. Each has its other names, best first.
CUBOID_SPELLINGS = (
    "cx centerx centrex xcenter xcentre x",
    "cy centery centrey ycenter ycentre y",
    "cz centerz centrez zcenter zcentre z",
    "length dx sizex l",
    "width dy sizey w",
    "height dz sizez h",
    "yaw heading rz rotz rotationz angle theta",
)


def find_columns(columns: list[str]) -> list[int] | None:
    headings = [plain(name) for name in columns]
    found = [[name for name in names.split() if name in headings] for names in CUBOID_SPELLINGS]
    return [headings.index(names[0]) for names in found] if all(found) else None


def cuboid_columns(sheet: Sheet, source: str) -> tuple[list[int], FloatGrid]:
    """Give the positions of the seven columns, and their numbers."""
    if (columns := find_columns(sheet.names)) is None:
        raise InputError(
            f"{source} has no 3D box. Its columns are {', '.join(sheet.names)[:300]}; name "
            "seven of them x, y, z, length, width, height and yaw."
        )
    return columns, np.column_stack([sheet.numbers(column) for column in columns])


def refuse_3d_boxes(sheet: Sheet, source: str) -> None:
    """Refuse a table of 3D boxes, whose x, y, width and height would pass for a 2D box."""
    if find_columns(sheet.names) is not None:
        raise InputError(
            f"{source} holds 3D boxes. Give {option('iou_type', '3d')}, or bev to score from above."
        )
