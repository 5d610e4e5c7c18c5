"""Where mAP is lost."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import ap_name, box_text, rules_text
from detmap.analysis.at_iou import Counts, MatchesAtIou
from detmap.analysis.errors.calibration import Calibration, calibration
from detmap.analysis.errors.confusion import Confusion, confusion
from detmap.analysis.errors.tide import (
    ERROR_KINDS,
    MEANINGS,
    NO_OBJECT,
    Diagnosis,
    class_ap,
    diagnose,
    error_counts,
)
from detmap.analysis.fppi import MissRate, miss_rate
from detmap.challenges import require_support
from detmap.data import Dataset
from detmap.display import Presentable, Section, TextTable, cell, class_table, score_text
from detmap.native import Flags, Floats
from detmap.protocols import Protocol
from detmap.utils import InputError, whole_number

TOP = 10
MAX_TOP = 10**9


class Loss(NamedTuple):
    """How many errors of a type there are, and the AP that fixing only those would add."""

    count: int  # type: ignore[assignment]
    cost: float


class ImageErrors(NamedTuple):
    image: str
    tp: int
    fp: int
    fn: int


class Example(NamedTuple):
    """A false positive or a missed object."""

    image: str
    predicted: str | None  # None for a missed object
    actual: str | None  # the class of the object concerned; None for the background
    score: float
    box: list[float]  # x1, y1, x2, y2
    detection_row: int | None  # rows of `MatchesAtIou.all_classes.dataset`
    object_row: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Errors(Presentable):
    """Where mAP is lost. docs/errors.md has the definitions.

    Attributes
    ----------
    map : float
        The mAP at `iou`, to which the costs would add.
    errors : dict of str to Loss
        The `count` and `cost` of "cls", "loc", "both", "dupe", "bkg" and "miss".
    per_class : dict of str to dict
        The same for each class name.
    class_ap : dict of str to float
        Each class's AP at `iou`.
    score : float
        The confidence for `confusion`, `per_image`, `worst_images` and `missing_labels`.
    per_image : Counts
        The arrays `tp`, `fp` and `fn`, with an entry per image.
    worst_images : list of ImageErrors
        The images with the most false positives and missed objects.
    missing_labels : list of Example
        The most confident detections where no object is labelled.
    confusion, calibration, miss_rate
        As the methods of `Result` with those names give them.

    Notes
    -----
    `to_dict()` and `--json` have `format_version` (1), `protocol`, `iou_type`, `iou`, `score`,
    `map`, `errors` and `warnings`, and these:

    - `per_class`: a list, with `name`, `AP` and `errors`.
    - `worst_images`: a list, with `image`, `tp`, `fp` and `fn`.
    - `missing_labels`: a list, with `image`, `class`, `score` and `box` as x1, y1, x2, y2.
    - `confusion`: `classes`, the `cells` that are not 0, and the `pairs` of two classes. Each
      has `actual`, `predicted` and `count`, with None for the background.
    - `calibration`: `expected_error`, and `bins` with `low`, `high`, `detections`, `confidence`
      and `precision`.
    - `miss_rate`: `log_average`, `per_class`, and `references` with `fppi`, `miss_rate` and
      `threshold`.
    - `slices`, with `--by` or `--tags`: a list, with `attribute`, `value`, `images`, `objects`,
      `map`, `map_at_iou`, `summary`, `precision`, `recall` and `f`.
    """

    protocol: Protocol
    iou: float
    map: float
    errors: dict[str, Loss]
    per_class: dict[str, dict[str, Loss]]
    class_ap: dict[str, float]
    score: float
    per_image: Counts
    confusion: Confusion
    calibration: Calibration
    miss_rate: MissRate
    _diagnosis: Diagnosis
    _dataset: Dataset  # with all classes
    _is_chosen: Flags  # per class of `_dataset`
    _top: int

    @property
    def worst_images(self) -> list[ImageErrors]:
        names, (tp, fp, fn) = self._dataset.images.display_names(), self.per_image
        worst = np.argsort(-(fp + fn), kind="stable")[: min(self._top, np.count_nonzero(fp + fn))]
        return [ImageErrors(names[i], int(tp[i]), int(fp[i]), int(fn[i])) for i in worst]

    @property
    def missing_labels(self) -> list[Example]:
        return [each for each in self.examples("bkg", top=self._top) if each.score >= self.score]

    def examples(self, kind: str, *, top: int = TOP) -> list[Example]:
        """Give the most confident errors of one type, or for "miss" the largest objects."""
        if kind not in ERROR_KINDS:
            raise InputError(f"unknown error type {kind!r}; choose from {', '.join(ERROR_KINDS)}")
        dataset, diagnosis, is_miss = self._dataset, self._diagnosis, kind == "miss"
        table = dataset.objects if is_miss else dataset.detections
        kinds = diagnosis.object_kinds if is_miss else diagnosis.detection_kinds
        rows = np.flatnonzero((kinds == ERROR_KINDS[kind]) & self._is_chosen[table.label])
        weight = (table.areas() if is_miss else dataset.scores)[rows]
        rows = rows[np.argsort(-weight, kind="stable")[: whole_number(top, "top", 0, MAX_TOP)]]
        images, classes = dataset.images.display_names(), dataset.classes.display_names()

        def example(row: int, box: list[float]) -> Example:
            image, name = images[table.image[row]], classes[table.label[row]]
            if is_miss:
                return Example(image, None, name, math.nan, box, None, row)
            score, target = float(dataset.scores[row]), int(diagnosis.related_object[row])
            if target == NO_OBJECT:
                return Example(image, name, None, score, box, row, None)
            actual = classes[dataset.objects.label[target]]
            return Example(image, name, actual, score, box, row, target)

        return list(map(example, rows.tolist(), table.take(rows).boxes_as("xyxy").tolist()))

    def _document(self) -> dict[str, Any]:
        def losses(by_kind: dict[str, Loss]) -> dict[str, Any]:
            return {kind: loss._asdict() for kind, loss in by_kind.items()}

        return {
            "map": self.map,
            "errors": losses(self.errors),
            "per_class": [
                {"name": name, "AP": self.class_ap[name], "errors": losses(by_kind)}
                for name, by_kind in self.per_class.items()
            ],
            "score": self.score,
            "worst_images": [each._asdict() for each in self.worst_images],
            "missing_labels": [
                {"image": each.image, "class": each.predicted, "score": each.score, "box": each.box}
                for each in self.missing_labels
            ],
            "confusion": self.confusion._document(),
            "calibration": self.calibration._document(),
            "miss_rate": self.miss_rate._document(),
        }

    def _sections(self, most_rows: int | None) -> list[Section]:
        rows = [(kind, *loss, MEANINGS[kind]) for kind, loss in self.errors.items()]
        return [
            f"{rules_text(self)}: {ap_name(self.iou)} {cell(self.map)}",
            TextTable(("error", "count", "cost", "meaning"), rows),
            f"A cost is the {ap_name(self.iou)} that fixing only that type would add, so costs do "
            "not sum.",
            *self._class_table(most_rows),
            *self.confusion._sections(most_rows),
            *self._lists(),
            *self.calibration._sections(most_rows),
            *self.miss_rate._sections(most_rows),
        ]

    def _class_table(self, most_rows: int | None) -> list[Section]:
        rows: list[tuple[Any, ...]] = [
            (name, ap, *(loss.cost for loss in self.per_class[name].values()))
            for name, ap in self.class_ap.items()
            if not math.isnan(ap)
        ]
        rows.sort(key=lambda row: row[1])
        return class_table(("cost by class", ap_name(self.iou), *ERROR_KINDS), rows, most_rows)

    def _lists(self) -> list[Section]:
        sections: list[Section] = []
        if worst := self.worst_images:
            sections += [
                f"The images with the most errors at confidence {score_text(self.score)}:",
                TextTable(("image", "TP", "FP", "FN"), worst),
            ]
        if suspects := self.missing_labels:
            rows = [
                (each.image, each.predicted, each.score, box_text(self._dataset, each.box))
                for each in suspects
            ]
            sections += [
                "Confident detections where nothing is labelled. Labels may be missing here; "
                "`detmap audit` ranks every kind of label error.",
                TextTable(("image", "class", "score", "x1 y1 x2 y2"), rows),
            ]
        return sections


def find_errors(at_iou: MatchesAtIou, confidence: float | None, top: int) -> Errors:
    require_support(at_iou.protocol, "errors")
    confidence, top = at_iou.operating_confidence(confidence), whole_number(top, "top", 0, MAX_TOP)
    everything, is_chosen = at_iou.all_classes, at_iou.is_chosen
    names = list(itertools.compress(everything.class_names, is_chosen))

    def mean_ap(of_chosen: Floats) -> float:
        of_all = np.full(len(is_chosen), np.nan)
        of_all[is_chosen] = of_chosen
        return everything.scoring.summary.mean_of(of_all)

    diagnosis = diagnose(everything)
    before = class_ap(everything, diagnosis)[is_chosen]
    overall, per_class = {}, {name: dict[str, Loss]() for name in names}
    for key, kind in ERROR_KINDS.items():
        counts = error_counts(everything, diagnosis, kind)[is_chosen]
        after = class_ap(everything, diagnosis, kind)[is_chosen]
        overall[key] = Loss(int(counts.sum()), mean_ap(after) - mean_ap(before))
        costs = (after - before).tolist()
        for name, count, cost in zip(names, counts.tolist(), costs, strict=True):
            per_class[name][key] = Loss(count, cost)
    return Errors(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        map=mean_ap(before),
        errors=overall,
        per_class=per_class,
        class_ap=dict(zip(names, before.tolist(), strict=True)),
        score=confidence,
        per_image=at_iou.by_image(at_iou.scores >= confidence),
        confusion=confusion(at_iou, confidence),
        calibration=calibration(at_iou),
        miss_rate=miss_rate(at_iou),
        _diagnosis=diagnosis,
        _dataset=everything.dataset,
        _is_chosen=is_chosen,
        _top=top,
    )
