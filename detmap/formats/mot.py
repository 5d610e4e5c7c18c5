"""MOTChallenge: a file per video, with `frame, track, left, top, width, height, score, ...`.

Each frame is an image, named as in `MOT17-02/000001`.
"""

import configparser
import functools
import math
import os
import re
from typing import Any

import numpy as np

from detmap.data import (
    EXCLUDED,
    Annotations,
    Classes,
    Id,
    Images,
    Origin,
    Table,
    in_box_format,
    pick,
)
from detmap.data.columns import number_distinct
from detmap.data.ids import number_ids
from detmap.formats import NO_CLASS, SWAPPED
from detmap.formats.folders import LabelFiles, class_list_beside, label_files
from detmap.formats.names import read_names, with_names
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.native import Flags, FloatGrid, Indices, Ints
from detmap.options import Options, Side
from detmap.parsing import is_file, read_utf8
from detmap.parsing.lines import BLANKS, EMPTY, WORD, Lines
from detmap.utils import InputError, InputWarning

FRAME, TRACK, BOX, SCORE, CLASS, VISIBILITY = 0, 1, slice(2, 6), 6, 7, 8
PEDESTRIAN = 1
DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static person, a distractor, a reflection
MOT20_DISTRACTOR = 6  # a vehicle without a motor, such as a pram
STANDARD_FILES = {"gt": "gt", "dt": "det"}  # as in MOT17-02/gt/gt.txt
FRAME_BITS = 31  # a key holds the frame in these, and the file above them
FRAME_MASK = (1 << FRAME_BITS) - 1
MAX_FRAMES = 10_000_000  # that are added for having no boxes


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
    release = np.array([*map(_release, files.paths)], np.int64)[lines.files()]
    may_be_benchmark = side == "gt" and not names
    label, classes, is_kept = _classes(
        fields[:, CLASS], is_counted, may_be_benchmark, release == 20
    )
    notes = files.notes
    if (is_doubtful := ~is_kept & (fields[:, CLASS] == MOT20_DISTRACTOR) & (release == 0)).any():
        message = (
            f"{lines.locate(int(is_doubtful.argmax()))}: class 6 is no object, as in MOT17. MOT20 "
            "excuses detections on it. For that rule, put MOT20 in the file's name or a folder's."
        )
        notes += (InputWarning("assumed-mot17", message),)
    image, images = _frames(lines, fields, files.paths, side)
    table = Table(
        image,
        label,
        *in_box_format(np.ascontiguousarray(fields[:, BOX]), options.boxes(side) or "xywh"),
        scores=fields[:, SCORE].copy() if side == "dt" else None,
        flags=~is_counted * np.uint8(EXCLUDED) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(image)), options, files.source),
    )
    attributes = functools.partial(_attributes, fields[:, [TRACK, VISIBILITY]], side)
    origin = Origin(files.source, "mot", lines.locator(), attributes, class_numbers="number")
    annotations = Annotations(
        origin, images, classes, table.take(np.flatnonzero(is_kept)), notes=notes
    )
    if names and options.names is None and classes.names is None:  # CVAT's, counted from 1
        return with_names(annotations, dict(enumerate(read_names(names).values(), 1)), names)
    return annotations


def _files_of_side(files: LabelFiles, side: Side) -> LabelFiles:
    """Keep one side's files. MOT's folders hold both ground truth and public detections."""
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
    is_frame = (frames >= 0) & (frames <= FRAME_MASK) & (frames == np.floor(frames))
    lines.refuse(~is_frame, f"the frame is not a whole number. {layout}")
    are_whole = (np.abs(fields[:, CLASS]) < 2**31) & (
        fields[:, CLASS] == np.floor(fields[:, CLASS])
    )
    return fields[:, :9], not are_whole.all()


def _release(path: str) -> int:
    """Give the year in the video's name or its data set's, such as 20 for MOT20; or else 0."""
    return int([0, *re.findall(r"(?i)MOT(\d\d)(?!\d)", os.path.abspath(path))][-1])


