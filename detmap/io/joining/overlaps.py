"""Evidence for choosing between two readings: the objects that the best detections lie on."""

import numpy as np

from detmap.data import Annotations
from detmap.data.options import Options
from detmap.io.ids import Link
from detmap.io.joining.pixels import known_sizes
from detmap.io.readers.coco_shapes import rotated_extents

CLEAR_MAJORITY = 2  # how many times more votes one reading needs than another
SAMPLE_SIZE = 100  # of the best detections
SAME_OBJECT = 0.5  # the least overlap


def overlapping_labels(
    gt: Annotations, dt: Annotations, images: Link, options: Options
) -> np.ndarray:
    """The labels (pairs, 2) of some of the best detections and of the objects that they lie on."""
    labels, overlaps = sampled_overlaps(gt, dt, images, options)
    return labels[overlaps > SAME_OBJECT]


def sampled_overlaps(
    gt: Annotations, dt: Annotations, images: Link, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the best detections and each object of its image: their labels, and the area
    that they share over that of the box around both."""
    assert dt.table.scores is not None
    sample = dt.table.take(np.argsort(-dt.table.scores, kind="stable")[:SAMPLE_SIZE])
    image = images.positions[sample.image]
    is_sampled = np.isin(np.arange(len(gt.images.ids)), image)
    objects = gt.table.take(np.flatnonzero(is_sampled[gt.table.image]))
    row, near = np.nonzero(image[:, None] == objects.image)
    first = rotated_extents(sample, dt.origin)[row]
    second = rotated_extents(objects, gt.origin)[near]
    if gt.normalized != dt.normalized:
        sizes = known_sizes(gt.images, gt.origin.source, is_sampled, options, only_needed=True)[0]
        if dt.images.sizes is not None:
            sizes[image[row]] = np.where(
                np.isnan(sizes[image[row]]), dt.images.sizes[sample.image[row]], sizes[image[row]]
            )
        fractions = second if gt.normalized else first
        fractions *= np.tile(sizes[image[row]], 2)
    low, high = np.minimum(first, second), np.maximum(first, second)
    with np.errstate(all="ignore"):
        shared, hull = (low[:, 2:] - high[:, :2]).clip(0), high[:, 2:] - low[:, :2]
        overlaps = np.nan_to_num(shared.prod(axis=1) / hull.prod(axis=1))
    return np.column_stack([sample.label[row], objects.label[near]]), overlaps
