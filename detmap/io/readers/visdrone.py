"""VisDrone DET: a file per image, with `left,top,width,height,score,class,truncation,occlusion`."""

import functools
from typing import Any

import numpy as np

from detmap.data import (
    CROWD,
    DIFFICULT,
    IGNORE_REGION,
    Annotations,
    Classes,
    Images,
    Origin,
    Table,
)
from detmap.data.options import Options, Side
from detmap.io.folders import label_files
from detmap.io.readers.hints import hint
from detmap.io.readers.layouts import SWAPPED
from detmap.io.readers.outlines import no_outlines, outline_shapes
from detmap.io.readers.text import read_lines
from detmap.native import FloatGrid
from detmap.parsing.lines import Lines
from detmap.parsing.tokenizer import EMPTY
from detmap.utils import InputError

SCORE, CLASS, TRUNCATION, OCCLUSION, FIELD_COUNT = range(4, 9)
NAMES = (
    *("ignored-region", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"),
    *("awning-tricycle", "bus", "motor", "others"),
)
REGION = 0
LAYOUT = "a VisDrone line is `left,top,width,height,score,class,truncation,occlusion`."


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    lines = read_lines(files.paths)
    fields = _fields(lines, side, files.source)
    ids, label = np.unique(fields[:, CLASS].astype(np.int32), return_inverse=True)
    classes = Classes(ids.tolist(), [NAMES[each] for each in ids])
    is_region = fields[:, CLASS] == REGION
    # An ignored object absorbs any number of detections, which each protocol has a flag for.
    flags = np.where(is_region, IGNORE_REGION, (fields[:, SCORE] == 0) * (CROWD | DIFFICULT))
    table = Table(
        lines.files(),
        label.astype(np.int32),
        np.ascontiguousarray(fields[:, :SCORE]),
        options.boxes(side) or "xywh",
        scores=fields[:, SCORE].copy() if side == "dt" else None,
        flags=flags.astype(np.uint8) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(fields)), options, files.source),
    )
    origin = Origin(
        files.source, "visdrone", lines.locator(), class_numbers="number", image_entry="file"
    )
    notes = files.notes
    if side == "gt":
        origin = origin._replace(attributes=functools.partial(_attributes, fields[:, TRUNCATION:]))
        ignored = np.count_nonzero((fields[:, SCORE] == 0) & ~is_region)
        notes += hint("VisDrone", files.source, options.protocol, ignored, "ignored objects")
    return Annotations(origin, Images([*files.images]), classes, table, notes=notes)


def _fields(lines: Lines, side: Side, source: str) -> FloatGrid:
    """Detections may stop after the class, since the last two numbers are not used."""
    counts = lines.stop - lines.first - (lines.kinds[lines.stop - 1] == EMPTY)
    width = FIELD_COUNT if side == "gt" else TRUNCATION
    lines.refuse((counts != FIELD_COUNT) & (counts != width), LAYOUT)
    fields = lines.numbers(lines.first[:, None] + np.arange(width))
    lines.refuse(~np.isfinite(fields).all(axis=1), f"a number is not finite; {LAYOUT}")
    lines.refuse(
        ~np.isin(fields[:, CLASS], range(len(NAMES))),
        f"the class is not a whole number from 0 to {len(NAMES) - 1}; {LAYOUT}",
    )
    is_flag = np.isin(fields[:, SCORE], (0, 1))
    if side == "gt":
        lines.refuse(~is_flag, f"the fifth number of a label is 0 or 1, not a score. {SWAPPED}")
    elif is_flag.all() and (fields[:, CLASS] == REGION).any():
        raise InputError(f"{source} holds VisDrone labels, with ignored regions. {SWAPPED}")
    return fields


def _attributes(columns: FloatGrid) -> dict[str, list[Any]]:
    truncation, occlusion = ([int(each) for each in column] for column in columns.T.tolist())
    return {"truncation": truncation, "occlusion": occlusion}
