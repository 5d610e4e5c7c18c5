"""Instance masks, kept as compressed RLE and measured on runs.

reading    a table's masks from JSON text, outlines or bitmaps, with their checks
runs       columns of masks: rasterise, compress, intersect, trace
parsing, crossings, rle    the kernels
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import Dataset, Origin, Table
from detmap.geometry import Geometry
from detmap.geometry.boxes import require_finite_boxes
from detmap.geometry.masks.reading import Drafts, finish, from_arrays, read_drafts
from detmap.geometry.masks.rle import MAX_SIDE
from detmap.geometry.masks.runs import Masks, shared_pixels, trace
from detmap.geometry.records import lacks_box, with_missing_areas, with_missing_boxes
from detmap.native import Flags, Floats, Indices, IntGrid, Ints
from detmap.utils.exceptions import InputError, InputWarning


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    if not dataset.in_pixels:
        raise InputError(
            "masks are measured in pixels, but the coordinates are fractions of images whose "
            "sizes are unknown. Give --images or --image-sizes."
        )
    objects, object_origin = dataset.objects, dataset.object_origin
    detections, detection_origin = dataset.detections, dataset.detection_origin
    truth, found = read_drafts(objects, object_origin), read_drafts(detections, detection_origin)
    sizes = _image_sizes(dataset, truth, found)
    boxed_objects = _boxed_objects(objects, truth, object_origin)
    boxed = _boxed_detections(detections, found, detection_origin)
    notes = _notes(dataset, sizes, boxed)
    sizes[sizes == 0] = MAX_SIDE

    true_masks = finish(truth, objects, boxed_objects, sizes[objects.image], object_origin)
    masks = finish(found, detections, boxed, sizes[detections.image], detection_origin)
    # As in pycocotools' loadRes, a box in the first result makes box areas decide every size.
    by_box = "segmentation" in detections.shapes and not lacks_box(detections)[:1].any()
    return replace(
        dataset,
        objects=_with_masks(objects, true_masks, object_origin),
        detections=_with_masks(detections, masks, detection_origin, by_box),
        notes=dataset.notes + notes,
    )


def boxes_of_masks(table: Table, origin: Origin) -> Table:
    """Results with the boxes and areas of their masks, for scoring as boxes."""
    drafts = read_drafts(table, origin)
    boxed = _boxed_detections(table, drafts, origin)
    masks = finish(drafts, table, boxed, np.full((len(table), 2), MAX_SIDE), origin)
    return replace(_with_masks(table, masks, origin), shapes={})


def _with_masks(table: Table, masks: Masks, origin: Origin, by_box: bool = False) -> Table:
    table = replace(with_missing_boxes(table, masks.extent), shapes=masks._asdict())
    require_finite_boxes(table, origin)
    return with_missing_areas(table, table.areas() if by_box else masks.pixels.astype(float))


def _boxed_objects(objects: Table, drafts: Drafts, origin: Origin) -> Flags:
    """The objects whose mask is their box, as a rectangle drawn among outlines is."""
    boxed = ~drafts.has_shape
    if boxed.any() and (boxed.all() or "outline" not in objects.shapes):
        raise InputError(
            f"{origin.locate(int(boxed.argmax()))}: there is no segmentation "
            f"({np.count_nonzero(boxed):,} objects have none). Give every object a mask, "
            "or score boxes with --iou-type bbox."
        )
    return boxed


def _boxed_detections(detections: Table, drafts: Drafts, origin: Origin) -> Flags:
    """The detections whose mask is their box. Among real masks, an empty list is an empty one."""
    boxed = ~drafts.has_shape
    if not boxed.all():
        boxed &= ~drafts.stated
    if (shapeless := boxed & lacks_box(detections)).any():
        raise InputError(
            f"{origin.locate(int(shapeless.argmax()))}: there is neither a segmentation nor a "
            "bbox. Give every detection one."
        )
    return boxed


def _image_sizes(dataset: Dataset, truth: Drafts, found: Drafts) -> IntGrid:
    """Each image's height and width: as stated, or else as its masks have it, or else zeros."""
    sizes = np.zeros((len(dataset.images.ids), 2), np.int64)
    if dataset.images.sizes is not None:
        stated = np.nan_to_num(dataset.images.sizes[:, ::-1])
        if (too_large := (stated > MAX_SIDE).any(axis=1)).any():
            raise InputError(
                f"{dataset.object_origin.source}: image {dataset.images.ids[too_large.argmax()]!r} "
                f"is past the limit of {MAX_SIDE:,} pixels a side for masks. Cut it into tiles."
            )
        sizes[:] = stated
    for table, origin, drafts in (
        (dataset.objects, dataset.object_origin, truth),
        (dataset.detections, dataset.detection_origin, found),
    ):
        given, is_rle = drafts.masks.size, drafts.is_rle
        telling = np.flatnonzero(is_rle & (sizes[:, 0] == 0)[table.image])
        images, first = np.unique(table.image[telling], return_index=True)
        sizes[images] = given[telling[first]]
        differs = given != sizes.take(table.image, axis=0)
        if (wrong := is_rle & (differs[:, 0] | differs[:, 1])).any():
            row = int(wrong.argmax())
            image = table.image[row]
            raise InputError(
                f"{origin.locate(row)}: the mask's size is {given[row].tolist()} (height, width), "
                f"but image {dataset.images.ids[image]!r} is {sizes[image].tolist()} "
                f"({np.count_nonzero(wrong):,} masks differ from their images). Resize masks to "
                "the original image, not the network's input, before encoding them."
            )
    return sizes


def _notes(dataset: Dataset, sizes: IntGrid, boxed: Flags) -> tuple[InputWarning, ...]:
    notes = []
    if boxed.any():
        message = (
            f"{np.count_nonzero(boxed):,} detections have no mask, so their boxes were scored as "
            f"masks (first: {dataset.detection_origin.locate(int(boxed.argmax()))}). "
            "Save the masks, or score boxes with --iou-type bbox."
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


def _measure(dataset: Dataset, detection: Indices, target: Indices, by_area: Flags) -> Floats:
    found, truth = _masks(dataset.detections), _masks(dataset.objects)
    shared = shared_pixels(found.rle, detection, truth.rle, target)
    return _overlaps(shared, found.pixels[detection], truth.pixels[target], by_area[target])


def _ceiling(dataset: Dataset, detection: Indices, target: Indices, by_area: Flags) -> Floats:
    """Two masks share no more than the smaller one, nor than their extents do."""
    found, truth = _masks(dataset.detections), _masks(dataset.objects)
    ours, theirs = found.extent.take(detection, axis=0), truth.extent.take(target, axis=0)
    starts, stops = np.maximum(ours, theirs).T[:2], np.minimum(ours, theirs).T[2:]
    own, other = found.pixels[detection], truth.pixels[target]
    shared = np.minimum(np.minimum(own, other), np.multiply(*(stops - starts).clip(0)))
    return _overlaps(shared, own, other, by_area[target])


def _overlaps(shared: np.ndarray, own: Ints, other: Ints, by_area: Flags) -> Floats:
    return shared / np.maximum(own + np.where(by_area, 0, other - shared), 1)


def _masks(table: Table) -> Masks:
    shapes: Mapping[str, Any] = table.shapes
    return Masks._make(shapes[name] for name in Masks._fields)


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    masks = _masks(table)
    return trace(masks.rle, row, int(masks.size[row, 0]))


GEOMETRY = Geometry(
    _prepare, _outlines, _measure, ("segmentation",), from_arrays, _ceiling, is_raster=True
)
