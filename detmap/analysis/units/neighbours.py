"""Measure how nearly two images hold the same boxes, and how long objects last.

Classes play no part. Photos are often filed by class, and that must not make them look related.
"""

from typing import NamedTuple

import numpy as np

from detmap.data import IGNORE_REGION, Dataset
from detmap.data.columns import offsets
from detmap.native import FloatGrid, Floats, Ints, helper, kernel

MOST_BOXES = 128  # of an image, the largest first, since every pair of boxes is tried
# A box is no longer like another once it has moved by twice its size, or its side has changed by
# a factor of exp(0.5).
MOST_SHIFT, MOST_LOG_GROWTH = 2.0, 0.5
SAME_LOG_SIDE = 0.001  # a flip, a quarter turn or an overlapping tile keeps the sides this well
COMMON_SIZES = 0.2  # if unrelated images share the sizes of more boxes, size is no evidence
SAME_OBJECT = 0.3  # the likeness at which a box is taken for one in the frame before
RANDOM_PAIRS = 1000
X, Y, WIDTH, HEIGHT, LOG_WIDTH, LOG_HEIGHT = range(6)


class Boxes(NamedTuple):
    starts: Ints  # per image
    values: FloatGrid  # by the columns above


class Partners(NamedTuple):
    """For each box of some images, the most alike box of another image."""

    starts: Ints  # per pair of images
    place: Ints  # among the other image's boxes
    likeness: Floats  # from 0 to 1
    has_same_size: Floats  # 1 if any of them has


class Neighbours:
    """The labels' boxes by image. Images are given by position, and must be among `labelled`."""

    def __init__(self, dataset: Dataset) -> None:
        objects = dataset.objects
        with np.errstate(all="ignore"):
            boxes = objects.boxes_as("cxcywh")
            values = np.hstack([boxes, np.log(boxes[:, 2:])]).astype(float)
        # A region is copied to the classes that a model detects, so the copies differ by model.
        rows = np.flatnonzero(np.isfinite(values).all(axis=1) & ~objects.flagged(IGNORE_REGION))
        log_area = values[rows, LOG_WIDTH] + values[rows, LOG_HEIGHT]
        rows = rows[np.lexsort((values[rows, X], -log_area, objects.image[rows]))]
        image = objects.image[rows]
        rows = rows[np.arange(len(rows)) - image.searchsorted(image) < MOST_BOXES]
        self.counts = np.bincount(objects.image[rows], minlength=len(dataset.images.ids))
        self.labelled = self.counts > 0
        self._boxes = Boxes(offsets(self.counts), values[rows])
        self._trusts_sizes = True

    def unrelated(self, images: Ints) -> Floats:
        """Measure random pairs of these images, and learn from them if sizes are evidence."""
        rng = np.random.default_rng(0)
        first = rng.integers(len(images), size=RANDOM_PAIRS)
        second = (first + rng.integers(1, len(images), size=RANDOM_PAIRS)) % len(images)
        pairs = images[first], images[second]
        self._trusts_sizes = bool(self._partners(*pairs).has_same_size.mean() < COMMON_SIZES)
        return self.likeness(*pairs)

    def likeness(self, first: Ints, second: Ints) -> Floats:
        """For each pair of images, the mean likeness of their boxes to those of the other."""
        total = np.zeros(len(first))
        for own, other in ((first, second), (second, first)) if len(first) else ():
            found = self._partners(own, other)
            best = np.maximum(found.likeness, found.has_same_size * self._trusts_sizes)
            total += np.add.reduceat(best, found.starts[:-1])
        return total / (self.counts[first] + self.counts[second])

    def lifetime(self, frames: Ints) -> float:
        """Follow boxes from frame to frame, and give the length of the average box's track."""
        found = self._partners(frames[1:], frames[:-1])
        frame = np.arange(len(frames) - 1).repeat(np.diff(found.starts))
        starts = offsets(self.counts[frames])
        before = starts[frame] + found.place
        # Of the boxes that follow one box, the most alike goes on with its track.
        order = np.lexsort((-found.likeness, before))
        heirs = order[np.diff(before[order], prepend=-1) > 0]
        heirs = heirs[found.likeness[heirs] >= SAME_OBJECT]
        first_box = np.arange(starts[-1])
        first_box[starts[1] + heirs] = before[heirs]
        for _ in range(len(frames).bit_length()):  # each round looks twice as far back
            first_box = first_box[first_box]
        return float(np.bincount(first_box)[first_box].mean())

    def _partners(self, own: Ints, other: Ints) -> Partners:
        starts = offsets(self.counts[own])
        found = Partners(starts, np.zeros(starts[-1], np.int64), *np.zeros((2, starts[-1])))
        _find_partners(self._boxes, own.astype(np.int64), other.astype(np.int64), found)
        return found


@helper
def _box_likeness(boxes: FloatGrid, one: int, two: int) -> float:
    across = 2 * (boxes[one, X] - boxes[two, X]) / (boxes[one, WIDTH] + boxes[two, WIDTH])
    down = 2 * (boxes[one, Y] - boxes[two, Y]) / (boxes[one, HEIGHT] + boxes[two, HEIGHT])
    wider = boxes[one, LOG_WIDTH] - boxes[two, LOG_WIDTH]
    taller = boxes[one, LOG_HEIGHT] - boxes[two, LOG_HEIGHT]
    shift = (across * across + down * down) / (MOST_SHIFT * MOST_SHIFT)
    growth = (wider * wider + taller * taller) / (MOST_LOG_GROWTH * MOST_LOG_GROWTH)
    return 1 - np.sqrt(shift + growth)


@helper
def _has_sides(boxes: FloatGrid, row: int, log_width: float, log_height: float) -> bool:
    misfit = max(abs(boxes[row, LOG_WIDTH] - log_width), abs(boxes[row, LOG_HEIGHT] - log_height))
    return misfit < SAME_LOG_SIDE


@kernel
def _find_partners(boxes: Boxes, own: Ints, other: Ints, found: Partners) -> None:
    values = boxes.values
    for pair in range(len(own)):
        first, others = boxes.starts[own[pair]], boxes.starts[other[pair]]
        for row in range(first, boxes.starts[own[pair] + 1]):
            slot = found.starts[pair] + row - first
            width, height = values[row, LOG_WIDTH], values[row, LOG_HEIGHT]
            for partner in range(others, boxes.starts[other[pair] + 1]):
                likeness = _box_likeness(values, row, partner)
                if likeness > found.likeness[slot]:
                    found.likeness[slot], found.place[slot] = likeness, partner - others
                is_turned = _has_sides(values, partner, height, width)
                if is_turned or _has_sides(values, partner, width, height):
                    found.has_same_size[slot] = 1
