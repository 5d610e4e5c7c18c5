"""The names of the error types, and a confusion matrix cut to a size that a plot can show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detmap.analysis.confusion import BACKGROUND, Confusion
from detmap.native import IntGrid

MATRIX_CLASSES = 20
OTHER_CLASSES = "(other classes)"
EACH_OTHER = "(each other)"
ERROR_NAMES = {
    "cls": "Wrong class",
    "loc": "Wrong place",
    "both": "Wrong class and place",
    "dupe": "Duplicate",
    "bkg": "Background",
    "miss": "Undetected",  # "missed" is any object that is not found at a confidence
}
ERROR_MEANINGS = {
    "cls": "On an object of another class",
    "loc": "The right class, but badly placed",
    "both": "Near an object of another class",
    "dupe": "On an object that was already found",
    "bkg": "Where no object is labelled",
    "miss": "An object that nothing finds or nearly finds",
}


class Matrix(NamedTuple):
    """Some classes of a confusion matrix. The rest are pooled, so that every sum still holds.

    One pooled class taken for another has a column of its own, since the diagonal is what is right.
    """

    rows: list[str]  # the classes shown, then any pool, then the background
    columns: list[str]  # the same, with any `EACH_OTHER` before the background
    counts: IntGrid
    pooled: int  # how many classes are in the pool


def matrix_excerpt(confusion: Confusion, labels: Sequence[int] | None = None) -> Matrix:
    """The given classes, or else those that take part in the most errors."""
    actual, predicted, counts = confusion._entries
    background = len(confusion.labels) - 1
    occurring = np.setdiff1d([actual, predicted], [background])
    if labels is None:
        wrong = np.tile(counts * (actual != predicted), 2)
        errors = np.bincount(np.append(actual, predicted), wrong, background + 1)[occurring]
        labels = sorted(occurring[np.argsort(-errors, kind="stable")[:MATRIX_CLASSES]].tolist())
    pooled = len(np.setdiff1d(occurring, labels))
    names = [confusion.labels[label] for label in labels] + [OTHER_CLASSES] * (pooled > 0)
    pool = len(labels)
    place = np.full(background + 1, pool)
    place[[*labels, background]] = [*range(pool), -1]
    row, column = place[actual], place[predicted]
    is_within_pool = (row == pool) & (column == pool) & (actual != predicted)
    column[is_within_pool] = pool + 1
    rows = [*names, BACKGROUND]
    columns = [*names, EACH_OTHER, BACKGROUND] if is_within_pool.any() else rows
    matrix = np.zeros((len(rows), len(columns)), np.int64)
    np.add.at(matrix, (row, column), counts)
    return Matrix(rows, columns, matrix, pooled)
