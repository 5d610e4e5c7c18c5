"""Put each image's detections in order, and decide which take part in matching."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by
from detmap.data.sorting import SortScratch, sort_best_first, sort_scratch
from detmap.data.tables import Dataset, ImageClassPairs
from detmap.engine.matching.assignment import ALL_BITS, Outcomes
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.roles import size_limits
from detmap.geometry.boxes import sides
from detmap.geometry.pairs import Queue
from detmap.native import FloatGrid, Floats, Indices, IntGrid, Ints, helper, kernel
from detmap.protocols import Protocol

NO_CAP = 2**31 - 1
NOT_SCORED = -1

# The columns of the scratch row that each class has while an image is at hand.
SEEN, FIRST_OBJECT, STOP_OBJECT, VERIFIED, FORGIVEN, CELL_FIELDS = range(6)


class _Rules(NamedTuple):
    cap: int
    max_per_image: int
    min_score: float
    needs_area: bool
    needs_sides: bool
    verified_only: bool
    size_limits: FloatGrid
    size_lanes: Ints


class _Detections(NamedTuple):
    by_image: Groups
    label: Indices
    scores: Floats
    boxes: FloatGrid
    corners: bool
    area: Floats  # empty where the box's area serves


class _Labels(NamedTuple):
    """Classes by image."""

    label: Indices
    starts: Ints


class _Truth(NamedTuple):
    objects: _Labels
    verified: _Labels
    forgiven: _Labels


def filter_detections(
    dataset: Dataset,
    protocol: Protocol,
    bit_layout: BitLayout,
    by_image: Groups,
    objects: Groups,
    rank_in_image: Indices,
    outcomes: Outcomes,
) -> Callable[[int, int], Queue]:
    """A function that queues the detections of a span of images for matching.

    It sorts those images' part of `by_image`, and fills their detections' `rank_in_image`, and their
    outcomes as they will stand if they match nothing.
    """
    table, image_count = dataset.detections, len(dataset.images.ids)
    rules = _Rules(
        min(protocol.max_dets[-1] or NO_CAP, NO_CAP),
        min(protocol.max_per_image or NO_CAP, NO_CAP),
        protocol.min_score,
        protocol.drop_empty == "area",
        protocol.drop_empty == "sides",
        protocol.verified_only,
        size_limits(dataset, protocol),
        bit_layout.of_each_size(),
    )
    area = np.empty(0) if table.area is None else table.area
    corners = table.box_format == "xyxy"
    detections = _Detections(by_image, table.label, dataset.scores, table.boxes, corners, area)
    truth = _Truth(
        _Labels(dataset.objects.label[objects.rows], objects.starts),
        _labels(dataset.verified if protocol.verified_only else None, image_count),
        _labels(dataset.non_exhaustive if protocol.forgive_non_exhaustive else None, image_count),
    )

    def queue_images(first: int, stop: int) -> Queue:
        counts = np.diff(by_image.starts[first : stop + 1])
        queue = Queue(*np.empty((3, counts.sum()), np.int32))
        cells = np.zeros((len(dataset.classes.ids), CELL_FIELDS), np.int64)
        scratch = sort_scratch(counts.max())
        count = _filter_detections(
            detections, truth, rules, first, stop, scratch, cells, rank_in_image, outcomes, queue
        )
        return Queue(*(column[:count] for column in queue))

    return queue_images


def _labels(cells: ImageClassPairs | None, image_count: int) -> _Labels:
    if cells is None:
        return _Labels(np.empty(0, np.int32), np.zeros(image_count + 1, np.int64))
    rows, starts = group_by(cells.image, image_count)
    return _Labels(cells.label[rows], starts)


@helper
def _mark(cells: IntGrid, labels: _Labels, image: int, field: int, value: int) -> None:
    for index in range(labels.starts[image], labels.starts[image + 1]):
        cells[labels.label[index], field] = value


@helper
def _open_cells(cells: IntGrid, truth: _Truth, image: int) -> None:
    for index in range(truth.objects.starts[image], truth.objects.starts[image + 1]):
        label = truth.objects.label[index]
        if cells[label, STOP_OBJECT] == 0:
            cells[label, FIRST_OBJECT] = index
        cells[label, STOP_OBJECT] = index + 1
    _mark(cells, truth.verified, image, VERIFIED, 1)
    _mark(cells, truth.forgiven, image, FORGIVEN, ALL_BITS)


@helper
def _close_cells(cells: IntGrid, truth: _Truth, image: int) -> None:
    _mark(cells, truth.objects, image, STOP_OBJECT, 0)
    _mark(cells, truth.verified, image, VERIFIED, 0)
    _mark(cells, truth.forgiven, image, FORGIVEN, 0)


@helper
def _lanes_outside(area: float, rules: _Rules) -> int:
    outside = 0
    for size in range(len(rules.size_lanes)):
        inside = (rules.size_limits[size, 0] <= area) & (area <= rules.size_limits[size, 1])
        outside |= rules.size_lanes[size] * (not inside)
    return outside


@kernel
def _filter_detections(
    detections: _Detections,
    truth: _Truth,
    rules: _Rules,
    first_image: int,
    stop_image: int,
    scratch: SortScratch,
    cells: IntGrid,
    rank_in_image: Indices,
    outcomes: Outcomes,
    queue: Queue,
) -> int:
    queued = 0
    all_rows, starts = detections.by_image
    for image in range(first_image, stop_image):
        rows = all_rows[starts[image] : starts[image + 1]]
        sort_best_first(rows, detections.scores, scratch)
        _open_cells(cells, truth, image)
        for place in range(len(rows)):
            row = rows[place]
            cell = cells[detections.label[row]]
            width, height = sides(detections.boxes, row, detections.corners)
            area = detections.area[row] if len(detections.area) else width * height
            has_objects = cell[STOP_OBJECT] > 0
            takes_part = (
                (place < rules.max_per_image)
                & (cell[SEEN] < rules.cap)
                & (detections.scores[row] > rules.min_score)
                & ((area > 0) | (not rules.needs_area))
                & ((min(width, height) > 0) | (not rules.needs_sides))
                & (has_objects | (cell[VERIFIED] != 0) | (not rules.verified_only))
            )
            rank_in_image[row] = cell[SEEN] if takes_part else NOT_SCORED
            unmatched = _lanes_outside(area, rules) | cell[FORGIVEN] if takes_part else ALL_BITS
            for word in range(len(outcomes.hit)):
                outcomes.hit[word, row], outcomes.ignored[word, row] = 0, unmatched
            cell[SEEN] += takes_part
            # Written always and kept sometimes: a branch here could not be predicted.
            queue.detection[queued] = row
            queue.first[queued], queue.stop[queued] = cell[FIRST_OBJECT], cell[STOP_OBJECT]
            queued += takes_part & has_objects
        for place in range(len(rows)):
            cells[detections.label[rows[place]], SEEN] = 0
        _close_cells(cells, truth, image)
    return queued
