"""Objects' attributes among the arrays of an image: any other key with a value per object.

They are kept as columns beside the boxes, so that they follow their rows through batches. A column
holds numbers, with NaN where an image lacks the key, or text, with "".
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from detmap.data.columns import Column
from detmap.utils import InputError, as_array

ATTRIBUTE = "attributes."  # starts the name of such a column


def attribute_columns(
    records: Sequence[Mapping[str, Any]], counts: list[int], keys: Collection[str]
) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for key in sorted(keys, key=str):
        parts = []
        for record, count in zip(records, counts, strict=True):
            parts.append(_values(record[key], count) if key in record else np.full(count, np.nan))
            if parts[-1] is None:
                break
        else:
            columns[f"{ATTRIBUTE}{key}"] = np.concatenate(_of_one_type(parts))
    return columns


def _values(given: Any, count: int) -> Any:
    """None unless this is one number or one text for each object."""
    if isinstance(given, list | tuple):
        if len(given) != count or any(isinstance(each, list | tuple | Mapping) for each in given):
            return None
    elif tuple(getattr(given, "shape", ())) != (count,):
        return None
    if not hasattr(given, "detach"):
        values = given.tolist() if hasattr(given, "tolist") else given
        if any(isinstance(each, str) for each in values):
            return np.array(["" if each is None else str(each) for each in values], str)
        given = [np.nan if each is None else each for each in values]
    try:
        return as_array(given, "").astype(float).reshape(count)
    except (InputError, ValueError, AttributeError):
        return None


def _of_one_type(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Text throughout, if any part is text."""
    if all(part.dtype.kind == "f" for part in parts):
        return parts
    return [
        np.array(["" if each is None else str(each) for each in _as_list(part)], str)
        if part.dtype.kind == "f"
        else part
        for part in parts
    ]


def with_same_attributes(batches: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Each batch's columns, with blanks for the attributes that only others have."""
    keys = sorted(key for key in set().union(*batches) if key.startswith(ATTRIBUTE))
    if not keys:
        return batches
    filled = [dict(batch) for batch in batches]
    for key in keys:
        parts = [batch.get(key, np.full(len(batch["labels"]), np.nan)) for batch in batches]
        for batch, part in zip(filled, _of_one_type(parts), strict=True):
            batch[key] = part
    return [*filled]


def attributes_of(columns: Mapping[str, Any]) -> Callable[[], dict[str, list[Any]]]:
    """What `Origin.attributes` holds for these columns."""
    own = {key: column for key, column in columns.items() if key.startswith(ATTRIBUTE)}
    return functools.partial(_as_lists, own)


def _as_lists(columns: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
    return {key.removeprefix(ATTRIBUTE): _as_list(column) for key, column in columns.items()}


def _as_list(column: np.ndarray) -> list[Any]:
    if column.dtype.kind != "f":
        return [each or None for each in column.tolist()]
    values = column.tolist()
    return [None if each != each else int(each) if each.is_integer() else each for each in values]
