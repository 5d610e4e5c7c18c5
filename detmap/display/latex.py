"""A printout's sections as LaTeX: tables with booktabs' rules, and paragraphs as comments."""

from collections.abc import Iterable, Sequence
from typing import Any

from detmap.display import Section, Strong, TextTable, cell

ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # after a line break, these would be its options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "\N{PLUS-MINUS SIGN}": r"$\pm$",
        "\N{DAGGER}": r"$^\dagger$",
    }
)


def latex(sections: Iterable[Section]) -> str:
    return "\n".join(map(_block, sections)) + "\n"


def _block(section: Section) -> str:
    if not isinstance(section, TextTable):
        return "\n".join(
            f"% {cell(each)}" for each in ([section] if isinstance(section, str) else section)
        )
    columns = "l" + "r" * (len(section.header) - 1)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", _row(section.header), r"\midrule"]
    return "\n".join([*lines, *map(_row, section.rows), r"\bottomrule", r"\end{tabular}"])


def _row(values: Sequence[Any]) -> str:
    return " & ".join(map(_cell, values)) + r" \\"


def _cell(value: Any) -> str:
    text = cell(value).translate(ESCAPES).replace("--", "-{}-")
    return rf"\textbf{{{text}}}" if isinstance(value, Strong) else text
