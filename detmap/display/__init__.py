"""What every result can do: print, and give JSON, Markdown and a data frame.

A result describes itself once, as sections and as a document, and this module renders those. A
table library would take longer to import than most runs.
"""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from detmap.keywords import LEFT_OUT
from detmap.run import Provenance
from detmap.utils import (
    JSON_FORMAT_VERSION,
    InputWarning,
    escape_controls,
    first_few,
    pluralize,
)

if TYPE_CHECKING:
    from detmap.display.rows import RowTable


WIDTH = 80
GAP = "  "
SCORE_DIGITS = 4
NARROWEST_TEXT = 12
UNDEFINED = "-"
# The two classes keep MathJax from reading dollar signs in a name as a formula.
NOTEBOOK_TEMPLATE = """<div class="tex2jax_ignore mathjax_ignore">
{% for section in sections %}
{% if section is string %}<p>{{ section }}</p>
{% elif section.header is undefined %}{% for item in section %}<p>{{ item }}</p>{% endfor %}
{% else %}
<table><thead><tr>{% for title in section.header %}
<th{% if loop.first %} style="text-align:left"{% endif %}>{{ title }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in section.rows %}<tr>{% for value in row %}
<td style="text-align:{{ 'left' if loop.first else 'right' }}">{{ value.MARK -}}
{{ cell(value) }}</td>
{% endfor %}</tr>{% endfor %}</tbody></table>
{% endif %}
{% endfor %}
</div>"""


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Strong(str):
    """A cell that stands out: in bold where that exists, and otherwise with a mark."""

    MARK = "*"


class Verbatim(str):
    """A line that is never wrapped, such as a command to copy."""


Section: TypeAlias = str | list[str] | TextTable  # a paragraph, a list of them, or a table


def long_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], most_rows: int | None
) -> list[Section]:
    """Give a table cut to `most_rows`, or nothing if it has no rows."""
    sections: list[Section] = [TextTable(header, rows[:most_rows])] if rows else []
    if most_rows is not None and len(rows) > most_rows:
        sections.append(f"print() shows {len(rows) - most_rows:,} more.")
    return sections


def class_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], most_rows: int | None
) -> list[Section]:
    """Give a table with a row per class. A lone class would only repeat the overall figures."""
    return long_table(header, rows, most_rows) if len(rows) > 1 else []


def cell(value: Any, decimals: int = 3) -> str:
    """Format a value: counts with separators, figures rounded, and a dash for undefined."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return UNDEFINED if math.isnan(value) else f"{value:.{decimals}f}"
    return UNDEFINED if value is None else escape_controls(str(value))


def is_text(column: Iterable[Any]) -> bool:
    """Tell whether a column holds text, which is left-aligned, rather than numbers."""
    return any(isinstance(value, str) and any(map(str.isalpha, value)) for value in column)


def score_text(score: float) -> str:
    """Format a score, rounded down.

    A threshold copied from the screen then keeps the detection that set it.
    """
    if not math.isfinite(score):
        return UNDEFINED
    import decimal

    rounding = decimal.Context(SCORE_DIGITS, decimal.ROUND_FLOOR)
    return f"{float(rounding.create_decimal(repr(float(score)))):#.{SCORE_DIGITS}g}".rstrip(".")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Lay out aligned columns. The widest text is shortened until the table fits `WIDTH`."""
    columns = list(zip(header, *rows, strict=True))
    is_left = [index == 0 or is_text(column[1:]) for index, column in enumerate(columns)]
    texts = [
        [Strong.MARK * isinstance(value, Strong) + cell(value) for value in column]
        for column in columns
    ]
    widths = [max(map(_width, column)) for column in texts]
    text_columns = [index for index, left in enumerate(is_left) if left]
    widths = [min(width, WIDTH) for width in widths]
    for _ in range(sum(widths) + len(GAP) * (len(widths) - 1) - WIDTH):
        widest = max(text_columns, key=widths.__getitem__)
        widths[widest] -= widths[widest] > NARROWEST_TEXT
    padded = [
        [_fit(each, width, left) for each in column]
        for column, width, left in zip(texts, widths, is_left, strict=True)
    ]
    return "\n".join(GAP.join(line).rstrip() for line in zip(*padded, strict=True))


