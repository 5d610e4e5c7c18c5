"""The one matcher: assign detections to objects at every threshold and size range at once."""

from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by
from detmap.data.tables import Dataset
from detmap.engine.matching.assignment import AssignmentRules, Outcomes, assign, object_states
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.matching.filtering import filter_detections
from detmap.engine.matching.roles import object_roles
from detmap.geometry import geometry
from detmap.geometry.pairs import PairFinder
from detmap.native import Flags, Floats, Indices, IntGrid, chunk_ranges, parallel_map
from detmap.protocols import Protocol

ROWS_PER_TASK = 1 << 16
SHAPES_PER_TASK = 1 << 13  # any other geometry costs several times as much as boxes
OBJECT_COST = 4  # in detections, since each object brings several pairs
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


def match(dataset: Dataset, protocol: Protocol, *, with_matched_objects: bool = False) -> Matches:
    """Match every image, on all threads, and fill in `Matches.matched_object` if asked."""
    detections = dataset.detections
    bit_layout = BitLayout.of(protocol)
    roles = object_roles(dataset, protocol)
    finder = PairFinder(dataset, protocol, roles.present, roles.by_detection_area)
    states = object_states(roles, bit_layout)
    by_image = group_by(detections.image, len(dataset.images.ids))
    rank_in_image = np.empty(len(detections), np.int32)
    recorded = len(detections) if with_matched_objects else 0
    outcomes = Outcomes(
        hit=np.empty((bit_layout.word_count, len(detections)), np.int64),
        ignored=np.empty((bit_layout.word_count, len(detections)), np.int64),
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
    queue_images = filter_detections(
        dataset, protocol, bit_layout, by_image, finder.objects, rank_in_image, outcomes
    )

    lowest = float(thresholds.min())

    def match_images(images: tuple[int, int]) -> None:
        for pairs in finder.pairs(queue_images(*images), lowest):
            assign(pairs, dataset.scores, states, rules, outcomes)

    task_size = ROWS_PER_TASK if geometry(dataset.iou_type).is_box else SHAPES_PER_TASK
    costs = by_image.starts + OBJECT_COST * finder.objects.starts
    parallel_map(match_images, chunk_ranges(costs, task_size), "matching")
    return Matches(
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


def _lowest_passing(protocol: Protocol) -> Floats:
    """The least overlap that passes each threshold, so that kernels need only `>=`."""
    thresholds = np.array(protocol.iou_thresholds)
    if protocol.float32:
        thresholds = thresholds.astype(np.float32).astype(np.float64)
    if protocol.strict:
        return np.nextafter(thresholds, np.inf)
    return np.minimum(thresholds, HIGHEST_THRESHOLD)
