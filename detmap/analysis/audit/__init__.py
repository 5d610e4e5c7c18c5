"""Which labels are likely wrong. docs/audit.md describes the method."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.audit.export import coco_with_suggestions
from detmap.analysis.audit.kinds import KINDS
from detmap.analysis.audit.suspects import Suspects, find_suspects, image_suspicion
from detmap.analysis.base import Listing
from detmap.analysis.columns import (
    CORNERS,
    Subjects,
    at_rows,
    box_columns,
    box_text,
    class_column,
    image_columns,
    object_columns,
)
from detmap.data import Dataset
from detmap.display import Section, TextTable
from detmap.display.overview import pluralize
from detmap.display.rows import Lookup, RowTable
from detmap.native import Floats
from detmap.protocols import require_support
from detmap.utils.output import guard_inputs, json_text, jsonable, write_atomically

LEAST_SUSPICION = 0.02  # of a finding
FIXES = ("add", "change-class", "move", "remove", "remove")  # for each of `KINDS`
MEANINGS = (
    "an object seems to have no label",
    "a label seems to name the wrong class",
    "a label seems to lie beside its object",
    "a label seems to mark no object",
    "a label seems to repeat another",
)
TRAINING_IMAGES = (
    "Use a model that was not trained on these images: one that was has learnt their wrong labels, "
    "and hides them."
)


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Listing):
    """Likely label errors, the most suspicious first. docs/audit.md lists the columns.

    A suspicion runs from 0 to 1. It orders the work, and is not a probability.

    Attributes
    ----------
    findings : list of dict
        Also as `to_pandas()`, `to_polars()` and `save(path)`.
    images : list of dict
        Every image with its `suspicion`, in the order in which to relabel them.
    image_suspicion : ndarray of shape (images,)
        The same, in the order of the ground truth's images.
    """

    _rows_key = "findings"
    suspects: Suspects
    image_suspicion: Floats
    _overlap_of_suspects: Floats
    _dataset: Dataset

    def __len__(self) -> int:
        return len(self.suspects.kind)

    @property
    def findings(self) -> list[dict[str, Any]]:
        return self.to_list()

    @property
    def images(self) -> list[dict[str, Any]]:
        return self._image_table().to_list()

    @property
    def counts(self) -> dict[str, int]:
        """The number of findings of each kind."""
        counts = np.bincount(self.suspects.kind, minlength=len(KINDS)).tolist()
        return dict(zip(KINDS, counts, strict=True))

    def to_coco(self) -> dict[str, Any]:
        """The images with findings as a COCO set of boxes: their labels, and the suggestions."""
        return jsonable(coco_with_suggestions(self._dataset, self.suspects, self.findings))

    def save_coco(self, path: str | os.PathLike[str]) -> None:
        """Write `to_coco()` as JSON, for a labelling tool."""
        with guard_inputs(self._inputs):
            write_atomically(path, json_text(self.to_coco()) + "\n")

    def subjects(self, count: int) -> Subjects:
        """What to draw for the first findings."""
        first, table = self.suspects.take(slice(count)), self.table.take(slice(count))
        parts = zip(*map(table.column, ("kind", "object_class", "suggested_class")), strict=True)
        captions = ["-".join(dict.fromkeys(filter(None, each))) for each in parts]
        return Subjects(self._dataset, captions, first.image, first.detection_row, first.object_row)

    def _image_table(self) -> RowTable:
        order = np.argsort(-self.image_suspicion, kind="stable")
        counts = np.bincount(self.suspects.image, minlength=len(order))
        columns = {"suspicion": self.image_suspicion[order], "findings": counts[order]}
        return RowTable(image_columns(self._dataset, order) | columns)

    def _build_table(self) -> RowTable:
        dataset, suspects = self._dataset, self.suspects
        detections, rows = dataset.detections, suspects.detection_row
        return RowTable(
            {
                **image_columns(dataset, suspects.image),
                "kind": Lookup(list(KINDS), suspects.kind),
                "suspicion": suspects.suspicion,
                "fix": Lookup(FIXES, suspects.kind),
                **object_columns(dataset, suspects.object_row),
                "suggested_class": class_column(dataset, detections, rows),
                **box_columns(detections, rows, "suggested_"),
                "detection_index": Lookup(detections.positions(), rows),
                "score": Lookup(dataset.scores, rows),
                "iou": self._overlap_of_suspects,
                "duplicate_of": Lookup(dataset.objects.positions(), suspects.other_object_row),
            }
        )

    def _document(self) -> dict[str, Any]:
        return {"counts": self.counts, "images": self.images, "note": TRAINING_IMAGES}

    def _head(self, count: int) -> list[Section]:
        if not len(self):
            return [f"{self._rules}: no label looks wrong to this detector.", TRAINING_IMAGES]
        affected = len(np.unique(self.suspects.image))
        images = self._image_table().take(slice(min(count, affected)))
        names = ("image", "suspicion", "findings")
        first_images = TextTable(names, list(zip(*map(images.column, names), strict=True)))
        queue: list[Section] = ["The images to relabel first:", first_images] if count else []
        return [*super()._head(count), *queue, TRAINING_IMAGES]

    def _summary(self) -> list[Section]:
        suspects = self.suspects
        images = pluralize(len(self.image_suspicion), "image")
        rows = [
            (name, count, suspects.suspicion[suspects.kind == kind].max(), MEANINGS[kind])
            for kind, (name, count) in enumerate(self.counts.items())
            if count
        ]
        return [
            f"{self._rules}: {pluralize(len(self), 'finding')} in {images}. A suspicion is high "
            "where this detector seldom disagrees with the labels in that way.",
            TextTable(("kind", "findings", "highest", "meaning"), rows),
        ]

    def _first_rows(self, count: int) -> TextTable:
        rows = [
            (each["image"], each["kind"], each["suspicion"], self._advice(each))
            for each in self.table.take(slice(count)).to_list()
        ]
        return TextTable(("image", "kind", "suspicion", "suggested fix"), rows)

    def _advice(self, finding: dict[str, Any]) -> str:
        box = box_text(self._dataset, [finding[f"suggested_{edge}"] for edge in CORNERS])
        label = f"{finding['object_class']} #{finding['object_index']}"
        return {
            "add": f"add {finding['suggested_class']} at {box}",
            "change-class": f"change {label} to {finding['suggested_class']}",
            "move": f"move {label} to {box}",
            "remove": f"remove {label}",
        }[finding["fix"]]


def find_label_errors(at_iou: MatchesAtIou, *, seeks_habits: bool = True) -> Audit:
    """Audit the labels. The findings without `seeks_habits` name a report's stored decisions."""
    require_support(at_iou.protocol, "audit")
    everything, is_chosen = at_iou.all_classes, at_iou.is_chosen
    dataset, suspects = everything.dataset, find_suspects(everything, seeks_habits)
    suspects = suspects.take(
        at_rows(is_chosen[dataset.objects.label], suspects.object_row, False)
        | at_rows(is_chosen[dataset.detections.label], suspects.detection_row, False)
    )
    findings = suspects.take(suspects.suspicion >= LEAST_SUSPICION)
    return Audit(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        suspects=findings,
        image_suspicion=image_suspicion(suspects, at_iou.image_count),
        _overlap_of_suspects=everything.overlaps(findings.detection_row, findings.object_row),
        _dataset=dataset,
        _inputs=at_iou.inputs,
    )