def paragraph(words: str, indent: str = "") -> str:
    """Wrap at spaces only, so that paths and options stay whole."""
    is_whole, words = isinstance(words, Verbatim), escape_controls(words)
    if is_whole or len(words) <= WIDTH:
        return words
    import textwrap

    return textwrap.fill(
        words, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def text(sections: Iterable[Section]) -> str:
    """Lay out paragraphs and tables, with a blank line between them."""
    return "\n\n".join(map(_section_text, sections))


def _section_text(section: Section) -> str:
    if isinstance(section, TextTable):
        return table(*section)
    if isinstance(section, str):
        return paragraph(section)
    return "\n".join(paragraph(item, indent="   ") for item in section)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)


def _fit(text: str, width: int, is_left: bool) -> str:
    if _width(text) > width:
        text = text[:width]
        while _width(text) > width - 3:
            text = text[:-1]
        text += "..."
    padding = " " * (width - _width(text))
    return text + padding if is_left else padding + text


# ---- JSON ----------------------------------------------------------------------------------------


def jsonable(value: Any) -> Any:
    """Convert to plain Python values, with None in place of NaN and infinities."""
    if type(value) in (str, int):
        return value
    if hasattr(value, "tolist"):  # of NumPy
        value = value.tolist()
    if isinstance(value, InputWarning):
        return value._asdict()
    if isinstance(value, Mapping):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(document: Any) -> str:
    return json.dumps(jsonable(document), allow_nan=False)


# ---- Markdown ------------------------------------------------------------------------------------
#
# A printout's sections as Markdown, for a pull request.

# What could start formatting, HTML, a link, a formula, a mention or a reference to an issue.
MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|~$&@#!]|:(?=//)|(?<=www)\.")


def escape_markdown(text: str) -> str:
    """Escape Markdown's marks and control characters, so that users' text stays text."""
    return MARKDOWN_MARKS.sub(r"\\\g<0>", escape_controls(text))


def markdown(sections: Iterable[Section]) -> str:
    return "\n\n".join(filter(None, map(_markdown_block, sections)))


def _markdown_block(section: Section) -> str:
    if isinstance(section, TextTable):
        columns = list(zip(section.header, *section.rows, strict=True))
        rule = ["---" if at == 0 or is_text(each[1:]) else "--:" for at, each in enumerate(columns)]
        header, *rows = map(_markdown_row, [section.header, *section.rows])
        return "\n".join([header, f"| {' | '.join(rule)} |", *rows])
    if isinstance(section, str):
        return escape_markdown(section)
    return "\n".join(f"- {escape_markdown(item)}" for item in section)


def _markdown_row(values: Sequence[Any]) -> str:
    return f"| {' | '.join(map(_markdown_cell, values))} |"


def _markdown_cell(value: Any) -> str:
    text = escape_markdown(cell(value))
    return f"**{text}**" if isinstance(value, Strong) else text


# ---- The options that were applied ---------------------------------------------------------------


MOST_SHOWN = 10  # of one option's values
FIXES_MADE = {
    "add": "added",
    "change-class": "given another class",
    "move": "moved",
    "remove": "removed",
}


def option_sections(applied: Mapping[str, Any]) -> list[Section]:
    texts = [
        _option_text(name, value)
        for name, value in applied.items()
        if name not in (LEFT_OUT, "fixes")
    ]
    sections: list[Section] = [f"Options: {'; '.join(texts)}."] if texts else []
    if left_out := applied.get(LEFT_OUT):
        count = pluralize(len(left_out), "class")
        sections.append(f"Left out {count} that the labels or a model lack: {', '.join(left_out)}.")
    return [*sections, _fixes_text(applied["fixes"])] if "fixes" in applied else sections


def _fixes_text(summary: Mapping[str, Any]) -> str:
    made = {words: summary[fix] for fix, words in FIXES_MADE.items() if summary[fix]}
    kinds = ", ".join(f"{count:,} {words}" for words, count in made.items())
    return (
        f"Applied {pluralize(sum(made.values()), 'fix')} from {summary['file']} to the labels"
        f"{': ' if made else ''}{kinds}. Not applied: {summary['rejected']:,} rejected and "
        f"{summary['undecided']:,} undecided."
    )


def _option_text(name: str, value: Any) -> str:
    title = name.replace("_", " ")
    if isinstance(value, Mapping):
        value = [
            f"{old} dropped" if new is None else f"{old} to {new}" for old, new in value.items()
        ]
    if isinstance(value, list):
        value = first_few(value, MOST_SHOWN, str)
    return title if value is True else f"{title} {value}"


# ---- The base of every result --------------------------------------------------------------------

ROWS_AT_A_PROMPT, ROWS_IN_A_NOTEBOOK = 20, 100


