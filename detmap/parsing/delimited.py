"""Find where a table starts in delimited text, and which separator it has."""

import csv
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from detmap.parsing.table_columns import is_header
from detmap.parsing.tokenizer import BLANKS
from detmap.utils import InputError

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
        """Whether a line further down is a header too."""


class Header(NamedTuple):
    """A table that starts at the first line with the right column names."""

    fits: Callable[[Sequence[object]], bool]
    subject: str
    example: str

    def find(self, content: bytes, path: str) -> TableStart:
        lines = _first_lines(content[:MAX_HEADER_BYTES], path)
        for (position, text), separator in itertools.product(lines, SEPARATORS + " "):
            is_comment = text.startswith("#") and separator == " "
            if not is_comment and self.fits(_cells(text, separator)):
                return TableStart(position, _code(separator), True)
        raise InputError(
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
    """The position and the text of each."""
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
