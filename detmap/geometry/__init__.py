"""The table of geometries, upright boxes, and the search for pairs that every geometry uses."""

import functools
import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data import Dataset, Table
from detmap.data.columns import Groups, group_by
from detmap.geometry.base import EXTENT, FAINT_OVERLAP, Geometry, require_finite_boxes
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    SingleGrid,
    empty,
    helper,
    kernel,
    parallel_for_rows,
    rows_of_task,
)
from detmap.native.intrinsics import SINGLES_AT_ONCE, count_ones, singles_at_most, trailing_zeros
from detmap.options import Options
from detmap.protocols import Protocol
from detmap.utils import InputError, did_you_mean

# ---- Overlap, in each reference's arithmetic -----------------------------------------------------


class Arithmetic(NamedTuple):
    """How a reference tool computes IoU, down to its rounding."""

    corners: bool  # boxes are xyxy rather than xywh
    padding: float  # added to each side
    union_epsilon: float
    float32: bool


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    area: float


@helper
def _rounded(value: float, arithmetic: Arithmetic) -> float:
    """Round to float32 if asked. After each float64 operation, that is exactly the float32 one."""
    return float(np.float64(np.float32(value))) if arithmetic.float32 else value


@helper
def sides(numbers: Floats, row: int, corners: bool) -> tuple[float, float]:
    """Give a box's width and height.

    The boxes are in one flat array, whose fixed stride lets LLVM vectorise a loop over them.
    """
    third, fourth = numbers[4 * row + 2], numbers[4 * row + 3]
    if corners:
        return third - numbers[4 * row], fourth - numbers[4 * row + 1]
    return third, fourth


@helper
def load_box(boxes: FloatGrid, row: int, arithmetic: Arithmetic) -> Box:
    left, top = _rounded(boxes[row, 0], arithmetic), _rounded(boxes[row, 1], arithmetic)
    third, fourth = _rounded(boxes[row, 2], arithmetic), _rounded(boxes[row, 3], arithmetic)
    if arithmetic.corners:
        right, bottom, width, height = third, fourth, third - left, fourth - top
    else:
        right, bottom, width, height = left + third, top + fourth, third, fourth
    return Box(left, top, right, bottom, _area(width, height, arithmetic))


@helper
def _area(width: float, height: float, arithmetic: Arithmetic) -> float:
    padded_width = _rounded(width + arithmetic.padding, arithmetic)
    return _rounded(padded_width * _rounded(height + arithmetic.padding, arithmetic), arithmetic)


@helper
def _intersection_sides(box: Box, other: Box) -> tuple[float, float]:
    width = min(box.right, other.right) - max(box.left, other.left)
    return width, min(box.bottom, other.bottom) - max(box.top, other.top)


@helper
def boxes_meet(box: Box, other: Box, padding: float) -> bool:
    width, height = _intersection_sides(box, other)
    return (width > -padding) & (height > -padding)


@helper
def box_overlap(dt: Box, gt: Box, by_area: bool, arithmetic: Arithmetic) -> float:
    """Give the IoU, or with `by_area` the intersection over the detection's area."""
    if not boxes_meet(dt, gt, arithmetic.padding):
        return 0.0
    width, height = _intersection_sides(dt, gt)
    intersection = _area(width, height, arithmetic)
    union = _rounded(_rounded(dt.area + gt.area, arithmetic) - intersection, arithmetic)
    divisor = dt.area if by_area else union
    epsilon = _rounded(arithmetic.union_epsilon, arithmetic)
    return _rounded(intersection / _rounded(divisor + epsilon, arithmetic), arithmetic)


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    require_finite_boxes(dataset.objects, dataset.object_origin)
    require_finite_boxes(dataset.detections, dataset.detection_origin)
    return dataset


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    left, top, right, bottom = table.take(np.array([row])).boxes_as("xyxy")[0]
    return [np.array([[left, top], [right, top], [right, bottom], [left, bottom]])]


GEOMETRY = Geometry(_prepare, _outlines)


# ---- The pairs of a detection and an object that overlap enough ----------------------------------
#
# Pairs come in batches of bounded size, so that a crowded image needs no matrix.