def _classes(
    numbers: np.ndarray, is_counted: Flags, may_be_benchmark: bool, is_mot20: Flags
) -> tuple[Indices, Classes, Flags]:
    """Give each row's class, the classes, and which rows to keep.

    The benchmark scores pedestrians alone. Their look-alikes stay as objects that are not counted.
    Its vehicles and occluders are no objects, and nor is a pedestrian that is not counted.
    """
    is_kept = np.ones(len(numbers), bool)
    if may_be_benchmark and is_counted.any() and (numbers[is_counted] == PEDESTRIAN).all():
        is_kept = is_counted | np.isin(numbers, DISTRACTORS)
        is_kept |= is_mot20 & (numbers == MOT20_DISTRACTOR)
    elif (numbers >= 0).any():
        label, ids = number_ids(numbers.astype(np.int64).tolist())
        return label, Classes(ids), is_kept
    elif may_be_benchmark:  # MOT15, which has no classes
        is_kept = is_counted
    return np.zeros(len(numbers), np.int32), Classes([NO_CLASS], [NO_CLASS]), is_kept


def _frames(
    lines: Lines, fields: FloatGrid, paths: list[str], side: Side
) -> tuple[Indices, Images]:
    """Give each line's image, and the images.

    Those of ground truth include frames without boxes.
    """
    keys = lines.files().astype(np.int64) << FRAME_BITS | fields[:, FRAME].astype(np.int64)
    distinct, sizes = keys[number_distinct(keys).first_rows], np.full((len(paths), 2), np.nan)
    parts = [np.empty(0, np.int64)]
    if side == "gt":
        distinct.sort()
        starts = distinct.searchsorted(np.arange(len(paths) + 1, dtype=np.int64) << FRAME_BITS)
        room = MAX_FRAMES
        for file, path in enumerate(paths):
            length, sizes[file] = _sequence_info(path)
            frames = _all_frames(distinct[starts[file] : starts[file + 1]] & FRAME_MASK, length)
            if len(frames) <= room:
                parts.append(
                    file << FRAME_BITS | np.arange(frames.start, frames.stop, dtype=np.int64)
                )
                room -= len(frames)
            elif length:
                raise InputError(f"{path}: the videos are past the limit of {MAX_FRAMES:,} frames")
    distinct = np.unique(np.concatenate([distinct, *parts]))
    files, frames_of_images = distinct >> FRAME_BITS, (distinct & FRAME_MASK).tolist()
    videos = pick([*map(_video, paths)], files) or []
    ids: list[Id] = [
        f"{video}/{frame:06d}" for video, frame in zip(videos, frames_of_images, strict=True)
    ]
    images = Images(ids, sizes=None if np.isnan(sizes).all() else sizes[files])
    return distinct.searchsorted(keys).astype(np.int32), images


def _all_frames(labelled: Ints, length: int | None) -> range:
    """Give a video's frames, given those with boxes, in order, and its stated length.

    With no length, a gap is taken for empty frames only where the labels go frame by frame.
    """
    if length is not None:
        first = 0 if len(labelled) and labelled[0] == 0 and labelled[-1] < length else 1
        return range(first, first + length)
    is_dense = 2 * np.count_nonzero(np.diff(labelled) == 1) >= len(labelled) - 1 > 0
    return range(labelled[0], labelled[-1] + 1) if is_dense else range(0)


def _sequence_info(path: str) -> tuple[int | None, tuple[float, float]]:
    """The length and the frame size that a seqinfo.ini states for the video of a label file."""
    unknown = None, (math.nan, math.nan)
    folder = os.path.dirname(path)
    if os.path.basename(os.path.abspath(folder)) in STANDARD_FILES.values():
        places = [folder, os.path.normpath(os.path.join(folder, os.pardir))]
    else:
        places = [folder]
    found = (os.path.join(each, "seqinfo.ini") for each in places)
    if (info := next(filter(is_file, found), None)) is None:
        return unknown
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        settings.read_string(read_utf8(info).decode(), info)
        sequence = settings[settings.sections()[0]]
        length = sequence.getint("seqLength")
        width, height = (sequence.getfloat(key, math.nan) for key in ("imWidth", "imHeight"))
    except (configparser.Error, ValueError, IndexError) as error:
        raise InputError(
            f"{info}: expected a line [Sequence], and then numbers such as seqLength=600"
        ) from error
    # A file with another name, such as gt_val_half.txt, may hold only a part of the video.
    if _stem(path) not in (STANDARD_FILES["gt"], sequence.get("name")):
        length = None
    return length, (width, height) if 0 < width * height < math.inf and width > 0 else unknown[1]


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
