"""Put each image's detections in order, decide which of them are scored, and queue those."""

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
    Flags,
    FloatGrid,
    Floats,
    IndexGrid,
    Indices,
    Ints,
    helper,
    scratch,
)
from detmap.native.intrinsics import prefetch
from detmap.protocols import Protocol

NO_CAP = 2**31 - 1
NOT_SCORED = -1
ROWS_AHEAD = (
    128  # an image's rows may lie anywhere, so they are fetched this long before their turn
)

# The columns of `FilterScratch.per_class`, which describes each class in the image being filtered.
DETECTIONS_KEPT, FIRST_OBJECT, STOP_OBJECT, LISTINGS, CLASS_FIELDS = range(5)
VERIFIED, NON_EXHAUSTIVE = 1, 2  # bits of `LISTINGS`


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
            boxes=table.boxes,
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
    per_class: IndexGrid  # all zero between images
    sorting: SortScratch
    # These have an item for each of an image's detections, best first.
    areas: Floats
    passes: Flags
    ignored: Ints

    @classmethod
    def of(cls, class_count: int, most_in_an_image: int) -> "FilterScratch":
        return cls(
            scratch((class_count, CLASS_FIELDS), np.int32),
            sort_scratch(most_in_an_image),
            *(scratch(most_in_an_image, dtype) for dtype in (np.float64, np.bool_, np.int64)),
        )


def _by_image(pairs: ImageClassPairs | None, image_count: int) -> _ClassesByImage:
    if pairs is None:
        no_rows = np.empty(0, np.int32)
        return _ClassesByImage(no_rows, np.zeros(image_count + 1, np.int64), no_rows)
    return _ClassesByImage(*group_by(pairs.image, image_count), pairs.label)


@helper
def _list_classes(per_class: IndexGrid, listed: _ClassesByImage, image: int, bit: int) -> None:
    """Set a bit of `LISTINGS` for the image's classes. With no bit, clear their entries."""
    for index in range(listed.starts[image], listed.starts[image + 1]):
        this_class = per_class[listed.label[listed.rows[index]]]
        this_class[LISTINGS] = this_class[LISTINGS] | bit if bit else 0
        if not bit:
            this_class[STOP_OBJECT] = 0


@helper
def _enter_image(per_class: IndexGrid, filter_: Filter, image: int) -> None:
    objects = filter_.objects
    for index in range(objects.starts[image], objects.starts[image + 1]):
        this_class = per_class[objects.label[objects.rows[index]]]
        this_class[FIRST_OBJECT] = this_class[FIRST_OBJECT] if this_class[STOP_OBJECT] else index
        this_class[STOP_OBJECT], this_class[LISTINGS] = index + 1, VERIFIED
    _list_classes(per_class, filter_.verified, image, VERIFIED)
    _list_classes(per_class, filter_.non_exhaustive, image, NON_EXHAUSTIVE)


@helper
def _leave_image(per_class: IndexGrid, filter_: Filter, image: int, rows: Indices) -> None:
    for index in range(len(rows)):
        per_class[filter_.detections.label[rows[index]], DETECTIONS_KEPT] = 0
    for listed in (filter_.objects, filter_.verified, filter_.non_exhaustive):
        _list_classes(per_class, listed, image, 0)


@helper
def _describe_rows(
    filter_: Filter, first: int, count: int, room: FilterScratch, outcomes: Outcomes
) -> None:
    """Apply the rules that need only a detection's own row, to a stretch of `by_image.rows`."""
    rules, detections = filter_.rules, filter_.detections
    rows, areas, ignored = detections.by_image.rows, room.areas[:count], room.ignored[:count]
    for index in range(count):
        later = rows[min(first + index + ROWS_AHEAD, len(rows) - 1)]
        prefetch(detections.boxes, 4 * later)
        prefetch(detections.scores, later)
        prefetch(detections.label, later)
        prefetch(detections.rank_in_image, later)
        prefetch(outcomes.hit, later)
        prefetch(outcomes.ignored, later)
        row = rows[first + index]
        width, height = sides(detections.boxes, row, detections.corners)
        area = areas[index] = detections.area[row] if len(detections.area) else width * height
        room.passes[index] = (
            (detections.scores[row] > rules.min_score)
            & ((area > 0) | (not rules.needs_area))
            & ((min(width, height) > 0) | (not rules.needs_sides))
        )
    ignored[:] = 0
    for size in range(len(rules.size_masks)):
        low, high = rules.size_limits[size, 0], rules.size_limits[size, 1]
        mask = rules.size_masks[size]
        for index in range(count):
            ignored[index] |= 0 if (low <= areas[index]) & (areas[index] <= high) else mask
    room.passes[rules.max_per_image : count] = False


@helper
def queue_image(
    filter_: Filter, image: int, room: FilterScratch, outcomes: Outcomes, queue: Queue, queued: int
) -> int:
    """Add an image's detections to a queue of `queued` entries, and give its new length.

    Each detection is left with the outcome that it keeps if it matches nothing.
    """
    rules, detections = filter_.rules, filter_.detections
    first, stop = detections.by_image.starts[image], detections.by_image.starts[image + 1]
    rows, needed = detections.by_image.rows[first:stop], VERIFIED * rules.verified_only
    sort_best_first(rows, detections.scores, room.sorting)
    _describe_rows(filter_, first, len(rows), room, outcomes)
    _enter_image(room.per_class, filter_, image)
    hit, ignored = outcomes.hit[0], outcomes.ignored[0]
    for index in range(len(rows)):
        row = rows[index]
        this_class = room.per_class[detections.label[row]]
        rank, listings = this_class[DETECTIONS_KEPT], this_class[LISTINGS]
        is_scored = room.passes[index] & (rank < rules.cap) & (listings & needed == needed)
        this_class[DETECTIONS_KEPT] = rank + is_scored
        detections.rank_in_image[row] = rank if is_scored else NOT_SCORED
        may_be_false = is_scored & (listings & NON_EXHAUSTIVE == 0)
        hit[row], ignored[row] = 0, room.ignored[index] | ALL_BITS * (not may_be_false)
        # Always writing, and advancing only to keep it, avoids an unpredictable branch.
        queue.detection[queued] = row
        queue.first[queued], queue.stop[queued] = this_class[FIRST_OBJECT], this_class[STOP_OBJECT]
        queued += is_scored & (this_class[STOP_OBJECT] > 0)
    for word in range(1, len(outcomes.hit)):
        for row in rows:
            outcomes.hit[word, row], outcomes.ignored[word, row] = 0, ignored[row]
    _leave_image(room.per_class, filter_, image, rows)
    return queued
