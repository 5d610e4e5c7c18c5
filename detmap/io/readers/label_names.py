"""Classes of rows that have both a number and a name, as supervision's and Ultralytics' do.

The name says what the class is. The number is kept only if it means the same in every image:
supervision's `from_vlm`, for one, numbers the names that occur in each image from 0.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Classes, Id
from detmap.data.columns import number_distinct
from detmap.data.options import Side
from detmap.io.names import read_names
from detmap.io.readers.array_attributes import ATTRIBUTE
from detmap.native import Ints
from detmap.utils import InputError

# A record's key, and a column. Like any attribute's, it is "" in batches that lack it.
LABEL_NAMES = f"{ATTRIBUTE}labels"


class Labels(NamedTuple):
    """A label for each row, and the class id and name that a label stands for, where known."""

    values: np.ndarray
    classes: Mapping[Id, tuple[Id, str]]


def names_column(
    records: Sequence[Mapping[str, Any]], counts: list[int], places: list[str]
) -> np.ndarray:
    """Copy each row's class name, or "" if it has none."""
    parts = []
    for record, count, place in zip(records, counts, places, strict=True):
        parts.append(np.asarray(record.get(LABEL_NAMES, [""] * count), str))
        if parts[-1].shape != (count,):
            raise InputError(f"{place}: expected {count} class names, got {parts[-1].shape}")
    return np.concatenate(parts)


def resolve(
    labels: np.ndarray, names: np.ndarray, counts: Ints, side: Side, source: str, given: Any
) -> Labels:
    """Choose between the rows' numbers and their names. `given` is the option `names`."""
    is_named = names != ""
    if labels.dtype.kind == "U":
        return Labels(np.where(is_named, names, labels), {})
    stated = _one_name_each(labels[is_named], names[is_named])
    if given is not None and is_named.all():
        listed = read_names(given)
        number_of = {name: number for number, name in listed.items()}
        agrees = stated is not None and stated.items() <= listed.items()
        if not agrees and number_of.keys() >= set(names.tolist()):
            return Labels(np.array([number_of[name] for name in names.tolist()]), {})
    if stated is not None:
        return Labels(labels, {number: (number, name) for number, name in stated.items()})
    if not is_named.all():
        raise InputError(
            f"{source}: a class number has different names in different rows, and other rows "
            "have no name. Give every row a class_name, or number the classes alike throughout."
        )
    merged = _merged_on_purpose(labels, names, counts) if side == "dt" else None
    return merged or Labels(names, {})


def _one_name_each(numbers: np.ndarray, names: np.ndarray) -> dict[Id, str] | None:
    """Map each number to its name. None if a number has several."""
    codes, first_rows = number_distinct(numbers)
    if (names[first_rows][codes] != names).any():
        return None
    return dict(zip(numbers[first_rows].tolist(), names[first_rows].tolist(), strict=True))


def _merged_on_purpose(numbers: np.ndarray, names: np.ndarray, counts: Ints) -> Labels | None:
    """Keep both numbers and names, if the caller gave several classes one number.

    The sign is that each name keeps its number, and that two share one within an image. The
    classes then meet the ground truth's by name, or by number if it has none of those names.
    """
    distinct, first_rows, codes = np.unique(names, return_index=True, return_inverse=True)
    if (numbers[first_rows][codes] != numbers).any():
        return None
    images = np.arange(len(counts)).repeat(counts)
    by_number, by_name = (np.unique([images, each], axis=1) for each in (numbers, codes))
    if by_number.shape == by_name.shape:
        return None
    classes = zip(numbers[first_rows].tolist(), distinct.tolist(), strict=True)
    return Labels(codes.astype(np.int64), dict(enumerate(classes)))


def with_classes_of(gt: Annotations, dt: Annotations) -> Annotations:
    """Add the detections' other classes to the ground truth, if both sides number classes alike.

    These then keep their numbers, which a join by name would replace.
    """
    if not gt.classes.names or not dt.classes.names:
        return gt
    sides = (zip(each.ids, each.names or (), strict=True) for each in (gt.classes, dt.classes))
    pairs = dict.fromkeys(pair for side in sides for pair in side)
    ids, names = ([*column] for column in zip(*pairs, strict=True))
    is_one_numbering = len(pairs) == len(set(ids)) == len(set(names))
    return gt._replace(classes=Classes(ids, names)) if is_one_numbering else gt
