"""A text file of detections per class, as the VOC and DOTA devkits take them."""

from typing import Any

import numpy as np

from detmap.data import Annotations, Images, Origin, Table, in_box_format
from detmap.data.ids import image_name, number_ids
from detmap.formats import PER_CLASS_FILE, SWAPPED
from detmap.formats.folders import label_files, skipped
from detmap.formats.names import number_labels
from detmap.formats.outlines import extents, no_outlines, outline_shapes, rings
from detmap.formats.yolo import end_of_name, read_lines
from detmap.formats.yolo.layouts import NumberFields
from detmap.options import Options, Side
from detmap.utils import InputError


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    if side == "gt":
        raise InputError(f"{files.source} holds detections, a file per class. {SWAPPED}")
    stems = dict(zip(files.paths, (name.rpartition("/")[2] for name in files.images), strict=True))
    named = {path: match[1] for path in stems if (match := PER_CLASS_FILE.fullmatch(stems[path]))}
    notes = files.notes
    if named and (others := [path for path in stems if path not in named]):
        notes += (skipped(files.source, others, "not named as the devkit's results are"),)
    class_of = named or stems
    _refuse_repeats(class_of)

    lines = read_lines(list(class_of))
    name_end = end_of_name(lines, lines.stop)
    numbers = NumberFields(lines, name_end + 1, lines.stop - name_end - 1)
    width = 8 if len(lines) and numbers.counts[0] == 9 else 4
    lines.refuse(
        numbers.counts != 1 + width,
        "every line must be `image score x1 y1 x2 y2`, or every line an image, a score and four "
        "corners.",
    )
    coordinates, outlines = numbers.grid(width, skip=1), no_outlines(len(lines))
    boxes, box_format = in_box_format(coordinates, options.boxes(side) or "xyxy")
    if width == 8:
        outlines = rings(coordinates.reshape(-1, 4, 2))
        boxes, box_format = extents(outlines), "xyxy"
    codes, names = lines.texts(lines.first, name_end)
    image_of, image_ids = number_ids([image_name(name) for name in names])
    label, classes = number_labels(lines.files(), list(class_of.values()))
    scores = np.ascontiguousarray(numbers.grid(1)[:, 0])
    shapes = outline_shapes(outlines, options, files.source)
    table = Table(image_of[codes], label, boxes, box_format, scores, shapes=shapes)
    origin = Origin(files.source, "per-class", lines.locator())
    return Annotations(origin, Images(image_ids), classes, table, notes=notes)


def _refuse_repeats(class_of: dict[str, str]) -> None:
    path_of: dict[str, str] = {}
    for path, name in class_of.items():
        if path_of.setdefault(name, path) != path:
            raise InputError(
                f"{path_of[name]} and {path} both hold the class {name!r}. "
                "Keep the results of one run and one task in a folder."
            )
