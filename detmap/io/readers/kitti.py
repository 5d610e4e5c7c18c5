"""KITTI's objects: a file per frame, with a class and fourteen numbers on each line, and a score.

The 3D boxes are in the camera's frame. They are turned so that x points right, y ahead and z up.
"""

import functools
import os
from typing import Any

import numpy as np

from detmap.data import IGNORE_REGION, Annotations, Classes, Images, Origin, Table
from detmap.data.columns import Column
from detmap.data.options import Options, Side
from detmap.geometry import CUBOID, geometry
from detmap.io.folders import LabelFiles, label_files
from detmap.io.ids import image_name
from detmap.io.names import number_labels
from detmap.io.readers.hints import hint
from detmap.io.readers.layouts import SWAPPED
from detmap.io.readers.outlines import no_outlines, outline_shapes
from detmap.io.readers.text import read_lines
from detmap.native import Flags, FloatGrid, Indices
from detmap.parsing import is_file, read_utf8
from detmap.parsing.lines import Lines
from detmap.parsing.tokenizer import WORD
from detmap.utils import InputError, first_few

TRUNCATED, OCCLUDED, ALPHA, LEFT, TOP, RIGHT, BOTTOM = range(7)
HEIGHT, WIDTH, LENGTH, X, Y, Z, ROTATION, SCORE = range(7, 15)
NO_POSITION = -1000
LARGEST_NUMBER = 1e50
REGION = "DontCare"
NEIGHBOURS = ("Van", "Person_sitting")
SCORED = ("Car", "Pedestrian", "Cyclist")
SPELLINGS = {name.lower(): name for name in (*SCORED, *NEIGHBOURS, REGION)}
LAYOUT = (
    "a KITTI line is `class truncated occluded alpha left top right bottom height width length "
    "x y z rotation`, and a detection adds its score."
)


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    if options.split is not None:
        files = _in_split(files, options.split)
    if options.boxes(side) not in (None, "xyxy"):
        raise InputError(f"{files.source} is KITTI's, so --{side}-boxes does not apply")
    lines = read_lines(files.paths)
    fields = _fields(lines, side, files.source)
    is_official = bool(options.protocol.class_thresholds)
    label, classes = _classes(lines, is_official)
    names = np.array([name.lower() for name in classes.display_names()], object)
    is_region = (names == REGION.lower())[label] & (side == "gt")
    is_3d = geometry(options.protocol.iou_type).is_ground_plan
    has_measure = _has_measure(fields, options.protocol.iou_type)

    shapes: dict[str, Column] = {CUBOID: _cuboids(fields)} if is_3d else {}
    if is_official:
        columns = {"truncated": TRUNCATED, "occluded": OCCLUDED, "alpha": ALPHA}
        shapes |= {name: fields[:, column].copy() for name, column in columns.items()}
        shapes |= {"pixel_height": fields[:, BOTTOM] - fields[:, TOP], "has_measure": has_measure}
    elif is_3d:
        lines.refuse(
            ~has_measure & ~is_region,
            "the 3D box is a placeholder. Score the 2D boxes with --iou-type bbox.",
        )
    else:
        shapes |= outline_shapes(no_outlines(len(label)), options, files.source)
    table = Table(
        lines.files(),
        label,
        np.ascontiguousarray(fields[:, LEFT:HEIGHT]),
        "xyxy",
        scores=fields[:, SCORE].copy() if side == "dt" else None,
        flags=is_region * np.uint8(IGNORE_REGION) if side == "gt" else None,
        shapes=shapes,
    )
    origin = Origin(
        files.source,
        "kitti",
        lines.locator(),
        class_numbers="name",
        names_corners=True,
        image_entry="file",
    )
    notes = files.notes
    if side == "gt":
        origin = origin._replace(attributes=functools.partial(_attributes, fields))
        is_neighbour = np.isin(names, [name.lower() for name in NEIGHBOURS])[label]
        is_hidden = (fields[:, OCCLUDED] > 0) | (fields[:, TRUNCATED] > 0)
        if is_region.any() or is_neighbour.any():  # other data sets borrow only the layout
            excused = np.count_nonzero(is_neighbour | is_hidden)
            objects = "vans, or occluded or truncated objects"
            notes += hint("KITTI", files.source, options.protocol, excused, objects)
    return Annotations(origin, Images([*files.images]), classes, table, notes=notes)


