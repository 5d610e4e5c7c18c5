"""A source as plain records, whether it is JSON, a table, a model's answers or a Python value."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from detmap.formats import ANSWER, CSV, JSON, PARQUET, TEXT, is_data_frame
from detmap.formats.folders import label_files, walk
from detmap.formats.records.answers import Faults, objects_in
from detmap.formats.records.descriptions import (
    are_numbers,
)
from detmap.formats.table import open_sheet
from detmap.options import SIDE_NAMES, Side
from detmap.parsing import input_suffix, is_folder, read_head, read_utf8, suffix
from detmap.parsing.json_records import (
    KeyTree,
    Sampling,
    as_json,
    parse_documents,
    parse_literal,
)
from detmap.parsing.sheets import AnyColumns, Sheet, plain_number
from detmap.parsing.table_columns import is_header
from detmap.run import option
from detmap.utils import InputError, InputWarning
from detmap.utils.progress import track

FENCED = re.compile(r"```[a-z]{0,20}(.*)```", re.DOTALL)  # as language models wrap their answers
STATED_IMAGE = re.compile(r'"(?:image|img|file)_?(?:id|name|path)?"\s*:\s*"?([^",}]*)')
# Keys that say which side a value is of, in a file that may hold both.
OF_TRUTH = re.compile(
    r"(?i)(gt|ground.?truth|truth|true|target|solution|reference|expected)s?(_|$)"
)
OF_MODEL = re.compile(r"(?i)(pred(ict(ed|ion)?)?|det(ected|ection)?|response|output)s?(_|$)")
OF_LABELS = ("annotations", "objects", "labels", "boxes", "bboxes", "label", "bbox")
DARKNET_PATH = re.compile(r'(?m)^ "filename":"[^"\n]*')
NUMBER = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?(?!\S)"
FIELD = re.compile(rf"({NUMBER})|(\S+(?: +(?!{NUMBER})\S+)*)")  # of a line; a name may have spaces
SAMPLED_VALUES = 2000  # at each path


class RecordFile(NamedTuple):
    path: str
    image: str  # that of the records which name none
    records: list[Any]
    is_lines: bool = False
    is_list: bool = False

    def place(self, position: int) -> str:
        return f"{self.path}, record {position + 1}" if len(self.records) > 1 else self.path


class Records(NamedTuple):
    source: str
    side: Side
    files: list[RecordFile]
    notes: tuple[InputWarning, ...] = ()
    faults: Faults | None = None  # None unless the records are a language model's
    is_table: bool = False
    are_answers: bool = False  # each file is such a model's answer about one image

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
        root = KeyTree(every, Sampling(SAMPLED_VALUES, self.hidden_keys))
        if len(every) <= SAMPLED_VALUES or not any(tree.is_empty_list for tree in root.walk()):
            return root
        has_numbers = any(are_numbers(tree.singles) for tree in root.walk() if tree.lists)
        return root if has_numbers else KeyTree(every, Sampling(len(every), self.hidden_keys))

    def hidden_keys(self, keys: list[str]) -> list[str]:
        """Give the keys of the other side's values. A log may hold labels and detections alike."""
        own, other = (OF_TRUTH, OF_MODEL) if self.side == "gt" else (OF_MODEL, OF_TRUTH)
        stems = {key[found.end() :] for key in keys if (found := own.match(key))}
        # Labels may be a model's. Without labels beside them, its keys are theirs.
        if self.side == "gt" and not stems and set(keys).isdisjoint(OF_LABELS):
            return []
        return [key for key in keys if other.match(key) or key in stems]

    @property
    def describing_option(self) -> str:
        """The start of a message about the stated fields."""
        return f"{self.source}, {option(f'{self.side}_fields')}"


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
        name, is_frame = SIDE_NAMES[side], is_data_frame(source)
        rows = (
            _rows(open_sheet(source, SIDE_NAMES[side])[1]) if is_frame else _listed(as_json(source))
        )
        return Records(name, side, [RecordFile(name, "image", rows)], is_table=is_frame)
    found = label_files(source, file_suffixes(os.fspath(source)))
    paths = zip(track(found.paths, "reading"), found.images, strict=True)
    if is_table(source):
        files = [RecordFile(path, image, _rows_of_file(path, side)) for path, image in paths]
        return Records(found.source, side, files, found.notes, is_table=True)
    may_be_answers = side == "dt" and (is_folder(found.source) or suffix(found.source) in TEXT)
    files, untidy, has_answer = [], {}, False
    for path, image in paths:
        text = read_utf8(path).decode().strip()
        has_answer = has_answer or bool(re.search(ANSWER.decode(), text[: 1 << 16]))
        if may_be_answers and len({*STATED_IMAGE.findall(text[: 1 << 16])}) > 1:
            may_be_answers = False
        try:
            files.append(_parsed_file(path, image, text))
        except InputError as error:
            untidy[len(files)] = text, error
            files.append(RecordFile(path, image, []))
    records = Records(found.source, side, files, found.notes)
    if not (may_be_answers and has_answer):
        for _, failure in untidy.values():
            raise failure
        return records
    faults = Faults()
    for position, (text, _) in untidy.items():
        objects, fault = objects_in(parse_literal(text) if text.startswith('"') else text)
        image = next(iter(STATED_IMAGE.findall(text)), files[position].image)
        faults.add(fault, image)
        files[position] = files[position]._replace(image=image, records=objects, is_list=True)
    return records._replace(faults=faults, are_answers=True)


