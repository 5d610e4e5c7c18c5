"""The one matcher: assign detections to objects at every threshold and size range at once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by
from detmap.data.tables import Dataset
from detmap.engine.matching.assignment import (
    AssignmentRules,
    ObjectStates,
    Outcomes,
    assign,
    assign_pairs,
    object_states,
)
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.filtering import (
    Filter,
    FilterScratch,
    clear_classes,
    queue_image,
    start_outcomes,
)
from detmap.engine.matching.roles import object_roles
from detmap.geometry import geometry
from detmap.geometry.pairs import PairFinder, Pairs, Queue, Search, find_pairs, queue_between
from detmap.native import (
    Flags,
    Floats,
    Indices,
    IntGrid,
    Ints,
    empty,
    helper,
    kernel,
    parallel_for,
    scratch,
)
from detmap.native.loops import Step
from detmap.native.threads import chunk_cuts, thread_count
from detmap.protocols import Protocol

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
        """The true positives at one threshold and size range, each given by its index."""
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
    roles = object_roles(dataset, protocol)
    finder = PairFinder(dataset, protocol, roles.present, roles.by_detection_area)
    by_image = group_by(detections.image, len(dataset.images.ids))
    rank_in_image = empty(len(detections), np.int32)
    recorded = len(detections) if with_matched_objects else 0
    outcomes = Outcomes(
        hit=empty((bit_layout.word_count, len(detections)), np.int64),
        ignored=empty((bit_layout.word_count, len(detections)), np.int64),
        matched_object=np.full(
            (bit_layout.size_count, bit_layout.threshold_count, recorded), -1, np.int32
        ),
    )
    thresholds = _lowest_passing(protocol)
    rules = AssignmentRules(
        thresholds,
        bit_layout,
        bit_layout.first_of_each_size,
        best_free=protocol.matching == "best-free",
        last_on_ties=protocol.ties == "last",
    )
    assigner = _Assigner(object_states(roles, bit_layout), rules, float(thresholds.min()), outcomes)
    filter_ = Filter.of(dataset, protocol, by_image, finder.objects, rank_in_image)
    start_outcomes(filter_, outcomes)
    costs = by_image.starts + OBJECT_COST * finder.objects.starts
    task_size = max(ROWS_PER_TASK, ROWS_PER_CLASS * len(dataset.classes.ids))
    if not geometry(dataset.iou_type).is_box:
        task_size = max(task_size, min(costs[-1] // (SHAPE_TASKS * thread_count()) + 1, MOST_SHAPES))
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
    """Boxes need one kernel. Other shapes take the same three stages, and are measured between."""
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
    """The least overlap that passes each threshold, so that kernels need only `>=`."""
    thresholds = np.array(protocol.iou_thresholds)
    if protocol.float32:
        thresholds = thresholds.astype(np.float32).astype(np.float64)
    if protocol.strict:
        return np.nextafter(thresholds, np.inf)
    return np.minimum(thresholds, HIGHEST_THRESHOLD)
