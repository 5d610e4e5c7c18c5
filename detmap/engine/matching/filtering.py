"""Put each image's detections in order, and decide which of them are scored."""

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
from detmap.native import FloatGrid, Floats, Indices, IntGrid, Ints, helper, kernel, parallel_map
from detmap.native.threads import even_ranges
from detmap.protocols import Protocol

NO_CAP = 2**31 - 1
NOT_SCORED = -1
BLOCK_ROWS = 512

# The columns of `per_class`, which describes each class in the image being filtered.
DETECTIONS_KEPT, FIRST_OBJECT, STOP_OBJECT, VERIFIED, NON_EXHAUSTIVE, CLASS_FIELDS = range(6)


class _FilterRules(NamedTuple):
    cap: int  # per image and class
    max_per_image: int
    min_score: float
    needs_area: bool  # boxes without area are dropped
    needs_sides: bool  # boxes without a positive width and height are dropped
    verified_only: bool
    size_limits: FloatGrid
    size_masks: Ints


class _Detections(NamedTuple):
    by_image: Groups
    label: Indices
    scores: Floats
    boxes: FloatGrid
    corners: bool
    area: Floats  # empty where the box's area serves


class _ClassesByImage(NamedTuple):
    label: Indices
    starts: Ints


class _GroundTruth(NamedTuple):
    objects: _ClassesByImage
    verified: _ClassesByImage
    non_exhaustive: _ClassesByImage


def filter_detections(
    dataset: Dataset,
    protocol: Protocol,
    bit_layout: BitLayout,
    by_image: Groups,
    objects: Groups,
    rank_in_image: Indices,
    outcomes: Outcomes,
) -> Callable[[int, int], Queue]:
    """A function that queues the detections of a range of images for matching.

    It also sorts those images' part of `by_image` and fills in `rank_in_image`. Each detection is
    then left with the outcome that it keeps if it matches nothing.
    """
    table, image_count = dataset.detections, len(dataset.images.ids)
    rules = _FilterRules(
        cap=min(protocol.max_dets[-1] or NO_CAP, NO_CAP),
        max_per_image=min(protocol.max_per_image or NO_CAP, NO_CAP),
        min_score=protocol.min_score,
        needs_area=protocol.drop_empty == "area",
        needs_sides=protocol.drop_empty == "sides",
        verified_only=protocol.verified_only,
        size_limits=size_limits(dataset, protocol),
        size_masks=bit_layout.of_each_size(),
    )
    area = np.empty(0) if table.area is None else table.area
    corners = table.box_format == "xyxy"
    detections = _Detections(by_image, table.label, dataset.scores, table.boxes, corners, area)
    gt = _GroundTruth(
        _ClassesByImage(dataset.objects.label[objects.rows], objects.starts),
        _by_image(dataset.verified if protocol.verified_only else None, image_count),
        _by_image(dataset.non_exhaustive if protocol.forgive_non_exhaustive else None, image_count),
    )

    parallel_map(
        lambda chunk: _start_outcomes(
            detections, rules, *chunk, np.empty(BLOCK_ROWS), rank_in_image, outcomes
        ),
        even_ranges(len(table), is_heavy=True),
    )

    most_in_an_image = int(np.diff(by_image.starts).max(initial=0))

    def queue_images(first: int, stop: int) -> Queue:
        queue = Queue(*np.empty((3, by_image.starts[stop] - by_image.starts[first]), np.int32))
        per_class = np.zeros((len(dataset.classes.ids), CLASS_FIELDS), np.int64)
        scratch = sort_scratch(min(most_in_an_image, len(queue.detection)))
        count = _filter_detections(
            detections, gt, rules, first, stop, scratch, per_class, rank_in_image, outcomes, queue
        )
        return Queue(queue.detection[:count], queue.first[:count], queue.stop[:count])

    return queue_images


def _by_image(pairs: ImageClassPairs | None, image_count: int) -> _ClassesByImage:
    if pairs is None:
        return _ClassesByImage(np.empty(0, np.int32), np.zeros(image_count + 1, np.int64))
    rows, starts = group_by(pairs.image, image_count)
    return _ClassesByImage(pairs.label[rows], starts)


@helper
def _set_field(
    per_class: IntGrid, labels: _ClassesByImage, image: int, field: int, value: int
) -> None:
    for index in range(labels.starts[image], labels.starts[image + 1]):
        per_class[labels.label[index], field] = value


