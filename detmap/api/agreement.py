"""How far two sets of boxes agree, when neither is the truth. docs/agree.md has the method."""

import functools
import math
import os
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detmap.analysis import rules_text
from detmap.analysis.agreement import (
    MATCHED,
    OTHER_CLASS,
    SLIPPED,
    counted_rows,
    pair_sides,
)
from detmap.analysis.agreement.tables import (
    MEANINGS,
    OUTCOMES,
    SIDES,
    Disagreements,
    ImageAgreement,
    worst_first,
)
from detmap.analysis.limits import Bound, BoundCheck, find_subjects, look_up
from detmap.analysis.matches import image_columns
from detmap.data import Dataset
from detmap.display import Presentable, Section, TextTable, class_table, long_table, score_text
from detmap.display.rows import Lookup, RowTable
from detmap.geometry import geometry, overlap_name
from detmap.native import Floats
from detmap.protocols import Protocol
from detmap.rates import ratio
from detmap.run import option, public_method
from detmap.utils import InputWarning, pluralize

if TYPE_CHECKING:
    from detmap.report import Report

FIGURES = ("f1", "matched", "only_a", "only_b", "mean_iou")
CHANGES_SHOWN = 10


class Drift(NamedTuple):
    """How far some value of B lies from A's. `mean` has a sign, and the others are of the size."""

    mean: float
    mean_abs: float
    p95_abs: float
    max_abs: float

    @classmethod
    def of(cls, differences: Floats) -> "Drift":
        sizes = np.sort(np.abs(differences))
        mean, mean_abs = (math.fsum(each) / len(sizes) for each in (differences, sizes))
        return cls(mean, mean_abs, float(np.quantile(sizes, 0.95)), float(sizes[-1]))


class ClassChange(NamedTuple):
    a: str
    b: str
    count: int  # type: ignore[assignment]


