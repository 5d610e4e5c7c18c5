"""Pair two sets of boxes one to one, so that it does not matter which set comes first.

The engine's matcher goes down one side's scores, and so treats the sides differently. Here each
round takes as many pairs as it can, and of those ways the one with the greatest total overlap.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.analysis.matches import NO_ROW
from detmap.data import IGNORE_REGION, Dataset, Table
from detmap.engine.assignment import SparseMatrix, best_assignment
from detmap.engine.matching import HIGHEST_THRESHOLD
from detmap.geometry import PairFinder, Pairs, geometry
from detmap.geometry.keypoints import mutual_oks
from detmap.native import Flags, Floats, Indices
from detmap.protocols import Protocol

MATCHED, OTHER_CLASS, SLIPPED, MOVED, ABSENT = range(5)  # in the order of the rounds
LEAST_OVERLAP = 0.1  # of a box that has moved. Below it, TIDE too sees no relation.
SCORE_TIE = 1e-9  # of equal overlaps, the pair with the closer scores wins by up to this


class Pairing(NamedTuple):
    """A row for each pair, and for each box that counts and has no partner."""

    outcome: Indices
    a: Indices  # a row of that side's table, or `NO_ROW`
    b: Indices
    overlap: Floats

    def take(self, rows: np.ndarray) -> "Pairing":
        return Pairing._make(column[rows] for column in self)


def counted_rows(table: Table, confidence: float | None) -> Flags:
    """Flag the boxes that count. Without scores, all do."""
    if table.scores is None or confidence is None:
        return np.ones(len(table), bool)
    return table.scores >= confidence


def exchanged(dataset: Dataset) -> Dataset:
    """Give the dataset with each side in the other's place."""
    return replace(
        dataset,
        objects=dataset.detections,
        detections=dataset.objects,
        object_origin=dataset.detection_origin,
        detection_origin=dataset.object_origin,
    )


def pair_sides(
    dataset: Dataset, protocol: Protocol, iou: float, confidence: float | None
) -> Pairing:
    """Pair A, which stands as the objects, with B, which stands as the detections.

    The work is done in an order that the boxes themselves decide, so that ties fall the same way.
    """
    if _fingerprint(dataset.detections) >= _fingerprint(dataset.objects):
        return _pair_in_rounds(dataset, protocol, iou, confidence)
    found = _pair_in_rounds(exchanged(dataset), protocol, iou, confidence)
    return found._replace(a=found.b, b=found.a)


def _fingerprint(table: Table) -> tuple[int, ...]:
    columns = (table.boxes, table.label, np.empty(0) if table.scores is None else table.scores)
    return len(table), *(zlib.crc32(each.tobytes()) for each in columns)


def _pair_in_rounds(
    dataset: Dataset, protocol: Protocol, iou: float, confidence: float | None
) -> Pairing:
    iou = min(iou, HIGHEST_THRESHOLD)
    first, second = dataset.objects, dataset.detections
    counts_a, counts_b = (counted_rows(table, confidence) for table in (first, second))
    free_a, free_b = np.ones(len(first), bool), np.ones(len(second), bool)
    found = []

    def pair_off(outcome: int, among_a: Flags, among_b: Flags, least: float) -> None:
        candidates = _overlapping(
            dataset, protocol, among_a & free_a, among_b & free_b, least, outcome == OTHER_CLASS
        )
        b, a, overlap = _best_pairs(dataset, candidates)
        free_a[a] = free_b[b] = False
        found.append(Pairing(np.full(len(a), outcome, np.int32), a, b, overlap))

    pair_off(MATCHED, counts_a, counts_b, iou)
    a, b = _empty_twins(dataset, counts_a & free_a, counts_b & free_b)
    free_a[a] = free_b[b] = False
    found.append(Pairing(np.full(len(a), MATCHED, np.int32), a, b, np.ones(len(a))))
    pair_off(OTHER_CLASS, counts_a, counts_b, iou)
    pair_off(SLIPPED, counts_a, ~counts_b, iou)
    pair_off(SLIPPED, ~counts_a, counts_b, iou)
    pair_off(MOVED, counts_a, counts_b, min(iou, LEAST_OVERLAP))
    alone_a, alone_b = np.flatnonzero(counts_a & free_a), np.flatnonzero(counts_b & free_b)
    count = len(alone_a) + len(alone_b)
    a, b = np.full((2, count), NO_ROW, np.int32)
    a[: len(alone_a)], b[len(alone_a) :] = alone_a, alone_b
    found.append(Pairing(np.full(count, ABSENT, np.int32), a, b, np.full(count, np.nan)))
    return Pairing._make(map(np.concatenate, zip(*found, strict=True)))


def _empty_twins(dataset: Dataset, among_a: Flags, among_b: Flags) -> tuple[Indices, Indices]:
    """Pair equal boxes that have no extent, such as KITTI's regions in 3D. They overlap nothing."""
    sides = []
    for table, among in ((dataset.objects, among_a), (dataset.detections, among_b)):
        is_empty = ~(table.areas() > 0)
        if geometry(dataset.iou_type).is_ground_plan:
            is_empty |= table.flagged(IGNORE_REGION)
        rows = np.flatnonzero(among & is_empty)
        keys = np.column_stack([table.image[rows], table.label[rows], table.boxes_as("xyxy")[rows]])
        by_key: dict[tuple[float, ...], list[int]] = {}
        for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
            by_key.setdefault(tuple(key), []).append(row)
        sides.append(by_key)
    pairs = [
        pair
        for key, rows in sides[0].items()
        for pair in zip(rows, sides[1].get(key, ()), strict=False)
    ]
    a, b = np.array(pairs, np.int32).reshape(-1, 2).T
    return a, b


def _overlapping(
    dataset: Dataset,
    protocol: Protocol,
    among_a: Flags,
    among_b: Flags,
    least: float,
    across_classes: bool,
) -> Iterator[Pairs]:
    """Give the pairs of flagged boxes that overlap by at least so much, in batches."""
    if not among_a.any() or not among_b.any():
        return
    is_pose = geometry(dataset.iou_type).is_pose
    finder = PairFinder(
        replace(dataset, iou_type="bbox") if is_pose else dataset, protocol, among_a
    )
    queue = finder.queue(np.flatnonzero(among_b), across_classes)
    for b, a, overlap in finder.pairs(queue, 0 if is_pose else least):
        if is_pose:  # those without a point have only their boxes to go by
            similarity = mutual_oks(dataset, b, a, protocol.oks_box_share)
            overlap = np.where(np.isnan(similarity), overlap, similarity)
        enough = np.flatnonzero(overlap >= least)
        yield Pairs(b[enough], a[enough], overlap[enough])


def _best_pairs(dataset: Dataset, batches: Iterator[Pairs]) -> Pairs:
    """Choose the most pairs, and then the greatest overlap.

    Each pair weighs its overlap and the most pairs that its image can have, which is more than
    all their overlaps together.
    """
    none = Pairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    b, a, overlap = map(np.concatenate, zip(none, *batches, strict=True))
    first, second = dataset.objects, dataset.detections
    weight = np.bincount(first.image)[first.image[a]] + overlap
    if first.scores is not None and second.scores is not None:
        weight -= SCORE_TIE * np.tanh(np.abs(first.scores[a] - second.scores[b]))
    chosen = best_assignment(SparseMatrix(a, b, weight), len(first), len(second), as_scipy=False)
    return Pairs(b[chosen], a[chosen], overlap[chosen])
