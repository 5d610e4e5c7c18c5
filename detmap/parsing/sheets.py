"""A table's columns by position, and the one reader of CSV and its kin."""

import contextlib
import csv
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from detmap.native import FloatGrid, Floats, Indices, Ints
from detmap.parsing import read_utf8
from detmap.parsing.lines import BLANKS, EMPTY, WORD, Lines
from detmap.parsing.table_columns import is_header
from detmap.utils import InputError, UndescribedError

# ---- Where a table starts ------------------------------------------------------------------------
#
# Find where a table starts in delimited text, and which separator it has.

SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas may be decimal marks
MAX_TITLE_LINES = 20
MAX_HEADER_BYTES = 1 << 16
LINE = re.compile(rb"[^\r\n]+")
QUOTED = re.compile(r'"[^"]*"')
NUMBER = re.compile(r"[-+.\d][-+.\de%]*|nan|-?inf", re.IGNORECASE)


class TableStart(NamedTuple):
    position: int  # of its first byte. What stands before it is a title.
    separator: int
    has_header: bool


class TableFinder(Protocol):
    def find(self, content: bytes, path: str) -> TableStart: ...

    def is_repeat(self, line: str) -> bool:
        """Tell whether a line further down is a header too."""


class Header(NamedTuple):
    """A table that starts at the first line with the right column names."""

    fits: Callable[[Sequence[object]], bool]
    subject: str
    example: str

    def find(self, content: bytes, path: str) -> TableStart:
        lines = _first_lines(content[:MAX_HEADER_BYTES], path)
        for (position, text), separator in itertools.product(lines, SEPARATORS + " "):
            is_comment = text.startswith("#") and separator == " "
            has_records = "[{" in text  # whose keys would pass for columns
            if not is_comment and not has_records and self.fits(_cells(text, separator)):
                return TableStart(position, _code(separator), True)
        raise UndescribedError(
            f"{path}: found no header with the columns of {self.subject}; the file starts "
            f"{lines[0][1][:80]!r}. Name the columns, for example {self.example}."
        )

    def is_repeat(self, line: str) -> bool:
        return self.fits(re.split(f"[{SEPARATORS} ]", line))


BOX_HEADER = Header(is_header, "a box", "image,label,score,xmin,ymin,xmax,ymax")


class AnyColumns(NamedTuple):
    """A table whose columns are the user's own. Rows above it with one cell are a title."""

    # Given the first two rows, whether the first is a header.
    has_header: Callable[[list[str], list[str]], bool] = lambda first, second: True
    has_title: bool = True  # False where a row of data may have only its first cell

    def find(self, content: bytes, path: str) -> TableStart:
        lines = _first_lines(content, path)
        separator = _likeliest_separator([text for _, text in lines])
        rows = [(position, text) for position, text in lines if text.strip(f" {separator}")]
        if not rows:
            raise InputError(f"{path} has only separators. A table needs at least its header.")
        widths = [len(_cells(text.removeprefix("# "), separator)) for _, text in rows]

        def is_title(row: int) -> bool:
            text = rows[row][1]
            if separator == " " and text.startswith("#") and widths[row] != widths[row + 1]:
                return True
            is_lone = max(widths[-2:]) > 1 and not any(_cells(text, separator)[1:])
            return is_lone and (self.has_title or text.startswith(("#", "sep=")))

        start = len([*itertools.takewhile(is_title, range(len(rows) - 1))])
        position, text = rows[start]
        if text.startswith("# "):  # numpy.savetxt writes its header as a comment
            position, text = position + 2, text[2:]
        first = _cells(text, separator)
        second = _cells(rows[start + 1][1], separator) if rows[start + 1 :] else []
        has_header = self.has_header(first, second)
        for title_position, title in rows[:start]:
            if not has_header and not title.startswith(("#", "sep=")):
                raise InputError(
                    f"{path}, line {len(content[: title_position + 1].splitlines())}: expected "
                    f"{len(first)} values, got 1. If it is a title, start it with #"
                )
        return TableStart(position, _code(separator), has_header)

    def is_repeat(self, line: str) -> bool:
        return False


def _first_lines(content: bytes, path: str) -> list[tuple[int, str]]:
    """Give the position and the text of the first lines that are not blank."""
    filled = (line for line in LINE.finditer(content) if line[0].strip())
    lines = [*itertools.islice(filled, MAX_TITLE_LINES)]
    if not lines:
        raise InputError(f"{path} is empty, perhaps truncated. A table needs at least its header.")
    return [(line.start(), line[0][:MAX_HEADER_BYTES].decode(errors="ignore")) for line in lines]