PAIRS_PER_BATCH = 1 << 16
ANY_OVERLAP = float(np.finfo(float).tiny)
PLAIN_CORNERS = Arithmetic(corners=True, padding=0.0, union_epsilon=0.0, float32=False)
LEFT, TOP, MINUS_RIGHT, MINUS_BOTTOM, EDGES = range(5)
SAFE_SHARE = 0.9  # of the overlap that a pair needs, which leaves ample room for rounding
THINNEST = 1e-9  # a side, as a share of its box's coordinates, below which rounding decides
# A block is a word: the queue's entry, the offset of eight of its objects, and a bit for each.
ENTRY_SHIFT, BLOCK_BITS = 36, (1 << SINGLES_AT_ONCE) - 1
OFFSET_BITS = (1 << ENTRY_SHIFT - SINGLES_AT_ONCE) - 1
MOST_ENTRIES = 1 << 26  # in one batch, so that they fit a block


class Pairs(NamedTuple):
    """A detection's pairs are adjacent and in one batch, in the order of `PairFinder.objects`."""

    detection: Indices
    object: Indices
    overlap: Floats


class Queue(NamedTuple):
    """Detection rows, each with the range of `PairFinder.objects.rows` to try, in one image."""

    detection: Indices
    first: Indices
    stop: Indices


class Search(NamedTuple):
    """The boxes among which `find_pairs` looks."""

    detection_boxes: FloatGrid
    object_boxes: FloatGrid
    arithmetic: Arithmetic
    object_rows: Indices  # by image and class
    edges: SingleGrid  # of those rows, in single precision, so that eight are tested at once
    by_detection_area: Flags  # by row


class PairFinder:
    """Measures detections against the objects of their image.

    `present` and `by_detection_area` have a flag per object; by default every object is present
    and measured by IoU.
    """

    def __init__(
        self,
        dataset: Dataset,
        protocol: Protocol,
        present: Flags | None = None,
        by_detection_area: Flags | None = None,
    ) -> None:
        objects, detections = dataset.objects, dataset.detections
        shapes = geometry(dataset.iou_type)
        if protocol.probiou and dataset.iou_type == "obb":
            from detmap.geometry import probiou

            shapes, dataset = probiou.GEOMETRY, probiou.with_gaussians(dataset)
        if protocol.oks_box_share is not None and shapes.is_pose:
            scale = protocol.oks_box_share * replace(objects, area=None).areas()
            dataset = replace(dataset, objects=replace(objects, area=scale))
        self._dataset, self._measure = dataset, shapes.measure
        self._ceiling = shapes.ceiling
        # Shapes whose boxes do not meet overlap by no more than this.
        self._overlap_apart = 0.0 if EXTENT in objects.shapes else np.inf
        if shapes.is_box:
            arithmetic = Arithmetic(
                protocol.box_format == "xyxy",
                float(protocol.inclusive_pixels),
                protocol.union_epsilon,
                protocol.float32,
            )
            boxes = [table.boxes_as(protocol.box_format) for table in (objects, detections)]
        elif shapes.reach:
            arithmetic, self._overlap_apart = PLAIN_CORNERS, FAINT_OVERLAP
            boxes = list(shapes.reach(dataset))
        else:
            arithmetic = PLAIN_CORNERS
            boxes = [np.asarray(t.shapes.get(EXTENT, t.boxes)) for t in (objects, detections)]
        object_boxes, detection_boxes = boxes

        rows = (
            None if present is None or present.all() else np.flatnonzero(present).astype(np.int32)
        )
        if len(dataset.classes.ids) > 1:
            rows = group_by(objects.label, len(dataset.classes.ids), rows).rows
        self.objects: Groups = group_by(objects.image, len(dataset.images.ids), rows)
        """Object rows by image, and within it by class and then input order."""
        self.most_in_an_image = int(np.diff(self.objects.starts).max(initial=0))
        if by_detection_area is None:
            by_detection_area = np.zeros(len(objects), bool)
        count = len(self.objects.rows)
        edges = empty((EDGES, count + SINGLES_AT_ONCE), np.float32)
        self.search = Search(
            detection_boxes, object_boxes, arithmetic, self.objects.rows, edges, by_detection_area
        )
        parallel_for_rows(count, partial(_load_edges, self.search))

    def queue(self, detection_rows: np.ndarray, across_classes: bool = False) -> Queue:
        """Queue detections against their own class's objects, or against their whole image's."""
        rows = detection_rows.astype(np.int32)
        objects, detections = self._dataset.objects, self._dataset.detections
        image = detections.image[rows].astype(np.int64)
        if across_classes:
            first, stop = self.objects.starts[image], self.objects.starts[image + 1]
        else:
            class_count = np.int64(len(self._dataset.classes.ids))
            keys = objects.image.astype(np.int64) * class_count + objects.label
            keys = keys[self.objects.rows]
            wanted = image * class_count + detections.label[rows]
            first, stop = keys.searchsorted(wanted, "left"), keys.searchsorted(wanted, "right")
        return Queue(rows, first.astype(np.int32), stop.astype(np.int32))

    def pairs(self, queue: Queue, min_overlap: float) -> Iterator[Pairs]:
        """The pairs with an overlap of at least `min_overlap`, in the queue's order; all, for 0."""
        size = max(
            min(PAIRS_PER_BATCH, len(queue.detection) * self.most_in_an_image),
            self.most_in_an_image,
        )
        if self._measure is None or min_overlap <= 0:
            min_box_overlap = min_overlap
        else:
            min_box_overlap = ANY_OVERLAP if min_overlap >= self._overlap_apart else -np.inf
        cursor, blocks = np.zeros(1, np.int64), np.empty(size + 1, np.int64)
        while cursor[0] < len(queue.detection):
            buffers = Pairs(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size))
            count = _find_next_pairs(self.search, min_box_overlap, queue, cursor, blocks, buffers)
            dt, gt, overlap = (column[:count] for column in buffers)
            for measure in (self._ceiling if min_overlap > 0 else None, self._measure):
                if measure is not None and len(dt):
                    overlap = measure(self._dataset, dt, gt, self.search.by_detection_area)
                    enough = np.flatnonzero(overlap >= min_overlap)
                    dt, gt, overlap = dt[enough], gt[enough], overlap[enough]
            yield Pairs(dt, gt, overlap)


