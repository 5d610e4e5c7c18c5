"""The JSON of labelling tools and of models, read by the rows of `layouts.TOOLS`.

A source is one file of records, as a list or as JSON Lines, or a folder with a file per image.
"""

import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

from detmap.data import Annotations
from detmap.data.ids import image_name
from detmap.formats import JSON, TEXT, coco
from detmap.formats.folders import label_files, skipped, walk
from detmap.formats.recognition import unread_json
from detmap.formats.table import read_sheet
from detmap.formats.tools.layouts import TOOLS, Tool
from detmap.formats.tools.records import RecordFile, ToolReader, objects_of
from detmap.options import Options, Side
from detmap.parsing import is_folder, suffix
from detmap.parsing.frames import FrameSheet, objects
from detmap.parsing.json_records import lookup, reaches, read_documents
from detmap.parsing.table_columns import find_roles, is_header
from detmap.run import option
from detmap.utils import InputError, InputWarning
from detmap.utils.progress import track

COCO_KEYS = {"annotations", "categories", "info", "licenses"}
EMPTY_TABLE = ["label", "score", "x1", "y1", "x2", "y2"]
MOST_KEYS = 200  # each is a column as long as the table
SAMPLED_RECORDS = 2000  # the first with an object shows the tool


def read(source: Any, side: Side, options: Options) -> Annotations:
    notes: tuple[InputWarning, ...] = ()
    if is_path := isinstance(source, str | os.PathLike):
        has_json = not is_folder(source) or any(suffix(each) in JSON for each in walk(str(source)))
        found = label_files(source, JSON if has_json else TEXT)
        paths = zip(track(found.paths, "reading"), found.images, strict=True)
        where, notes, files = found.source, found.notes, [_read_file(*each) for each in paths]
    else:
        where = "the ground truth" if side == "gt" else "the detections"
        files = [RecordFile(where, "image", _records(source))]
    every_record = (record for file in files for record in file.records)
    records = [*itertools.islice(every_record, SAMPLED_RECORDS)]
    name = options.format(side)
    if name == "json":
        name = _recognise(records, TOOLS)
    elif name is not None and records and not _recognise(records, {name: TOOLS[name]}):
        found_as = _recognise(records, TOOLS)
        remedy = (
            f"It looks like {found_as} JSON."
            if found_as
            else f"Try without {option(f'{side}_format')}."
        )
        raise InputError(f"{where} is not {name} JSON. {remedy}")
    if name is not None:
        files, strays = _without_strays(TOOLS[name], files)
        notes += (skipped(where, strays, f"that are not {name} JSON"),) if strays else ()
        return ToolReader(name, where, side, options).read(files, notes)
    is_one_file = [file.path for file in files] == [where]
    if is_one_file and (not records or _is_coco(records[0])):
        return coco.read(source, side, options)
    if not records or _is_row(records[0]):
        return _read_rows(files, where, side, options, notes)
    if not is_path:
        return coco.read(source, side, options)  # which says what a record lacks
    first = next(file for file in files if file.records)
    raise unread_json(first.path, records[0], first.is_lines, side)


def _read_file(path: str, image: str) -> RecordFile:
    documents = read_documents(path)
    records = [record for document in documents for record in _records(document)]
    return RecordFile(path, image, records, len(documents) > 1)


def _records(document: Any) -> list[Any]:
    """Find a document's records: it is a list of them, holds one, has some per image, or is one."""
    if not isinstance(document, Mapping):
        return list(document) if isinstance(document, list | tuple) else [document]
    if "name" not in document and isinstance(document.get("frames"), list):  # Scalabel
        return document["frames"]
    document = document.get("_via_img_metadata", document)
    values = document.values() if isinstance(document, Mapping) else [None]
    if all(isinstance(each, Mapping) and "regions" in each for each in values):
        return list(values)
    if all(isinstance(each, list) for each in values) and all(
        image_name(str(key)) != key for key in document
    ):
        return [{"image": key, "objects": each} for key, each in document.items()]
    return [document]


def _is_coco(record: Any) -> bool:
    """Tell whether a record is a COCO dataset or result, perhaps with a key missing.

    COCO's reader will name that.
    """
    if not isinstance(record, Mapping):
        return False
    if "annotations" in record:
        return record.keys() <= COCO_KEYS or reaches(record, "images|annotations.image_id")
    roles = find_roles(list(record))
    is_other_table = "bbox" not in record or ("class" in roles and "category_id" not in record)
    return reaches(record, "image_id|category_id") and not (_is_row(record) and is_other_table)


def _is_row(record: Any) -> bool:
    return isinstance(record, Mapping) and is_header(list(record))


def _recognise(records: list[Any], tools: Mapping[str, Tool]) -> str | None:
    fitting = (name for record in records for name, tool in tools.items() if _fits(tool, record))
    # Where no image has an object, any tool that finds the empty lists will do.
    empty = (
        name
        for name, tool in tools.items()
        if records and not tool.adapt and all(_is_empty_image(tool, each) for each in records)
    )
    return next(itertools.chain(fitting, empty), None)


def _is_empty_image(tool: Tool, record: Any) -> bool:
    return objects_of(tool, record) == [] and lookup(record, tool.image) is not None


def _fits(tool: Tool, record: Any) -> bool:
    if tool.mark:
        return reaches(record, tool.mark)
    first = tool.box.split()[0]
    return any(lookup(each, first) is not None for each in objects_of(tool, record) or ())


def _read_rows(
    files: list[RecordFile],
    source: str,
    side: Side,
    options: Options,
    notes: tuple[InputWarning, ...],
) -> Annotations:
    """Read flat records, such as supervision's JSONSink and pandas write, as a table."""
    first: Any = next((file.records[0] for file in files if file.records), {})
    is_per_image = {"image_id", "file"}.isdisjoint(find_roles(list(first)))
    rows, places = [], []
    for file in files:
        for position, record in enumerate(file.records or [{}] * is_per_image):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"{file.place(position)}: expected a JSON object, got {record!r:.40}"
                )
            rows.append(record)
            places.append((file, position))
    keys = [*dict.fromkeys(key for row in rows for key in row)] or EMPTY_TABLE
    if len(keys) > MOST_KEYS:
        raise InputError(f"{source}: the records have more than {MOST_KEYS} keys, the limit")
    columns = {key: objects([_cell(row.get(key)) for row in rows]) for key in keys}
    roles, file_names = find_roles(keys), objects([file.image for file, _ in places])
    if (image := roles.get("image_id", roles.get("file"))) is None:
        columns["file"] = file_names
    elif "frame" in keys[image].lower() and "video" not in roles and len(files) > 1:
        columns["video"] = file_names
    locate = [file.place(position) for file, position in places].__getitem__
    annotations = read_sheet(FrameSheet(columns, source, locate), source, side, options, "json")
    return annotations._replace(notes=notes + annotations.notes)


def _cell(value: Any) -> Any:
    return None if isinstance(value, str) and not value else value


def _without_strays(tool: Tool, files: list[RecordFile]) -> tuple[list[RecordFile], list[str]]:
    """Set aside files with one object, such as a run's settings, among those of the images."""
    keys = {path.partition(".")[0] for path in re.split("[ |&]", tool.mark or tool.box)}
    keys |= set(tool.objects.split("|"))

    def is_stray(file: RecordFile) -> bool:
        return len(file.records) == 1 and not (
            isinstance(file.records[0], Mapping) and keys & file.records[0].keys()
        )

    kept = [file for file in files if not is_stray(file)]
    return (kept, [file.path for file in files if is_stray(file)]) if kept else (files, [])