class Presentable:
    """A result. It prints, and gives itself as JSON, as Markdown and as a data frame.

    `print` shows it whole. At a prompt or in a notebook, its long tables are cut short.
    """

    _provenance: Provenance | None = None
    _rows_key: str | None = "per_class"  # the list in the document that is the result's table

    def _sections(self, most_rows: int | None) -> list[Section]:
        """Give the printout, without the options and the warnings."""
        raise NotImplementedError

    def _document(self) -> dict[str, Any]:
        """Give the members of the JSON that are this kind of result's own."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The options that changed what was scored, such as `ignore` and `nms`."""
        return dict(self._provenance.applied) if self._provenance else {}

    def to_dict(self) -> dict[str, Any]:
        """Give what the command prints under `--json`, with None for undefined."""
        document: dict[str, Any] = {"format_version": JSON_FORMAT_VERSION}
        if protocol := getattr(self, "protocol", None):
            document |= {"protocol": protocol.name, "iou_type": protocol.iou_type}
        if hasattr(self, "iou"):
            document["iou"] = self.iou
        document |= self._document() | ({"options": self.options} if self.options else {})
        return jsonable(document | {"warnings": getattr(self, "warnings", [])})

    def to_markdown(self) -> str:
        """Give the printout as Markdown, for a pull request."""
        items = [f"{code}: {message}" for code, message in getattr(self, "warnings", ())]
        warnings: list[Section] = ["Warnings:", items] if items else []
        return markdown([*self._markdown_sections(), *option_sections(self.options), *warnings])

    def to_list(self) -> list[dict[str, Any]]:
        """Give the main table as a dict per row, with None for an empty cell."""
        return self._table().to_list()

    def to_pandas(self) -> Any:
        """Give the main table as a pandas data frame."""
        return self._table().to_pandas()

    def to_polars(self) -> Any:
        """Give the main table as a Polars data frame."""
        return self._table().to_polars()

    def __str__(self) -> str:
        return text(self._printout(most_rows=None))

    def __repr__(self) -> str:
        return text(self._printout(ROWS_AT_A_PROMPT))

    def _repr_html_(self) -> str:
        import jinja2

        template = jinja2.Template(NOTEBOOK_TEMPLATE, autoescape=True, trim_blocks=True)
        return template.render(sections=self._printout(ROWS_IN_A_NOTEBOOK), cell=cell)

    def _markdown_sections(self) -> list[Section]:
        return self._sections(most_rows=None)

    def _printout(self, most_rows: int | None) -> list[Section]:
        warnings = map(str, getattr(self, "warnings", ()))
        return [*self._sections(most_rows), *option_sections(self.options), *warnings]

    def _table(self) -> "RowTable":
        from detmap.display.rows import RowTable

        document = jsonable(self._document())
        return RowTable.of_records(document[self._rows_key] if self._rows_key else [document])


class Part(Presentable):
    """Some sections, and the members of the JSON that go with them."""

    _rows_key = None

    def __init__(self, members: Mapping[str, Any], sections: Sequence[Section]) -> None:
        self._members, self._own_sections = members, sections

    @classmethod
    def under(cls, key: str, result: Presentable) -> "Part":
        """Make a result the member `key` of another's JSON."""
        document = result.to_dict()
        document.pop("options", None)  # the other has them
        return cls({key: document}, sections_of(result))

    def _document(self) -> dict[str, Any]:
        return dict(self._members)

    def _sections(self, most_rows: int | None) -> list[Section]:
        return list(self._own_sections)


class Combined(Presentable):
    """Several results, one after another. In JSON, an earlier one's members win."""

    def __init__(self, results: Sequence[Presentable], warnings: list[InputWarning]) -> None:
        self._results, self.warnings = results, warnings
        self._provenance = next(filter(None, (each._provenance for each in results)), None)

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for result in self._results:
            document |= {key: each for key, each in result.to_dict().items() if key not in document}
        return document | {"warnings": jsonable(self.warnings)}

    def _sections(self, most_rows: int | None) -> list[Section]:
        return [section for each in self._results for section in each._sections(most_rows)]

    def _markdown_sections(self) -> list[Section]:
        return [section for each in self._results for section in each._markdown_sections()]


def sections_of(result: Presentable) -> list[Section]:
    """Give a result's whole printout without its options and warnings, to be part of another."""
    return result._sections(most_rows=None)


def table_of(result: Presentable) -> "RowTable":
    """Give a result's main table, to write it out."""
    return result._table()
