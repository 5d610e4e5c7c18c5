"""A text file per image, with a line per object: pixels, or YOLO's fractions."""

import functools
import itertools
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from detmap.data import DIFFICULT, Annotations, Images, Origin, Table
from detmap.formats.fields import LARGEST_FRACTION
from detmap.formats.folders import FOUR_NUMBERS, LabelFiles, label_files, skipped
from detmap.formats.names import is_yaml, number_labels, read_names, read_yaml, with_names
from detmap.formats.yolo.layouts import (
    COCO_KEYPOINTS,
    NumberFields,
    ParsedLines,
    TextOptions,
    interpret,
    keypoint_count,
    require_score_fields,
    score_position,
)
from detmap.geometry import geometry
from detmap.native import Flags, Floats, Indices, Ints
from detmap.options import Options, Side
from detmap.parsing import is_file, read_utf8
from detmap.parsing.lines import BLANKS, EMPTY, WHOLE, WORD, Lines
from detmap.run import option
from detmap.utils import InputError, InputWarning, UndescribedError
from detmap.utils.progress import track

FIRST_LINE = re.compile(rb"\S[^\r\n]*")


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    names = options.dt_names if side == "dt" and options.dt_names is not None else options.names
    settings = read_yaml(str(names)) if is_yaml(names) else {}
    shape = keypoint_shape(settings, str(names))
    request = TextOptions(files.source, side, options, options.format(side) or "text", shape)
    annotations = read_files(files, request)
    if side == "gt":
        annotations = with_sigmas(annotations, settings, str(names), options)
    if files.class_list and names is None and annotations.classes.names is None:
        return _with_class_list(annotations, files.class_list)
    beside = os.path.join(files.source, "data.yaml")  # as `detmap convert` writes it
    is_unnamed = side == "dt" and names is None and annotations.classes.names is None
    if is_unnamed and is_file(beside) and "names" in read_yaml(beside):
        return _with_class_list(annotations, beside)
    return annotations


def _with_class_list(side: Annotations, path: str) -> Annotations:
    """Name the classes from a list.

    One in another encoding is passed over, since indices can be scored without names.
    """
    try:
        read_utf8(path)
    except InputError as error:
        note = InputWarning("class-list-not-read", f"{error} The classes keep their numbers.")
        return side._replace(notes=(*side.notes, note))
    return with_names(side, read_names(path), path)


def read_lines(paths: Sequence[str]) -> Lines:
    """Split files into fields, by blanks unless the first line uses commas or semicolons."""
    contents = [read_utf8(path) for path in track(paths, "reading")]
    first_lines = (match[0] for each in contents if (match := FIRST_LINE.search(each)))
    sample = next(filter(FOUR_NUMBERS.search, itertools.islice(first_lines, 100)), b"")
    if sample.count(b";") >= 4:
        return Lines(paths, contents, ord(";"))
    if sample.count(b",") >= 4 and (b", " in sample or len(sample.split()) < 5):
        return Lines(paths, contents, ord(","))
    return Lines(paths, contents, BLANKS)


def read_files(files: LabelFiles, request: TextOptions) -> Annotations:
    lines = read_lines(files.paths)
    is_prose = _drop_prose(lines, len(files.paths))
    notes = files.notes
    if is_prose.any():
        prose = list(itertools.compress(files.paths, is_prose))
        notes += (skipped(files.source, prose, "without a line of numbers"),)
    stop, is_marked = _strip_difficult(lines)
    label_end = end_of_name(lines, stop)
    numbers = NumberFields(lines, label_end + 1, stop - label_end - 1)
    refuse_class_last(numbers, request)
    is_number = (label_end == lines.first) & (lines.kinds[lines.first] >= WHOLE)
    lines.refuse(
        is_number & (lines.values[lines.first] != lines.values[lines.first].round()),
        "a line starts with its class, which is a name or a whole number.",
    )
    place, line_count, positions = lines.locator(), len(lines), None
    if (is_empty := empty_masks(numbers, request)).any():
        message = (
            f"{place(int(is_empty.argmax()))}: the mask is empty, so the line has no outline and "
            f"was left out ({np.count_nonzero(is_empty):,} in all)."
        )
        notes += (InputWarning("skipped-shapes", message),)
        positions = np.flatnonzero(~is_empty).astype(np.int32)
        lines.keep(positions)
        numbers = NumberFields(lines, numbers.first[positions], numbers.counts[positions])
        label_end, is_marked = label_end[positions], is_marked[positions]
    if request.options.is_tracking:
        parsed, track_ids = _interpret_tracked(numbers, request)
    else:
        require_score_fields(numbers, request)
        numbers, track_ids = without_track_ids(without_leading_number(numbers, request), request)
        parsed = interpret(numbers, request)
    label, classes = number_labels(*lines.texts(lines.first, label_end))
    is_difficult = is_marked if parsed.difficult is None else is_marked | parsed.difficult
    table = Table(
        (np.cumsum(~is_prose, dtype=np.int32) - 1)[lines.files()],
        label,
        parsed.boxes,
        parsed.box_format,
        parsed.scores,
        flags=is_difficult * np.uint8(DIFFICULT) if request.side == "gt" else None,
        position=positions,
        shapes=parsed.shapes,
    )
    origin = Origin(
        files.source,
        "yolo" if parsed.normalized else "text",
        place,
        functools.partial(_attributes, track_ids, positions, line_count),
        class_numbers="index" if parsed.normalized else "any",
        score_position=score_position(request, parsed.normalized),
    )
    images = Images(list(itertools.compress(files.images, ~is_prose)))
    notes += parsed.notes
    return Annotations(origin, images, classes, table, parsed.normalized, notes=notes)


