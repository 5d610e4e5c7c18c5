"""An agreement's long tables: its disagreements, and its images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detmap.analysis import Listing, rules_text
from detmap.analysis.agreement import ABSENT, MATCHED, MOVED, SLIPPED, Pairing
from detmap.analysis.matches import (
    NO_ROW,
    Subjects,
    at_rows,
    box_columns,
    class_column,
    image_columns,
)
from detmap.data import Dataset, Table
from detmap.display import Section, TextTable
from detmap.display.rows import Lookup, RowTable
from detmap.native import Floats, Indices
from detmap.utils import pluralize

OUTCOMES = ("matched", "other-class", "slipped", "moved", "absent")  # by `Pairing.outcome`
MEANINGS = {
    "absent": "the other has nothing there",
    "other-class": "the other has it as another class",
    "moved": "the other has it, but overlaps it too little",
    "slipped": "the other has it, but under the confidence",
}
SIDES = ("a", "b", "both")


def images_of(dataset: Dataset, pairing: Pairing) -> Indices:
    """Give the image of each row of a pairing."""
    of_a, of_b = dataset.objects.image, dataset.detections.image
    return np.maximum(at_rows(of_a, pairing.a), at_rows(of_b, pairing.b))


def worst_first(dataset: Dataset, pairing: Pairing) -> Pairing:
    """Give the disagreements, by how much confidence is at stake, and then by size.

    A box without a score is as sure as the surest. One that moved has the share of its score that
    does not overlap at stake, and one that slipped has the gap between its two scores.
    """
    rows = pairing.take(np.flatnonzero(pairing.outcome != MATCHED))
    sides = (dataset.objects, rows.a), (dataset.detections, rows.b)
    stated = [table.scores.max(initial=0) for table, _ in sides if table.scores is not None]
    surest = max(stated, default=1.0)

    def scores(table: Table) -> Floats:
        return np.full(len(table), surest) if table.scores is None else table.scores

    of_a, of_b = (at_rows(scores(table), own, np.nan) for table, own in sides)
    stake = np.select(
        [rows.outcome == SLIPPED, rows.outcome == MOVED],
        [np.abs(of_a - of_b), np.fmax(of_a, of_b) * (1 - rows.overlap)],
        np.fmax(of_a, of_b),
    )
    area = np.fmax(*(at_rows(table.areas(), own, np.nan) for table, own in sides))
    return rows.take(np.lexsort((-area, -stake)))


@dataclass(frozen=True, eq=False, repr=False)
class Disagreements(Listing):
    """A row for each place where two sets of boxes differ, the worst first.

    The columns are these. Indices count from 0 in each input's order.

    - `image` and `image_id`.
    - `cause`: "absent", "other-class", "moved" or "slipped".
    - `side`: whose box counts there, "a", "b" or "both".
    - `iou`: the overlap of the two boxes, if there are two.
    - `a_class`, `a_score`, `a_index`, `a_x1` and so on, and the same for B.
    """

    rows: Pairing
    _dataset: Dataset

    def __len__(self) -> int:
        return len(self.rows.outcome)

    @property
    def sides(self) -> Indices:
        """For each row, a place in `SIDES`."""
        rows, first, second = self.rows, self._dataset.objects, self._dataset.detections
        side = np.where(rows.outcome == ABSENT, rows.a == NO_ROW, SIDES.index("both"))
        slipped = np.flatnonzero(rows.outcome == SLIPPED)
        of_a, of_b = (
            np.inf if table.scores is None else table.scores[own[slipped]]
            for table, own in ((first, rows.a), (second, rows.b))
        )
        side[slipped] = np.less(of_a, of_b)
        return side.astype(np.int32)

    def subjects(self, count: int) -> Subjects:
        """Give the first `count` rows, with captions, to draw."""
        rows, first = self.rows.take(np.arange(len(self))[:count]), self._first(count)
        captions = [
            "-".join(dict.fromkeys(filter(None, (row["cause"], row["a_class"], row["b_class"]))))
            for row in first
        ]
        titles = [
            f"A (blue): {_box_name(row, 'a')}   B (orange): {_box_name(row, 'b')}" for row in first
        ]
        return Subjects(
            self._dataset, captions, images_of(self._dataset, rows), rows.b, rows.a, titles
        )

    def _first(self, count: int) -> list[dict[str, Any]]:
        return self.table.take(slice(count)).to_list()

    def _build_table(self) -> RowTable:
        dataset, rows = self._dataset, self.rows
        columns: dict[str, Any] = {
            **image_columns(dataset, images_of(dataset, rows)),
            "cause": Lookup(OUTCOMES, rows.outcome),
            "side": Lookup(SIDES, self.sides),
            "iou": rows.overlap,
        }
        for side, table, own in (("a", dataset.objects, rows.a), ("b", dataset.detections, rows.b)):
            scores = np.full(len(table), np.nan) if table.scores is None else table.scores
            columns[f"{side}_class"] = class_column(dataset, table, own)
            columns[f"{side}_score"] = Lookup(scores, own)
            columns[f"{side}_index"] = Lookup(table.positions(), own)
            columns |= box_columns(table, own, f"{side}_")
        return RowTable(columns)

    def _document(self) -> dict[str, Any]:
        return {}

    def _summary(self) -> list[Section]:
        return [f"{pluralize(len(self), 'disagreement')}{', the worst first' * (len(self) > 1)}."]

    def _first_rows(self, count: int) -> TextTable:
        rows = [
            (row["image"], row["cause"], _box_name(row, "a"), _box_name(row, "b"), row["iou"])
            for row in self._first(count)
        ]
        return TextTable(("image", "cause", "A", "B", "overlap"), rows)


def _box_name(row: dict[str, Any], side: str) -> str:
    name, score = row[f"{side}_class"], row[f"{side}_score"]
    return "none" if name is None else name if score is None else f"{name} ({score:.2f})"


@dataclass(frozen=True, eq=False, repr=False)
class ImageAgreement(Listing):
    """A row per image, with `matched`, `only_a`, `only_b`, `f1` and `mean_iou`, the worst first."""

    _rows: RowTable

    def __len__(self) -> int:
        return len(self._rows)

    def _build_table(self) -> RowTable:
        return self._rows

    def _document(self) -> dict[str, Any]:
        return {}

    def _summary(self) -> list[Section]:
        return [f"{rules_text(self)}: the images, those with the most unmatched boxes first."]

    def _first_rows(self, count: int) -> TextTable:
        rows, names = self._rows.take(slice(count)), ("image", "matched", "only_a", "only_b", "f1")
        header = ("image", "matched", "only A", "only B", "F1")
        return TextTable(header, list(zip(*map(rows.column, names), strict=True)))
