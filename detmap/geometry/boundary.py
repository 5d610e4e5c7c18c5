"""Boundary IoU: the lesser of two masks' IoU and the IoU of their bands.

A mask's band is the mask less its interior, which is its erosion by 2% of the image's diagonal.
"""

from typing import NamedTuple

import numpy as np

from detmap.data import Dataset, Table
from detmap.data.options import Options
from detmap.geometry import masks
from detmap.geometry.masks import rle
from detmap.geometry.masks.erosion import erode
from detmap.geometry.masks.runs import Masks, expand
from detmap.native import Flags, Floats, Indices, Ints
from detmap.utils import InputError

BAND_SHARE = 0.02  # of the image's diagonal


class _Side(NamedTuple):
    """The distinct masks of some pairs, decoded. The areas are by pair."""

    place: Ints  # of each pair's mask
    whole: rle.Bounds
    interior: rle.Bounds
    area: Ints
    band_area: Ints


def _prepare(dataset: Dataset, options: Options) -> Dataset:
    dataset = masks.GEOMETRY.prepare(dataset, options)
    objects = dataset.objects
    if (is_unknown := (Masks.of(objects).size == rle.MAX_SIDE).all(axis=1)).any():
        raise InputError(
            f"{dataset.object_origin.locate(int(is_unknown.argmax()))}: a boundary's width depends "
            "on the size of its image, which is unknown. Give --images or --image-sizes."
        )
    return dataset


def _side(table: Table, rows: Indices) -> _Side:
    columns = Masks.of(table)
    distinct, index = np.unique(rows, return_inverse=True)
    heights, widths = columns.size[distinct].T
    radii = np.rint(BAND_SHARE * np.sqrt(heights**2 + widths**2)).clip(1).astype(np.int64)
    # Eroded runs in a column are over 2 * radius apart, which limits their number.
    left, _, right, _ = columns.extent[distinct].T.astype(np.int64)
    room = 2 * (right - left) * (heights // (2 * radii + 1) + 1) + 2
    whole, areas = expand(columns.rle, distinct), np.empty(len(distinct), np.int64)
    interior = rle.Bounds(np.empty(room.sum(), np.int64), np.empty(len(distinct) + 1, np.int64))
    erode(whole, heights.copy(), radii, np.empty(2 * room.max(), np.int64), interior, areas)
    area = columns.pixels[rows]
    return _Side(index.astype(np.int64), whole, interior, area, area - areas[index])


def _measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    dt, gt = _side(dataset.detections, dt_rows), _side(dataset.objects, gt_rows)

    def shared(dt_part: rle.Bounds, gt_part: rle.Bounds) -> Ints:
        counts = np.empty(len(dt_rows), np.int64)
        rle.intersect_bounds(dt_part, dt.place, gt_part, gt.place, counts)
        return counts

    of_masks = shared(dt.whole, gt.whole)
    of_bands = of_masks - shared(dt.whole, gt.interior) - shared(dt.interior, gt.whole)
    of_bands += shared(dt.interior, gt.interior)
    is_crowd = by_area[gt_rows]  # against a crowd, only the masks count
    mask_overlap = masks.overlaps(of_masks, dt.area, gt.area, is_crowd)
    band_overlap = masks.overlaps(of_bands, dt.band_area, gt.band_area, is_crowd)
    return np.where(is_crowd, mask_overlap, np.minimum(mask_overlap, band_overlap))


GEOMETRY = masks.GEOMETRY._replace(prepare=_prepare, measure=_measure)
