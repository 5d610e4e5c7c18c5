"""Read a source that may hold labels or detections, as `agree`, `check` and `convert` take one."""

import contextlib
from typing import Any

import numpy as np

from detmap.data import Annotations
from detmap.formats import NO_SCORES
from detmap.options import Options
from detmap.pipeline import (
    OneSetError,
    read_side,
    require_scores,
)
from detmap.utils import InputError

DETECTION_LAYOUT = ("dt_format", "dt_fields", "dt_boxes", "dt_units", "score_position")
DETECTIONS_ONLY = (*DETECTION_LAYOUT, "dt_names", "min_score", "nms")


def read_either(source: Any, options: Options, are_detections_likely: bool = False) -> Annotations:
    """Read a source as detections if it has scores, and otherwise as labels.

    Labels are tried first, since their readers refuse a score, while a flag can pass for one. If
    the source is neither, the error is that of the likelier side.
    """
    try:
        labels = read_side(source, "gt", options)
    except OneSetError:
        raise
    except InputError as as_labels:
        is_likely = are_detections_likely or "arguments swapped" in str(as_labels)
        try:
            found = _read_scored(source, options)
        except InputError:
            if is_likely:
                raise
            raise as_labels from None
        are_ones = len(found.table) and np.all(found.table.scores == 1)
        if are_ones and not is_likely and NO_SCORES not in dict(found.notes):
            raise  # faulty labels, with a flag where a score would be
        return found
    return _read_scored(source, options) if labels.has_unread_scores else labels


def read_as_described(source: Any, options: Options) -> Annotations:
    """Read a lone source, as detections first if the options describe their layout."""
    if any(getattr(options, name) is not None for name in DETECTION_LAYOUT):
        with contextlib.suppress(InputError):
            return _read_scored(source, options)
    is_likely = any(getattr(options, name) is not None for name in DETECTIONS_ONLY)
    return read_either(source, options, is_likely)


def _read_scored(source: Any, options: Options) -> Annotations:
    require_scores(found := read_side(source, "dt", options))
    return found
