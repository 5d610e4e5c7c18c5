"""Read rotated boxes from JSON text such as `[20, 30, 8, 4, 0.5]`."""

from detmap.native import Bytes, FloatGrid, Floats, Ints, helper, kernel
from detmap.native.intrinsics import load_byte
from detmap.parsing.scanner.numbers import NOT_A_NUMBER, read_number
from detmap.parsing.scanner.syntax import CLOSE_ARRAY, OPEN_ARRAY, skip_space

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
def read_lists(text: Bytes, starts: Ints, numbers: FloatGrid, lengths: Ints) -> None:
    """Put each row's numbers at the start of its row of `numbers`. Absent and null give none."""
    for row in range(len(lengths)):
        is_absent = starts[row] == starts[row + 1]
        lengths[row] = 0 if is_absent else _read_list(text, starts[row], numbers[row])
