"""Find the images' sizes, and scale fractions to pixels."""

import os
from dataclasses import replace

import numpy as np

from detmap.data.columns import Ragged
from detmap.data.options import Options
from detmap.data.tables import Dataset, Images, Origin, Table
from detmap.io.folders import walk
from detmap.io.ids import PICTURE_SUFFIXES
from detmap.io.joining.file_names import link_names
from detmap.io.sizes import picture_sizes, stated_sizes
from detmap.native import Flags, FloatGrid, Indices
from detmap.parsing.files import as_path, suffix
from detmap.utils.exceptions import InputError

# Overlap does not depend on the scale, but a protocol's epsilon would be large beside fractions.
NOMINAL_SIDE = 1024.0


def in_pixels(
    dataset: Dataset, gt_normalized: bool, dt_normalized: bool, options: Options
) -> Dataset:
    sides = {
        "objects": (dataset.objects, dataset.object_origin, gt_normalized),
        "detections": (dataset.detections, dataset.detection_origin, dt_normalized),
    }
    fractions = {name: side[:2] for name, side in sides.items() if side[2] and len(side[0])}
    has_pixels = any(len(table) and not normalized for table, _, normalized in sides.values())
    is_needed = np.full(len(dataset.images.ids), dataset.iou_type == "segm")
    for table, _ in fractions.values():
        is_needed[table.image] = True
    sizes = known_sizes(dataset.images, dataset.object_origin.source, is_needed, options)
    sizes_were_given = options.images is not None or options.image_sizes is not None
    if fractions and not has_pixels and not sizes_were_given and np.isnan(sizes[is_needed]).any():
        sizes = np.full_like(sizes, NOMINAL_SIDE)
        dataset = replace(dataset, in_pixels=False)
    for table, origin in fractions.values():
        _require_sizes(dataset, sizes, table, origin)
    tables = {name: scaled(table, sizes) for name, (table, _) in fractions.items()}
    return replace(dataset, images=dataset.images._replace(sizes=sizes), **tables)  # type: ignore[arg-type]


def known_sizes(images: Images, source: str, is_needed: Flags, options: Options) -> FloatGrid:
    """`image_sizes` overrides the annotations' own sizes, and the pictures fill in the rest."""
    sizes = np.full((len(images.ids), 2), np.nan) if images.sizes is None else images.sizes.copy()
    if options.image_sizes is not None:
        names, stated = stated_sizes(options.image_sizes)
        positions = _find(images, names, ("--image-sizes", source))
        sizes[positions >= 0] = stated[positions[positions >= 0]]
    is_missing = is_needed & np.isnan(sizes).any(axis=1)
    if options.images is not None and is_missing.any():
        folder = as_path(options.images, "images")
        names = [name for name in walk(folder) if suffix(name) in PICTURE_SUFFIXES]
        positions = _find(images, names, (folder, source))
        is_missing &= positions >= 0
        sizes[is_missing] = picture_sizes(
            [os.path.join(folder, names[position]) for position in positions[is_missing]]
        )
    return sizes


def _find(images: Images, names: list[str], sources: tuple[str, str]) -> Indices:
    return link_names(names, images.display_names(), sources, as_numbers=not images.names)


def _require_sizes(dataset: Dataset, sizes: FloatGrid, table: Table, origin: Origin) -> None:
    is_unknown = np.isnan(sizes).any(axis=1)
    if is_unknown.any() and len(rows := np.flatnonzero(is_unknown[table.image])):
        name = dataset.images.display_names()[table.image[rows[0]]]
        place = origin.locate(table.position_of(rows[0]))
        raise InputError(
            f"{place}: the coordinates are fractions of the image, and the size "
            f"of {name!r} is not known ({len(np.unique(table.image[rows])):,} images lack one). "
            "Give the sizes with --images or --image-sizes."
        )


def scaled(table: Table, sizes: FloatGrid) -> Table:
    scale = np.tile(sizes, 2).take(table.image, axis=0)
    shapes = dict(table.shapes)
    if isinstance(outlines := shapes.get("outline"), Ragged):
        points = outlines.values * scale[:, :2].repeat(outlines.lengths, axis=0)
        shapes["outline"] = Ragged(points, outlines.starts)
    if isinstance(keypoints := shapes.get("keypoints"), np.ndarray):
        shapes["keypoints"] = np.dstack(
            [keypoints[..., :2] * scale[:, None, :2], keypoints[..., 2]]
        )
    return replace(table, boxes=table.boxes * scale, shapes=shapes)
