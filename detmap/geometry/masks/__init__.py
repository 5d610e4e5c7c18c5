"""Instance masks, kept as compressed RLE and measured on runs.

reading  a table's masks from JSON text, outlines or bitmaps, with their checks
runs     columns of masks: rasterise, compress, intersect, trace
rle      the kernels on compressed RLE
"""

import functools
from dataclasses import replace

import numpy as np

from detmap.data import Dataset, Origin, Table
from detmap.geometry.base import Geometry, require_finite_boxes
from detmap.geometry.masks.reading import ParsedShapes, from_arrays, read_drafts, to_masks
from detmap.geometry.masks.rle import MAX_SIDE, Measures, find_ceilings, flag_other_sizes
from detmap.geometry.masks.runs import Masks, shared_pixels, trace
from detmap.geometry.records import lacks_box, with_missing_areas, with_missing_boxes
from detmap.native import Flags, Floats, Indices, IntGrid, Ints, parallel_map
from detmap.options import Options
from detmap.run import either_size_option, option
from detmap.utils import InputError, InputWarning

GT, DT = range(2)


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    if not dataset.in_pixels:
        raise InputError(
            "masks are measured in pixels, but the coordinates are fractions of images whose "
            f"sizes are unknown. Give {either_size_option()}."
        )
    sides = (dataset.objects, dataset.object_origin), (dataset.detections, dataset.detection_origin)
    drafts = functools.cache(lambda side: read_drafts(*sides[side]))
    sizes = _stated_sizes(dataset)
    for side in () if sizes[:, 0].all() else (GT, DT):
        _add_missing_sizes(sizes, sides[side][0], drafts(side))
    limits = np.where(sizes == 0, MAX_SIDE, sizes)

    def with_masks(side: int) -> tuple[Table, Flags]:
        (table, origin), parsed = sides[side], drafts(side)
        _require_image_sizes(dataset, sizes, table, origin, parsed)
        from_box = (_boxed_objects if side == GT else _boxed_detections)(table, parsed, origin)
        masks = to_masks(parsed, table, from_box, limits, origin)
        # As in pycocotools' loadRes, a box in the first result makes box areas decide every size.
        by_box = side == DT and "segmentation" in table.shapes and not lacks_box(table)[:1].any()
        by_box &= not origin.names_corners  # there the box is only the outline's extent
        return _with_masks(table, masks, origin, by_box), from_box

    (objects, _), (detections, from_box) = parallel_map(with_masks, (GT, DT), None)
    notes = dataset.notes + _notes(dataset, sizes, from_box)
    return replace(dataset, objects=objects, detections=detections, notes=notes)


def boxes_of_masks(table: Table, origin: Origin) -> Table:
    """Give results the boxes and areas of their masks, for scoring as boxes."""
    parsed = read_drafts(table, origin)
    from_box = _boxed_detections(table, parsed, origin)
    no_limits = np.full((table.image.max(initial=0) + 1, 2), MAX_SIDE, np.int64)
    masks = to_masks(parsed, table, from_box, no_limits, origin)
    return replace(_with_masks(table, masks, origin), shapes={})


def _with_masks(table: Table, masks: Masks, origin: Origin, by_box: bool = False) -> Table:
    require_finite_boxes(table := with_missing_boxes(table, masks.extent), origin)
    table = replace(table, shapes=masks._asdict())
    return with_missing_areas(table, table.areas() if by_box else masks.pixels.astype(float))


def _boxed_objects(objects: Table, parsed: ParsedShapes, origin: Origin) -> Flags:
    """Give the objects whose mask is their box, as a rectangle drawn among outlines is."""
    from_box = ~parsed.has_shape
    if from_box.any() and (from_box.all() or "outline" not in objects.shapes):
        raise InputError(
            f"{origin.locate(int(from_box.argmax()))}: there is no segmentation "
            f"({np.count_nonzero(from_box):,} objects have none). Give every object a mask, or "
            f"score boxes with {option('iou_type', 'bbox')}."
        )
    return from_box


