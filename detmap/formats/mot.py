"""MOTChallenge: a file per video, with `frame, track, left, top, width, height, score, ...`.

Each frame is an image, named as in `MOT17-02/000001`.
"""

import configparser
import contextlib
import functools
import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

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
from detmap.data.columns import close_gaps, number_distinct, offsets, renumber
from detmap.formats import NO_CLASS, SWAPPED
from detmap.formats.folders import LabelFiles, class_list_beside, label_files
from detmap.formats.names import read_names, with_names
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints, empty, parallel_map
from detmap.options import Options, Side
from detmap.parsing import is_file, read_utf8
from detmap.parsing.lines import BLANKS, EMPTY, LINE_FEED, RETURN, WORD, Lines, whole_lines
from detmap.utils import InputError, InputWarning, NoScoresError

FRAME, TRACK, BOX, SCORE, CLASS, VISIBILITY = 0, 1, slice(2, 6), 6, 7, 8
PLACES: tuple[int | slice, ...] = FRAME, TRACK, BOX, SCORE, CLASS, VISIBILITY  # of `MotRows`
PEDESTRIAN = 1
DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static person, a distractor, a reflection
MOT20_DISTRACTOR = 6  # a vehicle without a motor, such as a pram
SUFFIXES = (".txt", ".csv")
LAYOUT = "A MOT line is `frame, track, left, top, width, height, score`, and up to three more."
BYTES_PER_PIECE = 1 << 19
STANDARD_FILES = {"gt": "gt", "dt": "det"}  # as in MOT17-02/gt/gt.txt
FRAME_BITS = 31  # a key holds the frame in these, and the file above them
FRAME_MASK = (1 << FRAME_BITS) - 1
MAX_FRAMES = 10_000_000  # that are added for having no boxes


LineCheck = Callable[[Lines, FloatGrid], None]


# ---- Lines ---------------------------------------------------------------------------------------


class MotRows(NamedTuple):
    """The lines of some files, as columns. A field that a file lacks is -1."""

    paths: list[str]
    starts: Ints  # each file's first row
    frame: Indices
    track: Floats
    boxes: FloatGrid
    score: Floats  # in ground truth, a flag that the object counts
    label: Floats
    visibility: Floats

    def files(self) -> Indices:
        """Give the number of each row's file."""
        return np.arange(len(self.paths), dtype=np.int32).repeat(np.diff(self.starts))

    def locator(self) -> Callable[[int], str]:
        """Make a function that gives a row's file and line, and does not hold the columns."""
        return functools.partial(_place, [*map(_Source.of, self.paths)], self.starts)


class _Source(NamedTuple):
    """How to find a file's lines again, for a message."""

    name: str
    where: str | bytes  # a path that holds from any working folder, or else the content

    @classmethod
    def of(cls, path: str) -> "_Source":
        return cls(path, os.path.abspath(path) if os.path.isfile(path) else read_utf8(path))


def _place(sources: list[_Source], starts: Ints, row: int) -> str:
    file = int(starts.searchsorted(row, "right")) - 1
    name, where = sources[file]
    with contextlib.suppress(InputError, IndexError):  # it may have changed since
        content = where if isinstance(where, bytes) else read_utf8(where)
        return Lines([name], [content], _separator(content)).locate(row - starts[file])
    return f"{name}, record {row - starts[file] + 1}"


def read_rows(paths: list[str], check: LineCheck | None = None) -> MotRows:
    """Read files. `check` may refuse some lines, given their numbers.

    They are taken in pieces, on all threads, since a text's fields take many times its own size.
    """
    contents = parallel_map(read_utf8, paths, None)
    pieces = [
        (file, *each)
        for file, text in enumerate(contents)
        for each in whole_lines(text, BYTES_PER_PIECE)
    ]
    room = offsets(
        parallel_map(lambda piece: _most_lines(contents[piece[0]], *piece[1:]), pieces, None)
    )
    columns = [empty(room[-1], np.int32), empty(room[-1]), empty((room[-1], 4))]
    columns += [empty(room[-1]) for _ in (SCORE, CLASS, VISIBILITY)]

    def fields_of(file: int, start: int, stop: int) -> FloatGrid:
        lines = Lines([paths[file]], [contents[file][start:stop]], _separator(contents[file]))
        fields = _fields(lines)
        if check is not None:
            check(lines, fields)
        return fields

    def read_piece(piece: int) -> tuple[int, ...]:
        try:
            fields = fields_of(*pieces[piece])
        except InputError:
            fields_of(pieces[piece][0], 0, pieces[piece][2])  # raises with the line's true number
            raise
        for column, at in zip(columns, PLACES, strict=True):
            is_absent = isinstance(at, int) and at >= fields.shape[1]
            column[room[piece] :][: len(fields)] = -1 if is_absent else fields[:, at]
        return fields.shape

    shapes = parallel_map(read_piece, range(len(pieces)), "reading")
    width_of: dict[int, int] = {}
    for (file, _, stop), (count, width) in zip(pieces, shapes, strict=True):
        if count and width_of.setdefault(file, width) != width:
            fields_of(file, 0, stop)  # raises, since its lines differ
    counts = np.array([count for count, _ in shapes], np.int64)
    by_file = np.bincount(np.array([piece[0] for piece in pieces], np.int64), counts, len(paths))
    return MotRows(
        paths,
        offsets(by_file.astype(np.int64)),
        *(close_gaps(each, room, counts) for each in columns),
    )


