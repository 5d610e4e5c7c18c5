"""A printout's sections as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from detmap.display import Section, TextTable, cell, escape_controls, is_text
from detmap.utils import InputWarning

# What could start formatting, HTML, a link, a formula, a mention or a reference to an issue.
MARKS = re.compile(r"[\\`*_\[\]<>|~$&@#!]|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    """Users' text stays text."""
    return MARKS.sub(r"\\\g<0>", escape_controls(text))


def markdown(sections: Iterable[Section]) -> str:
    return "\n\n".join(filter(None, map(_block, sections)))


def warning_sections(warnings: Sequence[InputWarning]) -> list[Section]:
    items = [f"{code}: {message}" for code, message in warnings]
    return ["Warnings:", items] if items else []


def _block(section: Section) -> str:
    if isinstance(section, TextTable):
        columns = list(zip(section.header, *section.rows, strict=True))
        rule = ["---" if at == 0 or is_text(each[1:]) else "--:" for at, each in enumerate(columns)]
        header, *rows = map(_row, [section.header, *section.rows])
        return "\n".join([header, f"| {' | '.join(rule)} |", *rows])
    if isinstance(section, str):
        return escape(section)
    return "\n".join(f"- {escape(item)}" for item in section)


def _row(values: Sequence[Any]) -> str:
    return f"| {' | '.join(escape(cell(value)) for value in values)} |"
