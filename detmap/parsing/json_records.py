"""JSON that is parsed whole: its records, their keys, and paths into them."""

import ast
import contextlib
import functools
import itertools
import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import orjson

from detmap.data.ids import image_name
from detmap.parsing import read_json
from detmap.utils import InputError

LONGEST_LITERAL = 1 << 20  # characters that Python's own parser is given


def parse_documents(text: str, path: str) -> list[Any]:
    """Parse the file's JSON value, or each of those in JSON Lines."""
    # orjson is three times as fast. Python's parser takes NaN, and says where a fault is.
    with contextlib.suppress(orjson.JSONDecodeError):
        return [orjson.loads(text)]
    with contextlib.suppress(orjson.JSONDecodeError):
        return [orjson.loads(line) for line in text.split("\n") if line]
    decoder, blanks = json.JSONDecoder(), re.compile(r"\s*")
    documents, position, text = [], 0, text.strip()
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


def parse_literal(text: str, **hooks: Any) -> Any:
    """Parse JSON, or else Python's spelling of it, with single quotes. None if it is neither."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, **hooks)
    errors = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
    with contextlib.suppress(*errors), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of unknown escapes
        return as_json(ast.literal_eval(text[:LONGEST_LITERAL]))
    return None


def as_json(value: Any) -> Any:
    """Turn a caller's arrays, tensors, tuples and mappings into lists and dicts."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return [*map(as_json, value)] if isinstance(value, list | tuple) else value


# ---- Paths ---------------------------------------------------------------------------------------
#
# A step of a path is a key, or `a|b` for the first of two keys that is there. A key applies to
# each item of a list. A number is a place in the innermost list, and `*` is every key.

Path: TypeAlias = tuple[str, ...]
EVERY_KEY = "*"


class Each(list[Any]):
    """What a step found in each item of a list, as against a list that the file itself holds."""


def pick(values: list[Any], path: Path, keys: bool = False) -> list[Any]:
    """Follow a path from each value, giving None where it ends early.

    With `keys`, a last `*` gives the keys themselves.
    """
    for place, step in enumerate(path, 1):
        values = _follow(values, step, keys and place == len(path))
    return values


def _follow(values: list[Any], step: str, keys: bool) -> list[Any]:
    if step == EVERY_KEY or "|" in step:
        return [_follow_one(value, step, keys) for value in values]
    return [
        value.get(step) if type(value) is dict else _follow_one(value, step, keys)
        for value in values
    ]


def _follow_one(value: Any, step: str, keys: bool) -> Any:
    if isinstance(value, dict):
        if step == EVERY_KEY:
            return Each(value if keys else value.values())
        return next((value[key] for key in step.split("|") if value.get(key) is not None), None)
    if not isinstance(value, list):
        return None
    if step.isdecimal() and type(value) is not Each and not _holds_only_lists(value):
        return value[int(step)] if int(step) < len(value) else None
    return Each(_follow(value, step, keys))


def _holds_only_lists(values: list[Any]) -> bool:
    return all(isinstance(each, list) for each in values)


class UnevenListsError(ValueError):
    """Two lists that go together differ in length."""

    def __init__(self, row: int, name: str, length: int, expected: int) -> None:
        self.row, self.name, self.length, self.expected = row, name, length, expected


def _find_lists(values: list[Any]) -> list[bool]:
    return [isinstance(value, list) for value in values]


def unnest(
    columns: dict[str, list[Any]],
    lead: str,
    find_lists: Callable[[list[Any]], list[bool]] = _find_lists,
) -> None:
    """Make a row of each item in the lists of the column `lead`, at any depth.

    The other columns' lists run alongside, and their single values are repeated.
    """
    while any(are_lists := find_lists(columns[lead])):
        pairs = zip(columns[lead], are_lists, strict=True)
        counts = [len(value) if is_one else None for value, is_one in pairs]
        columns |= {name: _items(values, counts, name) for name, values in columns.items()}


def _items(values: list[Any], counts: list[int | None], name: str) -> list[Any]:
    items: list[Any] = []
    for row, (value, count) in enumerate(zip(values, counts, strict=True)):
        if count is None:
            items.append(value)
        elif not isinstance(value, list):
            items += [value] * count
        elif len(value) == count:
            items += value
        else:
            raise UnevenListsError(row, name, len(value), count)
    return items


# ---- The keys of a sample ------------------------------------------------------------------------

MAX_DEPTH = 8
MAX_KEYS = 200  # of one object, beyond which they are data; each name may become a column
LONGEST_ROW = 12  # of values whose places may be fields, as in [x1, y1, x2, y2, score, class]


class Sampling(NamedTuple):
    """How a `KeyTree` looks at the records."""

    limit: int = 0  # of the values at each path
    # Those of an object's keys that a search passes over. A path may still name them.
    hidden_keys: Callable[[list[str]], Collection[str]] = lambda _keys: ()