@helper
def _enter_image(per_class: IntGrid, gt: _GroundTruth, image: int) -> None:
    for index in range(gt.objects.starts[image], gt.objects.starts[image + 1]):
        label = gt.objects.label[index]
        if per_class[label, STOP_OBJECT] == 0:
            per_class[label, FIRST_OBJECT] = index
        per_class[label, STOP_OBJECT] = index + 1
    _set_field(per_class, gt.verified, image, VERIFIED, 1)
    _set_field(per_class, gt.non_exhaustive, image, NON_EXHAUSTIVE, 1)


@helper
def _leave_image(per_class: IntGrid, gt: _GroundTruth, image: int) -> None:
    _set_field(per_class, gt.objects, image, STOP_OBJECT, 0)
    _set_field(per_class, gt.verified, image, VERIFIED, 0)
    _set_field(per_class, gt.non_exhaustive, image, NON_EXHAUSTIVE, 0)


@helper
def _ignore_outside_sizes(areas: Floats, rules: _FilterRules, ignored: Ints) -> None:
    ignored[:] = 0
    for size in range(len(rules.size_masks)):
        low, high = rules.size_limits[size, 0], rules.size_limits[size, 1]
        mask = rules.size_masks[size]
        for index in range(len(ignored)):
            ignored[index] |= 0 if (low <= areas[index]) & (areas[index] <= high) else mask


@kernel
def _start_outcomes(
    detections: _Detections,
    rules: _FilterRules,
    first: int,
    stop: int,
    areas: Floats,
    rank_in_image: Indices,
    outcomes: Outcomes,
) -> None:
    """Apply the rules that need only a detection's own row. A rank of 0 means that it passed."""
    for start in range(first, stop, BLOCK_ROWS):
        end = min(start + BLOCK_ROWS, stop)
        for row in range(start, end):
            width, height = sides(detections.boxes, row, detections.corners)
            area = detections.area[row] if len(detections.area) else width * height
            passes = (
                (detections.scores[row] > rules.min_score)
                & ((area > 0) | (not rules.needs_area))
                & ((min(width, height) > 0) | (not rules.needs_sides))
            )
            areas[row - start], rank_in_image[row] = area, 0 if passes else NOT_SCORED
        for word in range(len(outcomes.hit)):
            outcomes.hit[word][start:end] = 0
            _ignore_outside_sizes(areas, rules, outcomes.ignored[word][start:end])


@kernel
def _filter_detections(
    detections: _Detections,
    gt: _GroundTruth,
    rules: _FilterRules,
    first_image: int,
    stop_image: int,
    scratch: SortScratch,
    per_class: IntGrid,
    rank_in_image: Indices,
    outcomes: Outcomes,
    queue: Queue,
) -> int:
    queued = 0
    all_rows, starts = detections.by_image
    for image in range(first_image, stop_image):
        rows = all_rows[starts[image] : starts[image + 1]]
        sort_best_first(rows, detections.scores, scratch)
        _enter_image(per_class, gt, image)
        for position in range(len(rows)):
            row = rows[position]
            this_class = per_class[detections.label[row]]
            has_objects = this_class[STOP_OBJECT] > 0
            is_scored = (
                (rank_in_image[row] != NOT_SCORED)
                & (position < rules.max_per_image)
                & (this_class[DETECTIONS_KEPT] < rules.cap)
                & (has_objects | (this_class[VERIFIED] != 0) | (not rules.verified_only))
            )
            rank_in_image[row] = this_class[DETECTIONS_KEPT] if is_scored else NOT_SCORED
            this_class[DETECTIONS_KEPT] += is_scored
            if (not is_scored) | (this_class[NON_EXHAUSTIVE] != 0):
                for word in range(len(outcomes.ignored)):
                    outcomes.ignored[word, row] = ALL_BITS
            # Always writing, and advancing only to keep it, avoids an unpredictable branch.
            queue.detection[queued] = row
            queue.first[queued], queue.stop[queued] = (
                this_class[FIRST_OBJECT],
                this_class[STOP_OBJECT],
            )
            queued += is_scored & has_objects
        for position in range(len(rows)):
            per_class[detections.label[rows[position]], DETECTIONS_KEPT] = 0
        _leave_image(per_class, gt, image)
    return queued