@kernel
def _load_edges(search: Search, task: int) -> None:
    first, stop = rows_of_task(task, len(search.object_rows))
    edges = search.edges
    for index in range(first, stop):
        box = load_box(search.object_boxes, search.object_rows[index], search.arithmetic)
        edges[LEFT, index], edges[TOP, index] = box.left, box.top
        edges[MINUS_RIGHT, index], edges[MINUS_BOTTOM, index] = -box.right, -box.bottom


@helper
def _core(box: Box, min_overlap: float, padding: float) -> Box:
    """Give a smaller box, whose edges an object must reach to have that overlap with this one.

    The intersection is at least that share of this box's area, and so of each of its sides. At an
    overlap above a half the core is inside out, and an object must span it.
    """
    width, height = box.right - box.left, box.bottom - box.top
    is_sound = min(width, height) > THINNEST * (1 + abs(box.left) + abs(box.top))
    share = SAFE_SHARE * min(min_overlap, 1.0)
    across = (share * width if is_sound else 0.0) - 2 * padding
    down = (share * height if is_sound else 0.0) - 2 * padding
    return Box(box.left + across, box.top + down, box.right - across, box.bottom - down, 0.0)


@helper
def _objects_reaching(edges: SingleGrid, first: int, core: Box) -> int:
    """Give a bit for each of eight objects.

    Rounding keeps the order of numbers, so it loses none.
    """
    return (
        singles_at_most(edges[LEFT], first, core.right)
        & singles_at_most(edges[TOP], first, core.bottom)
        & singles_at_most(edges[MINUS_RIGHT], first, -core.left)
        & singles_at_most(edges[MINUS_BOTTOM], first, -core.top)
    )