class Agreement(Presentable):
    """How far two sets of boxes agree. With A and B exchanged, so are the names, and no more.

    Attributes
    ----------
    matched : int
        The pairs of boxes that have the same class, and overlap enough.
    only_a, only_b : int
        The other boxes of each side, whatever the cause.
    f1 : float
        The share of all boxes that are in such a pair.
    mean_iou : float
        The mean overlap of those pairs.
    causes : dict
        `only_a` and `only_b` by cause: "absent", "other-class", "moved" or "slipped".
    class_changes : list of ClassChange
        How often A's class `a` is B's class `b`, the commonest first.
    per_class : dict
        For each class that has a box, the five figures above.
    drift : dict of str to Drift
        B minus A, over the pairs that matched or slipped: of the `score` if both sides have one,
        and of the boxes' centres `x` and `y` and their `width` and `height`, in pixels.
    confidence : float or None
        The least score that counted.
    """

    def __init__(
        self,
        dataset: Dataset,
        protocol: Protocol,
        iou: float,
        confidence: float | None,
        images: Any,
    ) -> None:
        self.protocol, self.iou, self.confidence = protocol, iou, confidence
        self.warnings: list[InputWarning] = []
        self._dataset, self._images = dataset, images
        self._pairing = pair_sides(dataset, protocol, iou, confidence)
        self._matches = self._pairing.take(np.flatnonzero(self._pairing.outcome == MATCHED))
        names = dataset.classes.display_names()
        by_class = self._figures_by("label", len(names))
        rows = zip(*(by_class[figure].tolist() for figure in FIGURES), strict=True)
        self.per_class: dict[str, dict[str, Any]] = {
            name: dict(zip(FIGURES, row, strict=True))
            for name, row in zip(names, rows, strict=True)
            if not math.isnan(row[0])
        }
        self.matched, self.only_a, self.only_b = (int(by_class[key].sum()) for key in FIGURES[1:4])
        self.f1 = float(ratio(2 * self.matched, 2 * self.matched + self.only_a + self.only_b))
        self.mean_iou = float(ratio(math.fsum(self._matches.overlap), self.matched))

    def _figures_by(self, column: str, count: int) -> dict[str, np.ndarray]:
        """Give the five figures for each image or each class."""
        tables = self._dataset.objects, self._dataset.detections
        of_a, of_b = (
            np.bincount(getattr(table, column)[counted_rows(table, self.confidence)], None, count)
            for table in tables
        )
        keys = getattr(tables[0], column)[self._matches.a]
        matched = np.bincount(keys, None, count)
        return {
            "f1": ratio(2 * matched, of_a + of_b),
            "matched": matched,
            "only_a": of_a - matched,
            "only_b": of_b - matched,
            "mean_iou": ratio(np.bincount(keys, self._matches.overlap, count), matched),
        }

    @functools.cached_property
    def causes(self) -> dict[str, dict[str, int]]:
        found = self._disagreements
        counts = np.zeros((len(OUTCOMES), len(SIDES)), np.int64)
        np.add.at(counts, (found.rows.outcome, found.sides), 1)
        rows = dict(zip(OUTCOMES, counts.tolist(), strict=True))
        return {
            cause: {"only_a": rows[cause][0] + rows[cause][2], "only_b": sum(rows[cause][1:])}
            for cause in MEANINGS
        }

    @functools.cached_property
    def class_changes(self) -> list[ClassChange]:
        dataset, names = self._dataset, self._dataset.classes.display_names()
        rows = self._pairing.take(np.flatnonzero(self._pairing.outcome == OTHER_CLASS))
        labels = dataset.objects.label[rows.a].tolist(), dataset.detections.label[rows.b].tolist()
        counts = Counter(zip(*labels, strict=True))
        changes = [ClassChange(names[a], names[b], count) for (a, b), count in counts.items()]
        return sorted(changes, key=lambda each: (-each.count, each))

    @functools.cached_property
    def drift(self) -> dict[str, Drift]:
        dataset = self._dataset
        rows = self._pairing.take(
            np.flatnonzero(np.isin(self._pairing.outcome, (MATCHED, SLIPPED)))
        )
        first, second, differences = dataset.objects, dataset.detections, {}
        if first.scores is not None and second.scores is not None:
            differences["score"] = second.scores[rows.b] - first.scores[rows.a]
        if dataset.in_pixels and not geometry(dataset.iou_type).is_ground_plan:
            moves = second.boxes_as("cxcywh")[rows.b] - first.boxes_as("cxcywh")[rows.a]
            differences |= dict(zip(("x", "y", "width", "height"), moves.T, strict=True))
        return {name: Drift.of(each) for name, each in differences.items() if len(each)}

    @functools.cached_property
    def _disagreements(self) -> Disagreements:
        rows = worst_first(self._dataset, self._pairing)
        return Disagreements(self.protocol, self.iou, rows, self._dataset)

    @public_method
    def disagreements(self) -> Disagreements:
        """List each place where the sets differ, the worst first."""
        return self._disagreements

    @public_method
    def per_image(self) -> ImageAgreement:
        """Give the figures of each image, those with the most unmatched boxes first."""
        figures = self._figures_by("image", len(self._dataset.images.ids))
        order = np.lexsort((figures["f1"], -figures["only_a"] - figures["only_b"]))
        columns = {name: Lookup(values, order) for name, values in figures.items()}
        rows = RowTable(image_columns(self._dataset, order) | columns)
        return ImageAgreement(self.protocol, self.iou, rows)

    @public_method
    def crops(
        self, folder: str | os.PathLike[str], *, images: Any = None, top: int | None = None
    ) -> list[InputWarning]:
        """Write a picture of each of the worst disagreements, by default 50, into a new folder."""
        from detmap.analysis.crops import write_crops

        return write_crops(self._disagreements, folder, images or self._images, top)

    @public_method
    def report(
        self,
        path: str | os.PathLike[str],
        *,
        images: Any = None,
        picture_budget: float = 20,
        link_images: bool = False,
        title: str | None = None,
    ) -> "Report":
        """Write an HTML page of the disagreements, with the options of `Result.report`."""
        from detmap.report.agreement import write_agreement
        from detmap.report.pictures import PictureRequest

        request = PictureRequest.of(images or self._images, picture_budget, link_images, path)
        return write_agreement(path, self, self._dataset, self._pairing, request, title)

    def _document(self) -> dict[str, Any]:
        dataset = self._dataset
        return {
            "names": {"a": dataset.object_origin.source, "b": dataset.detection_origin.source},
            "confidence": self.confidence,
            **{figure: getattr(self, figure) for figure in FIGURES},
            "causes": self.causes,
            "class_changes": [each._asdict() for each in self.class_changes],
            "drift": {name: each._asdict() for name, each in self.drift.items()},
            "per_class": [{"name": name, **row} for name, row in self.per_class.items()],
        }

    def to_dict(self) -> dict[str, Any]:
        """Give what the command prints under `--json`, with None for undefined."""
        return super().to_dict() | {"per_image": self.per_image().to_list()}

    def _sections(self, most_rows: int | None) -> list[Section]:
        dataset, overlap = self._dataset, f"mean {overlap_name(self.protocol)}"
        names = [f"A: {dataset.object_origin.source}", f"B: {dataset.detection_origin.source}"]
        header = ("F1", "matched", "only A", "only B", overlap)
        by_f1 = sorted(self.per_class.items(), key=lambda item: item[1]["f1"])
        classes = [(name, *row.values()) for name, row in by_f1]
        causes = [
            (cause, *counts.values(), MEANINGS[cause])
            for cause, counts in self.causes.items()
            if any(counts.values())
        ]
        changes = self.class_changes[:CHANGES_SHOWN]
        return [
            names,
            f"{rules_text(self)}: {pluralize(len(dataset.images.ids), 'image')}. "
            f"{self._confidence_text()}".strip(),
            TextTable(("", *header), [("all", *(getattr(self, each) for each in FIGURES))]),
            *long_table(("cause", "only A", "only B", "meaning"), causes, None),
            *long_table(("class in A", "class in B", "boxes"), changes, None),
            *self._drift_sections(),
            *class_table(("class", *header), classes, most_rows),
        ]

    def _confidence_text(self) -> str:
        """Say which scores counted, and whether a box that slipped would be seen."""
        tables = self._dataset.objects, self._dataset.detections
        lowest = [each.scores.min() for each in tables if each.scores is not None and len(each)]
        if not lowest:
            return ""
        if self.confidence is None:
            return (
                f"Every box counts, down to a score of {score_text(min(lowest))}. To compare what "
                f"you would deploy, give {option('confidence')}."
            )
        text = f"Boxes count from a score of {self.confidence:g}."
        for name, table in zip("AB", tables, strict=True):
            text += f" {name} has no scores, so all its boxes count." * (table.scores is None)
        if max(lowest) < self.confidence:
            return text
        return f"{text} A side has none under that, so boxes that slipped there look absent."

    def _drift_sections(self) -> list[Section]:
        rows = [
            (name if name == "score" else f"{name} (px)", f"{each.mean:+.3f}", *each[1:])
            for name, each in self.drift.items()
            if each.max_abs
        ]
        return long_table(("B - A", "mean", "mean absolute", "95% within", "greatest"), rows, None)


def check_bounds(agreement: Agreement, bounds: list[Bound]) -> list[BoundCheck]:
    """Test limits on the five figures, overall or for a class."""
    overall, checks = {figure: getattr(agreement, figure) for figure in FIGURES}, []
    classes = dict.fromkeys(agreement.per_class, 1)
    for bound in bounds:
        for each in find_subjects(bound.name, bound.keyword, overall, classes, lambda _: {}):
            figures = overall if each.class_name is None else agreement.per_class[each.class_name]
            value = look_up(each.figure, figures, bound.keyword)
            checks.append(BoundCheck(bound._replace(name=each.name), value))
    return checks
