"""An audit's table with a `decision` column, from the report's download or from a spreadsheet."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data.coordinates import NOMINAL_UNITS
from detmap.display.rows import FORMULA_STARTS
from detmap.formats import is_data_frame
from detmap.formats.table import open_sheet
from detmap.native import Floats
from detmap.parsing import read_json, suffix
from detmap.parsing.frames import FrameSheet, objects
from detmap.parsing.sheets import Header, Sheet
from detmap.run import option
from detmap.utils import InputError, UndescribedError

ADD, CHANGE_CLASS, MOVE, REMOVE = FIXES = ("add", "change-class", "move", "remove")
ACCEPTED, REJECTED, UNDECIDED = "accepted", "rejected", "undecided"
SPELLINGS = {
    **dict.fromkeys((ACCEPTED, "accept", "yes", "y", "true"), ACCEPTED),
    **dict.fromkeys((REJECTED, "reject", "no", "n", "false"), REJECTED),
    **dict.fromkeys(("", "unsure", "u"), UNDECIDED),
}
CORNERS = ("x1", "y1", "x2", "y2")
NEEDED = (
    *("image", "fix", "object_index", "object_class", "suggested_class"),
    *(f"{whose}_{corner}" for whose in ("object", "suggested") for corner in CORNERS),
)
UNNAMED = "the decisions"


class Decision(NamedTuple):
    """One finding and what was decided. An empty cell is "" or NaN."""

    place: str
    decision: str
    fix: str
    image: str
    image_id: str
    object_index: float
    object_id: float
    object_class: str
    object_box: Floats  # corners
    suggested_class: str
    suggested_box: Floats
    duplicate_of: float


class Decisions(NamedTuple):
    source: str
    rows: list[Decision]
    says_nominal: bool  # the table says that its audit did not know the images' sizes


def read_decisions(given: Any) -> Decisions:
    """Read a CSV, Parquet or JSON file, a data frame, or a list of findings as dicts."""
    is_path = isinstance(given, str | os.PathLike)
    source = os.fspath(given) if is_path else UNNAMED
    if isinstance(given, list | tuple) and not given:
        return Decisions(source, [], False)
    columns = _Columns(_sheet(given, source, is_path))
    if lacking := [name for name in NEEDED if name not in columns]:
        raise InputError(f"{source} has no column {lacking[0]}. Keep all the audit's columns.")
    if "decision" not in columns:
        raise InputError(
            f"{source} has no column `decision`. Add one, with `accepted` in the row of each fix "
            "to apply, or review the findings in `detmap report` and download the decisions."
        )
    fixes = [each.lower() for each in columns.texts("fix")]
    rows = zip(
        map(columns.sheet.locate, range(len(fixes))),
        columns.texts("decision"),
        fixes,
        *map(columns.texts, ("image", "image_id")),
        *map(columns.numbers, ("object_index", "object_id")),
        columns.texts("object_class"),
        columns.boxes("object"),
        columns.texts("suggested_class"),
        columns.boxes("suggested"),
        columns.numbers("duplicate_of"),
        strict=True,
    )
    checked = [_checked(row) for row in map(Decision._make, rows) if row.image or row.decision]
    return Decisions(source, checked, NOMINAL_UNITS in columns.texts("units"))


def _sheet(given: Any, source: str, is_path: bool) -> Sheet:
    if is_path and suffix(source) == ".json":
        given = read_json(source)
        given = given.get("rows", given.get("findings")) if isinstance(given, dict) else given
    if isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
        names = dict.fromkeys(name for row in given for name in row)
        return FrameSheet(
            {name: objects([row.get(name) for row in given]) for name in names}, source
        )
    header = Header(lambda names: {"fix", "image"} <= {*map(_plain, names)}, "", "")
    try:
        if is_path or is_data_frame(given):
            wanted = [*NEEDED, *Decision._fields, "units"]
            return open_sheet(source if is_path else given, UNNAMED, header, wanted)[1]
    except UndescribedError:
        pass
    raise InputError(
        f"{option('fixes')} takes the table that `detmap audit` writes or the report downloads, "
        f"with the columns image, fix and decision among others. {source} is no such table."
    )


def _plain(name: object) -> str:
    return str(name).strip().lower()


class _Columns:
    """A sheet's columns by name. One that is absent is empty."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self._places = sheet, {_plain(name): at for at, name in enumerate(sheet.names)}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def texts(self, name: str) -> list[str]:
        codes, values = self.sheet.labels(self._places[name if name in self else "fix"])
        texts = [_as_text(value) if name in self else "" for value in values]
        return [texts[code] for code in codes.tolist()]

    def numbers(self, name: str) -> list[float]:
        if name not in self:
            return [math.nan] * len(self.texts("fix"))
        return self.sheet.numbers(self._places[name]).tolist()

    def boxes(self, whose: str) -> np.ndarray:
        return np.column_stack([self.numbers(f"{whose}_{corner}") for corner in CORNERS])


def _as_text(value: Any) -> str:
    """Give a cell as text, without the quote that kept a spreadsheet from running it."""
    text = "" if value is None or value != value else str(value)
    if isinstance(value, float):  # a data frame makes floats of whole numbers beside gaps
        return text.removesuffix(".0")
    return re.sub(f"^'(?= *[{re.escape(''.join(FORMULA_STARTS))}])", "", text).strip()


def _checked(row: Decision) -> Decision:
    """Give the row with its decision in one spelling. An accepted fix must be complete."""
    if (decision := SPELLINGS.get(row.decision.lower())) is None:
        raise InputError(
            f"{row.place}: the decision is {row.decision!r:.40}. Write accepted, rejected or "
            "unsure, or leave it empty."
        )
    if decision != ACCEPTED:
        return row._replace(decision=decision)
    if row.fix not in FIXES:
        raise InputError(f"{row.place}: the fix is {row.fix!r:.40}; choose from {', '.join(FIXES)}")
    box = row.suggested_box
    is_box = np.isfinite(box).all() and (box[:2] <= box[2:]).all()
    faults = {
        "an object_index": row.fix != ADD and math.isnan(row.object_index),
        "a suggested_class": row.fix in (ADD, CHANGE_CLASS) and not row.suggested_class,
        "a suggested box, with x1 and y1 up to x2 and y2": row.fix in (ADD, MOVE) and not is_box,
    }
    for need, is_unmet in faults.items():
        if is_unmet:
            raise InputError(f"{row.place}: the fix `{row.fix}` needs {need}")
    return row._replace(decision=decision)
