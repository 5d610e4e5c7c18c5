"""Columns by position, from delimited text, Parquet or a data frame."""

import csv
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from detmap.data.columns import number_distinct
from detmap.native import FloatGrid, Floats, Indices, Ints
from detmap.parsing.files import read_utf8
from detmap.parsing.lines import Lines
from detmap.parsing.table_columns import find_roles, is_header
from detmap.parsing.tokenizer import BLANKS, EMPTY, WORD
from detmap.utils.exceptions import InputError, import_extra

SEPARATORS = ",;\t| "
MAX_TITLE_LINES = 20
MAX_HEADER_BYTES = 1 << 16
ALWAYS_ALLOWED_ROWS = 1 << 22
MAX_ROWS_PER_BYTE = 4  # of Parquet, where a real box takes several bytes
MAX_ROWS = 2**31 - 1
TEXT_TYPES = ("string", "large_string", "binary")
LINE = re.compile(rb"[^\r\n]+")
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
WORD_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(
    MISSING_WORDS, np.nan
)
GROUPED_NUMBER = re.compile(r"-?\d{1,3}(?P<group>[\s']|,(?=.*\.)|\.(?=.*,))\d{3}([.,]\d+)?")
LIST_MARKS = bytes.maketrans(b"[](),;\r\n", b" " * 8)


class Header(NamedTuple):
    """The columns that a delimited file must have."""

    fits: Callable[[Sequence[object]], bool]
    subject: str
    example: str


BOX_HEADER = Header(is_header, "a box", "image,label,score,xmin,ymin,xmax,ymax")


class Sheet(Protocol):
    names: list[str]
    locate: Callable[[int], str]

    def numbers(self, column: int) -> Floats:
        """NaN where a cell is empty."""

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        """A code for each row and the value of each code, which is None for an empty cell."""

    def boxes(self, column: int) -> FloatGrid:
        """Cells that each hold four numbers."""


def _as_numbers(sheet: Sheet, column: int, codes: Indices, values: list[Any]) -> Floats:
    """Numbers from cells of any type. `codes` may be negative for rows that are left out."""
    numbers = np.full(len(values) + 1, np.nan)
    for code, value in enumerate(values):
        word = str(value).strip().lower()
        try:
            numbers[code] = WORD_VALUES[word] if word in WORD_VALUES else _formatted_number(word)
        except ValueError:
            raise InputError(
                f"{sheet.locate(int((codes == code).argmax()))}: {sheet.names[column]} is "
                f"{value!r:.40}, not a number. Write it plainly, as in 1234.5"
            ) from None
    return numbers[codes]


def _formatted_number(word: str) -> float:
    """A number as a spreadsheet shows it, where that has one meaning: 92%, 1,020.5 or 1 020,5."""
    if word.endswith("%"):
        return float(word[:-1].strip().replace(",", ".") + "e-2")
    if found := GROUPED_NUMBER.fullmatch(word):
        word = word.replace(found["group"], "").replace(",", ".")
    return float(word)


def _not_a_box(sheet: Sheet, column: int, row: int) -> InputError:
    return InputError(f"{sheet.locate(row)}: {sheet.names[column]} must hold four numbers")


