"""Which labels are likely wrong. docs/audit.md describes the method."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmap.analysis import Listing, box_text, rules_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.audit.kinds import KINDS, Suspects, find_suspects, image_suspicion
from detmap.analysis.matches import (
    CORNERS,
    Subjects,
    at_rows,
    box_columns,
    class_column,
    image_columns,
    object_columns,
)
from detmap.challenges import require_support
from detmap.data import CROWD, IGNORE_REGION, Dataset, Table
from detmap.data.coordinates import NOMINAL_UNITS
from detmap.display import Section, TextTable, json_text, jsonable
from detmap.display.rows import Lookup, RowTable
from detmap.formats.export import coco_ids
from detmap.native import Floats
from detmap.output import write_atomically
from detmap.run import either_size_option, public_method
from detmap.utils import InputError, pluralize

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

    @public_method
    def save_coco(self, path: str | os.PathLike[str]) -> None:
        """Write `to_coco()` as JSON, for a labelling tool."""
        write_atomically(path, json_text(self.to_coco()) + "\n")

    def subjects(self, count: int) -> Subjects:
        """Give the rows to draw for the first `count` findings."""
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
        units = {"units": [NOMINAL_UNITS] * len(rows)} if dataset.has_nominal_sizes else {}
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
                **units,
            }
        )

    def _document(self) -> dict[str, Any]:
        return {"counts": self.counts, "images": self.images, "note": TRAINING_IMAGES}

    def _sections(self, most_rows: int | None) -> list[Section]:
        count = self._rows_shown
        if not len(self):
            return [f"{rules_text(self)}: no label looks wrong to this detector.", TRAINING_IMAGES]
        affected = len(np.unique(self.suspects.image))
        images = self._image_table().take(slice(min(count, affected)))
        names = ("image", "suspicion", "findings")
        first_images = TextTable(names, list(zip(*map(images.column, names), strict=True)))
        queue: list[Section] = ["The images to relabel first:", first_images] if count else []
        return [*super()._sections(most_rows), *queue, TRAINING_IMAGES]

    def _summary(self) -> list[Section]:
        suspects = self.suspects
        images = pluralize(len(self.image_suspicion), "image")
        rows = [
            (name, count, suspects.suspicion[suspects.kind == kind].max(), MEANINGS[kind])
            for kind, (name, count) in enumerate(self.counts.items())
            if count
        ]
        return [
            f"{rules_text(self)}: {pluralize(len(self), 'finding')} in {images}. A suspicion is "
            "high where this detector seldom disagrees with the labels in that way.",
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
    )


# ---- Findings as a COCO set ----------------------------------------------------------------------

SUGGESTED = "suggested: "  # begins the name of the category that a suggested box is put in


def coco_with_suggestions(
    dataset: Dataset, suspects: Suspects, findings: list[dict[str, Any]]
) -> dict[str, Any]:
    """Give the images that have findings, most suspicious first, with all their labels as they are.

    A doubted label carries its finding as attributes. A suggested box has a category of its own,
    so that no tool can mistake it for a label.
    """
    if not dataset.in_pixels:
        raise InputError(
            "COCO's boxes are in pixels, but the sizes of the images are unknown. Give "
            f"{either_size_option()}."
        )
    objects, detections = dataset.objects, dataset.detections
    image_ids, class_ids = coco_ids(dataset.images), coco_ids(dataset.classes)
    names = dataset.classes.display_names()
    suggested = np.unique(detections.label[suspects.detection_row[suspects.detection_row >= 0]])
    suggested_ids = {
        int(label): new for new, label in enumerate(suggested, max(class_ids, default=0) + 1)
    }

    def records(table: Table, rows: np.ndarray, ids: Any) -> list[dict[str, Any]]:
        table = table.take(rows)
        columns = (table.image, table.label, table.boxes_as("xywh"), table.areas())
        is_crowd = table.flagged(CROWD | IGNORE_REGION).astype(int)
        return [
            {
                "image_id": image_ids[image],
                "category_id": ids[label],
                "bbox": box,
                "area": area,
                "iscrowd": crowd,
            }
            for image, label, box, area, crowd in zip(
                *(column.tolist() for column in (*columns, is_crowd)), strict=True
            )
        ]

    # An ignore region has a row for each class, and is one label.
    once = np.unique(objects.positions(), return_index=True)[1]
    rows = once[np.isin(objects.image[once], suspects.image)]
    labels = dict(zip(rows.tolist(), records(objects, rows, class_ids), strict=True))
    with_box = np.flatnonzero(suspects.detection_row >= 0)
    boxes = records(detections, suspects.detection_row[with_box], suggested_ids)
    for place, row in enumerate(suspects.object_row.tolist()):
        if row in labels:
            labels[row]["attributes"] = _attributes(findings[place])
    for place, record in zip(with_box.tolist(), boxes, strict=True):
        record["attributes"] = _attributes(findings[place])

    ids = [] if objects.ids is None else objects.ids[rows].tolist()
    ids = ids if len(set(ids)) == len(rows) else list(range(1, len(rows) + 1))
    first_free = max(ids, default=0) + 1
    ids.extend(range(first_free, first_free + len(boxes)))
    categories = dict(zip(class_ids, names, strict=True))
    categories |= {new: SUGGESTED + names[label] for label, new in suggested_ids.items()}
    return {
        "images": _images(dataset, list(dict.fromkeys(suspects.image.tolist())), image_ids),
        "categories": [{"id": each, "name": name} for each, name in categories.items()],
        "annotations": [
            {"id": each, **record}
            for each, record in zip(ids, [*labels.values(), *boxes], strict=True)
        ],
    }


def _images(dataset: Dataset, images: list[int], ids: list[int]) -> list[dict[str, Any]]:
    names, sizes = dataset.images.display_names(), dataset.images.sizes
    records = [{"id": ids[image], "file_name": names[image]} for image in images]
    for image, record in zip(images, records, strict=True):
        if sizes is not None and np.isfinite(sizes[image]).all():
            record["width"], record["height"] = map(round, sizes[image].tolist())
    return records


def _attributes(finding: dict[str, Any]) -> dict[str, Any]:
    keys = ("kind", "suspicion", "fix", "suggested_class", "object_index", "duplicate_of")
    return {key: finding[key] for key in keys if finding[key] is not None}