class KeyTree:
    """What a sample of the records holds at one path, with its lists of objects or rows opened.

    `lists` counts those that were opened on the way from the record.
    """

    def __init__(
        self, values: list[Any], sampling: Sampling, path: Path = (), lists: int = 0
    ) -> None:
        self.path, self.lists, self._sampling, limit = path, lists, sampling, sampling.limit
        self._children: dict[str, KeyTree | None] = {}
        filled = (each for each in values if each is not None and each != [])
        self.values = [*itertools.islice(filled, limit)]
        self.is_empty_list = not self.values and [] in values
        self.lists += self.is_empty_list
        while any(map(_holds_containers, self.values)):
            parts = (each if _holds_containers(each) else [each] for each in self.values)
            items = (item for part in parts for item in part if item is not None and item != [])
            self.values, self.lists = [*itertools.islice(items, limit)], self.lists + 1
        self.own_lists = self.lists - lists

    @functools.cached_property
    def _objects(self) -> list[dict[str, Any]]:
        return [each for each in self.values if isinstance(each, dict)]

    @functools.cached_property
    def stated_keys(self) -> list[str]:
        return [*dict.fromkeys(itertools.chain.from_iterable(self._objects))]

    @functools.cached_property
    def keys(self) -> list[str]:
        """The steps that lead on: the objects' keys, or `*` where those are data."""
        if self._has_data_for_keys():
            return [EVERY_KEY]
        hidden = self._sampling.hidden_keys(self.stated_keys)
        return [key for key in self.stated_keys if key not in hidden]

    def _has_data_for_keys(self) -> bool:
        """Tell whether the keys are images or classes, each with the same kind of content."""
        keys = self.stated_keys
        contents = [*itertools.islice(self._every_value(), MAX_KEYS)]
        if len(keys) > MAX_KEYS or not contents:
            return bool(contents)
        if 2 * sum(image_name(key) != key for key in keys) > len(keys):
            return True
        if not all(isinstance(each, list | dict | None) for each in contents):
            return False
        is_alike = len({_structure(each) for each in contents if each}) == 1
        return all(map(str.isdecimal, keys)) or (
            len(keys) > 1 and is_alike and _holds_rows(contents)
        )

    def _every_value(self) -> Iterator[Any]:
        return (value for each in self._objects for value in each.values())

    @functools.cached_property
    def singles(self) -> list[Any]:
        """Some of the numbers and texts here, alone or in lists. Empty if there are others."""
        lists = (each if isinstance(each, list) else [each] for each in self.values)
        filled = (value for each in lists for value in each if value is not None)
        values = [*itertools.islice(filled, self._sampling.limit)]
        return values if all(isinstance(each, str | int | float) for each in values) else []

    @property
    def row_length(self) -> int:
        """The length of the lists here, if they are all short and alike; otherwise 0."""
        lengths = {len(each) if isinstance(each, list) else 0 for each in self.values}
        return min(lengths) if len(lengths) == 1 and min(lengths) <= LONGEST_ROW else 0

    def child(self, step: str) -> "KeyTree | None":
        """Follow one step, or give None if no sampled value has it."""
        if step not in self._children:
            self._children[step] = self._make_child(step)
        return self._children[step]

    def _make_child(self, step: str) -> "KeyTree | None":
        path = (*self.path, step)
        if step == EVERY_KEY and self._objects:
            return KeyTree([*self._every_value()], self._sampling, path, self.lists + 1)
        present = [key for key in step.split("|") if key in self.stated_keys]
        if "|" in step and len(present) == 1:
            return self.child(present[0])
        if present:
            return KeyTree(pick(self._objects, (step,)), self._sampling, path, self.lists)
        if not step.isdecimal():
            return None
        if self._objects and self.own_lists:  # one object of a list
            return KeyTree(self._objects, self._sampling, path, self.lists - 1)
        rows = [each for each in self.values if isinstance(each, list) and len(each) > int(step)]
        items = [row[int(step)] for row in rows]
        return KeyTree(items, self._sampling, path, self.lists) if rows else None

    def at(self, dotted: str) -> "KeyTree | None":
        """Follow a dotted path. A key may itself have dots, as those of flattened records do."""
        steps = dotted.split(".")
        for taken in range(1, min(len(steps), MAX_DEPTH) + 1):
            key, rest = ".".join(steps[:taken]), ".".join(steps[taken:])
            child = self.child(key) if taken == 1 or key in self.stated_keys else None
            if child and (found := child.at(rest) if rest else child):
                return found
        return None

    def walk(self) -> Iterator["KeyTree"]:
        """Give this tree and all below it, the outer ones first."""
        level = [self]
        for _ in range(MAX_DEPTH):
            yield from level
            below = (tree.child(key) for tree in level for key in tree.keys)
            level = [*itertools.islice(filter(None, below), MAX_KEYS)]

    def __str__(self) -> str:
        return ".".join(self.path)


def _holds_containers(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], dict) or _holds_only_lists(value)


def _structure(value: Any) -> tuple[int, Any]:
    """Sum up a value as its depth in lists, and its keys or its length."""
    depth = 0
    while _holds_containers(value):
        value, depth = next(filter(None, value), []), depth + 1
    return depth, frozenset(value) if isinstance(value, dict) else len(value)


def _holds_rows(values: list[Any]) -> bool:
    """Tell whether any value is a list of objects or rows, or an object with such a list."""
    inner = (each for value in values if isinstance(value, dict) for each in value.values())
    return any(map(_holds_containers, itertools.chain(values, inner)))
