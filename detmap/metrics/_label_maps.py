"""Count the pixels of each pair of labels in two label maps, from arrays or from PNG files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detmap.metrics._pictures import decoded
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_array

LABEL_BITS = 31
COLOUR_BITS = 0xFFFFFF


class PairCounts(NamedTuple):
    gt: np.ndarray
    predicted: np.ndarray
    pixels: np.ndarray


def count_pairs(gt: np.ndarray, predicted: np.ndarray, place: str) -> PairCounts:
    """Label maps are mostly long runs, so each run is counted rather than each pixel."""
    if gt.shape != predicted.shape:
        raise InputError(
            f"{place}: the prediction has shape {predicted.shape} and the labels have {gt.shape}. "
            "Give a label for each pixel, at the size of the labels."
        )
    gt, predicted = gt.reshape(-1), predicted.reshape(-1)
    starts_run = np.ones(len(gt), bool)
    np.not_equal(gt[1:], gt[:-1], out=starts_run[1:])
    starts_run[1:] |= predicted[1:] != predicted[:-1]
    starts = np.flatnonzero(starts_run)
    labels = np.array([gt[starts], predicted[starts]], np.int64)
    low, high = int(labels.min(initial=0)), int(labels.max(initial=0))
    if (span := high - low + 1) > 1 << LABEL_BITS:
        raise InputError(f"{place}: labels run from {low:,} to {high:,}, past the limit of 31 bits")
    codes, lengths = (labels[0] - low) * span + labels[1] - low, np.diff(starts, append=len(gt))
    if span**2 <= 16 * len(codes):
        pixels = np.bincount(codes, lengths)
        pairs = np.flatnonzero(pixels)
        pixels = pixels[pairs]
    else:
        pairs, index = np.unique(codes, return_inverse=True)
        pixels = np.bincount(index, lengths)
    return PairCounts(pairs // span + low, pairs % span + low, pixels.astype(np.int64))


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


def read_segment_ids(path: Path) -> np.ndarray:
    """COCO's panoptic ids: R + 256 G + 65536 B."""
    image = decoded(path)
    if image.mode in ("L", "I", "I;16"):
        return np.asarray(image)
    content = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", "RGBX")
    return (np.frombuffer(content, "<u4") & COLOUR_BITS).reshape(image.height, image.width)
