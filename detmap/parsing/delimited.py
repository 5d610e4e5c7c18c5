"""The rows of a small table whose columns are the user's own: tags, labels and scores."""

import io
import itertools
import re
import unicodedata
from typing import NamedTuple

SEPARATORS = "\t;,"  # a tie goes to the earlier, since the commas may be decimal marks
SAMPLE_LINES = 20
QUOTED = re.compile(r'"[^"]*"')


class Rows(NamedTuple):
    """Lines with their numbers. Empty lines and rows of bare separators are left out."""

    separator: str | None  # None if no line has one
    title: list[tuple[int, str]]  # rows with only a first cell, above a wider table
    table: list[tuple[int, str]]


def split_rows(text: str) -> Rows:
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None)
    rows = [(number, line.rstrip("\n")) for number, line in enumerate(lines, 1) if line.strip()]
    sample = [QUOTED.sub("_", line) for _, line in rows[:SAMPLE_LINES]]
    separator = max(SEPARATORS, key=lambda each: sum(each in line for line in sample))
    if not any(separator in line for line in sample[-2:]):
        return Rows(None, [], rows)
    rows = [row for row in rows if row[1].strip(f" {separator}")]

    def is_title(row: tuple[int, str]) -> bool:
        return separator not in QUOTED.sub("_", row[1]).rstrip(f" {separator}")

    title = [*itertools.takewhile(is_title, rows[:-1])]
    return Rows(separator, title, rows[len(title) :])