def _attributes(
    track_ids: Floats | None, positions: Indices | None, line_count: int
) -> dict[str, list[int | None]]:
    if track_ids is None:
        return {}
    ids = np.full(line_count, np.nan)
    ids[slice(None) if positions is None else positions] = track_ids
    return {"track_id": [int(each) if math.isfinite(each) else None for each in ids.tolist()]}


def _drop_prose(lines: Lines, file_count: int) -> Flags:
    """Leave out files in which every line is mostly words, where there are others. Flag them."""
    words = lines.count(lines.kinds == WORD)
    is_wordy = 2 * words > lines.stop - lines.first
    if is_wordy.all() or not is_wordy.any():
        return np.zeros(file_count, bool)
    is_wordy &= lines.stop - lines.first - words < 4
    files = lines.files()
    is_prose = np.bincount(files, minlength=file_count) > 0
    is_prose[files[~is_wordy]] = False
    lines.keep(~is_prose[files])
    return is_prose


def _strip_difficult(lines: Lines) -> tuple[Ints, Flags]:
    """Each line's end without a trailing separator or "difficult", and which lines have that."""
    stop = lines.stop - (lines.kinds[lines.stop - 1] == EMPTY)
    is_marked = lines.kinds[stop - 1] == WORD
    codes, words = lines.texts(stop[is_marked] - 1, stop[is_marked] - 1)
    is_marked[is_marked] = np.array([word.lower() == "difficult" for word in words], bool)[codes]
    return stop - is_marked, is_marked


def end_of_name(lines: Lines, stop: Ints) -> Ints:
    """Give the last field of the name that starts each line. A name may have spaces in it."""
    words = np.append(-1, np.flatnonzero(lines.kinds <= WORD))
    end = np.maximum(words[words.searchsorted(stop) - 1], lines.first)
    is_long = end > lines.first
    if is_long.any():
        decimals = np.flatnonzero((lines.kinds > WHOLE) | (lines.kinds == EMPTY))
        has_decimal = decimals.searchsorted(end, "right") > decimals.searchsorted(lines.first + 1)
        spells_nan = np.zeros(len(end), bool)
        codes, last_words = lines.texts(end[is_long], end[is_long])
        is_nan = [word.lower().lstrip("+-") in ("nan", "inf", "none") for word in last_words]
        spells_nan[is_long] = np.array(is_nan, bool)[codes]
        lines.refuse(
            is_long & (has_decimal | spells_nan | (end == stop - 1)),
            lambda line: (
                f"expected a name and then numbers, but {lines.text(end[line])!r} is not "
                "a finite number. If the line is a header or a title, start it with #."
            ),
            UndescribedError if (is_long & has_decimal).all() else InputError,
        )
    return end


# ---- Extra fields --------------------------------------------------------------------------------
#
# Numbers on a text line that are neither its shape nor its score, such as track ids.

EARLY_TRACK = 3  # a tracker counts from 1, whereas scores in per cent are seldom kept this low
SAMPLED_LINES = 200


def without_track_ids(
    numbers: NumberFields, request: TextOptions
) -> tuple[NumberFields, Floats | None]:
    """Give the other numbers of YOLO lines, and each line's track id or NaN.

    Ultralytics' trackers end a line with it, after the score if they save one. So do CVAT's labels.
    """
    counts, is_dt = numbers.counts, request.side == "dt"
    if not len(counts) or counts.max() < 5 or counts.min() < 4 or not _is_yolo(numbers):
        return numbers, None
    step = len(counts) // SAMPLED_LINES + 1
    sample = NumberFields(numbers.lines, numbers.first[::step], counts[::step]).last()
    if (sample != np.floor(sample)).all():  # the usual case
        return numbers, None
    last = numbers.last()
    has_id = (last == np.floor(last)) & (last >= is_dt) & (counts >= 5)
    if not has_id.any():
        return numbers, None
    if is_dt:
        files = numbers.lines.files()
        has_id = (np.bincount(files, ~has_id) == 0)[files]  # a frame has ids throughout, or none
        if not has_id.any() or not _are_detections_tracked(numbers, has_id, request):
            return numbers, None
    else:
        has_id &= counts == 5
        if counts.max() > 5 or not (last[has_id] > 1).any():  # 0 and 1 are `difficult`
            return numbers, None
    return numbers._replace(counts=counts - has_id), np.where(has_id, last, np.nan)