def _in_split(files: LabelFiles, split: str) -> LabelFiles:
    """`split` is a file that lists frames, or the name of one in an ImageSets folder nearby."""
    above = (os.path.join(files.source, *[os.pardir] * levels) for levels in (1, 2, 3))
    places = [split, *(os.path.join(each, "ImageSets", f"{split}.txt") for each in above)]
    if (listing := next(filter(is_file, places), None)) is None:
        raise InputError(
            f"--split {split}: there is no such file, and no ImageSets/{split}.txt above "
            f"{files.source}. Name a file with a frame on each line."
        )
    wanted = {image_name(name) for name in read_utf8(listing).decode().split()}
    if absent := sorted(wanted.difference(files.images)):
        raise InputError(f"{listing} lists frames that {files.source} lacks: {first_few(absent)}")
    kept = [at for at, image in enumerate(files.images) if image in wanted]
    return files._replace(
        paths=[files.paths[at] for at in kept], images=[files.images[at] for at in kept]
    )


def _fields(lines: Lines, side: Side, source: str) -> FloatGrid:
    """The numbers after each line's class."""
    counts = lines.stop - lines.first - 1
    lines.refuse(
        (counts > SCORE + 1) & (lines.kinds[np.minimum(lines.first + 2, lines.stop - 1)] == WORD),
        "this is a line of KITTI's tracking labels, which are not read. Write a file per frame, "
        "without the frame and the track.",
    )
    if side == "dt" and len(counts) and (counts == SCORE).all():
        raise InputError(f"{source} holds KITTI labels, which have no scores. {SWAPPED}")
    width = SCORE + (side == "dt")
    lines.refuse((counts < width) | (counts > SCORE + 1), LAYOUT)
    fields = lines.numbers(lines.first[:, None] + np.arange(1, width + 1))
    lines.refuse(
        ~(np.abs(fields) <= LARGEST_NUMBER).all(axis=1),
        f"a number is not finite, or is past the limit of {LARGEST_NUMBER:g}; {LAYOUT}",
    )
    if side == "gt" and len(np.unique(lines.values[lines.stop[counts > SCORE] - 1])) > 1:
        raise InputError(f"{source} holds KITTI results, whose lines end in a score. {SWAPPED}")
    return fields


def _classes(lines: Lines, is_official: bool) -> tuple[Indices, Classes]:
    """Names that differ only in case are one class."""
    codes, names = lines.texts(lines.first, lines.first)
    spelling = {name.lower(): name for name in reversed(names)} | (SPELLINGS if is_official else {})
    return number_labels(codes, [spelling[name.lower()] for name in names])


def _has_measure(fields: FloatGrid, iou_type: str) -> Flags:
    """Whether each line has real values, and not placeholders, for this kind of overlap."""
    if iou_type not in ("bev", "3d"):
        return fields[:, LEFT] >= 0
    position, size = (
        ([X, Z], [WIDTH, LENGTH]) if iou_type == "bev" else ([X, Y, Z], slice(HEIGHT, X))
    )
    return (fields[:, position] != NO_POSITION).all(axis=1) & (fields[:, size] > 0).all(axis=1)


def _cuboids(fields: FloatGrid) -> FloatGrid:
    """As in the devkit, a placeholder of -1 spans a metre from above, and has no height."""
    height = np.maximum(fields[:, HEIGHT], 0)
    centre = fields[:, X], fields[:, Z], height / 2 - fields[:, Y]
    sides = np.abs(fields[:, [LENGTH, WIDTH]])
    return np.column_stack([*centre, sides, height, -fields[:, ROTATION]])


def _attributes(fields: FloatGrid) -> dict[str, list[Any]]:
    has_position = fields[:, X] != NO_POSITION
    distances = np.hypot(fields[:, X], fields[:, Z]).round(2)
    return {
        "truncated": fields[:, TRUNCATED].tolist(),
        "occluded": [int(each) for each in fields[:, OCCLUDED].tolist()],
        "distance": np.where(has_position, distances.astype(object), np.array(None)).tolist(),
    }
