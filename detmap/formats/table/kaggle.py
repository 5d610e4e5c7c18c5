"""Kaggle's submissions: a row per image, with all its boxes in the column PredictionString."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detmap.keywords import BoxFormat
from detmap.native import FloatGrid, Ints
from detmap.options import Options, Side
from detmap.parsing import limit_expansion
from detmap.parsing.frames import FrameSheet, objects
from detmap.parsing.sheets import Sheet
from detmap.parsing.table_columns import find_roles
from detmap.run import option
from detmap.utils import InputError, NoScoresError

HEADINGS = {"xyxy": "x1 y1 x2 y2", "xywh": "x1 y1 w h", "cxcywh": "cx cy w h"}
FEWEST_CORNER_BOXES = 3  # with fewer, a width may exceed its x by chance


class FieldOrder(NamedTuple):
    """Where each field stands among those of one box."""

    width: int
    box: int
    score: int | None = None
    label: int | None = None


# Each competition has its own order. Of those that fit and are equally wide, the first is taken.
SCORE_FIRST = [FieldOrder(6, 2, score=1, label=0), FieldOrder(5, 1, score=0)]
SCORE_LAST = [FieldOrder(6, 1, score=5, label=0), FieldOrder(5, 0, score=4)]
UNSCORED = [FieldOrder(5, 1, label=0), FieldOrder(4, 0)]


def unpack_predictions(sheet: Sheet, source: str, side: Side, options: Options) -> FrameSheet:
    """Unpack to a row per box, and a row of empty cells for each image without one."""
    roles = find_roles(sheet.names)
    image_column = roles.get("image_id", roles.get("file", int(roles["predictions"] == 0)))
    codes, texts = sheet.labels(roles["predictions"])
    texts = [str(text or "") for text in texts]
    lengths = np.array([*map(len, texts)], np.int64)  # Parquet stores a repeated cell once
    limit_expansion(int(lengths.sum()) + len(codes), int(lengths[codes].sum()), source, "a table")
    words = [texts[code].split() for code in codes.tolist()]
    counts = np.array([len(each) for each in words], np.int64)
    fields = objects([word for each in words for word in each])
    numbers = np.fromiter(map(_number, fields), float, len(fields))
    order = _field_order(sheet, counts, numbers, side, options)
    numbers = numbers.reshape(-1, order.width)
    boxes = numbers[:, order.box : order.box + 4]
    layout = options.boxes(side) or _box_format(boxes, order, source, side)
    columns = dict(zip(HEADINGS.get(layout, HEADINGS["xyxy"]).split(), boxes.T, strict=True))
    if order.score is not None:
        columns["score"] = numbers[:, order.score]
    if order.label is not None:
        columns["label"] = fields[order.label :: order.width]
    empty = np.flatnonzero(counts == 0)
    for name, column in columns.items():
        columns[name] = np.append(column, np.full(len(empty), None if name == "label" else np.nan))
    rows = np.append(np.arange(len(counts)).repeat(counts // order.width), empty)
    image_codes, images = sheet.labels(image_column)
    columns["image"] = objects(images)[image_codes[rows]]
    return FrameSheet(columns, source, functools.partial(locate_through, sheet.locate, rows))


def locate_through(locate: Callable[[int], str], rows: Ints, row: int) -> str:
    return locate(rows[row])


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan


def _field_order(
    sheet: Sheet, counts: Ints, numbers: np.ndarray, side: Side, options: Options
) -> FieldOrder:
    stated = {"first": SCORE_FIRST, "last": SCORE_LAST, None: SCORE_FIRST + SCORE_LAST}
    orders = stated[options.score_position] + (UNSCORED if side == "gt" else [])
    if not len(numbers):
        return orders[0]
    fitting = [order for order in orders if _fits(order, counts, numbers)]
    if len({order.width for order in fitting}) == 1:
        return fitting[0]
    if not fitting and any(_fits(order, counts, numbers) for order in UNSCORED):
        raise NoScoresError(f"{sheet.locate(0)}: PredictionString has no scores from 0 to 1.")
    width = min((6, 5), key=lambda each: np.count_nonzero(counts % each))
    is_uneven = counts % width != 0
    row = int((is_uneven if is_uneven.any() else counts > 0).argmax())
    raise InputError(
        f"{sheet.locate(row)}: the order of the {counts[row]:,} fields in PredictionString is "
        "ambiguous, or the row is truncated. Each box is `[class] score` and four numbers, with "
        "a score from 0 to 1. For another order, save a row per box, with named columns."
    )


def _fits(order: FieldOrder, counts: Ints, numbers: np.ndarray) -> bool:
    if (counts % order.width).any():
        return False
    columns = numbers.reshape(-1, order.width).T
    if np.isnan(columns[order.box : order.box + 4]).any():
        return False
    if order.score is not None and not (np.abs(columns[order.score] - 0.5) <= 0.5).all():
        return False
    return order.label is None or not (np.nan_to_num(columns[order.label]) % 1).any()


def _box_format(boxes: FloatGrid, order: FieldOrder, source: str, side: Side) -> BoxFormat:
    """Tell the boxes' layout from their numbers.

    Competitions with one class write a corner and a size in pixels. Others write corners.
    """
    may_be_corners = (boxes[:, 2:] >= boxes[:, :2]).all()
    if may_be_corners and (len(boxes) >= FEWEST_CORNER_BOXES or not len(boxes)):
        return "xyxy"
    if not may_be_corners and order.label is None and (boxes > 2).any():
        return "xywh"
    raise InputError(
        f"{source}: the field order is ambiguous. The four numbers of a box in PredictionString "
        "may be corners, or a corner or a centre with a size. Say which with "
        f"{option(f'{side}_boxes')}."
    )
