"""A source as plain records, whether it is JSON, a table, a model's answers or a Python value."""

import ast
import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from detmap.formats import ANSWER, CSV, JSON, PARQUET, TEXT
from detmap.formats.fields import Fields
from detmap.formats.folders import label_files, walk
from detmap.formats.records.answers import Faults, find_answers, objects_in
from detmap.formats.records.descriptions import (
    are_numbers,
    describe,
    locate,
    named_boxes,
)
from detmap.formats.records.layouts import DESCRIBED
from detmap.formats.table import is_data_frame, open_sheet
from detmap.options import Side
from detmap.parsing import input_suffix, is_folder, read_head, read_utf8, suffix
from detmap.parsing.json_records import (
    KeyTree,
    UnevenListsError,
    as_json,
    parse_documents,
    pick,
    unnest,
)
from detmap.parsing.sheets import AnyColumns, Sheet
from detmap.run import option
from detmap.utils import InputError, InputWarning, UndescribedError
from detmap.utils.progress import track

FENCED = re.compile(r"```[a-z]{0,20}(.*)```", re.DOTALL)  # as language models wrap their answers
NAMES_IMAGES = re.compile(r'"(image|img|file)_?(id|name|path)?"\s*:')
DARKNET_PATH = re.compile(r'(?m)^ "filename":"[^"\n]*')
SAMPLED_VALUES = 2000  # at each path
LONGEST_LITERAL = 1 << 20  # characters of a cell that Python's own parser is given


class RecordFile(NamedTuple):
    path: str
    image: str  # that of the records which name none
    records: list[Any]
    is_lines: bool = False
    is_list: bool = False
    is_answer_list: bool = False  # each record is an image and the objects of its answers

    def place(self, position: int) -> str:
        return f"{self.path}, record {position + 1}" if len(self.records) > 1 else self.path


class Records(NamedTuple):
    source: str
    files: list[RecordFile]
    notes: tuple[InputWarning, ...] = ()
    faults: Faults | None = None  # None unless the files are a language model's answers
    is_table: bool = False

    @property
    def is_one_file(self) -> bool:
        return [file.path for file in self.files] == [self.source]

    def every_record(self) -> list[Any]:
        return [record for file in self.files for record in file.records]

    @property
    def needs_image(self) -> bool:
        """Whether the records must name their images, since no file is one image's."""
        return self.is_one_file or any(file.is_lines for file in self.files)

    def survey(self) -> KeyTree:
        """Sample the records. If none of the first has an object, take them all."""
        every = self.every_record()
        root = KeyTree(every, SAMPLED_VALUES)
        if len(every) <= SAMPLED_VALUES or not any(tree.is_empty_list for tree in root.walk()):
            return root
        has_numbers = any(are_numbers(tree.singles) for tree in root.walk() if tree.lists)
        return root if has_numbers else KeyTree(every, len(every))


def side_name(side: Side) -> str:
    return "the ground truth" if side == "gt" else "the detections"


def file_suffixes(path: str) -> tuple[str, ...]:
    """Give the suffixes of the files that hold a source's records."""
    endings = {*map(suffix, walk(path))} if is_folder(path) else {input_suffix(path)}
    kinds = (JSON, PARQUET, CSV) if is_folder(path) else (PARQUET, CSV, TEXT, JSON)
    return next((each for each in kinds if endings.intersection(each)), TEXT)


def is_table(source: Any) -> bool:
    """Tell whether a source is rows of cells. Text files may also be JSON, or answers."""
    if not isinstance(source, str | os.PathLike):
        return is_data_frame(source)
    if (suffixes := file_suffixes(os.fspath(source))) != TEXT:
        return suffixes != JSON
    heads = (read_head(path, 4096) for path in label_files(source, TEXT).paths[:100])
    return not any(re.search(rb"\A\W{0,3}\s*[\[{]|" + ANSWER, head) for head in heads)


def load_records(source: Any, side: Side) -> Records:
    """Read a path, or take a value. A document that is a list holds a record in each item."""
    if not isinstance(source, str | os.PathLike):
        name, is_frame = side_name(side), is_data_frame(source)
        rows = _rows(open_sheet(source, side)[1]) if is_frame else _listed(as_json(source))
        return Records(name, [RecordFile(name, "image", rows)], is_table=is_frame)
    found = label_files(source, file_suffixes(os.fspath(source)))
    paths = zip(track(found.paths, "reading"), found.images, strict=True)
    if is_table(source):
        files = [RecordFile(path, image, _rows_of_file(path, side)) for path, image in paths]
        return Records(found.source, files, found.notes, is_table=True)
    files, untidy, are_answers = [], {}, False
    for path, image in paths:
        text = read_utf8(path).decode().strip()
        are_answers = are_answers or bool(re.search(ANSWER.decode(), text[: 1 << 16]))
        try:
            documents = parse_documents(_as_strict_json(text), path)
        except InputError as error:
            is_of_one_image = is_folder(found.source) or suffix(path) in TEXT
            if side == "gt" or not is_of_one_image or NAMES_IMAGES.search(text):
                raise
            documents, untidy[len(files)] = [], (text, error)
        if len(documents) == 1 and isinstance(documents[0], str):  # an answer, saved as JSON
            text = documents[0]
            untidy[len(files)] = text, InputError(f"{path} holds only text: {text!r:.60}")
        records = [record for document in documents for record in _listed(document)]
        is_list = any(isinstance(each, list) for each in documents)
        files.append(RecordFile(path, image, records, len(documents) > 1, is_list))
    faults = Faults() if are_answers and untidy else None
    for position, (text, failure) in untidy.items():
        if faults is None:
            raise failure
        objects, fault = objects_in(text)
        faults.add(fault, files[position].image)
        files[position] = files[position]._replace(records=objects)
    return Records(found.source, files, found.notes, faults)


