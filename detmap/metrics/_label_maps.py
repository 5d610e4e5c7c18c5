"""Count the pixels of each pair of labels in two label maps, from arrays or from PNG files.

Label maps are mostly long runs, so a kernel finds where each run stops, a block of bytes at a time,
and adds the run's length to a hash table.
"""

import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import number_distinct
from detmap.formats.pictures import decoded
from detmap.native import Bytes, Indices, IntGrid, empty, helper, kernel
from detmap.native.intrinsics import (
    BLOCK,
    WORD_BITS,
    as_word,
    bytes_alike,
    bytes_between,
    copy_bytes,
    load_byte,
    load_word,
    shift_down,
    trailing_zeros,
    wrapping_add,
)
from detmap.parsing import read_bytes
from detmap.utils import InputError, as_array

# ---- Decoding PNG --------------------------------------------------------------------------------
#
# Decode the PNG files in which label maps usually come, several times as fast as Pillow.
#
# A PNG holds each byte as its difference from a prediction, which a row's filter makes from the
# bytes to its left and above it. In a label map nearly all differences are zero. A run of zeros
# repeats the row above or the pixel to the left, so it is copied rather than computed.

START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
SIGNATURE_BYTES = 8
GREY, RGB, PALETTE, RGBA = 0, 2, 3, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, RGBA: 4}
TEXT_CHUNKS, TEXT_THAT_MAY_TURN = (b"tEXt", b"zTXt", b"iTXt"), (b"Raw profile", b"XML:", b"exif")
MOST_PIXELS = 1 << 26  # below Pillow's guard against decompression bombs
MOST_EXPANSION = 1032  # of any deflated stream
NO_FILTER, LEFT, ABOVE, AVERAGE, PAETH = range(5)


def decode_png(content: bytes, colour_types: tuple[int, ...]) -> np.ndarray | None:
    """Decode a PNG to (height, width, channels) bytes as they are stored: no palette is applied.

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
    """Give the deflated rows. No bytes if a chunk is damaged, or may change what the rows mean."""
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
    """Count how many zeros follow, up to `most`.

    It may count too few at the very end of the file.
    """
    run = 0
    while run < most and position + run + BLOCK <= len(filtered):
        zeros = trailing_zeros(~bytes_between(filtered, position + run, 0, 0))
        run += zeros
        if zeros < BLOCK:
            break
    return min(run, most)


@helper
def _alike_run(rows: Bytes, position: int, other: int, most: int) -> int:
    """Count the bytes, up to `most`, for which two stretches are the same."""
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


# ---- Counting ------------------------------------------------------------------------------------

COLOUR_BITS, RGB_BYTES = 0xFFFFFF, 3
USUAL_PAIRS = 1 << 10  # maps with more are read again, with more room
SLOTS_PER_PAIR = 4
GT, PREDICTED, PIXELS, COLUMNS = range(4)  # of the table of pairs
EMPTY = NO_ROOM = -1
WORD_BYTES = WORD_BITS // 8
MIXER = as_word(0x9E3779B97F4A7C15)  # Fibonacci hashing


class LabelMap(NamedTuple):
    labels: np.ndarray
    is_colour: bool = False  # the last axis has red, green, blue, and perhaps a byte to ignore

    @property
    def shape(self) -> tuple[int, ...]:
        return self.labels.shape[:-1] if self.is_colour else self.labels.shape


class LabelBytes(NamedTuple):
    data: Bytes  # little-endian
    size: int  # of a label
    kept_bits: int


def require_same_shape(
    gt: np.ndarray | LabelMap, predicted: np.ndarray | LabelMap, place: str
) -> None:
    if gt.shape != predicted.shape:
        raise InputError(
            f"{place}: the prediction has shape {predicted.shape} and the labels have {gt.shape}. "
            "Give a label for each pixel, at the size of the labels."
        )


def pair_table(gt: LabelMap, predicted: LabelMap, place: str) -> IntGrid:
    """A row for each pair of labels that occurs: the true label, the predicted, and its pixels."""
    require_same_shape(gt, predicted, place)
    sides, room = (_as_bytes(gt), _as_bytes(predicted)), USUAL_PAIRS
    while True:
        pairs = np.empty((room, COLUMNS), np.int64)
        count = _count_runs(*sides, np.empty(SLOTS_PER_PAIR * room, np.int32), pairs)
        if count != NO_ROOM:
            break
        room *= 16
    pairs = pairs[:count].copy()
    for column, side in ((GT, gt), (PREDICTED, predicted)):
        if side.labels.dtype.kind == "i":  # the kernel reads no sign
            pairs[:, column] = pairs[:, column].astype(side.labels.dtype)
    return pairs


def count_pairs(gt: LabelMap, predicted: LabelMap, place: str) -> dict[tuple[int, int], int]:
    """Count the pixels of each true and predicted label."""
    rows = pair_table(gt, predicted, place).tolist()
    return {(true, other): pixels for true, other, pixels in rows}


def sum_pairs(tables: list[IntGrid]) -> IntGrid:
    """Add several of `pair_table`'s tables into one."""
    pairs = np.concatenate([np.empty((0, COLUMNS), np.int64), *tables])
    gt, predicted = (
        number_distinct(np.ascontiguousarray(pairs[:, side])) for side in (GT, PREDICTED)
    )
    pair, first_rows = number_distinct(gt[0].astype(np.int64) * len(predicted[1]) + predicted[0])
    sums = pairs[first_rows] * [1, 1, 0]
    np.add.at(sums[:, PIXELS], pair, pairs[:, PIXELS])
    return sums


