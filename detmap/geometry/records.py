"""What masks and keypoints share: JSON text for kernels to read, and boxes that records lack."""

from dataclasses import replace

import numpy as np

from detmap.data import NOT_FINITE_BOX, Table, convert_boxes
from detmap.data.columns import Ragged
from detmap.native import Bytes, FloatGrid, Ints
from detmap.parsing.scanner.values import PADDING

BYTES_PER_TASK = 1 << 20


def padded_rows(text: Ragged, first: int, stop: int) -> tuple[Bytes, Ints]:
    """Give some rows' text, padded for the scanner's helpers, and their starts.

    Later rows serve as padding: the text is valid JSON, so lists and strings end by themselves.
    """
    starts = text.starts[first : stop + 1]
    window = text.values[starts[0] : starts[-1] + PADDING]
    if starts[-1] + PADDING > len(text.values):
        window = np.concatenate([window, np.zeros(PADDING, np.uint8)])
    return window, starts - starts[0]


def lacks_box(table: Table) -> np.ndarray:
    if not table.oddities & NOT_FINITE_BOX:
        return np.zeros(len(table), bool)
    lacking = np.isnan(table.boxes[:, 0])
    return np.isnan(table.boxes).all(axis=1) if lacking.any() else lacking


def with_missing_boxes(table: Table, extents: FloatGrid) -> Table:
    """Give each row without a box its extent, which is x1, y1, x2, y2."""
    lacking = lacks_box(table)
    if not lacking.any():
        return table
    derived = convert_boxes(extents, "xyxy", table.box_format)
    return replace(table, boxes=np.where(lacking[:, None], derived, table.boxes))


def with_missing_areas(table: Table, areas: np.ndarray) -> Table:
    if table.area is None:
        return replace(table, area=areas)
    return replace(table, area=np.where(np.isnan(table.area), areas, table.area))