def _likeliest_separator(lines: list[str]) -> str:
    unquoted = [QUOTED.sub("_", line) for line in lines]
    separator = max(SEPARATORS, key=lambda each: sum(each in line for line in unquoted))
    if any(separator in line for line in unquoted[-2:]):
        return separator
    return " " if all(map(NUMBER.fullmatch, lines[-1].split()[:100])) else ","


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _code(separator: str) -> int:
    return BLANKS if separator == " " else ord(separator)


# ---- Sheets --------------------------------------------------------------------------------------

__all__ = ["DelimitedSheet", "Header", "Sheet", "as_numbers", "not_a_box"]

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
WORD_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(
    MISSING_WORDS, np.nan
)
GROUPED_NUMBER = re.compile(r"-?\d{1,3}(?P<group>[\s']|,(?=.*\.)|\.(?=.*,))\d{3}([.,]\d+)?")
CODE = re.compile(r"0\d|\d{16}")  # has leading zeros, or more digits than a float holds
LIST_MARKS = bytes.maketrans(b"[](),;\r\n", b" " * 8)


Attributes: TypeAlias = Callable[[], dict[str, list[Any]]]


class Sheet(Protocol):
    names: list[str]
    locate: Callable[[int], str]

    def numbers(self, column: int) -> Floats:
        """Give a column as numbers, with NaN where a cell is empty."""

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        """Give a code for each row and the value of each code, which is None for an empty cell."""

    def boxes(self, column: int) -> FloatGrid:
        """Give a column whose cells each hold four numbers."""

    def values(self, column: int) -> list[Any]:
        """Give each cell as a Python value, or None if it is empty."""

    def later(self, columns: list[int]) -> Attributes:
        """Give a function, which can be pickled, that gives these columns' values by name."""


def values_by_name(sheet: Sheet, columns: Iterable[int]) -> dict[str, list[Any]]:
    return {sheet.names[column]: sheet.values(column) for column in columns}


def as_numbers(sheet: Sheet, column: int, codes: Indices, values: list[Any]) -> Floats:
    """Make numbers from cells of any type. `codes` may be negative for rows that are left out."""
    numbers = np.full(len(values) + 1, np.nan)
    for code, value in enumerate(values):
        word = str(value).strip().lower()
        try:
            numbers[code] = WORD_VALUES[word] if word in WORD_VALUES else formatted_number(word)
        except ValueError:
            raise InputError(
                f"{sheet.locate(int((codes == code).argmax()))}: {sheet.names[column]} is "
                f"{value!r:.40}, not a number. Write it plainly, as in 1234.5"
            ) from None
    return numbers[codes]


def formatted_number(word: str) -> float:
    """A number as a spreadsheet shows it, where that has one meaning: 92%, 1,020.5 or 1 020,5."""
    if "_" in word:  # Python would read 2024_01_15 as a number
        raise ValueError(word)
    if word.endswith("%"):
        return float(word[:-1].strip().replace(",", ".") + "e-2")
    if found := GROUPED_NUMBER.fullmatch(word):
        word = word.replace(found["group"], "").replace(",", ".")
    return float(word)


def not_a_box(sheet: Sheet, column: int, row: int) -> InputError:
    return InputError(f"{sheet.locate(row)}: {sheet.names[column]} must hold four numbers")


