"""Class names: as labels in a file, and as lists that give indices their names."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.tables import Annotations, Classes, Id
from detmap.io.ids import canonical_ids, number_ids
from detmap.native import Indices
from detmap.parsing.files import as_path, read_json, read_utf8, suffix
from detmap.parsing.table_columns import find_roles, plain
from detmap.utils.exceptions import InputError

YAML_SUFFIXES = (".yaml", ".yml")
YAML_NULLS = ("", "null", "~")
MAX_YAML_BYTES = 1 << 20
MAX_TITLE_ROWS = 20
NUMBERED_NAME = re.compile(r"(\d{1,18})(?:\s*[:,;]\s*|\s+)([^\s:,;].*)")
LABEL_MAP_ITEM = re.compile(r"^\s*item\s*\{", re.MULTILINE)
INDEX = re.compile(r"[-+]?\d{1,18}([.,]0*)?|\d\.\d+[eE]\+0\d")


def number_labels(codes: Indices, labels: Sequence[Id]) -> tuple[Indices, Classes]:
    """Labels that are all whole numbers are indices. Otherwise each is a name."""
    texts = [str(label).strip() for label in labels]
    if all(INDEX.fullmatch(text) for text in texts):
        numbers, ids = number_ids([_index(text) for text in texts])
        return numbers[codes], Classes(ids)
    numbers, ids = number_ids([_normalized_name(text) for text in texts])
    return numbers[codes], Classes(ids, [str(name) for name in ids])


def _normalized_name(name: str) -> str:
    """Names that look the same are the same, whatever their spaces and their accents' encoding."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _index(text: str) -> int:
    return round(float(text)) if "e" in text.lower() else int(re.split("[.,]", text)[0])


def is_yaml(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and suffix(os.fspath(source)) in YAML_SUFFIXES


def read_yaml(path: str) -> dict[str, Any]:
    """Every scalar stays a string, so that a class called "no" or "007" keeps its name."""
    import yaml

    content = read_utf8(path)
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_YAML_BYTES:,} bytes for YAML")
    try:
        settings = yaml.load(content, yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path}: the YAML nests deeper than Python's recursion limit") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise InputError(f'{path} is not a YOLO data.yaml, which has keys such as "names"')
    _limit_aliases(settings, path)
    return {key: value for key, value in settings.items() if value not in YAML_NULLS}


def _limit_aliases(settings: dict[str, Any], path: str) -> None:
    """An alias repeats a value without taking its room in the file."""
    pending: list[Any] = [settings]
    size = 0
    while pending:
        if (size := size + len(value := pending.pop())) > MAX_YAML_BYTES:
            raise InputError(f"{path}: aliases expand it past {MAX_YAML_BYTES:,} bytes, the limit")
        if not isinstance(value, str):
            pending += [*value, *value.values()] if isinstance(value, dict) else value


def read_names(given: Any) -> dict[Id, str]:
    """Names by index or id, from a list, a mapping or a file."""
    source = "the class names"
    if isinstance(given, str | os.PathLike):
        source = as_path(given, source)
        given = _names_in_file(source)
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f'{source}: expected "names" as a list, or a mapping of index to name')
    pairs = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    are_texts = all(isinstance(name, str | int) for _, name in pairs)
    if not are_texts or not any(str(name).strip() for _, name in pairs):
        raise InputError(f"{source}: expected one or more class names, each of them text")
    if all(INDEX.fullmatch(str(name)) and not INDEX.fullmatch(str(key)) for key, name in pairs):
        pairs = [(index, name) for name, index in pairs]
    keys = canonical_ids([str(key).strip() for key, _ in pairs])
    names = {key: _normalized_name(str(name)) for key, (_, name) in zip(keys, pairs, strict=True)}
    return {key: name for key, name in names.items() if name}


