"""Facts about images, from the ground truth's own records or from a table of tags."""

import csv
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from detmap.data.tables import Images
from detmap.parsing.delimited import split_rows
from detmap.parsing.files import read_bytes
from detmap.parsing.table_columns import plain
from detmap.utils.exceptions import InputError, InputWarning

PLAIN_TAG = "tag"  # the attribute's name where the table gives none
MAX_NESTING = 8
IMAGE_COLUMNS = ("image", "imageid", "imagename", "file", "filename")

# For each attribute, the values of each image that has any, by the image's position.
Facts: TypeAlias = dict[str, dict[int, list[Any]]]


def own_facts(images: Images) -> Facts:
    """Sizes, and every field of the ground truth's image records."""
    facts: Facts = {}
    records = images.attributes()
    for position, image in enumerate(images.ids):
        sizes = [] if images.sizes is None else images.sizes[position].tolist()
        record = dict(zip(("width", "height"), sizes, strict=False)) | dict(records.get(image, {}))
        _add(facts, position, record)
    return facts


def tagged_facts(images: Images, tags: Any) -> tuple[Facts, list[InputWarning]]:
    """`tags` maps each image to a tag, a list of tags or a dict of attributes; or is a file."""
    if isinstance(tags, str | os.PathLike):
        source, entries = str(tags), _read(tags)
    elif isinstance(tags, Mapping):
        source, entries = "the tags", list(tags.items())
    else:
        raise InputError(f"tags must be a file, or a dict by image; got {type(tags).__name__}")
    names = images.names or []
    by_key = {str(key): place for keys in (images.ids, names) for place, key in enumerate(keys)}
    by_stem: dict[str, int | None] = {}
    for position, name in enumerate(images.display_names()):
        by_stem[_stem(name)] = None if _stem(name) in by_stem else position  # None is ambiguous

    facts: Facts = {}
    unknown = []
    for key, value in entries:
        candidates = (by_key.get(str(key)), by_stem.get(str(key)), by_stem.get(_stem(str(key))))
        if (found := next((each for each in candidates if each is not None), None)) is None:
            unknown.append(key)
        else:
            _add(facts, found, value if isinstance(value, Mapping) else {PLAIN_TAG: value})
    if not facts:
        examples = ", ".join(images.display_names()[:3])
        raise InputError(f"{source}: none of the images is tagged. Name them as in: {examples}")
    if not unknown:
        return facts, []
    message = (
        f"{source}: {len(unknown):,} of {len(entries):,} entries name no image that was scored, "
        f"such as {unknown[0]!r:.80}. They are left out."
    )
    return facts, [InputWarning("tags-unknown-images", message)]


def _stem(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).stem


def _add(facts: Facts, position: int, record: Mapping[str, Any]) -> None:
    for attribute, value in _flattened(record, ()):
        facts.setdefault(attribute, {}).setdefault(position, []).append(value)


def _flattened(value: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each plain value with its dotted name. Blanks and NaN say nothing."""
    if depth > MAX_NESTING:
        return
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value.strip() if isinstance(value, str) else value
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flattened(item, (*path, str(key)), depth + 1)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _flattened(item, path, depth + 1)
    elif value is not None and value != "" and value == value:
        yield ".".join(path), value


def _read(path: str | os.PathLike[str]) -> list[tuple[Any, Any]]:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    try:
        is_json = text.lstrip().startswith("{")
        return list(json.loads(text).items()) if is_json else _rows(text, str(path))
    except InputError:
        raise
    except (ValueError, RecursionError, csv.Error) as error:
        raise InputError(f"{path} is not a valid table of tags ({error})") from error


def _rows(text: str, source: str) -> list[tuple[Any, Any]]:
    separator, _, lines = split_rows(text)
    reader = csv.reader(
        (f"{line}\n" for _, line in lines), delimiter=separator or ",", skipinitialspace=True
    )
    header = [name.strip() for name in next(reader, [])]
    if len(header) < 2 or text.lstrip().startswith("["):
        raise InputError(
            f"{source}: expected a JSON object by image, or CSV with a header such as "
            '"image,weather"'
        )
    image = next((at for at, name in enumerate(header) if plain(name) in IMAGE_COLUMNS), 0)
    entries = []
    for row in reader:
        cells = [each.strip() for each in row] + [""] * (len(header) - len(row))
        if any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {lines[reader.line_num - 1][0]}: {len(cells)} fields, but the "
                f"header has {len(header)}. Give an image with several tags a row for each."
            )
        if any(cells):
            facts = {name: cells[at] for at, name in enumerate(header) if at != image}
            entries.append((cells[image], facts))
    return entries
