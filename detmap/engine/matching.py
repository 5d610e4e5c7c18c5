"""The one matcher: assign detections to objects at every threshold and size range at once."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Annotated, NamedTuple

import numpy as np

from detmap.data import (
    CROWD,
    DIFFICULT,
    EXCLUDED,
    GROUP_OF,
    IGNORE,
    IGNORE_REGION,
    UNLABELLED,
    Dataset,
    ImageClassPairs,
)
from detmap.data.columns import Groups, SortScratch, group_by, sort_best_first, sort_scratch
from detmap.geometry import (
    PairFinder,
    Pairs,
    Queue,
    Search,
    find_pairs,
    geometry,
    queue_between,
    sides,
)
from detmap.native import (
    Bytes,
    FlagGrid,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    IntGrid,
    Ints,
    array_of,
    empty,
    helper,
    kernel,
    parallel_for,
    parallel_for_rows,
    rows_of_task,
    scratch,
)
from detmap.native.intrinsics import WORD_BITS, as_word, prefetch, trailing_zeros
from detmap.native.threads import TASK_ROWS, Step, chunk_cuts, side_by_side, thread_count
from detmap.protocols import COCO, ORDINARY, Protocol, Role

# ---- Outcomes as bits ----------------------------------------------------------------------------


class BitLayout(NamedTuple):
    """Threshold `t` of size range `s` is bit `s * per_word + t % per_word` of word `t // per_word`.

    COCO's ten thresholds by four ranges fit one word.
    """

    threshold_count: int
    size_count: int
    per_word: int

    @classmethod
    def of(cls, protocol: Protocol) -> "BitLayout":
        thresholds, sizes = len(protocol.iou_thresholds), len(protocol.size_ranges)
        return cls(thresholds, sizes, min(thresholds, WORD_BITS // sizes, WORD_BITS - 1))

    @property
    def word_count(self) -> int:
        return -(-self.threshold_count // self.per_word)

    @property
    def first_of_each_size(self) -> int:
        """The lowest bit of each size range. Multiplying by it copies one range's bits to all."""
        return as_word(sum(1 << (size * self.per_word) for size in range(self.size_count)))

    def of_each_size(self) -> Ints:
        """Give a mask of each size range's bits. It is the same in every word."""
        lowest, shifts = (
            (1 << self.per_word) - 1,
            self.per_word * np.arange(self.size_count, dtype=np.int64),
        )
        return np.int64(lowest) << shifts

    def pack(self, flags: Sequence[Flags] | FlagGrid) -> IntGrid:
        """Make the words of the first size range from a row of flags for each threshold."""
        words = np.zeros((self.word_count, len(flags[0])), np.int64)
        for threshold, row in enumerate(flags):
            word, offset = divmod(threshold, self.per_word)
            words[word] |= row.astype(np.int64) << offset
        return words

    def read(self, words: IntGrid, threshold: int, size: int) -> Flags:
        word, offset = divmod(threshold, self.per_word)
        byte, bit = divmod(size * self.per_word + offset, 8)
        return np.ascontiguousarray(words[word], "<i8").view(np.uint8)[byte::8] & (1 << bit) != 0


# ---- The role of each object, from its flags and size --------------------------------------------

# The columns of a table that has a row for each value of `Table.flags`.
COUNTED, FALLBACK, REUSABLE, BY_DETECTION_AREA, PRESENT = range(5)


class Roles(NamedTuple):
    """The fields of `protocols.Role`, per object. The first two are also per size range."""

    counted: FlagGrid
    fallback: FlagGrid
    reusable: Flags
    by_detection_area: Flags
    present: Flags


def size_limits(dataset: Dataset, protocol: Protocol) -> FloatGrid:
    """Give the (low, high) area of each size range. Without pixels, all but the first are empty."""
    limits = np.array([(size.low, size.high) for size in protocol.size_ranges], float)
    if not dataset.in_pixels:
        limits[1:] = np.nan
    return limits


def object_roles(dataset: Dataset, protocol: Protocol) -> Roles:
    objects, limits = dataset.objects, size_limits(dataset, protocol)
    roles = Roles(*empty((2, len(limits), len(objects)), bool), *empty((3, len(objects)), bool))
    flags = np.zeros(len(objects), np.uint8) if objects.flags is None else objects.flags
    by_flags = _roles_by_flags(
        protocol.ignore, protocol.difficult, protocol.group_of, protocol.crowd
    )
    columns = np.ascontiguousarray(flags), np.ascontiguousarray(objects.areas())
    needs_area = protocol.drop_empty == "area"
    room = scratch(TASK_ROWS, np.bool_), scratch(TASK_ROWS, np.bool_)
    step = partial(_fill_roles, *columns, by_flags, limits, needs_area, roles, *room)
    parallel_for_rows(len(objects), step)
    return roles


