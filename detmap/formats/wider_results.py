"""WIDER FACE's results: a file per image, with its name, a count, and `x y w h score` per face."""

from typing import Any

import numpy as np

from detmap.data import Annotations, Classes, Images, Origin, Table, in_box_format
from detmap.formats import NO_CLASS, SWAPPED
from detmap.formats.folders import label_files
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.formats.yolo import read_lines
from detmap.options import Options, Side
from detmap.parsing.lines import WHOLE, WORD
from detmap.utils import InputError

NUMBERS = 5  # on the line of a face
LAYOUT = "WIDER FACE's results have the image's name, a count, and then `x y w h score` per face."


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    if side == "gt":
        raise InputError(f"{files.source} holds WIDER FACE's results. {SWAPPED}")
    lines = read_lines(files.paths)
    image = lines.files()
    place_in_file = np.arange(len(image)) - image.searchsorted(image)
    widths = lines.stop - lines.first
    # The count itself is not compared, since the benchmark's tools pass over it.
    is_count = (widths == 1) & (lines.kinds[lines.first] == WHOLE)
    is_face = (widths == NUMBERS) & (lines.count(lines.kinds > WORD) == NUMBERS)
    lines.refuse(np.where(place_in_file == 1, ~is_count, (place_in_file > 1) & ~is_face), LAYOUT)
    lines.refuse(np.bincount(image)[image] == 1, f"no count follows the first line. {LAYOUT}")
    lines.keep(place_in_file > 1)
    fields = lines.numbers(lines.first[:, None] + np.arange(NUMBERS))
    table = Table(
        lines.files(),
        np.zeros(len(fields), np.int32),
        *in_box_format(np.ascontiguousarray(fields[:, :4]), options.boxes(side) or "xywh"),
        scores=fields[:, 4].copy(),
        shapes=outline_shapes(no_outlines(len(fields)), options, files.source),
    )
    origin = Origin(files.source, "wider-results", lines.locator(), class_numbers="name")
    classes = Classes([NO_CLASS], [NO_CLASS])
    return Annotations(origin, Images([*files.images]), classes, table, notes=files.notes)
