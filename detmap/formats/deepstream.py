"""DeepStream's dumps: a file per frame, with KITTI's fields and zeros for all that is 3D."""

import functools
from typing import Any

import numpy as np

from detmap.data import Annotations, Images, Origin, Table
from detmap.formats import SWAPPED
from detmap.formats.folders import label_files
from detmap.formats.names import number_labels
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.formats.yolo import read_lines
from detmap.native import Floats
from detmap.options import Options, Side
from detmap.parsing.lines import WHOLE
from detmap.run import option
from detmap.utils import InputError

# Counted from the first of the three zeros that follow the class and any track id.
LEFT, SCORE = 3, 14
NUMBERS, WITH_FOOT = 15, 18  # newer trackers end a line with a visibility and a foot's place
LAYOUT = (
    "a DeepStream line is `class [track] 0.0 0 0.0 left top right bottom`, seven more numbers "
    "and a score."
)


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    if side == "gt":
        raise InputError(f"{files.source} holds DeepStream's detections. {SWAPPED}")
    if options.boxes(side) not in (None, "xyxy"):
        raise InputError(f"{files.source} has corners, so {option('dt_boxes')} does not apply")
    lines = read_lines(files.paths)
    lines.refuse(lines.stop - lines.first <= NUMBERS, LAYOUT)
    # The line is read from its end, since a class may have spaces and digits.
    zeros = np.maximum(lines.stop - WITH_FOOT, lines.first)[:, None] + np.arange(LEFT)
    has_foot = (zeros[:, 0] > lines.first) & (lines.values[zeros] == 0).all(axis=1)
    start = lines.stop - np.where(has_foot, WITH_FOOT, NUMBERS)
    fields = lines.numbers(start[:, None] + np.arange(NUMBERS))
    lines.refuse(~np.isfinite(fields).all(axis=1) | (fields[:, :LEFT] != 0).any(axis=1), LAYOUT)
    # A tracker's dump has an id on every line. Elsewhere a last number is part of the name.
    is_tracked = bool(((lines.kinds[start - 1] == WHOLE) & (start - 1 > lines.first)).all())
    ids = lines.values[start - 1] if is_tracked else np.empty(0)
    if len(np.unique(np.column_stack([lines.files()[: len(ids)], ids]), axis=0)) < len(ids):
        ids = np.empty(0)
    label, classes = number_labels(*lines.texts(lines.first, start - 1 - bool(len(ids))))
    table = Table(
        lines.files(),
        label,
        np.ascontiguousarray(fields[:, LEFT : LEFT + 4]),
        "xyxy",
        scores=fields[:, SCORE].copy(),
        shapes=outline_shapes(no_outlines(len(label)), options, files.source),
    )
    attributes = functools.partial(_attributes, ids)
    origin = Origin(
        files.source, "deepstream", lines.locator(), attributes, "name", names_corners=True
    )
    return Annotations(origin, Images([*files.images]), classes, table, notes=files.notes)


def _attributes(track_ids: Floats) -> dict[str, list[int]]:
    return {"track_id": [*map(int, track_ids.tolist())]} if len(track_ids) else {}
