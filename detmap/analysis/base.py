"""What the results of analyses have in common: a printout, a notebook view and JSON."""

import decimal
import functools
import math
import os
from dataclasses import dataclass
from typing import Any

from detmap import display
from detmap.display import Printable, Section, TextTable
from detmap.display.overview import threshold_text
from detmap.display.rows import RowTable
from detmap.protocols import Protocol
from detmap.utils import whole_number
from detmap.utils.output import JSON_FORMAT_VERSION, guard_inputs, jsonable

SCORE_DIGITS = 4
ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class AnalysisResult(Printable):
    """The result of an analysis under `protocol`, at the overlap threshold `iou`."""

    protocol: Protocol
    iou: float

    def to_dict(self) -> dict[str, Any]:
        """What the command prints under `--json`, with None for undefined."""
        rules = {"protocol": self.protocol.name, "iou_type": self.protocol.iou_type}
        head = {"format_version": JSON_FORMAT_VERSION, **rules, "iou": self.iou}
        return jsonable(head | self._document())

    @property
    def _overlap(self) -> str:
        """Such as "IoU 0.5"."""
        return threshold_text(self.protocol, self.iou)

    @property
    def _rules(self) -> str:
        return f"{self.protocol.name}, {self.protocol.iou_type}, {self._overlap}"

    def _document(self) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Listing(AnalysisResult):
    """A result that is a long table. It prints as a summary and the first rows."""

    _rows_key = "rows"
    _inputs: frozenset[str]  # the files that were read, which `save` must not replace

    @functools.cached_property
    def table(self) -> RowTable:
        return self._build_table()

    def to_list(self) -> list[dict[str, Any]]:
        """A dict per row, with None for an empty cell."""
        return self.table.to_list()

    def to_pandas(self) -> Any:
        """A pandas data frame."""
        return self.table.to_pandas()

    def to_polars(self) -> Any:
        """A Polars data frame."""
        return self.table.to_polars()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write CSV, Parquet or JSON, by the extension. "-" is CSV on standard output."""
        with guard_inputs(self._inputs):
            self.table.save(path)

    def __len__(self) -> int:
        raise NotImplementedError

    def _build_table(self) -> RowTable:
        raise NotImplementedError

    def _summary(self) -> list[Section]:
        raise NotImplementedError

    def _first_rows(self, count: int) -> TextTable:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """What the command prints under `--json`, with None for undefined."""
        return super().to_dict() | {self._rows_key: self.to_list()}

    def text(self, top: int = ROWS_SHOWN) -> str:
        """The printout, with this many rows."""
        return display.text(self._head(whole_number(top, "top", 0)))

    def _sections(self, most_rows: int | None) -> list[Section]:
        return self._head(ROWS_SHOWN)

    def _head(self, count: int) -> list[Section]:
        if not (count := min(count, len(self))):
            return self._summary()
        title = [f"The first {count:,} of {len(self):,} rows:"] if count < len(self) else []
        return [*self._summary(), *title, self._first_rows(count)]


def ap_name(iou: float) -> str:
    """Such as "AP50": the mean AP at one threshold, which is not a protocol's mAP over several."""
    return f"AP{100 * iou:g}"


def score_text(score: float) -> str:
    """Rounded down, so that a threshold copied from the screen keeps the detection that set it."""
    if not math.isfinite(score):
        return display.UNDEFINED
    rounding = decimal.Context(SCORE_DIGITS, decimal.ROUND_FLOOR)
    return f"{float(rounding.create_decimal(repr(float(score)))):#.{SCORE_DIGITS}g}".rstrip(".")
