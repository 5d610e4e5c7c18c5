"""Non-maximum suppression, within each image and class."""

import math
from dataclasses import replace

import numpy as np

from detmap.data import Dataset
from detmap.data.columns import group_by
from detmap.geometry import geometry
from detmap.geometry.boxes import PairFinder, Pairs, Queue
from detmap.native import Flags, Indices, chunk_ranges, kernel, parallel_map
from detmap.protocols import Protocol


def suppress(dataset: Dataset, overlap: float) -> Dataset:
    """Drop each detection that overlaps a better, surviving one by more than `overlap`.

    The overlap is the geometry's own, except that poses go by their boxes. Of equal scores, the
    first in the input is the better.
    """
    detections = dataset.detections
    iou_type = "bbox" if geometry(dataset.iou_type).is_pose else dataset.iou_type
    plain = Protocol("nms", box_format="xywh" if detections.box_format == "xywh" else "xyxy")
    finder = PairFinder(replace(dataset, objects=detections, iou_type=iou_type), plain)
    best_first = np.argsort(-dataset.scores, kind="stable").astype(np.int32)
    rank = np.empty_like(best_first)
    rank[best_first] = np.arange(len(rank))
    rows, starts = group_by(detections.image, len(dataset.images.ids), best_first)
    queue, survives = finder.queue(rows), np.ones(len(rows), bool)

    def suppress_images(images: tuple[int, int]) -> None:
        part = Queue(*(column[starts[images[0]] : starts[images[1]]] for column in queue))
        for pairs in finder.pairs(part, math.nextafter(overlap, math.inf)):
            _suppress_worse(pairs, rank, survives)

    parallel_map(suppress_images, chunk_ranges(starts), "suppressing")
    return replace(dataset, detections=detections.take(np.flatnonzero(survives)))


@kernel
def _suppress_worse(pairs: Pairs, rank: Indices, survives: Flags) -> None:
    """Pairs come best detection first, so each one's own fate is known when its turn comes."""
    for pair in range(len(pairs.overlap)):
        row, other = pairs.detection[pair], pairs.object[pair]
        if survives[row] and rank[row] < rank[other]:
            survives[other] = False
