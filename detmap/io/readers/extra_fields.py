"""Numbers on a text line that are neither its shape nor its score, such as track ids."""

import numpy as np

from detmap.io.readers.layouts import LARGEST_FRACTION, NumberFields, TextOptions, keypoint_count
from detmap.native import Flags, Floats
from detmap.parsing.tokenizer import WHOLE

EARLY_TRACK = 3  # a tracker counts from 1, whereas scores in per cent are seldom kept this low
SAMPLED_LINES = 200


def without_track_ids(
    numbers: NumberFields, request: TextOptions
) -> tuple[NumberFields, Floats | None]:
    """The other numbers of YOLO lines, and each line's track id or NaN.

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


def _is_yolo(numbers: NumberFields) -> bool:
    fields = numbers.first[:SAMPLED_LINES, None] + np.arange(4)
    return bool((numbers.lines.values[fields] <= LARGEST_FRACTION).all())


def _are_detections_tracked(numbers: NumberFields, has_id: Flags, request: TextOptions) -> bool:
    """Whether the whole numbers that end these lines are ids. Refuses ids in place of scores."""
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
            "the tracks with save_conf=True. If these are scores, give --score-position last.",
        )
    return False


def _have_scores(counts: np.ndarray, request: TextOptions) -> bool:
    """Whether lines with this many numbers are a shape and a score."""
    beyond_box = int(counts[0]) - 5
    if counts.min() == counts.max() and beyond_box > 0:
        if points := keypoint_count(request):
            return beyond_box in (2 * points, 3 * points)
        if beyond_box > 4 and beyond_box % 3 != 1:  # likely keypoints, with a confidence each
            return beyond_box % 3 == 0
    return bool((counts % 2 == 1).all())


def _follow_boxes(numbers: NumberFields, has_id: Flags) -> bool:
    """Whether most lines have their id in common with another line that lies close by."""
    ids, points = numbers.last()[has_id], numbers.grid(2)[has_id]
    order = ids.argsort(kind="stable")
    is_close = np.abs(np.diff(points[order], axis=0)).max(axis=1, initial=0) < 0.05
    return bool(2 * np.count_nonzero(is_close & (np.diff(ids[order]) == 0)) >= len(ids))


def without_leading_number(numbers: NumberFields, request: TextOptions) -> NumberFields:
    """Ground truth may have a confidence of 1 before its box, or in fractions a track id."""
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
    """A model's raw rows are `x1 y1 x2 y2 score class`, whose x1 would pass for the class."""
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
            "starts with its class, so move the last number to the front, or save a table with "
            "named columns.",
        )


def empty_masks(numbers: NumberFields, request: TextOptions) -> Flags:
    """Among outlines, Ultralytics has written a line without points for a mask without pixels."""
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
