"""Attributes of images, from the ground truth's own records or from a table of tags."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from detmap.data import Images
from detmap.joining.file_names import find_images
from detmap.parsing import read_json, read_utf8
from detmap.parsing.sheets import AnyColumns, DelimitedSheet
from detmap.parsing.table_columns import plain
from detmap.utils import InputError, InputWarning

PLAIN_TAG = "tag"  # the attribute's name where the table gives none
MAX_NESTING = 8
TAG_COLUMNS = ("tag", "tags")  # such a column may give an image several values
IMAGE_COLUMNS = ("image", "imageid", "imagename", "file", "filename")

# For each attribute, the values of each image that has any, by the image's position.
Attributes: TypeAlias = dict[str, dict[int, list[Any]]]


def image_attributes(images: Images) -> Attributes:
    """Collect the images' sizes, and every field of the ground truth's image records."""
    attributes: Attributes = {}
    records = images.attributes()
    for position, image in enumerate(images.ids):
        sizes = [] if images.sizes is None else images.sizes[position].tolist()
        record = dict(zip(("width", "height"), sizes, strict=False)) | dict(records.get(image, {}))
        add_record(attributes, position, record)
    return attributes


def tagged_attributes(images: Images, tags: Any) -> tuple[Attributes, list[InputWarning]]:
    """Collect the attributes that tags give to the images.

    `tags` maps each image to a tag, a list of tags or a dict of attributes; or is a file.
    """
    if isinstance(tags, str | os.PathLike):
        source, entries = str(tags), _read(os.fspath(tags))
    elif isinstance(tags, Mapping):
        source, entries = "the tags", list(tags.items())
    else:
        raise InputError(f"tags must be a file, or a dict by image; got {type(tags).__name__}")
    attributes: Attributes = {}
    unknown = []
    positions = find_images(images, [key for key, _ in entries])
    for (key, value), found in zip(entries, positions, strict=True):
        if found is None:
            unknown.append(key)
        else:
            add_record(
                attributes, found, value if isinstance(value, Mapping) else {PLAIN_TAG: value}
            )
    if not attributes:
        examples = ", ".join(images.display_names()[:3])
        raise InputError(f"{source}: none of the images is tagged. Name them as in: {examples}")
    if not unknown:
        return attributes, []
    message = (
        f"{source}: {len(unknown):,} of {len(entries):,} entries name no image that was scored, "
        f"such as {unknown[0]!r:.80}. They are left out."
    )
    return attributes, [InputWarning("tags-unknown-images", message)]


def add_record(attributes: Attributes, position: int, record: Mapping[str, Any]) -> None:
    for attribute, value in _flattened(record, ()):
        attributes.setdefault(attribute, {}).setdefault(position, []).append(value)


def _flattened(value: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Give each plain value with its dotted name. Blanks and NaN are left out."""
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


def _read(path: str) -> list[tuple[Any, Any]]:
    if read_utf8(path).lstrip().startswith((b"{", b"[")):
        if isinstance(document := read_json(path), dict):
            return list(document.items())
    elif len((sheet := DelimitedSheet(path, AnyColumns(), pad_rows=True)).names) > 1:
        return _rows(path, sheet)
    raise InputError(
        f'{path}: expected a JSON object by image, or CSV with a header such as "image,weather"'
    )


def _rows(path: str, sheet: DelimitedSheet) -> list[tuple[Any, Any]]:
    image = next((at for at, name in enumerate(sheet.names) if plain(name) in IMAGE_COLUMNS), 0)
    columns = {name: sheet.values(at) for at, name in enumerate(sheet.names) if at != image}
    rows = [
        (key, {name: values[row] for name, values in columns.items()})
        for row, key in enumerate(sheet.texts(image))
    ]
    if len(columns) > 1 or not {plain(name) for name in columns} <= set(TAG_COLUMNS):
        _require_one_row_each(path, rows)
        return list(dict(rows).items())
    return rows


def _require_one_row_each(path: str, rows: list[tuple[Any, Any]]) -> None:
    """Refuse rows that differ for one image.

    They describe its objects, and would be counted as images.
    """
    first: dict[Any, Any] = {}
    for key, record in rows:
        if first.setdefault(key, record) != record:
            name = next(name for name, value in record.items() if value != first[key][name])
            raise InputError(
                f"{path}: the image {key!r:.80} has rows that differ in {name!r:.60}. For an "
                "attribute of objects, put it in the ground truth and slice by "
                f"object.{name:.60}. For several tags of an image, use one column named tag."
            )
