"""MOTChallenge: a file per video, with `frame, track, left, top, width, height, score, ...`.

Each frame is an image, named as in `MOT17-02/000001`.
"""

import functools
import os
from typing import Any

import numpy as np

from detmap.data.columns import number_distinct
from detmap.data.options import Options, Side
from detmap.data.tables import EXCLUDED, Annotations, Classes, Images, Origin, Table
from detmap.io.folders import LabelFiles, class_list_beside, label_files
from detmap.io.ids import number_ids
from detmap.io.names import read_names, with_names
from detmap.io.readers.layouts import SWAPPED
from detmap.io.readers.outlines import no_outlines, outline_shapes
from detmap.io.readers.registry import NO_CLASS
from detmap.native import Flags, FloatGrid, Indices
from detmap.parsing.files import read_utf8
from detmap.parsing.lines import Lines
from detmap.parsing.tokenizer import BLANKS, EMPTY, WORD
from detmap.utils.exceptions import InputError

FRAME, TRACK, BOX, SCORE, CLASS, VISIBILITY = 0, 1, slice(2, 6), 6, 7, 8
PEDESTRIAN = 1
DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static person, a distractor, a reflection
STANDARD_FILES = {"gt": "gt", "dt": "det"}  # as in MOT17-02/gt/gt.txt


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = _files_of_side(label_files(source, [".txt", ".csv"]), side)
    contents = [read_utf8(path) for path in files.paths]
    sample = next(filter(bytes.strip, contents), b"")[-200:]
    lines = Lines(files.paths, contents, next((each for each in b";\t," if each in sample), BLANKS))
    fields, has_world_position = _fields(lines)
    if side == "dt" and (fields[:, SCORE] == 0).any() and np.isin(fields[:, SCORE], (0, 1)).all():
        raise InputError(f"{files.source} looks like MOT ground truth. {SWAPPED}")
    if side == "gt":
        lines.refuse(
            ~np.isin(fields[:, SCORE], (-1, 0, 1)),
            f"the seventh number of MOT ground truth is 0 or 1, and this is a score. {SWAPPED}",
        )
    if has_world_position:
        fields[:, CLASS:] = -1
    names = class_list_beside(files.paths[0]) if side == "gt" and files.paths else None
    is_counted = (fields[:, SCORE] != 0) | (side == "dt")
    label, classes, is_kept = _classes(fields[:, CLASS], is_counted, side == "gt" and not names)
    image, images = _frames(lines, fields, files.paths)
    table = Table(
        image,
        label,
        np.ascontiguousarray(fields[:, BOX]),
        options.boxes(side) or "xywh",
        scores=fields[:, SCORE].copy() if side == "dt" else None,
        flags=~is_counted * np.uint8(EXCLUDED) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(image)), options, files.source),
    )
    attributes = functools.partial(_attributes, fields[:, [TRACK, VISIBILITY]], side)
    origin = Origin(files.source, "mot", lines.locator(), attributes, class_numbers="number")
    annotations = Annotations(
        origin, images, classes, table.take(np.flatnonzero(is_kept)), notes=files.notes
    )
    if names and options.names is None and classes.names is None:  # CVAT's, counted from 1
        return with_names(annotations, dict(enumerate(read_names(names).values(), 1)), names)
    return annotations


def _files_of_side(files: LabelFiles, side: Side) -> LabelFiles:
    """The benchmark's folders hold both the ground truth and the public detections."""
    own = [path for path in files.paths if _stem(path) == STANDARD_FILES[side]]
    return files._replace(paths=own or files.paths)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path).removesuffix(".gz"))[0]


def _fields(lines: Lines) -> tuple[FloatGrid, bool]:
    """The first nine numbers of each line, and whether the last ones are a place in the world."""
    counts = lines.stop - lines.first - (lines.kinds[lines.stop - 1] == EMPTY)
    layout = "A MOT line is `frame, track, left, top, width, height, score`, and up to three more."
    lines.refuse((counts < 7) | (counts > 10) | (lines.count(lines.kinds > WORD) < counts), layout)
    lines.refuse(counts != counts[:1], "the lines differ in their number of fields.")
    width = int(counts[0]) if len(counts) else 7
    fields = np.full((len(counts), 10), -1.0)
    fields[:, :width] = lines.numbers(lines.first[:, None] + np.arange(width))
    frames = fields[:, FRAME]
    is_frame = (frames >= 0) & (frames < 2**31) & (frames == np.floor(frames))
    lines.refuse(~is_frame, f"the frame is not a whole number. {layout}")
    are_whole = (np.abs(fields[:, CLASS]) < 2**31) & (
        fields[:, CLASS] == np.floor(fields[:, CLASS])
    )
    return fields[:, :9], not are_whole.all()


def _classes(
    numbers: np.ndarray, is_counted: Flags, may_be_benchmark: bool
) -> tuple[Indices, Classes, Flags]:
    """Each row's class, the classes, and which rows to keep.

    The benchmark scores pedestrians alone. Their look-alikes stay as objects that are not counted,
    and its vehicles and occluders are no objects.
    """
    is_kept = np.ones(len(numbers), bool)
    if may_be_benchmark and is_counted.any() and (numbers[is_counted] == PEDESTRIAN).all():
        is_kept = np.isin(numbers, (PEDESTRIAN, *DISTRACTORS))
    elif (numbers >= 0).any():
        label, ids = number_ids(numbers.astype(np.int64).tolist())
        return label, Classes(ids), is_kept
    return np.zeros(len(numbers), np.int32), Classes([NO_CLASS], [NO_CLASS]), is_kept


def _frames(lines: Lines, fields: FloatGrid, paths: list[str]) -> tuple[Indices, Images]:
    file, frame = lines.files().astype(np.int64), fields[:, FRAME].astype(np.int64)
    image, first_rows = number_distinct(file << 31 | frame)
    videos = [_video(path) for path in paths]
    pairs = zip(file[first_rows].tolist(), frame[first_rows].tolist(), strict=True)
    return image, Images([f"{videos[video]}/{number:06d}" for video, number in pairs])


def _video(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    if _stem(path) not in STANDARD_FILES.values():
        return _stem(path)
    if os.path.basename(folder) in STANDARD_FILES.values():
        folder = os.path.dirname(folder)
    return os.path.basename(folder)


def _attributes(columns: FloatGrid, side: Side) -> dict[str, list[Any]]:
    tracks, visibilities = columns.T.tolist()
    found = {"track_id": [int(each) if 0 <= each < 2**53 else None for each in tracks]}
    if side == "gt" and max(visibilities, default=-1) >= 0:
        return found | {"visibility": visibilities}
    return found