def _names_in_file(path: str) -> Any:
    if is_yaml(path):
        return read_yaml(path).get("names")
    if suffix(path) == ".json":
        return _names_in_json(read_json(path))
    text = read_utf8(path).decode()
    if suffix(path) in (".csv", ".tsv"):
        return _names_in_table(text, path)
    if LABEL_MAP_ITEM.search(text):
        raise InputError(f"{path}: label maps are not read. Give `id name` on each line.")
    lines = [line.strip() for line in text.strip().splitlines()]
    filled = [line for line in lines if line]
    numbered = {match[1]: match[2] for match in map(NUMBERED_NAME.fullmatch, filled) if match}
    if len(numbered) == len(filled) > 0 and _counts_up(numbered):
        return numbered
    if len(filled) < len(lines) and any(lines[1::2]):  # not just a blank after every line
        raise InputError(
            f"{path}: there is an empty line after {lines[lines.index('') - 1]!r:.60}, which may "
            "or may not stand for a class. Remove it, or write a name on it."
        )
    return filled


def _counts_up(numbered: Mapping[str, str]) -> bool:
    """Whether the numbers that start the lines are ids, and not as in "1 euro" and "2 euro"."""
    numbers = [*map(int, numbered)]
    is_dense = numbers == sorted(numbers) and numbers[0] <= 1 and numbers[-1] < 2 * len(numbers)
    return is_dense and 2 * len(set(numbered.values())) > len(numbers)


def _names_in_json(document: Any) -> Any:
    """Besides a bare list or mapping: a model's configuration, or COCO's categories."""
    if isinstance(document, dict):
        keys = [key for key in ("names", "id2label", "categories") if key in document]
        document = document[keys[0]] if keys else document
    if isinstance(document, list) and all(isinstance(each, dict) for each in document):
        return {str(each.get("id", at)): each.get("name") for at, each in enumerate(document)}
    return document


def _names_in_table(text: str, path: str) -> dict[str, str]:
    """Rows above the first pair are a title."""
    separator = max(",;\t", key=text.count)
    try:
        table = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        rows = [[cell.strip() for cell in row if cell.strip()] for row in _two_columns([*table])]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from error
    rows = [*itertools.dropwhile(lambda row: len(row) != 2, filter(None, rows))]
    if not rows or any(len(row) != 2 for row in rows):
        found = next((f", but one row is {row!r:.60}" for row in rows if len(row) != 2), "")
        raise InputError(f"{path}: a table of class names has two columns, id and name{found}")
    has_header = len(rows) > 1 and not any(map(INDEX.fullmatch, rows[0]))
    has_header &= any(map(INDEX.fullmatch, rows[-1]))
    return dict(rows[has_header:])


def _two_columns(rows: list[list[str]]) -> list[list[str]]:
    """Where a header names the id and the name, other columns do not matter."""
    for start, row in enumerate(rows[:MAX_TITLE_ROWS]):
        roles = find_roles(["class id" if plain(cell) in ("id", "index") else cell for cell in row])
        if "class_id" in roles and "class" in roles:
            columns = roles["class_id"], roles["class"]
            return [[row[at] for at in columns if at < len(row)] for row in rows[start + 1 :]]
    return rows


def with_names(side: Annotations, names: Mapping[Id, str], given_as: str) -> Annotations:
    """Name a side's classes. Indices that it never uses become classes without rows."""
    ids = canonical_ids(side.classes.ids)
    is_unnamed = np.array([isinstance(each, int) and each not in names for each in ids], bool)
    if len(rows := np.flatnonzero(is_unnamed[side.table.label])):
        place = side.origin.locate(side.table.position_of(rows[0]))
        raise InputError(
            f"{place}: class {ids[side.table.label[rows[0]]]} has no name "
            f"among the {len(names):,} of {given_as}, which start at {next(iter(names))}. "
            "Is it the right list?"
        )
    if side.classes.listed is not None or not all(isinstance(each, int) for each in ids):
        named = [names.get(each, str(each)) for each in ids]
        return side._replace(classes=side.classes._replace(names=named))
    label_of, ids = number_ids([*names, *ids])
    classes = Classes(ids, [names.get(each, str(each)) for each in ids])
    table = replace(side.table, label=label_of[len(names) :][side.table.label])
    return side._replace(classes=classes, table=table)
