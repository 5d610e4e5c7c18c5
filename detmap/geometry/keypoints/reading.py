"""Gather a table's poses in whichever form its reader gave them, and the caller's sigmas."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data import Origin, Table
from detmap.data.columns import Column, Ragged
from detmap.geometry.keypoints.kernels import NOT_NUMBERS, VISIBLE, Poses, read_lists
from detmap.geometry.records import BYTES_PER_TASK, padded_rows
from detmap.native import Floats, Ints, chunk_ranges, parallel_map
from detmap.parsing import read_bytes
from detmap.utils import InputError, as_array

MAX_KEYPOINTS = 1000
ROWS_PER_PROBE = 64
# The nose, then the eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, in pairs.
COCO_SIGMAS = np.r_[0.26, np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)] / 10.0


def read_sigmas(given: Any) -> Floats:
    """Sigmas from a sequence, from text such as "0.03,0.05", or from a file of such text."""
    if given is None:
        return COCO_SIGMAS
    numbers, where = given, "sigmas"
    if isinstance(given, str | os.PathLike):
        text = os.fspath(given)
        if os.path.exists(text) or re.search(r"[^-+\d\s.,eE\[\]]", text):
            where, text = f"the sigmas in {text}", read_bytes(text).decode("utf-8-sig", "replace")
        numbers = re.findall(r"[^\s,\[\]]+", text)
    try:
        sigmas = np.array(numbers, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where} must be numbers, one per keypoint ({error!s:.80})") from None
    if sigmas.ndim != 1 or not len(sigmas) or not ((sigmas > 0) & np.isfinite(sigmas)).all():
        raise InputError(f"{where} must be one positive number per keypoint, got {numbers!r:.80}")
    return sigmas


def pose_width(sigmas: Any) -> int:
    """How many numbers a COCO record's pose should have."""
    return 3 * min(len(read_sigmas(sigmas)), MAX_KEYPOINTS)


def read_poses(table: Table, origin: Origin, *, are_objects: bool) -> Poses:
    """A table's keypoints. An object that has none is a pose with none labelled."""
    given = table.shapes.get("keypoints", table.shapes.get("points"))
    if not len(table):
        return np.empty((0, 0, 3))
    if isinstance(given, np.ndarray) and given.size:
        return np.ascontiguousarray(given, float)
    if not isinstance(given, Ragged):
        raise _no_keypoints(origin.source)
    is_text = given.values.dtype == np.uint8
    lengths = _listed_lengths(given) if is_text else given.lengths * 3
    first = int((lengths > 0).argmax())
    width = int(lengths[first])
    if width > 3 * MAX_KEYPOINTS:
        raise InputError(f"{origin.locate(first)}: the limit is {MAX_KEYPOINTS:,} keypoints a pose")
    if not is_text:
        _require_lengths(lengths, origin, are_objects)
        return np.ascontiguousarray(given.values).reshape(len(table), -1, 3)

    numbers = np.zeros((len(table), width))

    def read_rows(chunk: tuple[int, int]) -> None:
        rows = slice(*chunk)
        read_lists(*padded_rows(given, *chunk), are_objects, numbers[rows], lengths[rows])

    parallel_map(read_rows, chunk_ranges(given.starts, BYTES_PER_TASK), "reading keypoints")
    _require_lengths(lengths, origin, are_objects)
    return numbers.reshape(len(table), -1, 3)


def _listed_lengths(text: Ragged) -> Ints:
    """The length of each list, as far as the first that is not empty."""
    lengths = np.zeros(len(text), np.int64)
    for first, stop in chunk_ranges(len(text), ROWS_PER_PROBE):
        no_room = np.empty((stop - first, 0))
        read_lists(*padded_rows(text, first, stop), False, no_room, lengths[first:stop])
        if (lengths[first:stop] > 0).any():
            break
    return lengths


def _require_lengths(lengths: Ints, origin: Origin, are_objects: bool) -> None:
    if not lengths.any():
        raise _no_keypoints(origin.source)
    width = lengths[(lengths != 0).argmax()]
    wrong = (lengths % 3 != 0) | (lengths != width)
    if are_objects:
        wrong &= lengths != 0
    if wrong.any():
        row = int(wrong.argmax())
        length = lengths[row]
        if length == NOT_NUMBERS:
            cause = "this is not a list of numbers"
        elif length % 3:
            cause = f"there are {length} numbers"
        else:
            cause = f"there are {length // 3} points, where other records have {width // 3}"
        raise InputError(
            f'{origin.locate(row)}: "keypoints" must have an x, a y and a visibility for each '
            f"point of one skeleton, but {cause}."
        )


def _no_keypoints(source: str) -> InputError:
    return InputError(f'{source}: no record has "keypoints". To score boxes, use --iou-type bbox.')


def from_arrays(record: Mapping[str, Any], place: str) -> Mapping[str, Column]:
    """One image's `keypoints`. The column is ragged, since an empty image shows no skeleton."""
    count = len(record["labels"])
    if count and "keypoints" not in record:
        raise InputError(f'{place}: there is no "keypoints"; the keys are {list(record)}')
    given = as_array(record.get("keypoints", []), f"{place}, keypoints")
    if not count and not given.size:
        given = np.empty((0, 1, 3))
    if given.ndim == 2 and given.size and given.shape[1] % 3 == 0:
        given = given.reshape(len(given), -1, 3)
    if given.ndim != 3 or len(given) != count or not given.shape[1] or given.shape[2] not in (2, 3):
        raise InputError(
            f"{place}: expected keypoints of shape ({count}, points, 3), got {given.shape}"
        )
    poses = np.full((*given.shape[:2], 3), VISIBLE, float)
    poses[..., : given.shape[2]] = given
    return {
        "points": Ragged(
            poses.reshape(-1, 3), np.arange(count + 1, dtype=np.int64) * given.shape[1]
        )
    }
