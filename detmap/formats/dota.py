"""DOTA's labelTxt: a file per image, with four corners, a class and a difficulty on each line.

In detections, a score takes the place of the difficulty.
"""

from typing import Any

import numpy as np

from detmap.data import DIFFICULT, Annotations, Images, Origin, Table
from detmap.formats import SWAPPED
from detmap.formats.folders import label_files
from detmap.formats.names import number_labels
from detmap.formats.outlines import extents, outline_shapes, rings
from detmap.formats.yolo import read_lines
from detmap.formats.yolo.layouts import NumberFields
from detmap.options import Options, Side
from detmap.parsing.lines import WHOLE, WORD
from detmap.utils import NoScoresError

HEADERS = ("imagesource", "gsd", "acquisition")
CORNER_FIELDS = 8


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    lines = read_lines(files.paths)
    is_header = lines.kinds[lines.first] == WORD
    codes, words = lines.texts(lines.first[is_header], lines.first[is_header])
    are_headers = [word.lower().lstrip("'").startswith(HEADERS) for word in words]
    is_header[is_header] = np.array(are_headers, bool)[codes]
    lines.keep(~is_header)

    expected = "a DOTA line is `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`."
    counts = lines.stop - lines.first
    lines.refuse(counts <= CORNER_FIELDS, expected)
    corners = NumberFields(lines, lines.first, counts).grid(CORNER_FIELDS)
    lines.refuse(np.isnan(corners).any(axis=1), expected)
    has_flag = (counts > CORNER_FIELDS + 1) & (lines.kinds[lines.stop - 1] >= WHOLE)
    last = np.where(has_flag, lines.numbers(lines.stop - 1), 0)
    if side == "gt":
        lines.refuse(last != np.floor(last), f"{expected} This one ends in a score. {SWAPPED}")
    elif len(lines) and not (lines.kinds[lines.stop - 1] > WHOLE).any():
        raise NoScoresError(f"{files.source} holds DOTA labels, which have no scores. {SWAPPED}")

    outlines = rings(corners.reshape(-1, 4, 2))
    label, classes = number_labels(
        *lines.texts(lines.first + CORNER_FIELDS, lines.stop - 1 - has_flag)
    )
    table = Table(
        lines.files(),
        label,
        extents(outlines),
        "xyxy",
        scores=np.where(has_flag, last, np.nan) if side == "dt" else None,
        flags=(last != 0) * np.uint8(DIFFICULT) if side == "gt" else None,
        shapes=outline_shapes(outlines, options, files.source),
    )
    origin = Origin(files.source, "dota", lines.locator(), class_numbers="name", names_corners=True)
    return Annotations(origin, Images([*files.images]), classes, table, notes=files.notes)