class DelimitedSheet:
    """CSV and its kin. The header decides the separator, and what is above it is a title."""

    def __init__(self, path: str, header: Header = BOX_HEADER) -> None:
        content = read_utf8(path)
        start, separator = _find_header(content, path, header)
        title = re.sub(rb"[^\r\n]", b"", content[:start])  # its line ends keep the count right
        self._lines = lines = Lines([path], [title + content[start:]], separator)
        self.names = [lines.text(field) for field in range(lines.first[0], lines.stop[0])]
        while not self.names[-1]:
            self.names.pop()
        lines.keep(slice(1, None))
        self._drop_repeated_headers(header)
        width, counts = len(self.names), lines.stop - lines.first
        is_uneven = counts < width
        if (counts > width).any():
            filled = np.flatnonzero(lines.kinds != EMPTY)
            is_uneven |= filled[filled.searchsorted(lines.stop) - 1] >= lines.first + width
        lines.refuse(
            is_uneven,
            lambda line: (
                f"found {counts[line]} fields where the header has {width}. Is the row "
                "cut short, or does a value with the separator in it lack quotes?"
            ),
        )
        self.locate = lines.locator()

    def _drop_repeated_headers(self, header: Header) -> None:
        """Files that were joined end to end have them."""
        lines = self._lines
        is_repeat = lines.count(lines.kinds > WORD) == 0
        first, last = lines.first[is_repeat], lines.stop[is_repeat] - 1
        codes, texts = lines.texts(first, last)
        repeats = [header.fits(re.split(f"[{SEPARATORS}]", text)) for text in texts]
        is_repeat[is_repeat] = np.array(repeats, bool)[codes]
        lines.keep(~is_repeat)

    def _fields(self, column: int) -> Ints:
        return self._lines.first + column

    def numbers(self, column: int) -> Floats:
        fields = self._fields(column)
        numbers, is_word = self._lines.numbers(fields), self._lines.kinds[fields] == WORD
        if is_word.any():
            codes = np.full(len(fields), -1, np.int32)
            codes[is_word], words = self._lines.texts(fields[is_word], fields[is_word])
            numbers[is_word] = _as_numbers(self, column, codes, words)[is_word]
        return numbers

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        codes, texts = self._lines.texts(self._fields(column), self._fields(column))
        return codes, [text or None for text in texts]

    def boxes(self, column: int) -> FloatGrid:
        cells = self._lines.spans(self._fields(column), self._fields(column))
        unmarked = np.frombuffer(cells.values.tobytes().translate(LIST_MARKS), np.uint8)
        text = np.insert(unmarked, cells.starts[1:], ord("\n")).tobytes()
        lists = Lines([self.names[column]], [text])
        row_starts = cells.starts + np.arange(len(cells) + 1)
        rows = row_starts.searchsorted(lists.starts[lists.first], "right") - 1
        is_wrong = (lists.stop - lists.first != 4) | (lists.count(lists.kinds <= WORD) > 0)
        if is_wrong.any():
            raise _not_a_box(self, column, rows[is_wrong.argmax()])
        boxes = np.full((len(cells), 4), np.nan)
        boxes[rows] = lists.values[lists.first[:, None] + np.arange(4)]
        return boxes


def _find_header(content: bytes, path: str, header: Header) -> tuple[int, int]:
    """Where the header starts, and its separator."""
    lines = list(itertools.islice(LINE.finditer(content, 0, MAX_HEADER_BYTES), MAX_TITLE_LINES))
    for line, separator in itertools.product(lines, SEPARATORS):
        text = line[0].decode(errors="ignore")
        is_comment = text.startswith("#") and separator == " "
        if not is_comment and header.fits(next(csv.reader([text], delimiter=separator))):
            return line.start(), BLANKS if separator == " " else ord(separator)
    if not lines:
        raise InputError(f"{path} is empty, perhaps truncated. A table needs at least its header.")
    raise InputError(
        f"{path}: found no header with the columns of {header.subject}; the file starts "
        f"{lines[0][0][:80].decode(errors='ignore')!r}. Name the columns, for example "
        f"{header.example}."
    )


class FrameSheet:
    """A pandas or Polars data frame."""

    def __init__(self, frame: Any, source: str) -> None:
        self._frame, self._keys = frame, list(frame.columns)
        self.names = [str(key) for key in self._keys]
        self.locate = lambda row: f"{source}, row {row}"

    def _values(self, column: int) -> np.ndarray:
        series = self._frame[self._keys[column]]
        values = np.asarray(series)
        if values.dtype.kind == "O" and hasattr(series, "isna"):  # pandas has several blanks
            return np.where(series.isna(), None, values)  # type: ignore[call-overload]
        return values

    def numbers(self, column: int) -> Floats:
        values = self._values(column)
        if values.dtype.kind in "biuf" and values.ndim == 1:
            return values.astype(np.float64)
        return _as_numbers(self, column, *self.labels(column))

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        values = self._values(column)
        if values.dtype.kind in "iuf" and values.ndim == 1:
            wide = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
            codes, first_rows = number_distinct(wide.view(np.int64))
            return codes, [None if each != each else each for each in values[first_rows].tolist()]
        code_of: dict[Any, int] = {}
        try:
            numbered = [code_of.setdefault(each, len(code_of)) for each in values.tolist()]
        except TypeError:
            raise InputError(
                f"{self.locate(0)}: {self.names[column]} must hold one value in each row"
            ) from None
        return np.array(numbered, np.int32), list(code_of)

    def boxes(self, column: int) -> FloatGrid:
        values = self._values(column)
        boxes = np.full((len(values), 4), np.nan)
        for row, box in enumerate(values):
            try:
                if box is not None and len(box):
                    left, top, third, fourth = (
                        box.strip("[]()").split(",") if isinstance(box, str) else box
                    )
                    boxes[row] = float(left), float(top), float(third), float(fourth)
            except (TypeError, ValueError):
                raise _not_a_box(self, column, row) from None
        return boxes


