"""The attributes of COCO's objects. The scanner skips them, so the file is read again on demand."""

import json
import re
from collections.abc import Mapping
from typing import Any

from detmap.io.attributes import as_columns
from detmap.parsing.files import read_bytes
from detmap.utils.exceptions import InputError

SHAPE_KEYS = ("segmentation", "keypoints", "bbox")
OWN_KEYS = (*SHAPE_KEYS, "image_id", "category_id", "area")
VALUE_START = re.compile(r"\S")


def attributes_in(dataset: Any) -> dict[str, list[Any]]:
    records = dataset["annotations"] if isinstance(dataset, Mapping) else dataset
    return as_columns(list(records), OWN_KEYS)


def attributes_in_file(source: str | bytes, count: int) -> dict[str, list[Any]]:
    """From a path or a file's content, which had `count` records when it was first read."""
    content = source if isinstance(source, bytes) else read_bytes(source)
    try:
        values = _values(content.decode(json.detect_encoding(content), "replace"))
        records = values
        if isinstance(values[0], list) or "annotations" in values[0]:
            records = values[0] if isinstance(values[0], list) else values[0]["annotations"]
        if len(records) == count:
            return attributes_in(records)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    name = "the ground truth" if isinstance(source, bytes) else source
    raise InputError(f"cannot read the attributes of {name}. Has it changed since it was scored?")


def _values(text: str) -> list[Any]:
    """One JSON value, or those of JSON Lines."""
    decoder, values, end = json.JSONDecoder(object_hook=_without_shapes), [], 0
    while start := VALUE_START.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    return values


def _without_shapes(record: dict[str, Any]) -> dict[str, Any]:
    """Dropped as each record is parsed, since as Python objects they take most of the memory."""
    for key in SHAPE_KEYS:
        record.pop(key, None)
    return record