def _as_strict_json(text: str) -> str:
    """Take off a Markdown fence, and mend the paths that darknet writes on Windows.

    It does not escape their backslashes, so that `data\\new` would hold a line break.
    """
    if text.startswith("```") and (fenced := FENCED.fullmatch(text)):
        return fenced[1]
    if '"frame_id":' in text[:100]:
        return DARKNET_PATH.sub(lambda path: re.sub(r"\\+", "/", path[0]), text)
    return text


def _listed(document: Any) -> list[Any]:
    return document if isinstance(document, list) else [document]


def unwrapped(records: Records) -> Records:
    """Open the documents of VIA and Scalabel, which hold a record for each image."""
    files = [
        file._replace(records=_images_in(file.records[0])) if len(file.records) == 1 else file
        for file in records.files
    ]
    return records._replace(files=files)


def _images_in(document: Any) -> list[Any]:
    if not isinstance(document, Mapping):
        return [document]
    if "name" not in document and isinstance(document.get("frames"), list):
        return document["frames"]
    images = document.get("_via_img_metadata", document)
    values = [*images.values()] if isinstance(images, Mapping) else [None]
    is_via = all(isinstance(each, Mapping) and "regions" in each for each in values)
    return values if is_via else [document]


# ---- Answers -------------------------------------------------------------------------------------


def with_answers_parsed(records: Records, stated: Fields, side: Side) -> Records:
    """Replace records such as `{image, response}` by a record of each image's objects."""
    root, what = records.survey(), option(f"{side}_fields")
    if "answer" in stated:
        answers = locate(root, stated["answer"][0], what)
    elif side == "gt" or named_boxes(root) or (answers := find_answers(root)) is None:  # type: ignore[assignment]
        return records
    if "image" in stated:
        image = locate(root, stated["image"][0], what).path
    else:
        found = describe(root, "json", DESCRIBED, {"box": [answers]}, records.needs_image)
        image = found.paths.get("image", ())
    faults = Faults()
    files = [_parsed_answers(file, image, answers.path, faults) for file in records.files]
    return records._replace(files=files, faults=faults, is_table=False)


def _parsed_answers(file: RecordFile, image: Any, answer: Any, faults: Faults) -> RecordFile:
    """Gather each image's objects. It may have several answers, as with a prompt per class."""
    if not image and len(file.records) > 1:
        raise UndescribedError(
            f"{file.path} has a model's answers, and no usual key for their images."
        )
    columns = {"answer": pick(file.records, answer)}
    columns["image"] = (
        pick(file.records, image, keys=True) if image else [file.image] * len(file.records)
    )
    try:
        unnest(columns, "image")
    except UnevenListsError:
        raise InputError(f"{file.path}: its answers and its images differ in number") from None
    by_image: dict[Any, list[Any]] = {}
    for name, given in zip(columns["image"], columns["answer"], strict=True):
        if not isinstance(name, str | int):
            raise InputError(f"{file.path}: an answer has {name!r:.40} for {'.'.join(image)}")
        is_wrapped = isinstance(given, list) and len(given) == 1 and isinstance(given[0], str)
        found, fault = objects_in(given[0] if is_wrapped else given)
        faults.add(fault, name)
        earlier = by_image.setdefault(name, [])
        if earlier and not _labels(earlier).isdisjoint(_labels(found)):
            raise InputError(
                f"{file.path}: the image {name!r:.80} has two answers with the same class. Was a "
                "second run added to the first?"
            )
        earlier += found
    parsed = [{"image": name, "objects": found} for name, found in by_image.items()]
    return file._replace(records=parsed, is_answer_list=True)


def _labels(found: list[Any]) -> set[str]:
    texts = (value for each in found for value in each.values())
    return {each for each in texts if isinstance(each, str)}


# ---- Tables --------------------------------------------------------------------------------------


def _is_header(first: list[str], _second: list[str]) -> bool:
    """Tell whether a row has no number, unless it counts the columns as pandas does."""
    cells = [cell for cell in first if cell]
    is_count = cells == [*map(str, range(len(cells)))]
    return is_count or not any(re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell) for cell in cells)


ANY_TABLE = AnyColumns(_is_header)


def _rows_of_file(path: str, side: Side) -> list[Any]:
    is_empty = not read_head(path, 4096).strip(b"\xef\xbb\xbf \t\r\n")
    return [] if is_empty else _rows(open_sheet(path, side, ANY_TABLE)[1])


def _rows(sheet: Sheet) -> list[Any]:
    columns = [[*map(_cell, sheet.values(column))] for column in range(len(sheet.names))]
    return [dict(zip(sheet.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _cell(value: Any) -> Any:
    """Parse a list or a dict that a table holds as text, in JSON's spelling or in Python's."""
    if not isinstance(value, str) or not value.startswith(("[", "{", "(")):
        return as_json(value)
    for parse in (json.loads, lambda text: ast.literal_eval(text[:LONGEST_LITERAL])):
        try:
            return as_json(parse(value))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pass
    return value