@cache
def _roles_by_flags(ignore: Role, difficult: Role, group_of: Role, crowd: Role) -> FlagGrid:
    """Give the role for each value of an object's flags.

    Of several special roles, the last holds.
    """
    flags, table = np.arange(256), np.tile(ORDINARY, (256, 1))
    for flag, role in (
        (IGNORE, ignore),
        (DIFFICULT, difficult),
        (GROUP_OF, group_of),
        (CROWD, crowd),
        (IGNORE_REGION, COCO.crowd),
    ):
        if role != ORDINARY:
            table[flags & flag != 0] = role
    is_left_out = flags & (UNLABELLED | EXCLUDED) != 0
    table[is_left_out, COUNTED], table[is_left_out, FALLBACK] = False, True
    return table


@kernel
def _fill_roles(
    flags: Bytes,
    areas: Floats,
    by_flags: FlagGrid,
    limits: FloatGrid,
    needs_area: bool,
    roles: Roles,
    is_counted: Flags,
    is_fallback: Flags,
    task: int,
) -> None:
    """Fill in the roles of a task's objects, in each size range.

    `is_counted` and `is_fallback` are scratch, for a task's roles at any size.
    """
    first, stop = rows_of_task(task, len(flags))
    own_flags, own_areas, present = flags[first:stop], areas[first:stop], roles.present[first:stop]
    for row in range(len(own_flags)):
        role = by_flags[own_flags[row]]
        present[row] = role[PRESENT] & ((own_areas[row] > 0) | (not needs_area))
        roles.reusable[first + row] = role[REUSABLE]
        roles.by_detection_area[first + row] = role[BY_DETECTION_AREA]
        is_counted[row], is_fallback[row] = role[COUNTED] & present[row], role[FALLBACK]
    for size in range(len(limits)):
        low, high = limits[size, 0], limits[size, 1]
        counted, fallback = roles.counted[size][first:stop], roles.fallback[size][first:stop]
        for row in range(len(own_areas)):
            is_inside = (low <= own_areas[row]) & (own_areas[row] <= high)
            counted[row] = is_counted[row] & is_inside
            fallback[row] = is_fallback[row] | (not is_inside)


# ---- Assignment ----------------------------------------------------------------------------------
#
# Each detection, highest score first, takes the best object that it can. pycocotools runs this
# loop once for each IoU threshold and size range. Here each of those is a bit of a mask (see
# `BitLayout`), so one pass over the pairs settles them all.

ALL_BITS = -1
NO_CANDIDATE = -1


class AssignmentRules(NamedTuple):
    thresholds: Floats
    bit_layout: BitLayout
    first_of_each_size: int
    best_free: bool  # COCO tries the next object if the best is matched; VOC calls it a duplicate
    last_on_ties: bool  # of objects with equal overlap, the last wins


class ObjectStates(NamedTuple):
    """Per object: its role (see `protocols.Role`) as masks, and where it is already matched."""

    counted: Ints
    fallback: Ints
    matched: IntGrid  # (words, objects)
    reusable: Flags


class Outcomes(NamedTuple):
    """The fields of `Matches` that matching fills in."""

    hit: IntGrid
    ignored: IntGrid
    matched_object: Annotated[np.ndarray, array_of(np.int32, 3)]  # with no columns if not wanted


def object_states(roles: Roles, bit_layout: BitLayout) -> ObjectStates:
    count = len(roles.present)
    words = empty((2 + bit_layout.word_count, count), np.int64)
    states = ObjectStates(words[0], words[1], words[2:], roles.reusable)
    parallel_for_rows(count, partial(_start_states, roles, bit_layout.of_each_size(), states))
    return states


@kernel
def _start_states(roles: Roles, size_masks: Ints, states: ObjectStates, task: int) -> None:
    first, stop = rows_of_task(task, len(roles.present))
    for masks, by_size in ((states.counted, roles.counted), (states.fallback, roles.fallback)):
        own = masks[first:stop]
        own[:] = 0
        for size in range(len(size_masks)):
            flags, mask = by_size[size][first:stop], size_masks[size]
            for row in range(len(own)):
                own[row] |= mask if flags[row] else 0
    for word in range(len(states.matched)):
        states.matched[word][first:stop] = 0


