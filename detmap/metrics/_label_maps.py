"""Count the pixels of each pair of labels in two label maps, from arrays or from PNG files.

Label maps are mostly long runs, so a kernel finds where each run stops, a block of bytes at a time,
and adds the run's length to a hash table.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detmap.metrics._pictures import decoded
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
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_array

COLOUR_BITS = 0xFFFFFF
USUAL_PAIRS = 1 << 10  # maps with more are read again, with more room
SLOTS_PER_PAIR = 4
GT, PREDICTED, PIXELS, COLUMNS = range(4)  # of the table of pairs
EMPTY = NO_ROOM = -1
WORD_BYTES = WORD_BITS // 8
MIXER = as_word(0x9E3779B97F4A7C15)  # Fibonacci hashing

PairCounts = dict[tuple[int, int], int]  # pixels by true and predicted label


class LabelMap(NamedTuple):
    labels: np.ndarray
    kept_bits: int = -1  # the others are no part of a label


class LabelBytes(NamedTuple):
    data: Bytes  # little-endian
    shift: int  # a label has `1 << shift` bytes
    kept_bits: int


def require_same_shape(gt: np.ndarray, predicted: np.ndarray, place: str) -> None:
    if gt.shape != predicted.shape:
        raise InputError(
            f"{place}: the prediction has shape {predicted.shape} and the labels have {gt.shape}. "
            "Give a label for each pixel, at the size of the labels."
        )


def count_pairs(gt: LabelMap, predicted: LabelMap, place: str) -> PairCounts:
    require_same_shape(gt.labels, predicted.labels, place)
    sides, room = (_as_bytes(gt), _as_bytes(predicted)), USUAL_PAIRS
    while True:
        pairs = np.empty((room, COLUMNS), np.int64)
        count = _count_runs(*sides, np.empty(SLOTS_PER_PAIR * room, np.int32), pairs)
        if count != NO_ROOM:
            break
        room *= 16
    gt_labels, predicted_labels, pixels = pairs[:count].T
    keys = zip(_as_labels(gt_labels, gt), _as_labels(predicted_labels, predicted), strict=True)
    return dict(zip(keys, pixels.tolist(), strict=True))


def _as_bytes(side: LabelMap) -> LabelBytes:
    dtype = side.labels.dtype
    labels = np.ascontiguousarray(
        side.labels, "u1" if dtype.kind == "b" else dtype.newbyteorder("<")
    )
    own_bits = as_word((1 << 8 * dtype.itemsize) - 1)
    data = labels.reshape(-1).view(np.uint8)
    return LabelBytes(data, dtype.itemsize.bit_length() - 1, own_bits & side.kept_bits)


def _as_labels(bits: np.ndarray, side: LabelMap) -> list[int]:
    """The kernel reads no sign."""
    return (bits.astype(side.labels.dtype) if side.labels.dtype.kind == "i" else bits).tolist()


def as_label_map(value: Any, what: str) -> np.ndarray:
    array = as_array(value, what)
    if array.dtype.kind == "f":
        raise InputError(
            f"{what}: expected whole numbers, got {array.dtype}. Take the argmax of scores."
        )
    return array


def read_class_ids(path: Path) -> np.ndarray:
    """A palette's indices are the labels, whatever their colours."""
    values = np.asarray(decoded(path))
    if values.ndim == 3 and (values[..., :3] == values[..., :1]).all():  # grey, saved as RGB
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind == "f":
        raise InputError(
            f"{path}: expected class ids, not colours. Save it as a grey or palette PNG."
        )
    return values


def read_segment_ids(path: Path) -> LabelMap:
    """COCO's panoptic ids: R + 256 G + 65536 B."""
    image = decoded(path)
    if image.mode in ("L", "I", "I;16"):
        return LabelMap(np.asarray(image))
    content = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", "RGBX")
    return LabelMap(np.frombuffer(content, "<u4").reshape(image.height, image.width), COLOUR_BITS)


@helper
def _label(labels: LabelBytes, pixel: int) -> int:
    position = pixel << labels.shift
    if position + WORD_BYTES <= len(labels.data):
        return load_word(labels.data, position) & labels.kept_bits
    word = 0
    for offset in range(1 << labels.shift):
        word |= load_byte(labels.data, position + offset) << 8 * offset
    return word & labels.kept_bits


@helper
def _run_stop(labels: LabelBytes, pixel: int) -> int:
    """The first pixel after `pixel` whose bytes are not the same."""
    data, size, position = labels.data, 1 << labels.shift, pixel + 1 << labels.shift
    while position + BLOCK <= len(data):
        differing = ~bytes_alike(data, position, position - size)
        if differing:
            return position + trailing_zeros(differing) >> labels.shift
        position += BLOCK
    while position < len(data) and load_byte(data, position) == load_byte(data, position - size):
        position += 1
    return position >> labels.shift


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
    while pixel < len(gt.data) >> gt.shift:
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