def _most_lines(content: bytes, start: int, stop: int) -> int:
    """Count line ends, and a last line without one. With CRLF, that is twice too many."""
    text = np.frombuffer(content, np.uint8)[start:stop]
    ends = (LINE_FEED, RETURN) if content.find(RETURN, start, stop) >= 0 else (LINE_FEED,)
    is_open = len(text) > 0 and text[-1] not in ends
    return int(sum(np.count_nonzero(text == end) for end in ends)) + is_open


def _separator(content: bytes) -> int:
    return next((each for each in b";\t," if each in content[-200:]), BLANKS)


def _fields(lines: Lines) -> FloatGrid:
    """Give the numbers of each line."""
    counts = lines.stop - lines.first - (lines.kinds[lines.stop - 1] == EMPTY)
    lines.refuse(counts <= SCORE, LAYOUT)
    if (counts != counts[:1]).any():
        lines.refuse(lines.count(lines.kinds > WORD) < counts, LAYOUT)
        lines.refuse(counts != counts[0], "the lines differ in their number of fields.")
    fields = lines.grid(int(counts[0]) if len(counts) else SCORE + 1)
    if np.isnan(fields).any():
        lines.refuse(np.isnan(fields).any(axis=1), LAYOUT)
    frames = fields[:, FRAME]
    lines.refuse(
        (frames < 0) | (frames > FRAME_MASK), f"the frame is not a whole number from 0. {LAYOUT}"
    )
    return fields


# ---- Sides ---------------------------------------------------------------------------------------


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = _files_of_side(label_files(source, SUFFIXES), side)
    rows = read_rows(files.paths, functools.partial(_require_detection_lines, side))
    if side == "dt" and (rows.score == 0).any() and np.isin(rows.score, (0, 1)).all():
        raise NoScoresError(f"{files.source} looks like MOT ground truth. {SWAPPED}")
    if has_world_position(rows):
        rows = rows._replace(label=np.full_like(rows.label, -1), visibility=rows.visibility[:0])
    names = class_list_beside(files.paths[0]) if side == "gt" and files.paths else None
    is_counted = (rows.score != 0) | (side == "dt")
    release = np.array([*map(release_of, files.paths)], np.int64)[rows.files()]
    may_be_benchmark = side == "gt" and not names
    label, classes, is_kept = _classes(rows.label, is_counted, may_be_benchmark, release == 20)
    is_doubtful = ~is_kept & (rows.label == MOT20_DISTRACTOR) & (release == 0)
    remedy = "put MOT20 in the file's name or a folder's"
    notes = files.notes + assumed_mot17(rows, is_doubtful, remedy)
    videos = [*map(video_of, files.paths)]
    found = annotate(rows, files._replace(images=videos), side, options, label, classes, is_counted)
    attributes = functools.partial(
        _attributes, rows.track, rows.visibility[: None if side == "gt" else 0]
    )
    found = found._replace(
        origin=found.origin._replace(attributes=attributes),
        table=found.table.take(np.flatnonzero(is_kept)),
        notes=notes,
    )
    return with_class_list(found, names, options)


def annotate(
    rows: MotRows,
    files: LabelFiles,
    side: Side,
    options: Options,
    label: Indices,
    classes: Classes,
    is_counted: Flags,
) -> Annotations:
    """Make a side of all the rows. `files.images` names each file's video."""
    image, images = _frames(rows, files.images, side)
    table = Table(
        image,
        label,
        *in_box_format(rows.boxes, options.boxes(side) or "xywh"),
        scores=rows.score if side == "dt" else None,
        flags=~is_counted * np.uint8(EXCLUDED) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(image)), options, files.source),
    )
    origin = Origin(files.source, "mot", rows.locator(), class_numbers="number")
    return Annotations(origin, images, classes, table, notes=files.notes)


def with_class_list(side: Annotations, names: str | None, options: Options) -> Annotations:
    """Name the classes from the list that CVAT saves beside its labels, which counts from 1."""
    if names and options.names is None and side.classes.names is None:
        return with_names(side, dict(enumerate(read_names(names).values(), 1)), names)
    return side


def assumed_mot17(rows: MotRows, is_doubtful: Flags, remedy: str) -> tuple[InputWarning, ...]:
    """Warn of the rows on which the releases differ, where nothing says which this is."""
    if not is_doubtful.any():
        return ()
    message = (
        f"{rows.locator()(int(is_doubtful.argmax()))}: class 6 is no object, as in MOT17. MOT20 "
        f"excuses detections on it. For that rule, {remedy}."
    )
    return (InputWarning("assumed-mot17", message),)