def assign(
    pairs: Pairs, scores: Floats, states: ObjectStates, rules: AssignmentRules, outcomes: Outcomes
) -> None:
    """Match one batch of pairs, whose detections are in descending score within each image."""
    _assign(pairs, scores, states, rules, np.empty(len(pairs.overlap), np.int64), outcomes)


@kernel
def _assign(
    pairs: Pairs,
    scores: Floats,
    states: ObjectStates,
    rules: AssignmentRules,
    passed: Ints,
    outcomes: Outcomes,
) -> None:
    assign_pairs(pairs, scores, states, rules, passed, outcomes)


@helper
def _mark_passed(overlaps: Floats, rules: AssignmentRules, word: int, passed: Ints) -> None:
    """Give each pair a mask of the thresholds that it passes, in every size range."""
    per_word = rules.bit_layout.per_word
    thresholds = rules.thresholds[word * per_word : (word + 1) * per_word]
    passed[:] = 0
    for offset in range(len(thresholds)):
        threshold, bits = thresholds[offset], rules.first_of_each_size << offset
        for pair in range(len(passed)):
            passed[pair] |= bits if overlaps[pair] >= threshold else 0


@helper
def _record_matched_object(
    outcomes: Outcomes, bit_layout: BitLayout, word: int, bits: int, dt: int, gt: int
) -> None:
    while bits and outcomes.matched_object.shape[2]:
        size, offset = divmod(trailing_zeros(bits), bit_layout.per_word)
        outcomes.matched_object[size, word * bit_layout.per_word + offset, dt] = gt
        bits &= ~(1 << trailing_zeros(bits))


@helper
def _take(
    dt: int,
    gt: int,
    decided: int,
    score: float,
    states: ObjectStates,
    bit_layout: BitLayout,
    word: int,
    outcomes: Outcomes,
) -> int:
    """Give a detection an object at the decided bits, and say at which of them that is a match.

    Where the object is already matched, the detection is a duplicate.
    """
    first_to_match, is_reusable = decided & ~states.matched[word, gt], states.reusable[gt]
    matched = decided if is_reusable else first_to_match
    # Open Images credits a group only to a detection with a positive score.
    hit = first_to_match & states.counted[gt] if (score > 0) | (not is_reusable) else 0
    states.matched[word, gt] |= matched
    outcomes.hit[word, dt] |= hit
    outcomes.ignored[word, dt] = (outcomes.ignored[word, dt] | matched) & ~hit
    _record_matched_object(outcomes, bit_layout, word, matched, dt, gt)
    return matched


@helper
def _choose_among(
    pairs: Pairs,
    passed: Ints,
    score: float,
    states: ObjectStates,
    rules: AssignmentRules,
    word: int,
    outcomes: Outcomes,
) -> None:
    """Match one detection, whose pairs these are.

    Ordinary objects are tried first. Crowds and ignored objects get a second round.
    """
    dt, unmatched = pairs.detection[0], ALL_BITS
    for of_round in (0, ALL_BITS):
        # The best object decides every bit at which it is eligible, then the next best does.
        undecided = unmatched
        while True:
            best, highest, decided, left = NO_CANDIDATE, -np.inf, 0, 0
            for pair in range(len(passed)):
                overlap = pairs.overlap[pair]
                eligible = (
                    passed[pair] & ~(states.fallback[pairs.object[pair]] ^ of_round) & undecided
                )
                is_better = (overlap > highest) | (rules.last_on_ties & (overlap == highest))
                if is_better & (eligible != 0):
                    best, highest, decided = pair, overlap, eligible
                left |= eligible
            if best != NO_CANDIDATE:
                gt = pairs.object[best]
                unmatched &= ~_take(
                    dt, gt, decided, score, states, rules.bit_layout, word, outcomes
                )
            undecided &= ~decided
            if not left & undecided:
                break


