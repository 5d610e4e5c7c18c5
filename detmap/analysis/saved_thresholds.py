"""Read saved thresholds back. The file holds what `Thresholds.to_dict` gives."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.thresholds_result import Thresholds
from detmap.display.overview import pluralize
from detmap.parsing import read_bytes
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning, finite_number, fraction
from detmap.utils.output import JSON_FORMAT_VERSION

REMEDY = "Write one with `detmap thresholds GT DT -o FILE`."


class SavedThresholds(NamedTuple):
    """The part of the file that is read. NaN stands for no threshold."""

    source: str
    iou_type: str | None
    iou: float
    overall: float
    per_class: dict[str, float]
    nms: float | None

    def iou_in(self, protocol: Protocol) -> float | None:
        """The overlap that these were tuned for, if the protocol has it."""
        return None if protocol.threshold_index(self.iou) is None else self.iou


def read_saved(saved: Any) -> SavedThresholds:
    """Take the file's path, its content as a dict, or the `Thresholds` themselves."""
    if isinstance(saved, Thresholds):
        saved = saved.to_dict()
    if isinstance(saved, Mapping):
        return _parse(saved, "the saved thresholds")
    if not isinstance(saved, str | os.PathLike):
        raise InputError(f"expected saved thresholds or their path, not {type(saved).__name__}")
    content = read_bytes(saved)
    try:
        document = json.loads(content, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{saved} is not JSON ({error}). {REMEDY}") from error
    return _parse(document, str(saved))


def _parse(document: Any, source: str) -> SavedThresholds:
    if not isinstance(document, Mapping) or not {"format_version", "overall"} <= document.keys():
        raise InputError(f"{source} is not a thresholds file. {REMEDY}")
    if document["format_version"] != JSON_FORMAT_VERSION:
        raise InputError(
            f"{source} has a format_version other than {JSON_FORMAT_VERSION}, the one that "
            "this detmap reads. Upgrade detmap."
        )
    entries = document.get("per_class", [])
    if not isinstance(entries, list):
        raise InputError(f"{source}: per_class must be a list. {REMEDY}")
    per_class = {}
    for index, entry in enumerate(entries):
        place = f"{source}, per_class entry {index + 1}"
        threshold = _threshold(entry, place)
        if not isinstance(name := entry.get("name"), str) or name in per_class:
            raise InputError(f"{place}: expected a name of its own, in quotes; got {name!r:.80}")
        per_class[name] = threshold
    iou = _optional(document.get("iou"), f"{source}: iou")
    overall = _threshold(document["overall"], f"{source}, overall")
    nms = None if document.get("nms") is None else fraction(document["nms"], f"{source}: nms")
    return SavedThresholds(source, document.get("iou_type"), iou, overall, per_class, nms)


def _threshold(entry: Any, place: str) -> float:
    if not isinstance(entry, Mapping) or "threshold" not in entry:
        raise InputError(f'{place}: expected an object with a "threshold". {REMEDY}')
    return _optional(entry["threshold"], f"{place}: the threshold")


def _optional(value: Any, name: str) -> float:
    return math.nan if value is None else finite_number(value, name)


def mismatch_warnings(
    saved: SavedThresholds, at_iou: MatchesAtIou, nms: float | None
) -> list[InputWarning]:
    warnings = []
    iou_type = at_iou.protocol.iou_type
    if saved.iou_type not in (None, iou_type) or abs(saved.iou - at_iou.iou) > 1e-7:
        message = (
            f"{saved.source}: tuned for {saved.iou_type!s:.20} at overlap {saved.iou:g}, but "
            f"scored for {iou_type} at {at_iou.iou:g}. Give --iou and --iou-type to match."
        )
        warnings.append(InputWarning("thresholds-other-rules", message))
    if saved.nms is not None and saved.nms != nms:
        message = (
            f"{saved.source}: tuned with suppression at overlap {saved.nms:g}. Unless the "
            f"detections have had it, give --nms {saved.nms:g}."
        )
        warnings.append(InputWarning("thresholds-other-rules", message))
    occurring = np.flatnonzero(at_iou.objects + np.diff(at_iou.starts))
    names = [at_iou.class_names[label] for label in occurring]
    if saved.per_class and (absent := [name for name in names if name not in saved.per_class]):
        message = (
            f"{saved.source}: no entry for {pluralize(len(absent), 'class')}, such as "
            f"{absent[0]!r}, so the overall threshold applies. Classes are matched by name."
        )
        warnings.append(InputWarning("thresholds-missing-classes", message))
    return warnings
