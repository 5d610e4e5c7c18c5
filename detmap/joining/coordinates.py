"""Put both sides in one system of coordinates."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.challenges import challenge_of
from detmap.data import Dataset, Images, Origin, Table
from detmap.data.columns import Ragged
from detmap.data.coordinates import NOMINAL_SIDE, CoordinateUnits, scaled
from detmap.formats.folders import picture_files
from detmap.formats.pictures import picture_sizes, stated_sizes
from detmap.geometry import geometry
from detmap.geometry.regions import WKB, ragged
from detmap.joining.file_names import SameNameError, link_names
from detmap.native import Flags, FloatGrid, Indices
from detmap.options import Options
from detmap.parsing import as_path
from detmap.run import either_size_option, option
from detmap.utils import InputError, InputWarning

# ---- Pixels --------------------------------------------------------------------------------------


class _Coordinates(NamedTuple):
    """What one side's coordinates are."""

    table: str  # this and the next are fields of `Dataset`
    origin: str
    normalized: bool
    stated_units: str | None

    @property
    def units(self) -> CoordinateUnits:
        return CoordinateUnits.parse(self.stated_units or "pixels")


def in_pixels(
    dataset: Dataset, gt_normalized: bool, dt_normalized: bool, options: Options
) -> Dataset:
    """Scale fractions, and the pixels of resized images, to those of the images themselves."""
    sides = (
        _Coordinates("objects", "object_origin", gt_normalized, options.gt_units),
        _Coordinates("detections", "detection_origin", dt_normalized, options.dt_units),
    )
    filled = [side for side in sides if len(getattr(dataset, side.table))]
    relative = [side for side in filled if side.normalized or side.units.depends_on_proportions]
    is_needed = np.full(len(dataset.images.ids), geometry(dataset.iou_type).is_raster)
    is_needed |= challenge_of(options.protocol).needs_image_sizes
    for side in relative:
        is_needed[getattr(dataset, side.table).image] = True
    sizes, notes = known_sizes(dataset.images, dataset.object_origin.source, is_needed, options)
    dataset = replace(dataset, notes=dataset.notes + notes)
    are_fractions = bool(filled) and all(side.normalized for side in filled)
    sizes_were_given = options.images is not None or options.image_sizes is not None
    if are_fractions and not sizes_were_given and np.isnan(sizes[is_needed]).any():
        sizes = np.full_like(sizes, NOMINAL_SIDE)
        dataset = replace(dataset, in_pixels=False)
    changes: dict[str, Any] = {}
    for side in relative:
        table, origin = getattr(dataset, side.table), getattr(dataset, side.origin)
        _require_sizes(dataset, sizes, table, origin)
        changes[side.table] = (
            scaled(table, sizes) if side.normalized else side.units.restored(table, sizes)
        )
        changes[side.origin] = origin._replace(in_fractions=side.normalized)
    return replace(dataset, images=dataset.images._replace(sizes=sizes), **changes)