class DelimitedSheet:
    """CSV and its kin. Without a header, the columns are named 0, 1, 2 and so on."""

    def __init__(self, path: str, finder: TableFinder = BOX_HEADER, pad_rows: bool = False) -> None:
        """Read a delimited file. With `pad_rows`, a row may leave out its last cells."""
        content = read_utf8(path)
        start, separator, self.has_header = finder.find(content, path)
        title = re.sub(rb"[^\r\n]", b"", content[:start])  # its line ends keep the count right
        self._lines = lines = Lines([path], [title + content[start:]], separator)
        self.names = self._take_header(finder) if self.has_header else self._number_columns()
        width, counts = len(self.names), lines.stop - lines.first
        is_uneven = (counts < width) & (not pad_rows)
        if (counts > width).any():
            is_uneven |= self._filled_widths() > width
        lines.refuse(
            is_uneven,
            lambda line: (
                f"found {counts[line]} fields where the {'header' if self.has_header else 'table'} "
                f"has {width}. Is the row cut short, or does a value with the separator in it "
                "lack quotes?"
            ),
        )
        self.locate = lines.locator()

    def __len__(self) -> int:
        return len(self._lines)

    def _take_header(self, finder: TableFinder) -> list[str]:
        """Remove the header, and its repeats in files that were joined end to end."""
        lines = self._lines
        names = [_composed(lines.text(field)) for field in range(lines.first[0], lines.stop[0])]
        while not names[-1]:
            names.pop()
        is_header = lines.count(lines.kinds > WORD) == 0
        is_header[0] = True
        codes, texts = lines.texts(lines.first[is_header], lines.stop[is_header] - 1)
        repeats = [text == texts[0] or finder.is_repeat(text) for text in texts]
        is_header[is_header] = np.array(repeats, bool)[codes]
        lines.keep(~is_header)
        return names

    def _number_columns(self) -> list[str]:
        """Name the columns by number. A separator that ends every line starts no column."""
        width = min(self._lines.stop[0] - self._lines.first[0], self._filled_widths().max())
        return [str(column) for column in range(width)]

    def _filled_widths(self) -> Ints:
        """Give each line's fields, up to the last that is not empty."""
        filled = np.flatnonzero(self._lines.kinds != EMPTY)
        return filled[filled.searchsorted(self._lines.stop) - 1] + 1 - self._lines.first

    def _fields(self, column: int) -> Ints:
        fields = self._lines.first + column
        fields[fields >= self._lines.stop] = self._lines.empty_field
        return fields

    def numbers(self, column: int) -> Floats:
        fields = self._fields(column)
        numbers, is_word = self._lines.numbers(fields), self._lines.kinds[fields] == WORD
        if is_word.any():
            codes = np.full(len(fields), -1, np.int32)
            codes[is_word], words = self._lines.texts(fields[is_word], fields[is_word])
            numbers[is_word] = as_numbers(self, column, codes, words)[is_word]
        return numbers

    def is_numeric(self, column: int) -> bool:
        """Tell whether each cell is empty or a number.

        Words such as "no" and "none" may be names.
        """
        fields = self._fields(column)
        fields = fields[self._lines.kinds[fields] == WORD]
        try:
            for word in self._lines.texts(fields, fields)[1]:
                formatted_number(word)
        except ValueError:
            return False
        return True

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        codes, texts = self._lines.texts(self._fields(column), self._fields(column))
        return codes, [text or None for text in texts]

    def texts(self, column: int) -> np.ndarray:
        """Give each cell as written, but with accents in one encoding."""
        codes, texts = self.labels(column)
        return np.array([_composed(text or "") for text in texts], object)[codes]

    def values(self, column: int) -> list[Any]:
        """Give a column as numbers, unless spelling matters, as in 007 or 1.1 beside 1.10."""
        texts = self.texts(column).tolist()
        distinct = set(texts) - {""}
        if self.is_numeric(column) and not any(map(CODE.match, distinct)):
            with contextlib.suppress(InputError):  # 1,024 may be either of two numbers
                numbers = self.numbers(column)
                if len(np.unique(numbers[np.isfinite(numbers)])) == len(distinct):
                    return [plain_number(number) for number in numbers.tolist()]
        return [text or None for text in texts]

    def later(self, columns: list[int]) -> Attributes:
        return functools.partial(values_by_name, self, columns)

    def boxes(self, column: int) -> FloatGrid:
        cells = self._lines.spans(self._fields(column), self._fields(column))
        unmarked = np.frombuffer(cells.values.tobytes().translate(LIST_MARKS), np.uint8)
        text = np.insert(unmarked, cells.starts[1:], ord("\n")).tobytes()
        lists = Lines([self.names[column]], [text])
        row_starts = cells.starts + np.arange(len(cells) + 1)
        rows = row_starts.searchsorted(lists.starts[lists.first], "right") - 1
        is_wrong = (lists.stop - lists.first != 4) | (lists.count(lists.kinds <= WORD) > 0)
        if is_wrong.any():
            raise not_a_box(self, column, rows[is_wrong.argmax()])
        boxes = np.full((len(cells), 4), np.nan)
        boxes[rows] = lists.values[lists.first[:, None] + np.arange(4)]
        return boxes


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def plain_number(number: float) -> float | int | None:
    return None if number != number else int(number) if number.is_integer() else number
