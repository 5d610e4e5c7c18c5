"""VisDrone's ignored regions, which remove the boxes that lie half or more inside them."""

import numpy as np

from detmap.data import IGNORE_REGION, Dataset
from detmap.data.columns import Ragged, group_by
from detmap.native import Flags, FloatGrid, Floats
from detmap.utils import InputError

MAX_REGIONS = 1000  # in an image; the cells between their edges grow with the square of this


def outside_regions(dataset: Dataset) -> tuple[Flags, Flags, list[int]]:
    """The objects and detections that stay, and the images whose size was needed and unknown."""
    objects, detections, images = dataset.objects, dataset.detections, dataset.images
    is_region = objects.flagged(IGNORE_REGION)
    # Each region has been copied to every class of its image.
    distinct = np.unique(objects.positions()[is_region], return_index=True)[1]
    region_rows = np.flatnonzero(is_region)[distinct].astype(np.int32)
    rows, starts = group_by(objects.image, len(images.ids), region_rows)
    regions = Ragged(objects.boxes_as("xywh")[rows], starts)
    if regions.lengths.max(initial=0) > MAX_REGIONS:
        raise InputError(
            f"image {images.display_names()[regions.lengths.argmax()]!r} has "
            f"{regions.lengths.max():,} ignored regions, and the limit is {MAX_REGIONS:,}"
        )
    sizes = np.full((len(images.ids), 2), np.nan) if images.sizes is None else images.sizes
    with_regions = np.flatnonzero(regions.lengths).tolist()
    object_stays, detection_stays = ~is_region, np.ones(len(detections), bool)
    for table, stays in ((objects, object_stays), (detections, detection_stays)):
        boxes, by_image = table.boxes_as("xywh"), Ragged(*group_by(table.image, len(images.ids)))
        for image in with_regions:
            own = by_image[image][stays[by_image[image]]]
            stays[own] = _covered_shares(boxes[own], regions[image], sizes[image]) < 0.5
    unsized = [image for image in with_regions if np.isnan(sizes[image]).any()]
    return object_stays, detection_stays, unsized


def _covered_shares(boxes: FloatGrid, regions: FloatGrid, size: Floats) -> Floats:
    """The share of each box's pixels in the union of the regions. Pixels count from 1.

    The regions' edges cut the image into cells, each of which is all covered or not at all.
    """
    regions = np.maximum(np.floor(regions + 0.5), 1)
    low = np.fmin(regions[:, :2] - 1, size)
    high = np.fmin(regions[:, :2] + regions[:, 2:], size)
    boxes = np.maximum(np.floor(boxes + 0.5), 1)
    corner = np.fmin(boxes[:, :2], size)
    in_region, in_box = [], []
    for axis in (0, 1):
        edges = np.unique([low[:, axis], high[:, axis]])
        in_region.append((low[:, [axis]] <= edges[:-1]) & (edges[1:] <= high[:, [axis]]))
        ends = corner[:, [axis]], corner[:, [axis]] + boxes[:, [axis + 2]]
        in_box.append(np.diff(np.clip(edges, *ends)))
    is_covered = in_region[0].T.astype(float) @ in_region[1] > 0
    shares = (in_box[0] @ is_covered * in_box[1]).sum(axis=1) / boxes[:, 2:].prod(axis=1)
    return np.nan_to_num(shares)