def known_sizes(
    images: Images, source: str, is_needed: Flags, options: Options, only_needed: bool = False
) -> tuple[FloatGrid, tuple[InputWarning, ...]]:
    """Gather the images' sizes.

    `image_sizes` overrides the pictures in `images`, and they the annotations' own sizes.
    """
    sizes = images.sizes_or_nan().copy()
    is_open = np.ones(len(sizes), bool)
    if options.image_sizes is not None:
        names, stated = stated_sizes(options.image_sizes)
        positions = _find(images, names, (option("image_sizes"), source))
        is_open = positions < 0
        sizes[~is_open] = stated[positions[~is_open]]
    is_stated = ~np.isnan(sizes).any(axis=1)
    is_missing = is_needed & ~is_stated
    is_open &= is_needed if only_needed else is_needed | is_stated
    if options.images is None or not is_open.any():
        return sizes, ()
    folder = as_path(options.images, "images")
    names = picture_files(folder)
    try:
        positions = _find(images, names, (folder, source))
    except SameNameError:
        if is_missing.any():
            raise
        return sizes, ()
    rows = np.flatnonzero(is_open & (positions >= 0))
    paths = [os.path.join(folder, names[position]) for position in positions[rows]]
    measured = picture_sizes(paths, is_missing[rows])
    is_read = ~np.isnan(measured).any(axis=1)
    rows, measured, stated = rows[is_read], measured[is_read], sizes[rows[is_read]]
    sizes[rows] = measured
    if not len(wrong := np.flatnonzero(is_stated[rows] & (stated != measured).any(axis=1))):
        return sizes, ()
    first = wrong[0]
    is_swapped = (stated[first] == measured[first, ::-1]).all()
    cause = ", with its sides swapped, as an EXIF rotation does" if is_swapped else ""
    message = (
        f"{len(wrong):,} pictures in {folder} have another size than is stated for them: "
        f"{images.display_names()[rows[first]]!r} is {'{:g} x {:g}'.format(*measured[first])}, not "
        f"{'{:g} x {:g}'.format(*stated[first])}{cause}. The pictures' sizes were used. Check that "
        "the boxes were drawn on these pictures, and correct the sizes."
    )
    return sizes, (InputWarning("image-sizes-differ", message),)


def _find(images: Images, names: list[str], sources: tuple[str, str]) -> Indices:
    return link_names(names, images.display_names(), sources, as_numbers=not images.names)


def _require_sizes(dataset: Dataset, sizes: FloatGrid, table: Table, origin: Origin) -> None:
    is_unknown = np.isnan(sizes).any(axis=1)
    if is_unknown.any() and len(rows := np.flatnonzero(is_unknown[table.image])):
        name = dataset.images.display_names()[table.image[rows[0]]]
        place = origin.locate(table.position_of(rows[0]))
        raise InputError(
            f"{place}: the coordinates are not the image's own pixels, and the size of {name!r} "
            f"is not known ({len(np.unique(table.image[rows])):,} images lack one). Give the sizes "
            f"with {either_size_option()}."
        )


# ---- Longitudes ----------------------------------------------------------------------------------
#
# Keep shapes that lie across 180° of longitude together with those that they overlap.

HALF_TURN, FULL_TURN = 180.0, 360.0


def across_antimeridian(dataset: Dataset) -> Dataset:
    """Move shapes east by 360° where one that crosses 180° of longitude reaches them.

    The reader lets that one run on past 180°.
    """
    boxes = np.vstack([table.boxes_as("xyxy") for table in (dataset.objects, dataset.detections)])
    west, east = boxes[:, 0], boxes[:, 2]
    crosses = (west < HALF_TURN) & (east > HALF_TURN)
    are_degrees = (np.abs(boxes[:, 1::2]) <= HALF_TURN / 2).all() and (west >= -HALF_TURN).all()
    if not are_degrees or not crosses.any():
        return dataset
    reach, moves = east[crosses].max() - FULL_TURN, np.zeros(len(boxes), bool)
    for row in np.argsort(west, kind="stable").tolist():
        if west[row] > reach or west[row] >= 0:
            break
        moves[row], reach = True, max(reach, east[row])
    objects, detections = np.split(moves, [len(dataset.objects)])
    return replace(
        dataset,
        objects=_moved_east(dataset.objects, objects),
        detections=_moved_east(dataset.detections, detections),
    )


def _moved_east(table: Table, moves: Flags) -> Table:
    if not moves.any():
        return table
    boxes = table.boxes_as("xyxy") + np.outer(moves, [FULL_TURN, 0, FULL_TURN, 0])
    shapes = dict(table.shapes)
    if WKB in shapes:
        import shapely

        blobs = [ragged(table, WKB)[row].tobytes() for row in range(len(table))]
        for row in np.flatnonzero(moves).tolist():
            shape = shapely.from_wkb(blobs[row])
            blobs[row] = shapely.transform(shape, lambda points: points + (FULL_TURN, 0)).wkb  # noqa: RUF005
        shapes[WKB] = Ragged.from_rows(blobs, np.uint8)
    return replace(table, boxes=boxes, box_format="xyxy", shapes=shapes)
