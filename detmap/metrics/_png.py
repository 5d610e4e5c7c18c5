"""Decode the PNG files in which label maps usually come, several times as fast as Pillow.

A PNG holds each byte as its difference from a prediction, which a row's filter makes from the
bytes to its left and above it. In a label map nearly all differences are zero. A run of zeros
repeats the row above or the pixel to the left, so it is copied rather than computed.
"""

import struct
import zlib

import numpy as np

from detmap.native import Bytes, empty, helper, kernel
from detmap.native.intrinsics import (
    BLOCK,
    bytes_alike,
    bytes_between,
    copy_bytes,
    load_byte,
    trailing_zeros,
)

START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
SIGNATURE_BYTES = 8
GREY, RGB, PALETTE, RGBA = 0, 2, 3, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, RGBA: 4}
TEXT_CHUNKS, TEXT_THAT_MAY_TURN = (b"tEXt", b"zTXt", b"iTXt"), (b"Raw profile", b"XML:", b"exif")
MOST_PIXELS = 1 << 26  # below Pillow's guard against decompression bombs
MOST_EXPANSION = 1032  # of any deflated stream
NO_FILTER, LEFT, ABOVE, AVERAGE, PAETH = range(5)


def decode_png(content: bytes, colour_types: tuple[int, ...]) -> np.ndarray | None:
    """The (height, width, channels) bytes of a PNG, as they are stored: a palette is not applied.

    None leaves the file to Pillow: one of another kind or depth, an interlaced one, one that may
    be turned by its metadata, and a damaged one, whose fault Pillow then names.
    """
    import deflate  # which the build of a wheel lacks, when it compiles this module

    try:
        width, height, depth, colour_type, *methods = struct.unpack_from(
            ">II5B", content, len(START)
        )
        is_usual = content.startswith(START) and depth == 8 and not any(methods)
        if not (is_usual and colour_type in colour_types and 0 < width * height <= MOST_PIXELS):
            return None
        channels, deflated = CHANNELS[colour_type], _image_data(content)
        row_bytes = width * channels
        if not (size := height * (row_bytes + 1)) <= MOST_EXPANSION * len(deflated):
            return None
        filtered = np.frombuffer(deflate.zlib_decompress(deflated, size), np.uint8)
    except (struct.error, deflate.DeflateError):
        return None
    rows = empty((height + 1) * row_bytes + BLOCK, np.uint8)
    if len(filtered) != size or not _unfilter(filtered, row_bytes, channels, rows):
        return None
    return rows[row_bytes:-BLOCK].reshape(height, width, channels)


def _image_data(content: bytes) -> bytes:
    """The deflated rows. No bytes if a chunk is damaged, or may change what the rows mean."""
    parts: list[memoryview] = []
    position, view = SIGNATURE_BYTES, memoryview(content)
    while True:
        length, name = struct.unpack_from(">I4s", content, position)
        start, stop = position + 8, position + 8 + length
        is_intact = zlib.crc32(view[start - 4 : stop]) == struct.unpack_from(">I", content, stop)[0]
        may_turn = name in TEXT_CHUNKS and content.startswith(TEXT_THAT_MAY_TURN, start)
        if not is_intact or may_turn or name in (b"eXIf", b"acTL"):
            return b""
        if name == b"IEND":
            return b"".join(parts)
        parts += [view[start:stop]] * (name == b"IDAT")
        position = stop + 4


@helper
def _prediction(kind: int, left: int, above: int, corner: int) -> int:
    if kind == LEFT:
        return left
    if kind == AVERAGE:
        return (left + above) >> 1
    to_left, to_above, to_corner = (
        abs(above - corner),
        abs(left - corner),
        abs(left + above - 2 * corner),
    )
    if to_left <= to_above and to_left <= to_corner:
        return left
    return above if to_above <= to_corner else corner


@helper
def _zero_run(filtered: Bytes, position: int, most: int) -> int:
    """How many zeros follow, up to `most`. It may count too few at the very end of the file."""
    run = 0
    while run < most and position + run + BLOCK <= len(filtered):
        zeros = trailing_zeros(~bytes_between(filtered, position + run, 0, 0))
        run += zeros
        if zeros < BLOCK:
            break
    return min(run, most)


@helper
def _alike_run(rows: Bytes, position: int, other: int, most: int) -> int:
    """For how many bytes, up to `most`, two stretches are the same."""
    run = 0
    while run < most:
        alike = trailing_zeros(~bytes_alike(rows, position + run, other + run))
        run += alike
        if alike < BLOCK:
            break
    return min(run, most)


@helper
def _repeat_left(rows: Bytes, place: int, count: int, channels: int) -> None:
    """Repeat the pixel before `place`. Each copy doubles the stretch that the next one reads."""
    done = 0
    while done < count:
        length = min(done + channels, count - done)
        copy_bytes(rows, place - channels, rows, place + done, length)
        done += length


@helper
def _copy_run(kind: int, zeros: int, rows: Bytes, place: int, row_bytes: int, channels: int) -> int:
    """Fill in as many of `zeros` bytes without a difference as need no arithmetic, and count them.

    Paeth's filter predicts the byte above where the left one equals its own upper neighbour, and
    the left one where the row above does not change.
    """
    above = place - row_bytes
    if kind == PAETH:
        if _alike_run(rows, place - channels, above - channels, channels) == channels:
            copy_bytes(rows, above, rows, place, zeros)
            return zeros
        zeros = _alike_run(rows, above, above - channels, zeros)
    _repeat_left(rows, place, zeros, channels)
    return zeros


@helper
def _unfilter_row(
    filtered: Bytes, source: int, kind: int, rows: Bytes, start: int, row_bytes: int, channels: int
) -> None:
    """Undo a filter that looks to the left, where the first pixel has zeros."""
    done = 0
    while done < row_bytes:
        place, difference, run = start + done, load_byte(filtered, source + done), 0
        if difference == 0 and kind != AVERAGE and done >= channels:
            zeros = _zero_run(filtered, source + done, row_bytes - done)
            run = _copy_run(kind, zeros, rows, place, row_bytes, channels)
        if run == 0:
            left = load_byte(rows, place - channels) if done >= channels else 0
            corner = load_byte(rows, place - row_bytes - channels) if done >= channels else 0
            above, run = load_byte(rows, place - row_bytes), 1
            rows[place] = difference + _prediction(kind, left, above, corner)
        done += run


@kernel
def _unfilter(filtered: Bytes, row_bytes: int, channels: int, rows: Bytes) -> int:
    """Fill `rows` with a row of zeros and then the picture's. Gives 0 at an unknown filter."""
    rows[:row_bytes] = 0
    for row in range(len(filtered) // (row_bytes + 1)):
        source, start = row * (row_bytes + 1) + 1, (row + 1) * row_bytes
        kind = load_byte(filtered, source - 1)
        if kind > PAETH:
            return 0
        if kind == NO_FILTER:
            copy_bytes(filtered, source, rows, start, row_bytes)
        elif kind == ABOVE:
            differences, above, own = filtered[source:], rows[start - row_bytes :], rows[start:]
            for index in range(row_bytes):
                own[index] = above[index] + differences[index]
        else:
            _unfilter_row(filtered, source, kind, rows, start, row_bytes, channels)
    return 1