@helper
def assign_pairs(
    pairs: Pairs,
    scores: Floats,
    states: ObjectStates,
    rules: AssignmentRules,
    passed: Ints,
    outcomes: Outcomes,
) -> None:
    """Do the work of `assign`, in a kernel. `passed` is scratch, with a word for each pair."""
    for word in range(len(states.matched)):
        _mark_passed(pairs.overlap, rules, word, passed)
        stop = 0
        while stop < len(passed):
            first, dt = stop, pairs.detection[stop]
            # Only the pairs that are eligible anywhere take part, and most often there is one.
            count = only = 0
            while stop < len(passed) and pairs.detection[stop] == dt:
                gt = pairs.object[stop]
                if rules.best_free & (not states.reusable[gt]):
                    passed[stop] &= ~states.matched[word, gt]
                count, only = count + (passed[stop] != 0), stop if passed[stop] else only
                stop += 1
            if count > 1:
                own = Pairs(
                    pairs.detection[first:stop], pairs.object[first:stop], pairs.overlap[first:stop]
                )
                _choose_among(own, passed[first:stop], scores[dt], states, rules, word, outcomes)
            else:
                only = max(only, first)
                gt = pairs.object[only]
                _take(dt, gt, passed[only], scores[dt], states, rules.bit_layout, word, outcomes)


# ---- Ordering and filtering an image's detections ------------------------------------------------
#
# Here, as in the ranking, a loop that writes to an address which it has just computed does little
# else. A processor that guards against speculation lets no later read pass such a write.

NO_CAP = 2**31 - 1
NOT_SCORED = -1
ROWS_AHEAD = 128  # an image's rows may lie anywhere, so they are fetched this early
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


def _filter_rules(dataset: Dataset, protocol: Protocol) -> _FilterRules:
    return _FilterRules(
        cap=min(protocol.max_dets[-1] or NO_CAP, NO_CAP),
        max_per_image=min(protocol.max_per_image or NO_CAP, NO_CAP),
        min_score=protocol.min_score,
        needs_area=protocol.drop_empty == "area",
        needs_sides=protocol.drop_empty == "sides",
        verified_only=protocol.verified_only,
        size_limits=size_limits(dataset, protocol),
        size_masks=BitLayout.of(protocol).of_each_size(),
    )


class _Detections(NamedTuple):
    by_image: Groups
    label: Indices
    scores: Floats
    box_numbers: Floats  # four to a row
    corners: bool
    area: Floats  # empty where the box's area serves
    rank_in_image: Indices

    @classmethod
    def of(cls, dataset: Dataset, by_image: Groups, rank_in_image: Indices) -> "_Detections":
        table = dataset.detections
        return cls(
            by_image=by_image,
            label=table.label,
            scores=dataset.scores,
            box_numbers=table.boxes.ravel(),
            corners=table.box_format == "xyxy",
            area=np.empty(0) if table.area is None else table.area,
            rank_in_image=rank_in_image,
        )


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
        rules: _FilterRules,
        detections: _Detections,
        objects: Groups,
    ) -> "Filter":
        image_count = len(dataset.images.ids)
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
            first_object=scratch(class_count, np.int32),
            stop_object=scratch(class_count, np.int32),
            listings=scratch(class_count, np.uint8),
            next_place=scratch(class_count, np.int32),
            labels=scratch(most_in_an_image, np.int32),
            has_objects=scratch(most_in_an_image, np.bool_),
            sorting=sort_scratch(most_in_an_image),
        )


def _by_image(pairs: ImageClassPairs | None, image_count: int) -> _ClassesByImage:
    if pairs is None:
        no_rows = np.empty(0, np.int32)
        return _ClassesByImage(no_rows, np.zeros(image_count + 1, np.int64), no_rows)
    return _ClassesByImage(*group_by(pairs.image, image_count), pairs.label)


def start_outcomes(rules: _FilterRules, detections: _Detections, outcomes: Outcomes) -> None:
    """Give each detection the outcome that it keeps if it is scored and matches nothing."""
    step = partial(_start_outcomes, detections, rules, scratch(BLOCK_ROWS), outcomes)
    parallel_for_rows(len(detections.scores), step)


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


# ---- The whole chain -----------------------------------------------------------------------------

ROWS_PER_TASK = 1 << 13  # whose columns stay in a core's own cache
ROWS_PER_CLASS = 16  # in a task at least, since it sets up a table of the classes
SHAPE_TASKS = 3  # to a thread. Other shapes than boxes take the GIL in each, so few are best.
MOST_SHAPES = 1 << 15  # in a task
OBJECT_COST = 2  # in detections, since each object brings several pairs
BOXES_AT_ONCE = 256  # queued detections, which are matched while their boxes are in cache
PAIRS_AT_ONCE = 1024
HIGHEST_THRESHOLD = 1 - 1e-10  # as in pycocotools, so that rounding cannot fail a perfect box