def _interpret_tracked(
    numbers: NumberFields, request: TextOptions
) -> tuple[ParsedLines, Floats | None]:
    """Read lines that are to be scored as tracks, and give each one's id or NaN.

    Here a whole number beside the shape can only be the id, and a score may be absent. The id comes
    last, or as in FairMOT's labels before a box in fractions.
    """
    if not len(numbers.counts) or numbers.counts.min() < 4:
        return interpret(numbers, request), None
    first, last, counts = numbers.grid(1)[:, 0], numbers.last(), numbers.counts
    rest = NumberFields(numbers.lines, numbers.first + 1, counts - 1)
    has_id = (last == np.floor(last)) & (counts >= 5)
    if counts.min() >= 5 and not has_id.all() and (first % 1 == 0).all() and _is_yolo(rest):
        numbers, ids = rest, first
    else:
        files = numbers.lines.files()
        has_id = (np.bincount(files, ~has_id) == 0)[files]  # a frame has ids throughout, or none
        numbers, ids = numbers._replace(counts=counts - has_id), np.where(has_id, last, np.nan)
    if request.side == "gt" or _have_scores(numbers.counts, request):
        return interpret(numbers, request), ids
    # The field after the shape stands in for the score.
    request = request._replace(options=request.options._replace(score_position="last"))
    parsed = interpret(numbers._replace(counts=numbers.counts + 1), request)
    return parsed._replace(scores=np.full(len(ids), np.nan)), ids


def _is_yolo(numbers: NumberFields) -> bool:
    fields = numbers.first[:SAMPLED_LINES, None] + np.arange(4)
    return bool((numbers.lines.values[fields] <= LARGEST_FRACTION).all())


def _are_detections_tracked(numbers: NumberFields, has_id: Flags, request: TextOptions) -> bool:
    """Tell whether the whole numbers that end these lines are ids.

    Refuses ids in place of scores.
    """
    counts, ids = numbers.counts[has_id], numbers.last()[has_id]
    if (counts == 6).all():  # no other layout has six numbers
        return True
    pairs = np.column_stack([numbers.lines.files()[has_id], ids])
    if ids.max() == 1 or len(np.unique(pairs, axis=0)) < len(pairs):
        return False
    if _have_scores(counts - 1, request):
        return True
    is_likely = ids.min() <= EARLY_TRACK or ids.max() > 100 or _follow_boxes(numbers, has_id)
    if is_likely and has_id.all() and not request.options.score_position:
        numbers.lines.refuse(
            has_id,
            "each line ends in a whole number that looks like a track id, and has no score. Save "
            "the tracks with save_conf=True. If these are scores, give "
            f"{option('score_position', 'last')}.",
        )
    return False


def _have_scores(counts: np.ndarray, request: TextOptions) -> bool:
    """Tell whether lines with this many numbers are a shape and a score."""
    beyond_box = int(counts[0]) - 5
    if counts.min() == counts.max() and beyond_box > 0:
        if points := keypoint_count(request):
            return beyond_box in (2 * points, 3 * points)
        if beyond_box > 4 and beyond_box % 3 != 1:  # likely keypoints, with a confidence each
            return beyond_box % 3 == 0
    return bool((counts % 2 == 1).all())


def _follow_boxes(numbers: NumberFields, has_id: Flags) -> bool:
    """Tell whether most lines have their id in common with another line that lies close by."""
    ids, points = numbers.last()[has_id], numbers.grid(2)[has_id]
    order = ids.argsort(kind="stable")
    is_close = np.abs(np.diff(points[order], axis=0)).max(axis=1, initial=0) < 0.05
    return bool(2 * np.count_nonzero(is_close & (np.diff(ids[order]) == 0)) >= len(ids))


def without_leading_number(numbers: NumberFields, request: TextOptions) -> NumberFields:
    """Drop a number before ground truth's box: a confidence of 1, or in fractions a track id."""
    if request.side == "dt" or not len(numbers.counts) or (numbers.counts != 5).any():
        return numbers
    grid = numbers.grid(5)
    first, last = grid[:, 0], grid[:, 4]
    are_fractions = bool((grid[:, 1:] <= LARGEST_FRACTION).all())
    is_extra = (first == 1).all() or (are_fractions and (first == np.floor(first)).all())
    if not is_extra or np.isin(last, (0, 1)).all() or request.reads_rotated_boxes(are_fractions):
        return numbers
    return numbers._replace(first=numbers.first + 1, counts=numbers.counts - 1)


