"""One text file, without a header, that lists the boxes of all images."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import EXCLUDED, Annotations
from detmap.formats import DARKNET_IMAGE, KERAS_BOX, READERS, SWAPPED, head_of
from detmap.formats.folders import class_list_beside
from detmap.formats.names import read_names, with_names
from detmap.formats.table import read_sheet
from detmap.formats.table.kaggle import locate_through
from detmap.options import Options, Side
from detmap.parsing import as_path, read_utf8
from detmap.parsing.frames import FrameSheet, objects
from detmap.parsing.sheets import AnyColumns, DelimitedSheet
from detmap.utils import InputError, NoScoresError

DARKNET_DETECTION = re.compile(r"(.+): (\d+%)")
DARKNET_BOX = re.compile(r"left_x: *(\S+) +top_y: *(\S+) +width: *(\S+) +height: *(\S+)\)")

# The number of a line, and the cells that it gives. Only an image's name means no object.
Rows = Iterator[tuple[int, list[str]]]


def _keras_rows(lines: list[str], path: str) -> Rows:
    """Read lines of `image x1,y1,x2,y2,class ...`, where the image's path may have blanks in it."""
    for number, line in enumerate(lines, 1):
        words, boxes = line.split(), []
        while len(words) > 1 and re.fullmatch(KERAS_BOX, words[-1]):
            boxes.append(words.pop().split(","))
        if broken := [word for word in words[1:] if re.match(r"-?[\d.]+,", word)]:
            raise InputError(
                f"{path}, line {number}: {broken[-1]!r:.60} is not x1,y1,x2,y2,class. "
                "Is the file truncated?"
            )
        if words:
            yield from ((number, [" ".join(words), *box]) for box in boxes[::-1] or [[]])


def _wider_rows(lines: list[str], path: str) -> Rows:
    """Read WIDER's rows: an image, a count, and a line per face.

    A count of 0 is followed by a line of zeros.
    """
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    starts = [at for at, (_, line) in enumerate(filled) if not re.fullmatch(r"[-\d.\s]+", line)]
    for start, stop in zip(starts, [*starts[1:], len(filled)], strict=True):
        (number, image), *rest = filled[start:stop]
        count = rest[0][1] if rest else ""
        faces = [(at, line.split()) for at, line in rest[1:]] if count != "0" else []
        if count != str(len(faces)) or any(len(face) != 10 for _, face in faces):
            raise InputError(
                f"{path}, line {number}: in WIDER FACE's list, an image is followed by a count "
                "and that many lines of ten numbers. Is the file truncated?"
            )
        yield from ((at, [image, *face]) for at, face in faces or [(number, [])])


def _darknet_rows(lines: list[str], path: str) -> Rows:
    """Read Darknet's rows.

    A further class of the same box may follow on a line of its own, without the box.
    """
    image, box = None, None
    for number, line in enumerate(lines, 1):
        if found := re.search(DARKNET_IMAGE, line):
            image, box = line[: found.start()].rpartition("Enter Image Path:")[2].strip(), None
            yield number, [image]
        elif image and (found := DARKNET_DETECTION.match(line.strip())):
            if (box := DARKNET_BOX.search(line) or box) is None or "(" in line.rpartition(")")[2]:
                raise InputError(
                    f"{path}, line {number}: the detection has no box. Is the file truncated? "
                    "darknet prints boxes only with -ext_output."
                )
            yield number, [image, *found.groups(), *box.groups()]


class BoxList(NamedTuple):
    side: Side
    columns: str
    rows: Callable[[list[str], str], Rows] | None = None  # None for CSV


LISTS = {
    "keras-yolo": BoxList("gt", "image x1 y1 x2 y2 class_id", _keras_rows),
    "retinanet": BoxList("gt", "image x1 y1 x2 y2 class_name"),
    "wider-face": BoxList(
        "gt", "image x1 y1 w h blur expression illumination invalid occlusion pose", _wider_rows
    ),
    "darknet-log": BoxList("dt", "image class_name score x1 y1 w h", _darknet_rows),
}


def read(source: Any, side: Side, options: Options) -> Annotations:
    name = options.format(side)
    assert name is not None
    path, layout = as_path(source, f"a {name} list"), LISTS[name]
    if side != layout.side:
        held = "ground truth, and has no scores" if layout.side == "gt" else "detections"
        kind = NoScoresError if side == "dt" else InputError
        raise kind(f"{path} is a {name} list, which holds {held}. {SWAPPED}")
    headings = layout.columns.split()
    if layout.rows is None:
        return read_sheet(_headerless(path, headings), path, side, options, name)
    rows = list(layout.rows(re.split(r"\r\n?|\n", read_utf8(path).decode()), path))
    if not any(row[1:] for _, row in rows) and not READERS[name].fits(head_of(path)):
        raise InputError(f"{path} has no box as a {name} list would. Is it another format?")
    cells = [row + [None] * (len(headings) - len(row)) for _, row in rows]
    columns = {each: _column([row[at] for row in cells], at) for at, each in enumerate(headings)}
    line_numbers = np.array([number for number, _ in rows], np.int64)
    place = functools.partial("{}, line {}".format, path)
    sheet = FrameSheet(columns, path, functools.partial(locate_through, place, line_numbers))
    annotations = read_sheet(sheet, path, side, options, name)
    if "invalid" in columns:
        return _with_invalid_excluded(annotations, sheet.numbers(headings.index("invalid")))
    if "class_id" in columns:
        annotations = annotations._replace(
            origin=annotations.origin._replace(class_numbers="index")
        )
        if options.names is None and (names := class_list_beside(path)):
            return with_names(annotations, read_names(names), names)
    return annotations


def _column(cells: list[Any], position: int) -> np.ndarray:
    """Make a column. Whole numbers become integers, as in a table, except in the image's name."""
    if position and all(cell is None or re.fullmatch(r"0|[1-9]\d{0,8}", cell) for cell in cells):
        cells = [cell and int(cell) for cell in cells]
    return objects(cells)


def _headerless(path: str, headings: list[str]) -> DelimitedSheet:
    sheet = DelimitedSheet(
        path, AnyColumns(lambda first, second: False, has_title=False), pad_rows=True
    )
    if len(sheet.names) != len(headings):
        raise InputError(f"{path}: each row must have {', '.join(headings)}, and no more")
    sheet.names = headings
    return sheet


def _with_invalid_excluded(annotations: Annotations, invalid: np.ndarray) -> Annotations:
    table = annotations.table
    flags = (invalid[table.positions()] == 1) * np.uint8(EXCLUDED)
    return annotations._replace(table=replace(table, flags=flags))
