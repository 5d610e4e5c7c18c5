"""Confidence thresholds with their figures, as a printout and as JSON."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import rules_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.thresholds.goal import Goal
from detmap.analysis.units import UnitCount
from detmap.display import Presentable, Section, TextTable, long_table, score_text
from detmap.output import write_atomically
from detmap.parsing import read_bytes
from detmap.protocols import Protocol
from detmap.rates import Sweep
from detmap.run import option, public_method
from detmap.utils import (
    JSON_FORMAT_VERSION,
    InputError,
    InputWarning,
    finite_number,
    first_few,
    fraction,
    pluralize,
)

FEW_OBJECTS = 30  # a rate measured on fewer has a 95% interval of up to ±0.18 or more
MOST_NAMES = 12


class Rates(NamedTuple):
    precision: float
    recall: float
    f: float


class Point(NamedTuple):
    """What keeping the scores of at least `threshold` gives. Undefined figures are NaN."""

    threshold: float
    precision: float
    recall: float
    f: float
    tp: int
    fp: int
    fn: int
    held_out: Rates | None = None  # by cross-validation; None where nothing was tuned
    reached: bool = True  # False if no threshold meets the goal
    few_objects: bool = False
    fppi: float = math.nan  # false positives per image

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"held_out": self.held_out and self.held_out._asdict()}


@dataclass(frozen=True, eq=False, repr=False)
class Thresholds(Presentable):
    """Confidence thresholds and what they give. docs/thresholds.md has the definitions.

    Attributes
    ----------
    overall : Point
        One threshold for all classes, with their counts pooled. It is the one to deploy.
    fitted : Point or None
        For an assured goal, the threshold that just meets the limits on these images.
    nearest_goal, nearest : Goal and Point, or None
        If no threshold meets the limits, the nearest limits that one does meet, and that one.
    groups : UnitCount or None
        The independent units of the folds and the assurance. None for saved thresholds.
    per_class : dict of str to Point
        Each class with its own threshold. One that has none is counted at the overall one.
    combined : Point
        The rows of `per_class`, pooled.
    break_even : Point
        The overall threshold at which precision is nearest to recall.
    sweep : Sweep
        Pooled `thresholds`, `tp`, `fp`, `precision` and `recall` at every distinct score.
    chance : float or None
        How often `overall` would meet the goal's limits on new sets of the same size.
    nms : float or None
        The overlap of the non-maximum suppression that the thresholds go with.
    by_nms : dict of float to Point
        `overall` for each overlap, if several were tried.
    warnings : list of InputWarning
        A target that cannot be reached, or saved thresholds that do not fit the data.

    Notes
    -----
    `to_dict()`, `--json` and the saved file share one format. It has `format_version` (1),
    `protocol`, `iou_type`, `iou`, `goal`, `nearest_goal`, `groups`, `folds`, `chance`, `nms` and
    `warnings`, and these:

    - `overall`, `combined` and `break_even`, and `fitted` and `nearest` or None. Each has
      `threshold`, `precision`, `recall`, `f`, `fppi`, `tp`, `fp`, `fn`, `reached`, `few_objects`,
      and `held_out` with its own `precision`, `recall` and `f`, or None where not measured.
    - `per_class` and `by_nms`: lists of the same, each with its `name` or its `nms`.
    """

    protocol: Protocol
    iou: float
    goal: Goal
    overall: Point
    per_class: dict[str, Point]
    combined: Point
    break_even: Point
    sweep: Sweep
    folds: int = 0  # 0 if there was no cross-validation
    source: str | None = None  # where the thresholds were saved, if they were not chosen here
    warnings: list[InputWarning] = field(default_factory=list)
    chance: float | None = None
    nms: float | None = None
    by_nms: dict[float, Point] = field(default_factory=dict)
    groups: UnitCount | None = None
    fitted: Point | None = None
    nearest_goal: Goal | None = None
    nearest: Point | None = None

    @public_method
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `detmap eval --thresholds` and `thresholds(saved=...)` read."""
        document = self.to_dict()
        document.pop("options", None)  # people commit the file, and these may hold their paths
        write_atomically(path, json.dumps(document, indent=2) + "\n")

    def _document(self) -> dict[str, Any]:
        return {
            "goal": asdict(self.goal),
            "folds": self.folds,
            "nms": self.nms,
            "chance": self.chance,
            "groups": self.groups and self.groups._asdict(),
            "overall": self.overall.to_dict(),
            "fitted": self.fitted and self.fitted.to_dict(),
            "nearest_goal": self.nearest_goal and asdict(self.nearest_goal),
            "nearest": self.nearest and self.nearest.to_dict(),
            "combined": self.combined.to_dict(),
            "break_even": self.break_even.to_dict(),
            "per_class": [{"name": name, **row.to_dict()} for name, row in self.per_class.items()],
            "by_nms": [{"nms": nms, **row.to_dict()} for nms, row in self.by_nms.items()],
        }

    def describe_nearest(self) -> str:
        """Say what can be had instead of the goal. Empty if nothing can."""
        sentences = []
        if self.nearest is not None and self.nearest_goal is not None:
            is_alone = len(self.nearest_goal.limits) < len(self.goal.limits)
            sentences.append(
                f"What can be {'assured' if self.goal.is_assured else 'reached'} is "
                f"{self.nearest_goal.describe_limits()}{', with no other limit' * is_alone}, at "
                f"threshold {score_text(self.nearest.threshold)}."
            )
        if self.fitted is not None and self.fitted.reached and self.groups is not None:
            sentences.append(
                f"A threshold just fits these images, but with {self.groups.counted()} it may miss "
                "on new ones. An assurance of 0.5 takes it all the same."
            )
        return " ".join(sentences)

    @property
    def _is_tuned(self) -> bool:
        return self.source is None and self.goal.score is None

    @property
    def _has_one_class(self) -> bool:
        return sum(row.tp + row.fp + row.fn > 0 for row in self.per_class.values()) == 1

    def _sections(self, most_rows: int | None) -> list[Section]:
        purpose = f"thresholds from {self.source}" if self.source else str(self.goal)
        sections: list[Section] = [f"{rules_text(self)}: {purpose}", self._pooled_table()]
        if self.goal.has_target and not self.overall.reached:
            sections.insert(1, f"No threshold meets this goal. {self.describe_nearest()}".strip())
            return [*sections, *self._unit_sections()]
        if self.chance is not None:
            sections.append(self._describe_chance(self.chance))
        if self.by_nms:
            sections += self._nms_sections()
        if self.folds:
            sections.append(
                f"Expect the held-out figures on new images. They come from {self.folds} folds, "
                "each scored with thresholds tuned on the others."
            )
        elif self._is_tuned:
            sections.append("These figures are optimistic: no images were held out to test them.")
        sections += self._unit_sections()
        return [*sections, *self._class_table(most_rows), *self._class_notes()]

    def _unit_sections(self) -> list[Section]:
        return [self.groups.describe()] if self.groups and self._is_tuned else []

    def _pooled_table(self) -> TextTable:
        points: dict[str, Point] = {}
        if self.overall.reached or not self.goal.has_target:
            points["one threshold"] = self.overall
            if self.goal.score is None and self.goal.max_fppi is None and not self._has_one_class:
                points["one per class"] = self.combined
        alternatives = {"nearest goal": self.nearest, "just fits": self.fitted}
        points |= {name: each for name, each in alternatives.items() if each and each.reached}
        if self.source is None and not self.goal.break_even:
            points["break-even"] = self.break_even
        rows: list[tuple[Any, ...]] = []
        for name, point in points.items():
            rows.append((name, *_plain_cells(point)))
            if point.held_out:
                rows.append(("  held out", "", *point.held_out, "", "", "", ""))
        return TextTable(("all classes", *self._plain_header()), rows)

    def _plain_header(self) -> tuple[str, ...]:
        return ("threshold", "precision", "recall", self.goal.f_name, "TP", "FP", "FN", "FPPI")

    def _describe_chance(self, chance: float) -> str:
        often = "over 99%" if chance > 0.99 else f"about {chance:.0%}"
        words = f"On new sets of this size, the one threshold meets the target {often} of the time."
        if self.fitted is not None:
            return f"{words} Deploy it: the one that just fits has no margin for chance."
        return words

    def _nms_sections(self) -> list[Section]:
        held_out = [f"held {rate}" for rate in ("P", "R", self.goal.f_name) if self.folds]
        rows = [
            (f"{nms:g}", *_plain_cells(point)[:4], *(point.held_out or ()))
            for nms, point in self.by_nms.items()
        ]
        return [
            f"These go with NMS at {self.nms:g}, the best of the overlaps tried. The held-out "
            "figures above allow for that choice, and those below do not:",
            TextTable(("NMS", "threshold", "P", "R", self.goal.f_name, *held_out), rows),
        ]

    def _class_table(self, most_rows: int | None) -> list[Section]:
        points = [(name, row) for name, row in self.per_class.items() if row.tp + row.fn]
        if self._has_one_class:
            return []
        if not self._is_tuned:
            fallback = self.overall.threshold
            points = [
                (name, row if row.reached else row._replace(threshold=fallback))
                for name, row in points
            ]
            rows = [(name, *_plain_cells(point)) for name, point in points]
            return long_table(("class", *self._plain_header()), rows, most_rows)
        rates = ("P", "R", self.goal.f_name)
        held_out = [f"held {rate}" for rate in rates if self.folds]
        rows = [
            (name, point.tp + point.fn, *_plain_cells(point)[:4], *(point.held_out or ()))
            for name, point in points
            if point.reached
        ]
        return long_table(("class", "objects", "threshold", *rates, *held_out), rows, most_rows)

    def _class_notes(self) -> list[Section]:
        """Name the classes that would be rows of dashes, and say why."""
        labelled = {name: row for name, row in self.per_class.items() if row.tp + row.fn}
        fate = "keep nothing" if math.isnan(self.overall.threshold) else "use the overall one"
        notes = []
        if self._is_tuned and self.goal.max_fppi is None:
            if few := sum(row.reached and row.few_objects for row in labelled.values()):
                notes.append(
                    f"With under {FEW_OBJECTS} objects, a class's own threshold is mostly chance "
                    f"({pluralize(few, 'class')})."
                )
            if names := [name for name, row in labelled.items() if not row.reached]:
                notes.append(
                    f"No threshold meets the goal for these, so they {fate}: {_list(names)}"
                )
        if names := [
            name for name, row in self.per_class.items() if row.fp and name not in labelled
        ]:
            notes.append(f"These have false positives, and no objects: {_list(names)}")
        return [notes] if notes else []


def _list(names: list[str]) -> str:
    return f"{first_few(names, MOST_NAMES)}."


def _plain_cells(point: Point) -> tuple[Any, ...]:
    rates = (point.precision, point.recall, point.f)
    return (score_text(point.threshold), *rates, point.tp, point.fp, point.fn, point.fppi)


# ---- Reading saved thresholds --------------------------------------------------------------------
#
# Read saved thresholds back. The file holds what `Thresholds.to_dict` gives.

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
        """Give the overlap that these were tuned for, if the protocol has it."""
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
            f"scored for {iou_type} at {at_iou.iou:g}. Give {option('iou')} and "
            f"{option('iou_type')} to match."
        )
        warnings.append(InputWarning("thresholds-other-rules", message))
    if saved.nms is not None and saved.nms != nms:
        message = (
            f"{saved.source}: tuned with suppression at overlap {saved.nms:g}. Unless the "
            f"detections have had it, give {option('nms', saved.nms)}."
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