def _boxed_detections(detections: Table, parsed: ParsedShapes, origin: Origin) -> Flags:
    """Give the detections whose mask is their box.

    Among real masks, an empty list is an empty one.
    """
    from_box = ~parsed.has_shape
    if not from_box.all():
        from_box &= ~parsed.has_key
    if (shapeless := from_box & lacks_box(detections)).any():
        raise InputError(
            f"{origin.locate(int(shapeless.argmax()))}: there is neither a segmentation nor a "
            "bbox. Give every detection one."
        )
    return from_box


def _stated_sizes(dataset: Dataset) -> IntGrid:
    """Give each image's height and width, or zeros."""
    sizes = np.zeros((len(dataset.images.ids), 2), np.int64)
    if dataset.images.sizes is not None:
        stated = np.nan_to_num(dataset.images.sizes[:, ::-1])
        if (too_large := (stated > MAX_SIDE).any(axis=1)).any():
            raise InputError(
                f"{dataset.object_origin.source}: image {dataset.images.ids[too_large.argmax()]!r} "
                f"is past the limit of {MAX_SIDE:,} pixels a side for masks. Cut it into tiles."
            )
        sizes[:] = stated
    return sizes


def _add_missing_sizes(sizes: IntGrid, table: Table, parsed: ParsedShapes) -> None:
    """Give each image without a size that of its first mask."""
    rows = np.flatnonzero(parsed.is_rle & (sizes[:, 0] == 0)[table.image])
    images, first = np.unique(table.image[rows], return_index=True)
    sizes[images] = parsed.masks.size[rows[first]]


def _require_image_sizes(
    dataset: Dataset, sizes: IntGrid, table: Table, origin: Origin, parsed: ParsedShapes
) -> None:
    given, is_wrong = parsed.masks.size, np.empty(len(table), bool)
    if flag_other_sizes(given, table.image, sizes, is_wrong):
        row = int(is_wrong.argmax())
        image = table.image[row]
        raise InputError(
            f"{origin.locate(row)}: the mask's size is {given[row].tolist()} (height, width), "
            f"but image {dataset.images.ids[image]!r} is {sizes[image].tolist()} "
            f"({np.count_nonzero(is_wrong):,} masks differ from their images). Resize masks to "
            "the original image, not the network's input, before encoding them."
        )


def _notes(dataset: Dataset, sizes: IntGrid, from_box: Flags) -> tuple[InputWarning, ...]:
    notes = []
    if from_box.any():
        message = (
            f"{np.count_nonzero(from_box):,} detections have no mask, so their boxes were scored "
            f"as masks (first: {dataset.detection_origin.locate(int(from_box.argmax()))}). Save "
            f"the masks, or score boxes with {option('iou_type', 'bbox')}."
        )
        notes.append(InputWarning("boxes-as-masks", message))
    unknown = sizes[:, 0] == 0
    if unknown.any() and unknown[dataset.detections.image].any():
        message = (
            "some images have no size, so polygons were not cut off at their right and bottom "
            "edges. Give each image a width and a height."
        )
        notes.append(InputWarning("polygons-not-clipped", message))
    return tuple(notes)


def _measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    dt, gt = Masks.of(dataset.detections), Masks.of(dataset.objects)
    shared = shared_pixels(dt.rle, dt_rows, gt.rle, gt_rows)
    return overlaps(shared, dt.pixels[dt_rows], gt.pixels[gt_rows], by_area[gt_rows])


def _ceiling(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    dt, gt = (
        Measures(masks.pixels, masks.extent)
        for masks in (Masks.of(dataset.detections), Masks.of(dataset.objects))
    )
    ceilings = np.empty(len(dt_rows))
    find_ceilings(dt, dt_rows, gt, gt_rows, by_area, ceilings)
    return ceilings


def overlaps(shared: np.ndarray, dt_pixels: Ints, gt_pixels: Ints, by_area: Flags) -> Floats:
    return shared / np.maximum(dt_pixels + np.where(by_area, 0, gt_pixels - shared), 1)


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    masks = Masks.of(table)
    return trace(masks.rle, row, int(masks.size[row, 0]))


GEOMETRY = Geometry(
    _prepare, _outlines, _measure, ("segmentation",), from_arrays, _ceiling, is_raster=True
)
