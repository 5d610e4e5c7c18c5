"""What the scanner skips in a COCO file, such as attributes. The file is read again on demand."""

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


def as_document(source: Any) -> Mapping[str, Any]:
    """A dataset as it is, or a list of results as the "annotations" of one."""
    return source if isinstance(source, Mapping) else {"annotations": source}


def document_in_file(source: str | bytes, hook: Any = None) -> Mapping[str, Any]:
    """From a path or a file's content, which is one JSON value or JSON Lines."""
    content = source if isinstance(source, bytes) else read_bytes(source)
    text = content.decode(json.detect_encoding(content), "replace")
    decoder, values, end = json.JSONDecoder(object_hook=hook), [], 0
    while start := VALUE_START.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    is_whole = isinstance(values[0], list) or "annotations" in values[0]
    return as_document(values[0] if is_whole else values)


def attributes_in(dataset: Any) -> dict[str, list[Any]]:
    return as_columns(list(as_document(dataset)["annotations"]), OWN_KEYS)


def attributes_in_file(source: str | bytes, count: int) -> dict[str, list[Any]]:
    """From a file that had `count` records when it was first read."""
    try:
        document = document_in_file(source, _without_shapes)
        if len(document["annotations"]) == count:
            return attributes_in(document)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    name = "the ground truth" if isinstance(source, bytes) else source
    raise InputError(f"cannot read the attributes of {name}. Has it changed since it was scored?")


def _without_shapes(record: dict[str, Any]) -> dict[str, Any]:
    """Dropped as each record is parsed, since as Python objects they take most of the memory."""
    for key in SHAPE_KEYS:
        record.pop(key, None)
    return record