class Matches(NamedTuple):
    """The outcome of every detection, in the rows of the detections' table.

    `hit` (a true positive) and `ignored` have a bit for each threshold and size range. A detection
    with neither bit is a false positive. One that was not scored, such as one past the cap, is
    ignored everywhere.
    """

    bit_layout: BitLayout
    image: Indices
    label: Indices
    scores: Floats
    rank_in_image: Indices  # by score, among its image's detections of its class; -1 if not scored
    hit: IntGrid  # (words, detections)
    ignored: IntGrid
    counted: Flags  # (size ranges, objects): the objects that recall counts
    by_image: Groups  # detection rows by image, highest score first
    matched_object: Indices | None = None  # (size ranges, thresholds, detections); -1 for none
    ties_by_row: bool = False  # equal scores rank in row order rather than in that of `by_image`

    def hits(self, threshold: int = 0, size: int = 0) -> Flags:
        """Give the true positives at one threshold and size range, each given by its index."""
        return self.bit_layout.read(self.hit, threshold, size)

    def ignores(self, threshold: int = 0, size: int = 0) -> Flags:
        return self.bit_layout.read(self.ignored, threshold, size)


class Matching(NamedTuple):
    """Matching that is ready to run. Each task is a range of images, and `step` matches one."""

    matches: Matches  # which the tasks fill in
    cuts: Ints  # where each task's rows begin in `matches.by_image.rows`, and the last one's end
    step: Step

    def run(self, *later_steps: Step) -> Matches:
        """Match every image. Further steps get each task while its rows are in cache."""
        parallel_for(len(self.cuts) - 1, self.step, *later_steps, label="matching")
        return self.matches


class _Assigner(NamedTuple):
    states: ObjectStates
    rules: AssignmentRules
    lowest: float  # of the thresholds
    outcomes: Outcomes


class _PairScratch(NamedTuple):
    pairs: Pairs
    words: Ints


def match(dataset: Dataset, protocol: Protocol, *, with_matched_objects: bool = False) -> Matches:
    """Match every image, on all threads, and fill in `Matches.matched_object` if asked."""
    return plan_matching(dataset, protocol, with_matched_objects).run()


