"""A table's classes, and the rows that stand for an image without objects."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Classes, ClassNumbers
from detmap.io.ids import canonical_ids, number_ids
from detmap.io.names import normalized_name, number_labels
from detmap.io.readers import NO_CLASS
from detmap.io.readers.table_roles import ColumnsByRole, first_row_of_each
from detmap.native import Flags, FloatGrid, Indices
from detmap.parsing.table_columns import plain
from detmap.utils import InputWarning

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
    """Empty cells, four zeros and four times -1 all mean no box. None if every row has one."""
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
    """Which rows are objects. Any other row without a box is left for later stages to judge."""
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
    source: str, image: Indices, others: Mapping[str, Sequence[Any]]
) -> tuple[InputWarning, ...]:
    """For a table without a class column: whether another column looks like one."""
    has_several_rows = len(image) > len(np.unique(image))
    for name, values in others.items():
        if not all(isinstance(value, str | int) for value in values):
            continue
        codes, distinct = number_ids([str(value) for value in values])
        is_of_image = has_several_rows and is_constant_within(image, codes)
        repeats = 1 < len(distinct) <= min(len(values) / 2, MOST_CLASS_NUMBERS)
        if repeats and not is_of_image and "track" not in name.lower():
            message = (
                f"{source} has no column for the class, so all its boxes are of one class. If "
                f"{name!r:.60}, with values such as {distinct[0]!r:.40}, is the class, rename it "
                "to label."
            )
            return (InputWarning("one-class-assumed", message),)
    return ()


def is_constant_within(image: Indices, values: np.ndarray) -> bool:
    first_rows = first_row_of_each(image, int(image.max(initial=-1)) + 1)
    return bool((values == values[first_rows[image]]).all())
