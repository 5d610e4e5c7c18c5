"""JSON that is parsed by the standard library, and paths into it."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from detmap.parsing import read_json, read_utf8
from detmap.utils import InputError

FENCED = re.compile(r"```[a-z]{0,20}(.*)```", re.DOTALL)  # as language models wrap their answers


def read_documents(path: str) -> list[Any]:
    """Read the file's JSON value, or each of those in JSON Lines."""
    text = read_utf8(path).decode().strip()
    if text.startswith("```") and (fenced := FENCED.match(text)):
        text = fenced[1].strip()
    decoder, blanks = json.JSONDecoder(), re.compile(r"\s*")
    documents, position = [], 0
    try:
        while position < len(text):
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
            position = blanks.match(text, position).end()  # type: ignore[union-attr]
    except (ValueError, RecursionError) as error:
        if not documents or isinstance(error, RecursionError):
            return [read_json(path)]  # which says what is wrong
        raise InputError(
            f"{path}: record {len(documents) + 1} is not valid JSON ({error}). Is it truncated?"
        ) from error
    return documents


@functools.cache
def _steps(paths: str) -> list[list[str]]:
    return [path.split(".") for path in paths.split("|") if path]


def lookup(record: Any, paths: str, kind: Any = object) -> Any:
    """Give the first value of this kind at one of the paths, as in `box.x1|bbox.0`; or None."""
    for steps in _steps(paths):
        value = record
        for step in steps:
            if isinstance(value, dict):
                value = value.get(step)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                value = None
        if value is not None and isinstance(value, kind):
            return value
    return None


def reaches(record: Any, paths: str) -> bool:
    """Tell whether one of the paths is there, through any item of a list. `a&b` needs both."""
    choices = (choice.split("&") for choice in paths.split("|"))
    return any(all(_reaches(record, path.split(".")) for path in choice) for choice in choices)


def _reaches(value: Any, steps: list[str]) -> bool:
    if not steps:
        return True
    items = value if isinstance(value, list) else [value]
    return any(
        isinstance(item, Mapping) and steps[0] in item and _reaches(item[steps[0]], steps[1:])
        for item in items
    )
