"""Boundary IoU: the lesser of two masks' IoU and the IoU of their bands.

A mask's band is the mask less its interior, which is its erosion by 2% of the image's diagonal.
"""

from typing import NamedTuple

import numpy as np

from detmap.data import Dataset, Table
from detmap.geometry import masks
from detmap.geometry.masks import rle
from detmap.geometry.masks.rle import Bounds
from detmap.geometry.masks.runs import Masks, expand
from detmap.native import Flags, Floats, Indices, Ints, helper, kernel
from detmap.options import Options
from detmap.run import either_size_option
from detmap.utils import InputError

BAND_SHARE = 0.02  # of the image's diagonal


class _DecodedMasks(NamedTuple):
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
            f"{dataset.object_origin.locate(int(is_unknown.argmax()))}: a boundary's width "
            f"depends on the size of its image, which is unknown. Give {either_size_option()}."
        )
    return dataset


def _side(table: Table, rows: Indices) -> _DecodedMasks:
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
    return _DecodedMasks(index.astype(np.int64), whole, interior, area, area - areas[index])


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


# ---- Erosion -------------------------------------------------------------------------------------
#
# The kernel that erodes masks by a square, on their runs.
#
# Pixels are numbered down the columns, so moving a mask one column is adding its height to each
# bound. Erosion across the columns is then an intersection of the mask with moved copies of itself.


@helper
def _erode_columns(runs: Ints, height: int, radius: int, eroded: Ints) -> int:
    """Shorten each run at both ends, cutting it first where it passes into the next column."""
    count = 0
    column_stop = run = 0
    while run < len(runs):
        start, stop = runs[run], runs[run + 1]
        run += 2
        while run < len(runs) and runs[run] == stop:  # a gap of 0 does not part two runs
            stop, run = runs[run + 1], run + 2
        while start < stop:
            if start >= column_stop:
                is_next_column = start < column_stop + height
                column_stop = (
                    column_stop + height if is_next_column else (start // height + 1) * height
                )
            end = min(stop, column_stop)
            if end - start > 2 * radius:
                eroded[count], eroded[count + 1] = start + radius, end - radius
                count += 2
            start = end
    return count


@helper
def _keep_if_also_ahead(runs: Ints, step: int, kept: Ints) -> int:
    """Keep each pixel for which the pixel `step` further on is in the mask too."""
    count = here = ahead = 0
    while here < len(runs) and ahead < len(runs):
        here_stop, ahead_stop = runs[here + 1], runs[ahead + 1] - step
        start, stop = max(runs[here], runs[ahead] - step), min(here_stop, ahead_stop)
        kept[count], kept[count + 1] = start, stop
        count += 2 * (start < stop)
        here += 2 * (here_stop <= ahead_stop)
        ahead += 2 * (ahead_stop <= here_stop)
    return count


@kernel
def erode(
    masks: Bounds, heights: Ints, radii: Ints, scratch: Ints, eroded: Bounds, areas: Ints
) -> None:
    """Erode each mask by a square of side `2 * radius + 1`. Outside the image is background.

    `eroded.pixels` and each half of `scratch` need the room that `boundary` works out.
    """
    half = len(scratch) // 2
    eroded.starts[0] = 0
    for row in range(len(heights)):
        height, radius, source = heights[row], radii[row], 0
        runs = masks.pixels[masks.starts[row] : masks.starts[row + 1]]
        count = _erode_columns(runs, height, radius, scratch)
        columns = 1  # each pixel that is left starts this many in a row
        while count and columns < 2 * radius + 1:
            step, target = min(columns, 2 * radius + 1 - columns), half - source
            count = _keep_if_also_ahead(
                scratch[source : source + count], step * height, scratch[target:]
            )
            columns, source = columns + step, target
        first, area = eroded.starts[row], 0
        for bound in range(count):
            eroded.pixels[first + bound] = scratch[source + bound] + radius * height
            area += scratch[source + bound] if bound & 1 else -scratch[source + bound]
        eroded.starts[row + 1], areas[row] = first + count, area