class ArrowSheet:
    """A pyarrow table. Its columns never become Python objects."""

    def __init__(self, table: Any, source: str) -> None:
        self._arrow = import_extra("pyarrow", "parquet")
        self._table, self.names = table, list(table.column_names)
        self.locate = lambda row: f"{source}, row {row}"

    def numbers(self, column: int) -> Floats:
        cells, types = self._table.column(column), self._arrow.types
        if types.is_floating(cells.type) or types.is_integer(cells.type):
            return np.array(cells.to_numpy(), np.float64)
        return _as_numbers(self, column, *self.labels(column))

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        cells = self._table.column(column)
        try:
            if self._arrow.types.is_dictionary(cells.type):
                cells = cells.combine_chunks()
                encoded = cells.indices.dictionary_encode(null_encoding="encode")
                distinct = cells.dictionary.take(encoded.dictionary)
            else:
                encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
                distinct = encoded.dictionary
        except self._arrow.ArrowException:
            raise InputError(
                f"{self.locate(0)}: {self.names[column]} must hold one value in each row"
            ) from None
        values = [None if each != each else each for each in distinct.to_pylist()]
        return np.array(encoded.indices.to_numpy(), np.int32), values

    def boxes(self, column: int) -> FloatGrid:
        cells = self._table.column(column).combine_chunks()
        try:
            compute = import_extra("pyarrow.compute", "parquet")
            lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
            numbers = np.array(cells.flatten().to_numpy(zero_copy_only=False), np.float64)
        except (self._arrow.ArrowException, TypeError, ValueError):
            raise _not_a_box(self, column, 0) from None
        if (is_wrong := (lengths != 0) & (lengths != 4)).any():
            raise _not_a_box(self, column, int(is_wrong.argmax()))
        boxes = np.full((len(lengths), 4), np.nan)
        boxes[lengths == 4] = numbers.reshape(-1, 4)
        return boxes


def read_parquet(paths: list[str], source: str) -> ArrowSheet:
    """Only the columns that have a role are read."""
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    size = sum(map(os.path.getsize, paths))
    tables, rows, limit = [], 0, min(max(MAX_ROWS_PER_BYTE * size, ALWAYS_ALLOWED_ROWS), MAX_ROWS)
    for path in paths:
        try:
            # Text that repeats is held once, however many rows have it.
            texts = [each.name for each in parquet.read_schema(path) if each.type in TEXT_TYPES]
            with parquet.ParquetFile(path, read_dictionary=texts) as file:
                names = file.schema_arrow.names
                if (rows := rows + file.metadata.num_rows) > limit:
                    raise InputError(f"{source} is past the limit of {limit:,} rows for its size")
                wanted = [names[column] for column in sorted(set(find_roles(names).values()))]
                tables.append(file.read(wanted if is_header(names) else names))
        except (arrow.ArrowException, OSError) as error:
            raise InputError(f"cannot read {path} as Parquet ({error})") from error
    try:
        return ArrowSheet(arrow.concat_tables(tables, promote_options="permissive"), source)
    except arrow.ArrowException as error:
        raise InputError(
            f"{source}: the Parquet files differ in their columns ({error})"
        ) from error
