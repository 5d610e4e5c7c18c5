"""Plain tables for a terminal. A table library would take longer to import than most runs."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

WIDTH = 80
GAP = "  "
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
<td style="text-align:{{ 'left' if loop.first else 'right' }}">{{ cell(value) }}</td>
{% endfor %}</tr>{% endfor %}</tbody></table>
{% endif %}
{% endfor %}
</div>"""


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


Section: TypeAlias = str | list[str] | TextTable  # a paragraph, a list of them, or a table


def long_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], most_rows: int | None
) -> list[Section]:
    """A table cut to `most_rows`, or nothing if it has no rows."""
    sections: list[Section] = [TextTable(header, rows[:most_rows])] if rows else []
    if most_rows is not None and len(rows) > most_rows:
        sections.append(f"print() shows {len(rows) - most_rows:,} more.")
    return sections


def escape_controls(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def cell(value: Any) -> str:
    """Counts with separators, figures to three decimals, and a dash for undefined."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return UNDEFINED if math.isnan(value) else f"{value:.3f}"
    return UNDEFINED if value is None else escape_controls(str(value))


def is_text(column: Iterable[Any]) -> bool:
    """Whether a column holds text, which is left-aligned, rather than numbers."""
    return any(isinstance(value, str) and any(map(str.isalpha, value)) for value in column)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligned columns. The widest text is shortened until the table fits `WIDTH`."""
    columns = list(zip(header, *rows, strict=True))
    is_left = [index == 0 or is_text(column[1:]) for index, column in enumerate(columns)]
    texts = [[cell(value) for value in column] for column in columns]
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
    words = escape_controls(words)
    if len(words) <= WIDTH:
        return words
    import textwrap

    return textwrap.fill(
        words, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def text(sections: Iterable[Section]) -> str:
    """Paragraphs and tables, with a blank line between them."""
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


class Printable:
    """A result that prints whole, and shortens its long tables at a prompt or in a notebook.

    If it has `warnings`, they end the printout.
    """

    def _sections(self, most_rows: int | None) -> list[Section]:
        raise NotImplementedError

    def _printout(self, most_rows: int | None) -> list[Section]:
        return [*self._sections(most_rows), *map(str, getattr(self, "warnings", ()))]

    def __str__(self) -> str:
        return text(self._printout(most_rows=None))

    def __repr__(self) -> str:
        return text(self._printout(most_rows=20))

    def _repr_html_(self) -> str:
        import jinja2

        template = jinja2.Template(NOTEBOOK_TEMPLATE, autoescape=True, trim_blocks=True)
        return template.render(sections=self._printout(most_rows=100), cell=cell)


def sections_of(printable: Printable) -> list[Section]:
    """The whole printout without its warnings, for a medium that has its own place for them."""
    return printable._sections(most_rows=None)
