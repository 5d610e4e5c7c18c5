"""Kernels on COCO's compressed RLE, the form in which every mask is kept.

Pixels are numbered down the columns. Counts alternate between gaps and runs of the mask, starting
with a gap. From the fourth on, each is stored less the count two before it, in groups of five bits.
*Bounds* are the decoded form: the first pixel of each run, then the pixel after its last.
"""

from typing import NamedTuple

import numpy as np

from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    IntGrid,
    Ints,
    helper,
    kernel,
    rare_helper,
)
from detmap.native.intrinsics import load_byte, unsigned_less

MAX_SIDE = 1_000_000
PIXEL_BITS = 40  # enough to number the pixels of the largest mask
PIXEL_MASK = (1 << PIXEL_BITS) - 1

FIRST_LETTER = ord("0")
GROUP_BITS = 5
SIGN, CONTINUES = 1 << GROUP_BITS - 1, 1 << GROUP_BITS
MAX_GROUPS = 9
FIRST_RELATIVE = 3
# What each letter is worth as a value by itself. Any other makes a count negative.
SHORT_VALUES = np.full(256, -1 << 60, np.int64)
SHORT_VALUES[FIRST_LETTER : FIRST_LETTER + CONTINUES] = (np.arange(CONTINUES) ^ SIGN) - SIGN

NO_ESCAPE = -1

# What `measure` gives in place of an area.
MALFORMED, WRONG_TOTAL = -1, -2


class Strings(NamedTuple):
    text: Bytes
    starts: Ints


class Letters(NamedTuple):
    """Strings to read, which may lie anywhere in a text."""

    text: Bytes
    firsts: Ints
    stops: Ints
    escape: int  # the letter that is written twice, as the backslash is in JSON, or `NO_ESCAPE`


class Bounds(NamedTuple):
    pixels: Ints
    starts: Ints


@helper
def write_count(text: Bytes, position: int, count: int, index: int, two_before: int) -> int:
    """Write a mask's count number `index`. There must be room for `MAX_GROUPS` letters."""
    value = count - two_before if index >= FIRST_RELATIVE else count
    while value < -SIGN or value >= SIGN:
        text[position] = FIRST_LETTER + CONTINUES + (value & CONTINUES - 1)
        position, value = position + 1, value >> GROUP_BITS
    text[position] = FIRST_LETTER + (value & CONTINUES - 1)
    return position + 1


@helper
def _read_value(text: Bytes, position: int, stop: int, escape: int) -> tuple[int, int]:
    """Give the position after a value, which is past `stop` if it is malformed, and the value."""
    group = load_byte(text, position) - FIRST_LETTER
    if unsigned_less(group, CONTINUES):
        return position + 1, (group ^ SIGN) - SIGN
    value = shift = 0
    while position < stop and shift < MAX_GROUPS * GROUP_BITS:
        group = load_byte(text, position) - FIRST_LETTER
        if unsigned_less(group, CONTINUES):
            return position + 1, value + (((group ^ SIGN) - SIGN) << shift)
        if group + FIRST_LETTER == escape:
            position += 1
            if position == stop or load_byte(text, position) != escape:
                break
        elif not unsigned_less(group, 2 * CONTINUES):
            break
        value += (group - CONTINUES) << shift
        position, shift = position + 1, shift + GROUP_BITS
    return stop + 1, 0


@helper
def _short_value(text: Bytes, position: int) -> int:
    return SHORT_VALUES[load_byte(text, position)]


@helper
def encode_one(bounds: Ints, pixel_count: int, text: Bytes, position: int) -> int:
    """Compress a mask, and give the position after its letters."""
    pixel = before = two_before = 0
    for index in range(len(bounds) + 1):
        if pixel == pixel_count:
            break
        count = (bounds[index] if index < len(bounds) else pixel_count) - pixel
        position = write_count(text, position, count, index, two_before)
        pixel, before, two_before = pixel + count, count, before
    return position


@kernel
def encode(bounds: Bounds, sizes: IntGrid, strings: Strings) -> None:
    """Compress masks, given room for `MAX_GROUPS` letters for each bound and each mask."""
    strings.starts[0] = 0
    for row in range(len(sizes)):
        own, pixel_count = (
            bounds.pixels[bounds.starts[row] : bounds.starts[row + 1]],
            sizes[row, 0] * sizes[row, 1],
        )
        strings.starts[row + 1] = encode_one(own, pixel_count, strings.text, strings.starts[row])