def refuse_class_last(numbers: NumberFields, request: TextOptions) -> None:
    """Refuse a model's raw rows, `x1 y1 x2 y2 score class`, whose x1 would pass for the class."""
    width = 4 + (request.side == "dt")
    if not len(numbers.counts) or (numbers.counts != width).any():
        return
    fields = numbers.first[:SAMPLED_LINES, None] + np.arange(-1, width)
    rows = numbers.lines.values[fields]
    starts, ends = rows[:, 0], rows[:, -1]
    is_named = (numbers.lines.kinds[fields[:, 0]] < WHOLE).any()
    if is_named or (ends != np.floor(ends)).any() or len(set(starts)) <= len(set(ends)):
        return
    if request.side == "dt":
        is_raw = ((rows[:, 4] >= 0) & (rows[:, 4] <= 1)).all() and (rows[:, 1] > 1).any()
    else:
        is_upside_down = rows[:, 4] < rows[:, 2]
        are_corners = (rows[:, :2] < rows[:, 2:4]).all()
        is_raw = are_corners and is_upside_down.all() and len(rows) > 3
        is_raw = is_raw and not request.options.gt_boxes
    if is_raw or (starts != np.floor(starts)).any():
        numbers.lines.refuse(
            numbers.counts > 0,
            "the layout looks like a box and then its class, as in a model's raw rows. A line "
            "starts with its class, so move the last number to the front, or describe the lines.",
            UndescribedError,
        )


def empty_masks(numbers: NumberFields, request: TextOptions) -> Flags:
    """Flag the lines without points, which Ultralytics has written for masks without pixels."""
    counts = numbers.counts
    is_empty = (counts >= 1) & (counts <= 4)
    if request.side == "gt" or not is_empty.any() or is_empty.all():
        return np.zeros(len(counts), bool)
    others = NumberFields(numbers.lines, numbers.first[~is_empty], counts[~is_empty])
    are_outlines = 2 * np.count_nonzero(others.counts >= 7) > len(others.counts) and _is_yolo(
        others
    )
    # With no point or with one, the count is as odd or as even as that of the other lines.
    return is_empty & are_outlines & (counts % 2 == others.counts[0] % 2)


# ---- Keypoint settings ---------------------------------------------------------------------------


def keypoint_shape(settings: dict[str, Any], source: str) -> tuple[int, int] | None:
    match settings.get("kpt_shape"):
        case None:
            return None
        case [str(points), "2" | "3" as depth] if points.isdecimal() and len(points) < 6:
            return int(points), int(depth)
    raise InputError(f"{source}: kpt_shape must be [keypoints, 2] or [keypoints, 3]")


def with_sigmas(
    gt: Annotations, settings: dict[str, Any], source: str, options: Options
) -> Annotations:
    """Add the sigmas that Ultralytics would use.

    Their count also says how to read the detections.
    """
    shape = keypoint_shape(settings, source)
    if shape is None or not shape[0] or options.sigmas is not None:
        return gt
    count, depth = shape
    if (stated := settings.get("kpt_oks_sigmas")) is not None:
        return gt._replace(sigmas=_as_sigmas(stated, count, source))
    scales_as_ultralytics = options.protocol.oks_box_share is not None
    if count == COCO_KEYPOINTS and (depth == 3 or not scales_as_ultralytics):
        from detmap.geometry.keypoints import COCO_SIGMAS

        return gt._replace(sigmas=tuple(COCO_SIGMAS.tolist()))
    notes = gt.notes
    if geometry(options.protocol.iou_type).is_pose and not scales_as_ultralytics:
        message = (
            f"{source} has no kpt_oks_sigmas, so each keypoint has the sigma 1/{count}, as in "
            "Ultralytics. Every figure depends on them. State them there, or with "
            f"{option('sigmas')}."
        )
        notes += (InputWarning("assumed-sigmas", message),)
    return gt._replace(sigmas=(1 / count,) * count, notes=notes)


def _as_sigmas(stated: Any, count: int, source: str) -> tuple[float, ...]:
    try:
        sigmas = tuple(map(float, stated if isinstance(stated, list) else [stated]))
    except (TypeError, ValueError):
        sigmas = ()
    if len(sigmas) != count or not all(0 < sigma < math.inf for sigma in sigmas):
        raise InputError(
            f"{source}: kpt_oks_sigmas must be {count} positive numbers, as in kpt_shape"
        )
    return sigmas
