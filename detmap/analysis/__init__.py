"""What to do about the figure. Each analysis starts from a `Scoring`."""

import copy
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from detmap.challenges import challenge_of
from detmap.data import Dataset
from detmap.data.coordinates import NOMINAL_SIDE
from detmap.display import Presentable, Section, TextTable
from detmap.display.rows import RowTable
from detmap.protocols import Protocol
from detmap.run import public_method
from detmap.utils import whole_number

ROWS_SHOWN = 10


def overlap_text(result: Any) -> str:
    """Say what a match needs under a result's `protocol` and `iou`, such as "IoU 0.5"."""
    return challenge_of(result.protocol).threshold_text(result.protocol, result.iou)


def rules_text(result: Any) -> str:
    """Say under which rules a result was found, such as "coco, bbox, IoU 0.5"."""
    return f"{result.protocol.name}, {result.protocol.iou_type}, {overlap_text(result)}"


@dataclass(frozen=True, eq=False, repr=False)
class Listing(Presentable):
    """A result that is a long table. It prints as a summary and the first rows."""

    _rows_key = "rows"
    _rows_shown = ROWS_SHOWN

    protocol: Protocol
    iou: float

    def __len__(self) -> int:
        raise NotImplementedError

    def _build_table(self) -> RowTable:
        raise NotImplementedError

    def _summary(self) -> list[Section]:
        raise NotImplementedError

    def _first_rows(self, count: int) -> TextTable:
        raise NotImplementedError

    @functools.cached_property
    def table(self) -> RowTable:
        return self._build_table()

    @public_method
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write CSV, Parquet or JSON, by the extension. "-" is CSV on standard output."""
        self.table.save(path)

    def to_dict(self) -> dict[str, Any]:
        """Give what the command prints under `--json`, with None for undefined."""
        return super().to_dict() | {self._rows_key: self.to_list()}

    def text(self, top: int = ROWS_SHOWN) -> str:
        """Give the printout, with this many rows."""
        return str(showing(self, top))

    def _table(self) -> RowTable:
        return self.table

    def _sections(self, most_rows: int | None) -> list[Section]:
        if not (count := min(self._rows_shown, len(self))):
            return self._summary()
        title = [f"The first {count:,} of {len(self):,} rows:"] if count < len(self) else []
        return [*self._summary(), *title, self._first_rows(count)]


Listed = TypeVar("Listed", bound=Listing)


def showing(listing: Listed, top: int) -> Listed:
    """Copy a listing so that it prints this many rows."""
    shown = copy.copy(listing)
    object.__setattr__(shown, "_rows_shown", whole_number(top, "top", 0))
    return shown


def ap_name(iou: float) -> str:
    """Name the mean AP at one threshold, such as "AP50".

    It is not a protocol's mAP over several.
    """
    return f"AP{100 * iou:g}"


def box_text(dataset: Dataset, corners: Sequence[float | None]) -> str | None:
    """Give a box for the screen: whole pixels, or fractions of the image."""
    digits, numbers = 0 if dataset.in_pixels else 3, [each for each in corners if each is not None]
    if len(numbers) < len(corners):
        return None
    numbers = [each / NOMINAL_SIDE for each in numbers] if dataset.has_nominal_sizes else numbers
    return " ".join(f"{round(each, digits) + 0.0:.{digits}f}" for each in numbers)  # never -0