def _require_detection_lines(side: Side, lines: Lines, fields: FloatGrid) -> None:
    lines.refuse(np.full(len(lines), fields.shape[1] > 10), LAYOUT)
    lines.refuse(fields[:, FRAME] % 1 != 0, f"the frame is not a whole number. {LAYOUT}")
    if side == "gt":
        lines.refuse(
            ~np.isin(fields[:, SCORE], (-1, 0, 1)),
            f"the seventh number of MOT ground truth is 0 or 1, and this is a score. {SWAPPED}",
        )


def has_world_position(rows: MotRows) -> bool:
    """Tell whether the last numbers are a place in the world, as in MOT15, and not a class."""
    with np.errstate(invalid="ignore"):
        return bool((rows.label != rows.label.astype(np.int32)).any())


def _files_of_side(files: LabelFiles, side: Side) -> LabelFiles:
    """Keep one side's files. MOT's folders hold both ground truth and public detections."""
    own = [path for path in files.paths if stem_of(path) == STANDARD_FILES[side]]
    return files._replace(paths=own or files.paths)


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path).removesuffix(".gz"))[0]


def release_of(path: str) -> int:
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
        return *numbered_classes(numbers), is_kept
    elif may_be_benchmark:  # MOT15, which has no classes
        is_kept = is_counted
    return np.zeros(len(numbers), np.int32), Classes([NO_CLASS], [NO_CLASS]), is_kept


def numbered_classes(numbers: Floats) -> tuple[Indices, Classes]:
    """Give each row's class, and the classes, whose ids are these numbers."""
    label, first_rows = number_distinct(numbers.astype(np.int64))
    return label, Classes(numbers[first_rows].astype(np.int64).tolist())


def _frames(rows: MotRows, videos: list[str], side: Side) -> tuple[Indices, Images]:
    """Give each row's image, and the images.

    Those of ground truth include frames without boxes.
    """
    keys = (np.arange(len(videos), dtype=np.int64) << FRAME_BITS).repeat(np.diff(rows.starts))
    keys |= rows.frame
    codes, first_rows = number_distinct(keys)
    paths, sizes = rows.paths, np.full((len(videos), 2), np.nan)
    parts = [np.sort(keys[first_rows])]
    if side == "gt":
        starts = parts[0].searchsorted(np.arange(len(paths) + 1, dtype=np.int64) << FRAME_BITS)
        room = MAX_FRAMES
        for file, path in enumerate(paths):
            length, sizes[file] = sequence_info(path)
            frames = all_frames(parts[0][starts[file] : starts[file + 1]] & FRAME_MASK, length)
            if len(frames) <= room:
                parts.append(
                    file << FRAME_BITS | np.arange(frames.start, frames.stop, dtype=np.int64)
                )
                room -= len(frames)
            elif length:
                raise InputError(f"{path}: the videos are past the limit of {MAX_FRAMES:,} frames")
    distinct = np.concatenate(parts)
    distinct = np.sort(distinct[number_distinct(distinct).first_rows])
    files, frames_of_images = distinct >> FRAME_BITS, (distinct & FRAME_MASK).tolist()
    named = zip(pick(videos, files) or [], frames_of_images, strict=True)
    ids: list[Id] = [f"{video}/{frame:06d}" for video, frame in named]
    images = Images(ids, sizes=None if np.isnan(sizes).all() else sizes[files])
    return renumber(codes, distinct.searchsorted(keys[first_rows])), images


def all_frames(labelled: Ints, length: int | None) -> range:
    """Give a video's frames, given those with boxes, in order, and its stated length.

    With no length, a gap is taken for empty frames only where the labels go frame by frame.
    """
    if length is not None:
        first = 0 if len(labelled) and labelled[0] == 0 and labelled[-1] < length else 1
        return range(first, first + length)
    is_dense = 2 * np.count_nonzero(np.diff(labelled) == 1) >= len(labelled) - 1 > 0
    return range(labelled[0], labelled[-1] + 1) if is_dense else range(0)


def sequence_info(path: str) -> tuple[int | None, tuple[float, float]]:
    """Give the length and the frame size that a seqinfo.ini states for a label file's video."""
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
    if stem_of(path) not in (STANDARD_FILES["gt"], sequence.get("name")):
        length = None
    return length, (width, height) if 0 < width * height < math.inf and width > 0 else unknown[1]


def video_of(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    if stem_of(path) not in STANDARD_FILES.values():
        return stem_of(path)
    if os.path.basename(folder) in STANDARD_FILES.values():
        folder = os.path.dirname(folder)
    return os.path.basename(folder)


def _attributes(tracks: Floats, visibilities: Floats) -> dict[str, list[Any]]:
    found = {"track_id": [int(each) if 0 <= each < 2**53 else None for each in tracks.tolist()]}
    return found | ({"visibility": visibilities.tolist()} if (visibilities >= 0).any() else {})