@helper
def _list_blocks(
    search: Search, min_overlap: float, queue: Queue, room: int, blocks: Ints
) -> tuple[int, int]:
    """List the blocks that have a likely object. Gives how many entries and objects that took."""
    found = candidates = 0
    every_bit = BLOCK_BITS * (min_overlap <= 0)
    for entry in range(min(len(queue.detection), MOST_ENTRIES)):
        first, count = queue.first[entry], queue.stop[entry] - queue.first[entry]
        if candidates + count > room:
            return entry, candidates
        box = load_box(search.detection_boxes, queue.detection[entry], search.arithmetic)
        core = _core(box, min_overlap, search.arithmetic.padding)
        for offset in range(0, count, SINGLES_AT_ONCE):
            bits = _objects_reaching(search.edges, first + offset, core) | every_bit
            bits &= ~(-1 << min(count - offset, SINGLES_AT_ONCE))
            # Always writing, and advancing only to keep it, avoids an unpredictable branch.
            blocks[found] = entry << ENTRY_SHIFT | offset << SINGLES_AT_ONCE | bits
            found, candidates = found + (bits != 0), candidates + count_ones(bits)
    return min(len(queue.detection), MOST_ENTRIES), candidates


@helper
def find_pairs(
    search: Search, min_overlap: float, queue: Queue, blocks: Ints, pairs: Pairs
) -> tuple[int, int]:
    """Fill `pairs` for as many of the queue's first entries as surely fit. Gives both counts.

    A rough test of eight objects at once leaves few pairs to measure. Each stage is a short loop
    with no unpredictable branch. `blocks` is scratch, and one longer than `pairs`.
    """
    entries, candidates = _list_blocks(search, min_overlap, queue, len(pairs.overlap), blocks)
    at = 0
    for pair in range(candidates):
        block = blocks[at]
        entry, offset = block >> ENTRY_SHIFT, block >> SINGLES_AT_ONCE & OFFSET_BITS
        pairs.detection[pair] = queue.detection[entry]
        pairs.object[pair] = search.object_rows[queue.first[entry] + offset + trailing_zeros(block)]
        blocks[at] = block & block - 1
        at += block & block - 1 & BLOCK_BITS == 0
    for pair in range(candidates):
        dt, gt = pairs.detection[pair], pairs.object[pair]
        pairs.overlap[pair] = box_overlap(
            load_box(search.detection_boxes, dt, search.arithmetic),
            load_box(search.object_boxes, gt, search.arithmetic),
            search.by_detection_area[gt],
            search.arithmetic,
        )
    count = 0
    for pair in range(candidates):
        overlap = pairs.overlap[count] = pairs.overlap[pair]
        pairs.detection[count], pairs.object[count] = pairs.detection[pair], pairs.object[pair]
        count += (overlap >= min_overlap) | (min_overlap <= 0)
    return entries, count


@helper
def queue_between(queue: Queue, first: int, stop: int) -> Queue:
    return Queue(queue.detection[first:stop], queue.first[first:stop], queue.stop[first:stop])


@kernel
def _find_next_pairs(
    search: Search, min_overlap: float, queue: Queue, cursor: Ints, blocks: Ints, pairs: Pairs
) -> int:
    """Fill `pairs` from the queue's entry `cursor[0]` on, and move the cursor past those done."""
    rest = queue_between(queue, cursor[0], len(queue.detection))
    entries, count = find_pairs(search, min_overlap, rest, blocks, pairs)
    cursor[0] += entries
    return count


# ---- The table of geometries ---------------------------------------------------------------------


OTHER_NAMES = {"mask": ["segm"], "segment": ["segm"], "pose": ["keypoints"], "box": ["bbox"]}
GEOMETRIES = {
    "bbox": "detmap.geometry",
    "obb": "detmap.geometry.rotated",
    "polygon": "detmap.geometry.polygons",
    "segm": "detmap.geometry.masks",
    "boundary": "detmap.geometry.boundary",
    "keypoints": "detmap.geometry.keypoints",
    "bev": "detmap.geometry.cuboids",
    "3d": "detmap.geometry.cuboids",
}


@functools.cache
def geometry(iou_type: str) -> Geometry:
    if iou_type not in GEOMETRIES:
        hint = did_you_mean(iou_type, GEOMETRIES, OTHER_NAMES)
        raise InputError(
            f"unknown iou_type {iou_type!r}; choose from {', '.join(GEOMETRIES)}.{hint}"
        )
    return importlib.import_module(GEOMETRIES[iou_type]).GEOMETRY


def overlap_name(protocol: Protocol) -> str:
    """Name the measure by which a protocol matches, such as "IoU"."""
    if protocol.probiou and protocol.iou_type == "obb":
        return "ProbIoU"
    return geometry(protocol.iou_type).overlap_name
