"""The options that were applied, as the last lines of a printout."""

from collections.abc import Mapping
from typing import Any

from detmap.data.keywords import LEFT_OUT
from detmap.display.overview import pluralize
from detmap.display.terminal import Section

MOST_SHOWN = 10  # of one option's values


def option_sections(applied: Mapping[str, Any]) -> list[Section]:
    texts = [_text(name, value) for name, value in applied.items() if name != LEFT_OUT]
    sections: list[Section] = [f"Options: {'; '.join(texts)}."] if texts else []
    if left_out := applied.get(LEFT_OUT):
        count = pluralize(len(left_out), "class")
        sections.append(f"Left out {count} that the labels or a model lack: {', '.join(left_out)}.")
    return sections


def _text(name: str, value: Any) -> str:
    title = name.replace("_", " ")
    if isinstance(value, Mapping):
        value = [
            f"{old} dropped" if new is None else f"{old} to {new}" for old, new in value.items()
        ]
    if isinstance(value, list):
        rest = f" and {len(value) - MOST_SHOWN:,} more" if len(value) > MOST_SHOWN else ""
        value = ", ".join(map(str, value[:MOST_SHOWN])) + rest
    return title if value is True else f"{title} {value}"
