"""The kernel that finds the runs of bitmaps, in one pass over their bytes.

Bitmaps lie in memory row by row, but runs go down the columns. So each block of bytes is compared
with the block above it, and the few pixels that differ are then put in order of column.
"""

from detmap.geometry.masks.rle import PIXEL_BITS, PIXEL_MASK, Bounds
from detmap.native import Bytes, Ints, helper, kernel
from detmap.native.intrinsics import BLOCK, bytes_between, trailing_zeros, wrapping_add


@helper
def _record(changes: Ints, count: int, column: int, pixel: int) -> int:
    if count < len(changes):
        changes[count] = column << PIXEL_BITS | pixel
    return count + 1


@helper
def _differ_from_above(bitmap: Bytes, position: int, width: int) -> int:
    """A bit for each of the next `BLOCK` pixels, or of as many as are left."""
    if position + BLOCK <= len(bitmap):
        return bytes_between(bitmap, position, 0, 0) ^ bytes_between(bitmap, position - width, 0, 0)
    bits = 0
    for offset in range(len(bitmap) - position):
        if (bitmap[position + offset] == 0) != (bitmap[position + offset - width] == 0):
            bits |= 1 << offset
    return bits


@helper
def _find_changes(bitmap: Bytes, height: int, width: int, changes: Ints) -> int:
    """Record each pixel that differs from the one before it, as far as there is room."""
    count, last_row = 0, len(bitmap) - width
    for column in range(width):  # a column's top follows the bottom of the column before
        follows_run = column > 0 and bitmap[last_row + column - 1] != 0
        if (bitmap[column] != 0) != follows_run:
            count = _record(changes, count, column, column * height)
    for position in range(width, len(bitmap), BLOCK):
        bits = _differ_from_above(bitmap, position, width)
        while bits:
            y, column = divmod(position + trailing_zeros(bits), width)
            count = _record(changes, count, column, column * height + y)
            bits &= wrapping_add(bits, -1)
    return count


@helper
def _sort_by_column(changes: Ints, column_starts: Ints, bounds: Ints) -> None:
    column_starts[:] = 0
    for change in changes:
        column_starts[(change >> PIXEL_BITS) + 1] += 1
    for column in range(1, len(column_starts)):
        column_starts[column] += column_starts[column - 1]
    for change in changes:
        bounds[column_starts[change >> PIXEL_BITS]] = change & PIXEL_MASK
        column_starts[change >> PIXEL_BITS] += 1


@kernel
def find_bounds(
    bitmaps: Bytes, height: int, width: int, changes: Ints, column_starts: Ints, bounds: Bounds
) -> int:
    """Give how many bounds there are. They are complete only if `bounds` had room for as many.

    Any byte but 0 is in the mask. For scratch, `changes` is as long as `bounds.pixels`, and
    `column_starts` is one longer than the width.
    """
    total = bounds.starts[0] = 0
    for row in range(len(bounds.starts) - 1):
        bitmap = bitmaps[row * height * width : (row + 1) * height * width]
        count = _find_changes(bitmap, height, width, changes)
        if total + count <= len(bounds.pixels):
            _sort_by_column(changes[:count], column_starts, bounds.pixels[total:])
        total += count
        bounds.starts[row + 1] = total
    return total
