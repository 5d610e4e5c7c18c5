"""Find the pairs of a detection and an object that overlap enough, for any geometry.

Pairs come in batches of bounded size, so that a crowded image needs no matrix.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by
from detmap.data.tables import Dataset
from detmap.geometry import EXTENT, FAINT_OVERLAP, geometry
from detmap.geometry.boxes import Arithmetic, Box, box_overlap, boxes_meet, load_box
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    chunk_ranges,
    helper,
    kernel,
    parallel_map,
)
from detmap.native.intrinsics import WORD_BITS, trailing_zeros
from detmap.protocols import Protocol

PAIRS_PER_BATCH = 1 << 16
FEW_OBJECTS = 4  # too few to gain from testing them side by side
ANY_OVERLAP = float(np.finfo(float).tiny)
PLAIN_CORNERS = Arithmetic(corners=True, padding=0.0, union_epsilon=0.0, float32=False)


class Pairs(NamedTuple):
    """A detection's pairs are adjacent and in one batch, with its objects in cell order."""

    detection: Indices
    object: Indices
    overlap: Floats


class Queue(NamedTuple):
    """Detection rows, each with the span of `PairFinder.objects.rows` to try."""

    detection: Indices
    first: Indices
    stop: Indices


class _Targets(NamedTuple):
    """Objects in cell order, a column per edge so that several are tested at once."""

    rows: Indices
    edges: FloatGrid  # (5, objects): the fields of `Box`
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
        if protocol.oks_box_share is not None and dataset.iou_type == "keypoints":
            scale = protocol.oks_box_share * replace(objects, area=None).areas()
            dataset = replace(dataset, objects=replace(objects, area=scale))
        self._dataset, self._measure = dataset, geometry(dataset.iou_type).measure
        self._ceiling = geometry(dataset.iou_type).ceiling
        self._lowest_pruned = 0.0 if EXTENT in objects.shapes else np.inf  # of floors
        if self._measure is None:
            self._arithmetic = Arithmetic(
                protocol.box_format == "xyxy",
                float(protocol.inclusive_pixels),
                protocol.union_epsilon,
                protocol.float32,
            )
            boxes = [table.boxes_as(protocol.box_format) for table in (objects, detections)]
        elif reach := geometry(dataset.iou_type).reach:
            self._arithmetic, self._lowest_pruned = PLAIN_CORNERS, FAINT_OVERLAP
            boxes = list(reach(dataset))
        else:
            self._arithmetic = PLAIN_CORNERS
            boxes = [np.asarray(t.shapes.get(EXTENT, t.boxes)) for t in (objects, detections)]
        object_boxes, self._detection_boxes = boxes

        rows = None if present is None else np.flatnonzero(present).astype(np.int32)
        by_class = group_by(objects.label, len(dataset.classes.ids), rows)
        self.objects: Groups = group_by(objects.image, len(dataset.images.ids), by_class.rows)
        """Object rows by image, and within it by class and then input order."""
        self._targets = _Targets(
            self.objects.rows,
            np.empty((len(Box._fields), len(self.objects.rows))),
            np.zeros(len(objects), bool) if by_detection_area is None else by_detection_area,
        )
        parallel_map(
            lambda span: _load_edges(object_boxes, self._arithmetic, *span, self._targets),
            chunk_ranges(len(self.objects.rows)),
        )

    def queue(self, detection_rows: np.ndarray, across_classes: bool = False) -> Queue:
        """Queue detections against their own class's objects, or against their whole image's."""
        rows = detection_rows.astype(np.int32)
        objects, detections = self._dataset.objects, self._dataset.detections
        image = detections.image[rows].astype(np.int64)
        if across_classes:
            first, stop = self.objects.starts[image], self.objects.starts[image + 1]
        else:
            class_count = np.int64(len(self._dataset.classes.ids))
            cells = (objects.image.astype(np.int64) * class_count + objects.label)[
                self.objects.rows
            ]
            wanted = image * class_count + detections.label[rows]
            first, stop = cells.searchsorted(wanted, "left"), cells.searchsorted(wanted, "right")
        return Queue(rows, first.astype(np.int32), stop.astype(np.int32))

    def pairs(self, queue: Queue, floor: float) -> Iterator[Pairs]:
        """The pairs with an overlap of at least `floor`, in the queue's order. 0 gives them all."""
        lengths = queue.stop - queue.first
        size = max(min(PAIRS_PER_BATCH, int(lengths.sum())), int(lengths.max(initial=0)))
        if self._measure is None or floor <= 0:
            box_floor = floor
        else:
            box_floor = ANY_OVERLAP if floor >= self._lowest_pruned else -np.inf
        cursor = np.zeros(1, np.int64)
        while cursor[0] < len(lengths):
            room = Pairs(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size))
            boxes, targets = self._detection_boxes, self._targets
            count = _find_pairs(boxes, targets, self._arithmetic, box_floor, queue, cursor, room)
            detection, target, overlap = (column[:count] for column in room)
            for measure in (self._ceiling if floor > 0 else None, self._measure):
                if measure is not None and len(detection):
                    overlap = measure(self._dataset, detection, target, targets.by_detection_area)
                    enough = np.flatnonzero(overlap >= floor)
                    detection, target, overlap = detection[enough], target[enough], overlap[enough]
            yield Pairs(detection, target, overlap)


@kernel
def _load_edges(
    boxes: FloatGrid, arithmetic: Arithmetic, first: int, stop: int, targets: _Targets
) -> None:
    for index in range(first, stop):
        box = load_box(boxes, targets.rows[index], arithmetic)
        for edge in range(len(box)):
            targets.edges[edge, index] = box[edge]


@helper
def _target(edges: FloatGrid, index: int) -> Box:
    return Box(edges[0, index], edges[1, index], edges[2, index], edges[3, index], edges[4, index])


@helper
def _meeting(box: Box, edges: FloatGrid, first: int, count: int, padding: float) -> int:
    """A bit for each of `count` objects from `first`, set where it meets the box."""
    bits = 0
    for offset in range(count):
        bits |= int(np.int64(boxes_meet(box, _target(edges, first + offset), padding))) << offset
    return bits


@kernel
def _find_pairs(
    boxes: FloatGrid,
    targets: _Targets,
    arithmetic: Arithmetic,
    floor: float,
    queue: Queue,
    cursor: Ints,
    pairs: Pairs,
) -> int:
    """Fill `pairs` from the queue's entry `cursor[0]` on, and move the cursor past those done."""
    count = 0
    for entry in range(cursor[0], len(queue.detection)):
        row, first, stop = queue.detection[entry], queue.first[entry], queue.stop[entry]
        if count + stop - first > len(pairs.overlap):
            break
        box = load_box(boxes, row, arithmetic)
        for block in range(first, stop, WORD_BITS - 1):
            size = min(WORD_BITS - 1, stop - block)
            nearby = ~(-1 << size)
            if floor > 0 and size > FEW_OBJECTS:
                nearby = _meeting(box, targets.edges, block, size, arithmetic.padding)
            while nearby:
                index = block + trailing_zeros(nearby)
                nearby &= nearby - 1
                target = targets.rows[index]
                by_area = targets.by_detection_area[target]
                overlap = box_overlap(box, _target(targets.edges, index), by_area, arithmetic)
                pairs.detection[count], pairs.object[count] = row, target
                pairs.overlap[count] = overlap
                count += overlap >= floor or floor <= 0
        cursor[0] = entry + 1
    return count