def _as_bytes(side: LabelMap) -> LabelBytes:
    dtype = side.labels.dtype
    labels = np.ascontiguousarray(
        side.labels, "u1" if dtype.kind == "b" else dtype.newbyteorder("<")
    )
    data = labels.reshape(-1).view(np.uint8)
    if side.is_colour:
        return LabelBytes(data, labels.shape[-1], COLOUR_BITS)
    return LabelBytes(data, dtype.itemsize, as_word((1 << 8 * dtype.itemsize) - 1))


def as_label_map(value: Any, what: str) -> np.ndarray:
    array = as_array(value, what)
    if array.dtype.kind == "f":
        raise InputError(
            f"{what}: expected whole numbers, got {array.dtype}. Take the argmax of scores."
        )
    return array


def read_class_ids(path: str) -> np.ndarray:
    """Read a map of class ids. A palette's indices are the labels, whatever their colours."""
    if (indices := decode_png(read_bytes(path), (GREY, PALETTE))) is not None:
        return indices[..., 0]
    values = np.asarray(decoded(path))
    if values.ndim == 3 and (values[..., :3] == values[..., :1]).all():  # grey, saved as RGB
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind == "f":
        raise InputError(
            f"{path}: expected class ids, not colours. Save it as a grey or palette PNG."
        )
    return values


def read_segment_ids(path: str | Path) -> LabelMap:
    """Read COCO's panoptic ids: R + 256 G + 65536 B."""
    if (colours := decode_png(read_bytes(path), (RGB, RGBA))) is not None:
        return LabelMap(colours, is_colour=True)
    image = decoded(path)
    if image.mode in ("L", "I", "I;16"):
        return LabelMap(np.asarray(image))
    return LabelMap(np.asarray(image.convert("RGB")), is_colour=True)


@helper
def _label(labels: LabelBytes, pixel: int) -> int:
    position = pixel * labels.size
    if position + WORD_BYTES <= len(labels.data):
        return load_word(labels.data, position) & labels.kept_bits
    word = 0
    for offset in range(labels.size):
        word |= load_byte(labels.data, position + offset) << 8 * offset
    return word & labels.kept_bits


@helper
def _run_stop(labels: LabelBytes, pixel: int) -> int:
    """Give the first pixel after `pixel` whose bytes are not the same."""
    data, size, position = labels.data, labels.size, (pixel + 1) * labels.size
    while position + BLOCK <= len(data):
        differing = ~bytes_alike(data, position, position - size)
        if differing:
            return _whole_labels(position + trailing_zeros(differing), size)
        position += BLOCK
    while position < len(data) and load_byte(data, position) == load_byte(data, position - size):
        position += 1
    return _whole_labels(position, size)


@helper
def _whole_labels(byte_count: int, size: int) -> int:
    """Count the labels in so many bytes.

    Dividing by a constant, or shifting, is several times as quick as dividing by a variable.
    """
    return byte_count // RGB_BYTES if size == RGB_BYTES else byte_count >> trailing_zeros(size)


@helper
def _find_slot(slots: Indices, pairs: IntGrid, gt: int, predicted: int) -> int:
    """Give the pair's slot, or the empty one that it would take."""
    slot = shift_down(wrapping_add(gt * MIXER, predicted) * MIXER, WORD_BITS // 2) & len(slots) - 1
    while slots[slot] != EMPTY:
        if (pairs[slots[slot], GT] == gt) & (pairs[slots[slot], PREDICTED] == predicted):
            break
        slot = slot + 1 & len(slots) - 1
    return slot


@kernel
def _count_runs(gt: LabelBytes, predicted: LabelBytes, slots: Indices, pairs: IntGrid) -> int:
    """Fill `pairs`, and give how many there are, or `NO_ROOM`.

    `slots` is scratch. Its length is a power of two, and greater than that of `pairs`.
    """
    slots[:] = EMPTY
    count = pixel = gt_stop = predicted_stop = 0
    pixel_count = _whole_labels(len(gt.data), gt.size)
    while pixel < pixel_count:
        if pixel == gt_stop:
            gt_stop = _run_stop(gt, pixel)
        if pixel == predicted_stop:
            predicted_stop = _run_stop(predicted, pixel)
        gt_label, predicted_label = _label(gt, pixel), _label(predicted, pixel)
        slot = _find_slot(slots, pairs, gt_label, predicted_label)
        if slots[slot] == EMPTY:
            if count == len(pairs):
                return NO_ROOM
            pairs[count, GT], pairs[count, PREDICTED] = gt_label, predicted_label
            pairs[count, PIXELS], slots[slot] = 0, count
            count += 1
        stop = min(gt_stop, predicted_stop)
        pairs[slots[slot], PIXELS] += stop - pixel
        pixel = stop
    return count
