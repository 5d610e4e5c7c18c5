"""Count the pixels of each pair of labels in two label maps, from arrays or from PNG files.

Label maps are mostly long runs, so a kernel finds where each run stops, a block of bytes at a time,
and adds the run's length to a hash table.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import number_distinct
from detmap.metrics._pictures import decoded
from detmap.metrics._png import GREY, PALETTE, RGB, RGBA, decode_png
from detmap.native import Bytes, Indices, IntGrid, helper, kernel
from detmap.native.intrinsics import (
    BLOCK,
    WORD_BITS,
    as_word,
    bytes_alike,
    load_byte,
    load_word,
    shift_down,
    trailing_zeros,
    wrapping_add,
)
from detmap.parsing import read_bytes
from detmap.utils import InputError, as_array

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
    """The pixels of each true and predicted label."""
    rows = pair_table(gt, predicted, place).tolist()
    return {(true, other): pixels for true, other, pixels in rows}


def sum_pairs(tables: list[IntGrid]) -> IntGrid:
    """Several of `pair_table`'s tables as one."""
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
    """A palette's indices are the labels, whatever their colours."""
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
    """COCO's panoptic ids: R + 256 G + 65536 B."""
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
    """The first pixel after `pixel` whose bytes are not the same."""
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
    """Dividing by a constant, or shifting, is several times as quick as dividing by a variable."""
    return byte_count // RGB_BYTES if size == RGB_BYTES else byte_count >> trailing_zeros(size)


@helper
def _find_slot(slots: Indices, pairs: IntGrid, gt: int, predicted: int) -> int:
    """The pair's slot, or the empty one that it would take."""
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