class _Walk(NamedTuple):
    position: int
    run: int  # the last one read
    gap: int
    y: int  # of the next run, counted from the top of the last one's column
    top: int
    bottom: int
    runs: int  # in total


@rare_helper  # as a function of its own, the loop keeps everything in registers
def _walk_short(text: Bytes, walk: _Walk, stop: int, height: int) -> _Walk:
    """Measure on while each column has one run, and runs and gaps take a letter each."""
    position, run, gap, y, top, bottom, runs = walk
    y -= height
    while position < stop - 1:
        next_run = run + _short_value(text, position)
        next_gap = gap + _short_value(text, position + 1)
        if next_run <= 0 or next_gap < 0 or not unsigned_less(y, height):
            break
        run, gap, position = next_run, next_gap, position + 2
        top, bottom = min(top, y), max(bottom, y + run)
        runs, y = runs + run, y + run + (gap - height)
    return _Walk(position, run, gap, y + height, top, bottom, runs)


@helper
def measure_one(
    text: Bytes, position: int, stop: int, escape: int, height: int, width: int, extent: np.ndarray
) -> int:
    pixel_count = height * width
    if position == stop:
        return WRONG_TOTAL if pixel_count else 0
    position, pixel = _read_value(text, position, stop, escape)
    y = pixel  # follows `pixel % height`, mostly without dividing
    signs = pixel  # turns negative if any count is
    area = run = gap = last = bottom = 0
    first, top = pixel_count, height
    while position < stop and pixel <= pixel_count and signs >= 0:
        position, change = _read_value(text, position, stop, escape)
        run += change
        if run > 0 and height > 0:
            y -= height if y >= height else 0
            if y >= height:
                y %= height
            first, last = min(first, pixel), pixel + run
            top, bottom = min(top, y), max(bottom, y + run)
        area, pixel, y, signs = area + run, pixel + run, y + run, signs | run
        if position < stop:
            position, change = _read_value(text, position, stop, escape)
            gap += change
            pixel, y, signs = pixel + gap, y + gap, signs | gap
        if area > 0 and signs >= 0:
            walk = _walk_short(text, _Walk(position, run, gap, y, top, bottom, 0), stop, height)
            pixel += (walk.position - position >> 1) * height + walk.y - y
            position, run, gap, y, top, bottom, runs = walk
            area += runs
            last = pixel - gap if runs else last
    if position > stop or signs < 0:
        return MALFORMED
    if pixel != pixel_count:
        return WRONG_TOTAL
    if area:
        extent[0], extent[2] = first // height, (last - 1) // height + 1
        extent[1], extent[3] = 0 if bottom > height else top, min(bottom, height)
    return area


@kernel
def measure(strings: Strings, sizes: IntGrid, areas: Ints, extents: FloatGrid) -> None:
    """Check masks, and find their areas and extents. An empty mask's extent is left alone."""
    for row in range(len(sizes)):
        first, stop = strings.starts[row], strings.starts[row + 1]
        height, width = sizes[row, 0], sizes[row, 1]
        areas[row] = measure_one(strings.text, first, stop, NO_ESCAPE, height, width, extents[row])


@helper
def _decode_one(strings: Letters, row: int, bounds: Ints, count: int) -> int:
    text, escape, position, stop = (
        strings.text,
        strings.escape,
        strings.firsts[row],
        strings.stops[row],
    )
    if position == stop:
        return count
    position, pixel = _read_value(text, position, stop, escape)
    run = gap = 0
    while position < stop:
        position, change = _read_value(text, position, stop, escape)
        run += change
        bounds[np.uint64(count)], bounds[np.uint64(count + 1)] = pixel, pixel + run
        count += 2
        if position < stop:
            position, change = _read_value(text, position, stop, escape)
            gap += change
            pixel += run + gap
        while position + 1 < stop:  # a letter each, as is usual
            next_run = run + _short_value(text, position)
            next_gap = gap + _short_value(text, position + 1)
            if next_run | next_gap < 0:
                break
            run, gap, position = next_run, next_gap, position + 2
            bounds[np.uint64(count)], bounds[np.uint64(count + 1)] = pixel, pixel + run
            count, pixel = count + 2, pixel + run + gap
    return count


@kernel
def decode(strings: Letters, rows: Indices, bounds: Bounds) -> None:
    """Decode some rows, given room for a bound per letter."""
    bounds.starts[0] = 0
    for index in range(len(rows)):
        count = _decode_one(strings, rows[index], bounds.pixels, bounds.starts[index])
        bounds.starts[index + 1] = count


