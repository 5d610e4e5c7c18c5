"""Read rotated and 3D boxes from JSON text such as `[20, 30, 8, 4, 0.5]`."""

import numpy as np

from detmap.data.columns import Ragged
from detmap.geometry.records import BYTES_PER_TASK, padded_rows
from detmap.native import Bytes, FloatGrid, Floats, Ints, chunk_ranges, helper, kernel, parallel_map
from detmap.native.intrinsics import load_byte
from detmap.parsing.scanner.values import (
    CLOSE_ARRAY,
    NOT_A_NUMBER,
    OPEN_ARRAY,
    read_number,
    skip_space,
)

FIRST_OF_NULL = ord("n")
MALFORMED = -1


@helper
def _read_list(text: Bytes, position: int, numbers: Floats) -> int:
    """How many numbers a valid JSON value lists, or `MALFORMED`."""
    if load_byte(text, position) != OPEN_ARRAY:
        return 0 if load_byte(text, position) == FIRST_OF_NULL else MALFORMED
    if load_byte(text, skip_space(text, position + 1)) == CLOSE_ARRAY:
        return 0
    for count in range(len(numbers)):
        position, numbers[count] = read_number(text, skip_space(text, position + 1))
        if position == NOT_A_NUMBER:
            break
        position = skip_space(text, position)
        if load_byte(text, position) == CLOSE_ARRAY:
            return count + 1
    return MALFORMED


@kernel
def _read_lists(text: Bytes, starts: Ints, numbers: FloatGrid, lengths: Ints) -> None:
    """Put each row's numbers at the start of its row of `numbers`. Absent and null give none."""
    for row in range(len(lengths)):
        is_absent = starts[row] == starts[row + 1]
        lengths[row] = 0 if is_absent else _read_list(text, starts[row], numbers[row])


def read_number_lists(text: Ragged, width: int) -> tuple[FloatGrid, Ints]:
    """A (rows, width) array that starts each row with its numbers, and their counts."""
    numbers, lengths = np.empty((len(text), width)), np.empty(len(text), np.int64)

    def read_rows(span: tuple[int, int]) -> None:
        _read_lists(*padded_rows(text, *span), numbers[slice(*span)], lengths[slice(*span)])

    parallel_map(read_rows, chunk_ranges(text.starts, BYTES_PER_TASK))
    return numbers, lengths