def _parsed_file(path: str, image: str, text: str) -> RecordFile:
    documents = parse_documents(_as_strict_json(text), path)
    if len(documents) == 1 and isinstance(documents[0], str):  # an answer, saved as JSON
        raise InputError(f"{path} holds only text: {text!r:.60}")
    if text.count('box_2d":') > text.count("{") > 0:  # of which JSON would keep the last
        raise InputError(f"{path} repeats the key of a box within one object")
    records = [record for document in documents for record in _listed(document)]
    is_list = any(isinstance(each, list) for each in documents)
    return RecordFile(path, image, records, len(documents) > 1, is_list)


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
    """Open the documents of VIA, Scalabel and pandas, which hold their records in other ways."""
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
    if all(isinstance(document.get(key), list) for key in ("columns", "data")) and is_header(
        document["columns"]
    ):
        return [
            dict(zip(map(str, document["columns"]), _listed(row), strict=False))
            for row in document["data"]
        ]
    if is_header([*document]) and all(
        isinstance(each, dict) and "0" in each for each in document.values()
    ):
        rows = next(iter(document.values()))
        return [{key: cells.get(row) for key, cells in document.items()} for row in rows]
    images = document.get("_via_img_metadata", document)
    values = [*images.values()] if isinstance(images, Mapping) else [None]
    is_via = all(isinstance(each, Mapping) and "regions" in each for each in values)
    return values if is_via else [document]


# ---- Tables --------------------------------------------------------------------------------------


def _is_header(first: list[str], _second: list[str]) -> bool:
    """Tell whether a row has no number, unless it counts the columns as pandas does."""
    cells = [cell for cell in first if cell]
    is_count = cells == [*map(str, range(len(cells)))]
    return is_count or not any(re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell) for cell in cells)


ANY_TABLE = AnyColumns(_is_header)


def _rows_of_file(path: str, side: Side) -> list[Any]:
    head = read_head(path, 4096).strip(b"\xef\xbb\xbf \t\r\n")
    if head and suffix(path) in TEXT and not re.search(rb"[,;|\t]", head):
        lines = (
            line for line in read_utf8(path).decode().splitlines() if line.strip()[:1] not in "#"
        )
        return [
            [name.strip('"') or plain_number(float(number)) for number, name in FIELD.findall(line)]
            for line in lines
        ]
    return _rows(open_sheet(path, side, ANY_TABLE)[1]) if head else []


def _rows(sheet: Sheet) -> list[Any]:
    columns = [[*map(_cell, sheet.values(column))] for column in range(len(sheet.names))]
    return [dict(zip(sheet.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _cell(value: Any) -> Any:
    """Parse a list or a dict that a table holds as text."""
    is_literal = isinstance(value, str) and value.startswith(("[", "{", "("))
    return parsed if is_literal and (parsed := parse_literal(value)) is not None else as_json(value)
