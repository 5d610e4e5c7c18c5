"""What the results of analyses have in common: a printout, a notebook view and JSON."""

import decimal
import math
from dataclasses import dataclass
from typing import Any

from detmap.display import terminal
from detmap.display.overview import overlap_name
from detmap.display.printable import Printable
from detmap.protocols import Protocol
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable

SCORE_DIGITS = 4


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
        return f"{overlap_name(self.protocol)} {self.iou:g}"

    @property
    def _rules(self) -> str:
        return f"{self.protocol.name}, {self.protocol.iou_type}, {self._overlap}"

    def _document(self) -> dict[str, Any]:
        raise NotImplementedError


def score_text(score: float) -> str:
    """Rounded down, so that a threshold copied from the screen keeps the detection that set it."""
    if not math.isfinite(score):
        return terminal.UNDEFINED
    rounding = decimal.Context(SCORE_DIGITS, decimal.ROUND_FLOOR)
    return f"{float(rounding.create_decimal(repr(float(score)))):#.{SCORE_DIGITS}g}".rstrip(".")