def plan_matching(
    dataset: Dataset, protocol: Protocol, with_matched_objects: bool = False
) -> Matching:
    detections = dataset.detections
    bit_layout = BitLayout.of(protocol)
    rank_in_image = empty(len(detections), np.int32)
    recorded = len(detections) if with_matched_objects else 0
    outcomes = Outcomes(
        hit=empty((bit_layout.word_count, len(detections)), np.int64),
        ignored=empty((bit_layout.word_count, len(detections)), np.int64),
        matched_object=np.full(
            (bit_layout.size_count, bit_layout.threshold_count, recorded), -1, np.int32
        ),
    )

    def prepare_objects() -> tuple[Roles, PairFinder, ObjectStates]:
        roles = object_roles(dataset, protocol)
        finder = PairFinder(dataset, protocol, roles.present, roles.by_detection_area)
        return roles, finder, object_states(roles, bit_layout)

    def prepare_detections() -> tuple[_FilterRules, _Detections]:
        by_image = group_by(detections.image, len(dataset.images.ids))
        own = _filter_rules(dataset, protocol), _Detections.of(dataset, by_image, rank_in_image)
        start_outcomes(*own, outcomes)
        return own

    (roles, finder, states), (filter_rules, columns) = side_by_side(
        prepare_objects, prepare_detections, len(detections)
    )
    by_image = columns.by_image
    thresholds = _lowest_passing(protocol)
    rules = AssignmentRules(
        thresholds,
        bit_layout,
        bit_layout.first_of_each_size,
        best_free=protocol.matching == "best-free",
        last_on_ties=protocol.ties == "last",
    )
    assigner = _Assigner(states, rules, float(thresholds.min()), outcomes)
    filter_ = Filter.of(dataset, protocol, filter_rules, columns, finder.objects)
    costs = by_image.starts + OBJECT_COST * finder.objects.starts
    task_size = max(ROWS_PER_TASK, ROWS_PER_CLASS * len(dataset.classes.ids))
    if not geometry(dataset.iou_type).is_box:
        task_size = max(
            task_size, min(costs[-1] // (SHAPE_TASKS * thread_count()) + 1, MOST_SHAPES)
        )
    images = chunk_cuts(costs, task_size)
    step = _matching_step(dataset, finder, filter_, assigner, images)
    matches = Matches(
        bit_layout=bit_layout,
        image=detections.image,
        label=detections.label,
        scores=dataset.scores,
        rank_in_image=rank_in_image,
        hit=outcomes.hit,
        ignored=outcomes.ignored,
        counted=roles.counted,
        by_image=by_image,
        matched_object=outcomes.matched_object if with_matched_objects else None,
        # Arrays come image by image, and the order in which batches arrive must not matter.
        ties_by_row=protocol.score_ties == "input" and dataset.detection_origin.format != "arrays",
    )
    return Matching(matches, by_image.starts[images], step)


def _matching_step(
    dataset: Dataset, finder: PairFinder, filter_: Filter, assigner: _Assigner, images: Ints
) -> Step:
    """Build the step that matches a task's images.

    Boxes need one kernel. Other shapes take the same three stages, and are measured between.
    """
    starts = filter_.detections.by_image.starts
    most_in_an_image = int(np.diff(starts).max(initial=0))
    room = FilterScratch.of(len(dataset.classes.ids), most_in_an_image)
    if not geometry(dataset.iou_type).is_box:
        queue = Queue(
            *(scratch(np.diff(starts[images]).max(initial=0), np.int32) for _ in range(3))
        )
        return partial(_match_shapes, finder, filter_, assigner, images, room, queue)
    queue = Queue(*(scratch(BOXES_AT_ONCE + most_in_an_image, np.int32) for _ in range(3)))
    size = PAIRS_AT_ONCE + finder.most_in_an_image
    pairs = Pairs(scratch(size, np.int32), scratch(size, np.int32), scratch(size))
    pair_room = _PairScratch(pairs, scratch(size + 1, np.int64))
    return partial(_match_boxes, finder.search, filter_, assigner, images, room, queue, pair_room)


def _match_shapes(
    finder: PairFinder,
    filter_: Filter,
    assigner: _Assigner,
    images: Ints,
    room: FilterScratch,
    queue: Queue,
    task: int,
) -> None:
    count = _queue_images(filter_, images[task], images[task + 1], room, assigner.outcomes, queue)
    for pairs in finder.pairs(queue_between(queue, 0, count), assigner.lowest):
        assign(pairs, filter_.detections.scores, assigner.states, assigner.rules, assigner.outcomes)


@kernel
def _queue_images(
    filter_: Filter, first: int, stop: int, room: FilterScratch, outcomes: Outcomes, queue: Queue
) -> int:
    clear_classes(room)
    queued = 0
    for image in range(first, stop):
        rest = queue_between(queue, queued, len(queue.detection))
        queued += queue_image(filter_, image, room, outcomes, rest)
    return queued


@helper
def _match_queue(
    search: Search, queue: Queue, scores: Floats, assigner: _Assigner, room: _PairScratch
) -> None:
    while len(queue.detection):
        entries, count = find_pairs(search, assigner.lowest, queue, room.words, room.pairs)
        detection, object_, overlap = room.pairs
        pairs = Pairs(detection[:count], object_[:count], overlap[:count])
        states, rules, _, outcomes = assigner
        assign_pairs(pairs, scores, states, rules, room.words[:count], outcomes)
        queue = queue_between(queue, entries, len(queue.detection))


@kernel
def _match_boxes(
    search: Search,
    filter_: Filter,
    assigner: _Assigner,
    images: Ints,
    room: FilterScratch,
    queue: Queue,
    pair_room: _PairScratch,
    task: int,
) -> None:
    clear_classes(room)
    queued, stop = 0, images[task + 1]
    for image in range(images[task], stop):
        rest = queue_between(queue, queued, len(queue.detection))
        queued += queue_image(filter_, image, room, assigner.outcomes, rest)
        if queued >= BOXES_AT_ONCE or image == stop - 1:
            ready, queued = queue_between(queue, 0, queued), 0
            _match_queue(search, ready, filter_.detections.scores, assigner, pair_room)


def _lowest_passing(protocol: Protocol) -> Floats:
    """Give the least overlap that passes each threshold, so that kernels need only `>=`."""
    thresholds = np.array(protocol.iou_thresholds)
    if protocol.float32:
        thresholds = thresholds.astype(np.float32).astype(np.float64)
    if protocol.strict:
        return np.nextafter(thresholds, np.inf)
    return np.minimum(thresholds, HIGHEST_THRESHOLD)
