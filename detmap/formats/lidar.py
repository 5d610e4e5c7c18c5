"""OpenPCDet's own labels: a file per point cloud, with `x y z dx dy dz heading class [score]`."""

from typing import Any

import numpy as np

from detmap.data import Annotations, Images, Origin, Table
from detmap.formats import SWAPPED, warn_of_scores
from detmap.formats.folders import label_files
from detmap.formats.names import number_labels
from detmap.formats.yolo import read_lines
from detmap.geometry import geometry
from detmap.geometry.base import CUBOID
from detmap.options import Options, Side
from detmap.parsing.lines import WHOLE, WORD
from detmap.run import option
from detmap.utils import InputError, NoScoresError

NUMBERS = 7  # before the class
LAYOUT = "a lidar line is `x y z dx dy dz heading class`, and a detection adds its score."


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    if not geometry(options.protocol.iou_type).is_ground_plan:
        raise InputError(
            f"{files.source} holds 3D boxes. Give {option('iou_type', '3d')}, or bev to score "
            "from above."
        )
    if options.boxes(side) is not None:
        raise InputError(
            f"{files.source} holds 3D boxes, so {option(f'{side}_boxes')} does not apply"
        )
    lines = read_lines(files.paths)
    lines.refuse(lines.stop - lines.first <= NUMBERS, LAYOUT)
    cuboids = lines.grid(NUMBERS)
    lines.refuse(~np.isfinite(cuboids).all(axis=1), LAYOUT)
    last, name = lines.stop - 1, lines.first + NUMBERS
    # In labels, a last whole number is part of the name.
    has_score = (last > name) & (lines.kinds[last] > (WORD if side == "dt" else WHOLE))
    if side == "dt":
        kind = InputError if has_score.any() else NoScoresError
        lines.refuse(~has_score, f"there is no score: {LAYOUT} {SWAPPED}", kind)
    label, classes = number_labels(*lines.texts(name, last - has_score))
    scores = lines.numbers(last[has_score])
    table = Table(
        lines.files(),
        label,
        np.full((len(label), 4), np.nan),  # the geometry fills these in
        "xyxy",
        scores=scores if side == "dt" else None,
        shapes={CUBOID: cuboids},
    )
    notes = files.notes + (warn_of_scores(scores, files.source) if side == "gt" else ())
    origin = Origin(files.source, "lidar", lines.locator(), class_numbers="name")
    return Annotations(origin, Images([*files.images]), classes, table, notes=notes)
