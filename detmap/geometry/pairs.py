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
    """A detection's pairs are adjacent and in one batch, in the order of `PairFinder.objects`."""

    detection: Indices
    object: Indices
    overlap: Floats


class Queue(NamedTuple):
    """Detection rows, each with the range of `PairFinder.objects.rows` to try, in one image."""

    detection: Indices
    first: Indices
    stop: Indices


class _ObjectBoxes(NamedTuple):
    """Objects by image and class, with an array per edge so that several are tested at once."""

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
        shapes = geometry(dataset.iou_type)
        if protocol.oks_box_share is not None and shapes.is_pose:
            scale = protocol.oks_box_share * replace(objects, area=None).areas()
            dataset = replace(dataset, objects=replace(objects, area=scale))
        self._dataset, self._measure = dataset, shapes.measure
        self._ceiling = shapes.ceiling
        # Shapes whose boxes do not meet overlap by no more than this.
        self._overlap_apart = 0.0 if EXTENT in objects.shapes else np.inf
        if shapes.is_box:
            self._arithmetic = Arithmetic(
                protocol.box_format == "xyxy",
                float(protocol.inclusive_pixels),
                protocol.union_epsilon,
                protocol.float32,
            )
            boxes = [table.boxes_as(protocol.box_format) for table in (objects, detections)]
        elif shapes.reach:
            self._arithmetic, self._overlap_apart = PLAIN_CORNERS, FAINT_OVERLAP
            boxes = list(shapes.reach(dataset))
        else:
            self._arithmetic = PLAIN_CORNERS
            boxes = [np.asarray(t.shapes.get(EXTENT, t.boxes)) for t in (objects, detections)]
        object_boxes, self._detection_boxes = boxes

        rows = None if present is None else np.flatnonzero(present).astype(np.int32)
        by_class = group_by(objects.label, len(dataset.classes.ids), rows)
        self.objects: Groups = group_by(objects.image, len(dataset.images.ids), by_class.rows)
        """Object rows by image, and within it by class and then input order."""
        self._most_in_an_image = int(np.diff(self.objects.starts).max(initial=0))
        self._gt_boxes = _ObjectBoxes(
            self.objects.rows,
            np.empty((len(Box._fields), len(self.objects.rows))),
            np.zeros(len(objects), bool) if by_detection_area is None else by_detection_area,
        )
        parallel_map(
            lambda chunk: _load_edges(object_boxes, self._arithmetic, *chunk, self._gt_boxes),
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
            keys = objects.image.astype(np.int64) * class_count + objects.label
            keys = keys[self.objects.rows]
            wanted = image * class_count + detections.label[rows]
            first, stop = keys.searchsorted(wanted, "left"), keys.searchsorted(wanted, "right")
        return Queue(rows, first.astype(np.int32), stop.astype(np.int32))

    def pairs(self, queue: Queue, min_overlap: float) -> Iterator[Pairs]:
        """The pairs with an overlap of at least `min_overlap`, in the queue's order; all, for 0."""
        size = max(
            min(PAIRS_PER_BATCH, len(queue.detection) * self._most_in_an_image),
            self._most_in_an_image,
        )
        if self._measure is None or min_overlap <= 0:
            min_box_overlap = min_overlap
        else:
            min_box_overlap = ANY_OVERLAP if min_overlap >= self._overlap_apart else -np.inf
        cursor = np.zeros(1, np.int64)
        while cursor[0] < len(queue.detection):
            buffers = Pairs(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size))
            boxes, gt_boxes = self._detection_boxes, self._gt_boxes
            count = _find_pairs(
                boxes, gt_boxes, self._arithmetic, min_box_overlap, queue, cursor, buffers
            )
            dt, gt, overlap = (column[:count] for column in buffers)
            for measure in (self._ceiling if min_overlap > 0 else None, self._measure):
                if measure is not None and len(dt):
                    overlap = measure(self._dataset, dt, gt, gt_boxes.by_detection_area)
                    enough = np.flatnonzero(overlap >= min_overlap)
                    dt, gt, overlap = dt[enough], gt[enough], overlap[enough]
            yield Pairs(dt, gt, overlap)


@kernel
def _load_edges(
    boxes: FloatGrid, arithmetic: Arithmetic, first: int, stop: int, gt_boxes: _ObjectBoxes
) -> None:
    for index in range(first, stop):
        box = load_box(boxes, gt_boxes.rows[index], arithmetic)
        for edge in range(len(box)):
            gt_boxes.edges[edge, index] = box[edge]


@helper
def _object_box(edges: FloatGrid, index: int) -> Box:
    return Box(edges[0, index], edges[1, index], edges[2, index], edges[3, index], edges[4, index])


@helper
def _objects_meeting(box: Box, edges: FloatGrid, first: int, count: int, padding: float) -> int:
    """A bit for each of `count` objects from `first`, set where it meets the box."""
    bits = 0
    for offset in range(count):
        bits |= (
            int(np.int64(boxes_meet(box, _object_box(edges, first + offset), padding))) << offset
        )
    return bits


@kernel
def _find_pairs(
    boxes: FloatGrid,
    gt_boxes: _ObjectBoxes,
    arithmetic: Arithmetic,
    min_overlap: float,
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
            candidates = ~(-1 << size)
            if min_overlap > 0 and size > FEW_OBJECTS:
                candidates = _objects_meeting(box, gt_boxes.edges, block, size, arithmetic.padding)
            while candidates:
                index = block + trailing_zeros(candidates)
                candidates &= candidates - 1
                gt = gt_boxes.rows[index]
                by_area = gt_boxes.by_detection_area[gt]
                overlap = box_overlap(box, _object_box(gt_boxes.edges, index), by_area, arithmetic)
                pairs.detection[count], pairs.object[count] = row, gt
                pairs.overlap[count] = overlap
                count += overlap >= min_overlap or min_overlap <= 0
        cursor[0] = entry + 1
    return count