@helper
def _first_run_after(bounds: Ints, pixel: int) -> int:
    """Give the place in `bounds` of the first run that stops after `pixel`."""
    low, high = 0, len(bounds) >> 1
    while low < high:
        middle = (low + high) >> 1
        is_before = bounds[np.uint64(2 * middle + 1)] <= pixel
        low, high = (middle + 1 if is_before else low), (high if is_before else middle)
    return 2 * low


@helper
def _bound(bounds: Ints, place: int) -> int:
    """Read `bounds[place]`, without the test for a negative index."""
    return bounds[np.uint64(place)]


@helper
def _shared_pixels(dt: Ints, gt: Ints) -> int:
    if len(dt) == 0 or len(gt) == 0:
        return 0
    dt_run, gt_run = _first_run_after(dt, gt[0]), _first_run_after(gt, dt[0])
    shared = 0
    while dt_run < len(dt) and gt_run < len(gt):
        dt_stop, gt_stop = _bound(dt, dt_run + 1), _bound(gt, gt_run + 1)
        shared += max(min(dt_stop, gt_stop) - max(_bound(dt, dt_run), _bound(gt, gt_run)), 0)
        # With one run to a column, neither run reaches the other mask's next, so both are done.
        if (
            dt_run + 2 < len(dt)
            and gt_run + 2 < len(gt)
            and dt_stop <= _bound(gt, gt_run + 2)
            and gt_stop <= _bound(dt, dt_run + 2)
        ):
            dt_run, gt_run = dt_run + 2, gt_run + 2
        else:
            dt_run += 2 * (dt_stop <= gt_stop)
            gt_run += 2 * (gt_stop <= dt_stop)
    return shared


@kernel
def intersect_bounds(dt: Bounds, dt_index: Ints, gt: Bounds, gt_index: Ints, shared: Ints) -> None:
    """Count the pixels that each pair of decoded masks shares."""
    for pair in range(len(shared)):
        dt_first, dt_stop = dt.starts[dt_index[pair]], dt.starts[dt_index[pair] + 1]
        gt_first, gt_stop = gt.starts[gt_index[pair]], gt.starts[gt_index[pair] + 1]
        shared[pair] = _shared_pixels(dt.pixels[dt_first:dt_stop], gt.pixels[gt_first:gt_stop])


@kernel
def intersect(
    strings: Letters, rows: Indices, gt: Bounds, gt_index: Ints, scratch: Ints, shared: Ints
) -> None:
    """Count the pixels that each pair shares. A row that is repeated is decoded once."""
    count = 0
    for pair in range(len(rows)):
        if pair == 0 or rows[pair] != rows[pair - 1]:
            count = _decode_one(strings, rows[pair], scratch, 0)
        first, stop = gt.starts[gt_index[pair]], gt.starts[gt_index[pair] + 1]
        shared[pair] = _shared_pixels(scratch[:count], gt.pixels[first:stop])


@kernel
def flag_other_sizes(sizes: IntGrid, image: Indices, image_sizes: IntGrid, flags: Flags) -> int:
    """Flag the masks that state another size than their image's, and count them."""
    count = 0
    for row in range(len(flags)):
        height, width = image_sizes[image[row], 0], image_sizes[image[row], 1]
        flags[row] = (sizes[row, 0] > 0) & ((sizes[row, 0] != height) | (sizes[row, 1] != width))
        count += flags[row]
    return count


class Measures(NamedTuple):
    pixels: Ints
    extents: FloatGrid


@kernel
def find_ceilings(
    dt: Measures, dt_rows: Indices, gt: Measures, gt_rows: Indices, by_area: Flags, ceilings: Floats
) -> None:
    """Bound each pair's overlap.

    Two masks share no more than the smaller one, nor than their extents do.
    """
    for pair in range(len(ceilings)):
        dt_row, gt_row = dt_rows[pair], gt_rows[pair]
        dt_pixels, gt_pixels, in_both = dt.pixels[dt_row], gt.pixels[gt_row], 1.0
        for axis in range(2):
            start = max(dt.extents[dt_row, axis], gt.extents[gt_row, axis])
            stop = min(dt.extents[dt_row, axis + 2], gt.extents[gt_row, axis + 2])
            in_both *= max(stop - start, 0.0)
        shared = min(dt_pixels, gt_pixels, int(in_both))
        union = dt_pixels if by_area[gt_row] else dt_pixels + gt_pixels - shared
        ceilings[pair] = shared / max(union, 1)
