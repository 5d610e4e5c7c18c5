"""Which classes are taken for which, with the background as one more."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import overlap_text
from detmap.analysis.at_iou import MatchesAtIou, matched_objects
from detmap.challenges import require_support
from detmap.data import Classes, Table
from detmap.display import GAP, NARROWEST_TEXT, WIDTH, Presentable, Section, TextTable, score_text
from detmap.engine.matching import match
from detmap.native import Indices, IntGrid
from detmap.protocols import ANY_SIZE, Protocol

BACKGROUND = "(background)"
PAIRS_SHOWN = 10


class Cell(NamedTuple):
    """A cell of the matrix. None is the background."""

    actual: str | None
    predicted: str | None
    count: int  # type: ignore[assignment]


@dataclass(frozen=True, eq=False, repr=False)
class Confusion(Presentable):
    """The confusion matrix of the detections with a confidence of at least `score`.

    Attributes
    ----------
    labels : list of str
        The class names, then the background. Under `only_classes`, the chosen classes and those
        that they are confused with.
    matrix : ndarray of shape (labels, labels)
        A row per actual class and a column per predicted one. The diagonal holds the true
        positives. A class's row sums to its objects, and its column to its detections.
    cells : list of Cell
        The cells that are not 0, largest first.
    pairs : list of Cell
        Those in which one class is taken for another.
    """

    _rows_key = "cells"

    protocol: Protocol
    iou: float
    score: float
    labels: list[str]
    _entries: IntGrid  # (3, cells): row, column and count, largest first

    @functools.cached_property
    def matrix(self) -> IntGrid:
        matrix = np.zeros((len(self.labels), len(self.labels)), np.int64)
        actual, predicted, counts = self._entries
        matrix[actual, predicted] = counts
        return matrix

    @functools.cached_property
    def cells(self) -> list[Cell]:
        names = [*self.labels[:-1], None]
        entries = self._entries.T.tolist()
        return [Cell(names[row], names[column], count) for row, column, count in entries]

    @property
    def pairs(self) -> list[Cell]:
        return [cell for cell in self.cells if None not in cell and cell.actual != cell.predicted]

    def _document(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "classes": self.labels[:-1],
            "cells": [cell._asdict() for cell in self.cells],
            "pairs": [cell._asdict() for cell in self.pairs],
        }

    def _sections(self, most_rows: int | None) -> list[Section]:
        title = f"Confusion at confidence {score_text(self.score)} and {overlap_text(self)}"
        if matrix := self._matrix_table():
            sections: list[Section] = [f"{title}, with a row per actual class:", matrix]
        else:
            missed = sum(cell.count for cell in self.cells if cell.predicted is None)
            false_alarms = sum(cell.count for cell in self.cells if cell.actual is None)
            sections = [
                f"{title}: {missed:,} objects were taken for background, and {false_alarms:,} "
                "detections took background for an object. The matrix is too wide to print."
            ]
        if pairs := self.pairs[:PAIRS_SHOWN]:
            sections.append(TextTable(("most confused", "taken for", "times"), pairs))
        return sections

    def _matrix_table(self) -> TextTable | None:
        """Give the classes that occur, with numbered columns.

        None if they do not fit the screen.
        """
        shown = np.union1d(self._entries[:2], [len(self.labels) - 1])
        digits = max(len(f"{self._entries[2].max(initial=0):,}"), 2)
        if NARROWEST_TEXT + len(shown) * (digits + len(GAP)) > WIDTH:
            return None
        place = shown.searchsorted(self._entries[:2])
        counts = np.zeros((len(shown), len(shown)), np.int64)
        counts[place[0], place[1]] = self._entries[2]
        numbers = [str(index) for index in range(1, len(shown))]
        names = [f"{each} {self.labels[label]}" for each, label in enumerate(shown[:-1], 1)]
        rows = zip([*names, BACKGROUND], counts.tolist(), strict=True)
        return TextTable(
            ("taken for", *numbers, "bg"),
            [(name, *(count or "." for count in row)) for name, row in rows],
        )


def confusion(at_iou: MatchesAtIou, confidence: float | None) -> Confusion:
    require_support(at_iou.protocol, "confusion")
    confidence = at_iou.operating_confidence(confidence)
    everything = at_iou.all_classes
    dataset, background = everything.dataset, len(everything.objects)
    kept = everything.scores >= confidence
    fp_rows = np.sort(everything.rows[kept & ~everything.is_tp])
    fn_rows = np.flatnonzero(everything.missed(confidence)).astype(np.int32)
    fp_labels, fn_labels = dataset.detections.label[fp_rows], dataset.objects.label[fn_rows]
    detection, target = match_leftovers(everything, fp_rows, fn_rows)
    # Under VOC's matching, a false positive can lie on a missed object of its own class.
    differs = fp_labels[detection] != fn_labels[target]
    detection, target = detection[differs], target[differs]

    tp_labels = everything.label[kept & everything.is_tp]
    actual = np.full(len(fp_labels), background, np.int64)
    actual[detection] = fn_labels[target]
    fn_labels = np.delete(fn_labels, target)
    rows = np.concatenate([tp_labels, actual, fn_labels])
    columns = np.concatenate([tp_labels, fp_labels, np.full(len(fn_labels), background)])
    cells, counts = np.unique(rows * (background + 1) + columns, return_counts=True)
    entries = np.array([*np.divmod(cells, background + 1), counts])
    entries = entries[:, np.argsort(-counts, kind="stable")]

    # A class that was left out appears only where it is confused with a chosen one.
    is_chosen = np.append(at_iou.is_chosen, False)
    entries = entries[:, is_chosen[entries[:2]].any(axis=0)]
    shown = np.union1d(entries[:2], [*np.flatnonzero(is_chosen), background])
    entries[:2] = shown.searchsorted(entries[:2])
    labels = [*(everything.class_names[label] for label in shown[:-1]), BACKGROUND]
    return Confusion(at_iou.protocol, at_iou.iou, confidence, labels, entries)


def match_leftovers(
    at_iou: MatchesAtIou, detection_rows: Indices, object_rows: Indices
) -> tuple[np.ndarray, np.ndarray]:
    """Match false positives to missed objects of any class. Returns indices into the two lists."""

    def classless(table: Table, rows: Indices) -> Table:
        return replace(table.take(rows), label=np.zeros(len(rows), np.int32))

    dataset = at_iou.dataset
    leftovers = replace(
        dataset,
        classes=Classes([0]),
        objects=classless(dataset.objects, object_rows),
        detections=classless(dataset.detections, detection_rows),
    )
    protocol = replace(
        at_iou.narrow_protocol,
        max_dets=(None,),
        verified_only=False,
        forgive_non_exhaustive=False,
        matching="best-free",
        size_ranges=ANY_SIZE,
        benchmark=None,
    )
    matches = match(leftovers, protocol, with_matched_objects=True)
    matched = np.flatnonzero(matches.hits())
    return matched, matched_objects(matches)[matched]
