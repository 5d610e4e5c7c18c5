"""Put each image's detections in order, decide which of them are scored, and queue those.

Here, as in the ranking, a loop that writes to an address which it has just computed does little
else. Many processors, and most in clouds, let no later read pass such a write.
"""

from functools import partial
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
from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    helper,
    kernel,
    parallel_for_rows,
    rows_of_task,
    scratch,
)
from detmap.native.intrinsics import prefetch
from detmap.protocols import Protocol

NO_CAP = 2**31 - 1
NOT_SCORED = -1
ROWS_AHEAD = (
    128  # an image's rows may lie anywhere, so they are fetched this long before their turn
)

BLOCK_ROWS = 512
VERIFIED, NON_EXHAUSTIVE = 1, 2  # bits of `FilterScratch.listings`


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
    box_numbers: Floats  # four to a row
    corners: bool
    area: Floats  # empty where the box's area serves
    rank_in_image: Indices


class _ClassesByImage(NamedTuple):
    rows: Indices
    starts: Ints
    label: Indices  # by row


class Filter(NamedTuple):
    """What `queue_image` needs. It sorts `by_image`, and fills in `rank_in_image`."""

    rules: _FilterRules
    detections: _Detections
    objects: _ClassesByImage
    verified: _ClassesByImage
    non_exhaustive: _ClassesByImage

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        protocol: Protocol,
        by_image: Groups,
        objects: Groups,
        rank_in_image: Indices,
    ) -> "Filter":
        table, image_count = dataset.detections, len(dataset.images.ids)
        rules = _FilterRules(
            cap=min(protocol.max_dets[-1] or NO_CAP, NO_CAP),
            max_per_image=min(protocol.max_per_image or NO_CAP, NO_CAP),
            min_score=protocol.min_score,
            needs_area=protocol.drop_empty == "area",
            needs_sides=protocol.drop_empty == "sides",
            verified_only=protocol.verified_only,
            size_limits=size_limits(dataset, protocol),
            size_masks=BitLayout.of(protocol).of_each_size(),
        )
        detections = _Detections(
            by_image=by_image,
            label=table.label,
            scores=dataset.scores,
            box_numbers=table.boxes.ravel(),
            corners=table.box_format == "xyxy",
            area=np.empty(0) if table.area is None else table.area,
            rank_in_image=rank_in_image,
        )
        non_exhaustive = dataset.non_exhaustive if protocol.forgive_non_exhaustive else None
        return cls(
            rules,
            detections,
            _ClassesByImage(*objects, dataset.objects.label),
            _by_image(dataset.verified if protocol.verified_only else None, image_count),
            _by_image(non_exhaustive, image_count),
        )


class FilterScratch(NamedTuple):
    # These describe each class in the image that is being filtered.
    first_object: Indices
    stop_object: Indices  # 0 if it has none
    listings: Bytes
    next_place: Indices  # the image's first place in `by_image.rows`, plus the class's next rank
    # These have an item for each of the image's detections, best first.
    labels: Indices
    has_objects: Flags
    sorting: SortScratch

    @classmethod
    def of(cls, class_count: int, most_in_an_image: int) -> "FilterScratch":
        return cls(
            *(scratch(class_count, dtype) for dtype in (np.int32, np.int32, np.uint8, np.int32)),
            *(scratch(most_in_an_image, dtype) for dtype in (np.int32, np.bool_)),
            sort_scratch(most_in_an_image),
        )


def _by_image(pairs: ImageClassPairs | None, image_count: int) -> _ClassesByImage:
    if pairs is None:
        no_rows = np.empty(0, np.int32)
        return _ClassesByImage(no_rows, np.zeros(image_count + 1, np.int64), no_rows)
    return _ClassesByImage(*group_by(pairs.image, image_count), pairs.label)


def start_outcomes(filter_: Filter, outcomes: Outcomes) -> None:
    """Give each detection the outcome that it keeps if it is scored and matches nothing."""
    step = partial(
        _start_outcomes, filter_.detections, filter_.rules, scratch(BLOCK_ROWS), outcomes
    )
    parallel_for_rows(len(filter_.detections.scores), step)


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
    detections: _Detections, rules: _FilterRules, areas: Floats, outcomes: Outcomes, task: int
) -> None:
    """Apply the rules that need only a detection's own row. A rank of 0 means that it passed."""
    first, stop = rows_of_task(task, len(detections.scores))
    for start in range(first, stop, BLOCK_ROWS):
        end = min(start + BLOCK_ROWS, stop)
        scores, ranks = detections.scores[start:end], detections.rank_in_image[start:end]
        numbers, stated_areas = detections.box_numbers[4 * start :], detections.area[start:end]
        for index in range(len(ranks)):
            width, height = sides(numbers, index, detections.corners)
            area = areas[index] = stated_areas[index] if len(stated_areas) else width * height
            passes = (
                (scores[index] > rules.min_score)
                & ((area > 0) | (not rules.needs_area))
                & (((width > 0) & (height > 0)) | (not rules.needs_sides))
            )
            ranks[index] = 0 if passes else NOT_SCORED
        for word in range(len(outcomes.hit)):
            outcomes.hit[word][start:end] = 0
            _ignore_outside_sizes(areas, rules, outcomes.ignored[word][start:end])


