"""The columns that the tables of matches, changes and label errors have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.tide import ERROR_KINDS, Kind
from detmap.data import Dataset, Table
from detmap.display.rows import Lookup

NO_ROW = -1
CORNERS = ("x1", "y1", "x2", "y2")


class Subjects(NamedTuple):
    """Rows to draw. Each has a detection, an object or both."""

    dataset: Dataset
    captions: list[str]
    image: np.ndarray
    detection_row: np.ndarray
    object_row: np.ndarray


def at_rows(values: np.ndarray, rows: np.ndarray, fill: Any = NO_ROW) -> np.ndarray:
    """`values[rows]`, with `fill` where a row is -1."""
    return np.append(values, np.array(fill, values.dtype))[rows]


def image_columns(dataset: Dataset, image: np.ndarray) -> dict[str, Lookup]:
    images = dataset.images
    return {"image": Lookup(images.display_names(), image), "image_id": Lookup(images.ids, image)}


def class_column(dataset: Dataset, table: Table, rows: np.ndarray) -> Lookup:
    return Lookup(dataset.classes.display_names(), at_rows(table.label, rows))


def error_column(kinds: np.ndarray) -> Lookup:
    return Lookup(list(ERROR_KINDS), np.where(kinds <= Kind.MISS, kinds.astype(np.int32), NO_ROW))


def box_columns(table: Table, rows: np.ndarray, prefix: str = "") -> dict[str, Lookup]:
    edges = zip(CORNERS, table.boxes_as("xyxy").T, strict=True)
    return {prefix + name: Lookup(edge, rows) for name, edge in edges}


def object_id_columns(objects: Table, rows: np.ndarray) -> dict[str, Lookup]:
    """Each object's place in the user's input, and its own id where the format has one."""
    if objects.ids is None:
        ids = Lookup(np.empty(0, np.int64), np.full(len(rows), NO_ROW))
    else:
        ids = Lookup(objects.ids, rows)
    return {"object_index": Lookup(objects.positions(), rows), "object_id": ids}


def object_columns(dataset: Dataset, rows: np.ndarray) -> dict[str, Lookup]:
    return {
        **object_id_columns(dataset.objects, rows),
        "object_class": class_column(dataset, dataset.objects, rows),
        **box_columns(dataset.objects, rows, "object_"),
    }


def box_text(dataset: Dataset, corners: Sequence[float | None]) -> str | None:
    """A box for the screen: whole pixels, or fractions of the image."""
    digits, numbers = 0 if dataset.in_pixels else 3, [each for each in corners if each is not None]
    if len(numbers) < len(corners):
        return None
    return " ".join(f"{round(each, digits) + 0.0:.{digits}f}" for each in numbers)  # never -0