@helper
def clear_classes(room: FilterScratch) -> None:
    """Make the scratch ready for a task, which then takes its images in order."""
    room.stop_object[:], room.listings[:], room.next_place[:] = 0, 0, 0


@helper
def _list_classes(listings: Bytes, listed: _ClassesByImage, image: int, bit: int) -> None:
    """Set a bit for the image's classes. With no bit, clear theirs."""
    for row in listed.rows[listed.starts[image] : listed.starts[image + 1]]:
        listings[listed.label[row]] = listings[listed.label[row]] | bit if bit else 0


@helper
def _apply_listings(
    filter_: Filter, image: int, rows: Indices, room: FilterScratch, outcomes: Outcomes
) -> None:
    """Leave out the classes that are not verified, and forgive those not labelled exhaustively."""
    _list_classes(room.listings, filter_.verified, image, VERIFIED)
    _list_classes(room.listings, filter_.non_exhaustive, image, NON_EXHAUSTIVE)
    for index in range(len(rows)):
        row, listings = rows[index], room.listings[room.labels[index]]
        is_verified = room.has_objects[index] | (listings & VERIFIED != 0)
        if filter_.rules.verified_only and not is_verified:
            filter_.detections.rank_in_image[row] = NOT_SCORED
        elif listings & NON_EXHAUSTIVE:
            outcomes.ignored[:, row] = ALL_BITS
    _list_classes(room.listings, filter_.verified, image, 0)
    _list_classes(room.listings, filter_.non_exhaustive, image, 0)


@helper
def _look_up_classes(
    detections: _Detections, first: int, count: int, room: FilterScratch, outcomes: Outcomes
) -> None:
    """Fill in the labels of a stretch of `by_image.rows`, and which of them have objects."""
    rows = detections.by_image.rows
    for index in range(count):
        later = rows[min(first + index + ROWS_AHEAD, len(rows) - 1)]
        prefetch(detections.scores, later)
        prefetch(detections.label, later)
        prefetch(detections.rank_in_image, later)
        prefetch(outcomes.hit, later)
        prefetch(outcomes.ignored, later)
        label = room.labels[index] = detections.label[rows[first + index]]
        room.has_objects[index] = room.stop_object[label] > 0


@helper
def _rank_in_classes(
    filter_: Filter,
    first: int,
    rows: Indices,
    room: FilterScratch,
    outcomes: Outcomes,
    queued: Indices,
) -> int:
    """Rank an image's detections. List the indices of those to match, and give their number."""
    rules, rank_in_image, count = filter_.rules, filter_.detections.rank_in_image, 0
    for index in range(len(rows)):
        row, label, has_objects = rows[index], room.labels[index], room.has_objects[index]
        rank = max(room.next_place[label] - first, 0)  # earlier images left less than `first`
        if rank < rules.cap and index < rules.max_per_image and rank_in_image[row] != NOT_SCORED:
            rank_in_image[row], room.next_place[label] = rank, first + rank + 1
            # Always writing, and advancing only to keep it, avoids an unpredictable branch.
            queued[count] = index
            count += has_objects
        else:
            rank_in_image[row] = NOT_SCORED
            outcomes.ignored[:, row] = ALL_BITS
    return count


@helper
def queue_image(
    filter_: Filter, image: int, room: FilterScratch, outcomes: Outcomes, queue: Queue
) -> int:
    """Put an image's detections at the start of the queue, and give how many those are."""
    detections, objects = filter_.detections, filter_.objects
    first, stop = detections.by_image.starts[image], detections.by_image.starts[image + 1]
    rows = detections.by_image.rows[first:stop]
    sort_best_first(rows, detections.scores, room.sorting)
    for index in range(objects.starts[image], objects.starts[image + 1]):
        label = objects.label[objects.rows[index]]
        room.first_object[label] = room.first_object[label] if room.stop_object[label] else index
        room.stop_object[label] = index + 1
    _look_up_classes(detections, first, len(rows), room, outcomes)
    if filter_.rules.verified_only or len(filter_.non_exhaustive.rows):
        _apply_listings(filter_, image, rows, room, outcomes)
    count = _rank_in_classes(filter_, first, rows, room, outcomes, queue.detection)
    for entry in range(count):
        index = queue.detection[entry]
        label, row = room.labels[index], rows[index]
        prefetch(detections.box_numbers, 4 * row)
        queue.detection[entry] = row
        queue.first[entry], queue.stop[entry] = room.first_object[label], room.stop_object[label]
    for row in objects.rows[objects.starts[image] : objects.starts[image + 1]]:
        room.stop_object[objects.label[row]] = 0
    return count
