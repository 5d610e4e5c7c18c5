"""Every detection and every missed object at one confidence, with what became of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import Listing, rules_text
from detmap.analysis.at_iou import Counts, MatchesAtIou
from detmap.analysis.errors.tide import ERROR_KINDS, MEANINGS, Kind, diagnose
from detmap.analysis.tags import image_attributes
from detmap.challenges import require_support
from detmap.data import Dataset, Table
from detmap.data.columns import group_best_first
from detmap.display import Section, TextTable, cell, score_text
from detmap.display.rows import Lookup, RowTable
from detmap.native import Bytes, Flags, Floats, Indices
from detmap.pipeline import selection_mask
from detmap.run import option, public_method
from detmap.utils import InputError, as_list

# ---- Shared columns ------------------------------------------------------------------------------
#
# The columns that the tables of matches, changes and label errors have in common.

NO_ROW = -1
CORNERS = ("x1", "y1", "x2", "y2")


class Subjects(NamedTuple):
    """Rows to draw. Each has a detection, an object or both."""

    dataset: Dataset
    captions: list[str]
    image: np.ndarray
    detection_row: np.ndarray
    object_row: np.ndarray
    titles: list[str] | None = None  # to write above each picture
    before: "Subjects | None" = None  # to draw on the left, where its image is not -1


def at_rows(values: np.ndarray, rows: np.ndarray, fill: Any = NO_ROW) -> np.ndarray:
    """Take `values[rows]`, with `fill` where a row is -1."""
    return np.append(values, np.array(fill, values.dtype))[rows]


def image_columns(dataset: Dataset, image: np.ndarray) -> dict[str, Lookup]:
    images = dataset.images
    return {"image": Lookup(images.display_names(), image), "image_id": Lookup(images.ids, image)}


def class_column(dataset: Dataset, table: Table, rows: np.ndarray) -> Lookup:
    return Lookup(dataset.classes.display_names(), at_rows(table.label, rows))


def error_column(kinds: np.ndarray) -> Lookup:
    return Lookup(list(ERROR_KINDS), np.where(kinds <= Kind.MISS, kinds.astype(np.int32), NO_ROW))


def box_columns(table: Table, rows: np.ndarray, prefix: str = "") -> dict[str, Lookup]:
    edges = zip(CORNERS, table.boxes_as("xyxy").T, strict=True)
    return {prefix + name: Lookup(edge, rows) for name, edge in edges}


def object_id_columns(objects: Table, rows: np.ndarray) -> dict[str, Lookup]:
    """Give each object's place in the user's input, and its own id where the format has one."""
    if objects.ids is None:
        ids = Lookup(np.empty(0, np.int64), np.full(len(rows), NO_ROW))
    else:
        ids = Lookup(objects.ids, rows)
    return {"object_index": Lookup(objects.positions(), rows), "object_id": ids}


def object_columns(dataset: Dataset, rows: np.ndarray) -> dict[str, Lookup]:
    return {
        **object_id_columns(dataset.objects, rows),
        "object_class": class_column(dataset, dataset.objects, rows),
        **box_columns(dataset.objects, rows, "object_"),
    }


# ---- The table -----------------------------------------------------------------------------------

OUTCOMES = ("fp", "fn", "tp", "ignored")  # in the order of the rows
FP, FN, TP, IGNORED = range(len(OUTCOMES))
ROW_ARRAYS = ("outcome", "kind", "image", "label", "detection_row", "object_row", "overlap")


@dataclass(frozen=True, eq=False, repr=False)
class MatchTable(Listing):
    """A row per detection of at least `confidence`, and per object that none of them found.

    False positives come first, most confident first; then missed objects, largest first; then
    true positives and ignored detections. `to_list`, `to_pandas`, `to_polars` and `save` hand the
    rows over.

    The columns are these. Indices count from 0 in the input's order, whatever was filtered out.

    - `image`, `image_id` and `class`, which is the detection's or the missed object's.
    - `outcome`: "tp", "fp", "fn", or "ignored", as on a crowd or past the cap.
    - `error`: its type. A missed object is "loc" or "cls" if such a detection points at it, and
      otherwise "miss". It is empty under kitti and nuscenes.
    - `score`, `detection_index`, `x1`, `y1`, `x2` and `y2`: the detection.
    - `object_index`, `object_id`, `object_class`, `object_x1` and so on: the object that it
      matched, or that explains its error.
    - `iou`: their overlap, in the geometry that was scored.
    - `found_at`: for a missed object, the lower confidence that would find it.
    - `object.NAME` and `image.NAME`: the labels' attributes.
    """

    confidence: float
    outcome: Indices  # an index into `OUTCOMES`
    kind: Bytes  # a `Kind`
    image: Indices
    label: Indices
    detection_row: Indices  # rows of `_dataset`, or -1
    object_row: Indices
    overlap: Floats
    _dataset: Dataset
    _found_by: Indices  # per object: the detection that finds it at any confidence
    _with_attributes: bool
    _listed_images: Flags  # those that `per_image` has a row for
    _has_every_outcome: bool = True

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each outcome."""
        counts = np.bincount(self.outcome, minlength=len(OUTCOMES)).tolist()
        return {OUTCOMES[each]: counts[each] for each in (TP, FP, FN, IGNORED)}

    @public_method
    def filter(
        self, *, classes: Any = None, outcome: Any = None, error: Any = None, image: Any = None
    ) -> "MatchTable":
        """Keep the rows that fit all that is given. Each takes one value or several.

        Classes and images go by name or id. Errors are "cls", "loc", "both", "dupe", "bkg" and
        "miss". Nothing is matched again, so a row keeps its outcome and its error.
        """
        dataset, kept, listed = self._dataset, np.ones(len(self), bool), self._listed_images
        if classes is not None:
            kept &= np.asarray(selection_mask(dataset.classes, classes))[self.label]
        if image is not None:
            listed = listed & np.asarray(selection_mask(dataset.images, image))
            kept &= listed[self.image]
        if outcome is not None:
            kept &= np.isin(self.outcome, _indices(outcome, OUTCOMES, "outcome"))
        if error is not None:
            require_support(self.protocol, "errors", option("error"))
            kept &= np.isin(self.kind, _indices(error, list(ERROR_KINDS), "error type"))
        rows = slice(None) if kept.all() else np.flatnonzero(kept)
        arrays = {name: getattr(self, name)[rows] for name in ROW_ARRAYS}
        is_whole = self._has_every_outcome and outcome is None and error is None
        return replace(self, _listed_images=listed, _has_every_outcome=is_whole, **arrays)

    @public_method
    def per_image(self) -> "ImageTable":
        """Count these rows by image, with precision, recall and F1. The most errors come first."""
        image_count = len(self._listed_images)
        cells = self.outcome.astype(np.int64) * image_count + self.image
        counts = np.bincount(cells, minlength=len(OUTCOMES) * image_count)
        fp, fn, tp, ignored = counts.reshape(len(OUTCOMES), image_count)
        images = np.flatnonzero(self._listed_images)
        images = images[np.argsort(-(fp + fn)[images], kind="stable")]
        precision, recall, f1 = Counts(tp, fp, fn).rates()
        figures = {"tp": tp, "fp": fp, "fn": fn, "ignored": ignored}
        if self._has_every_outcome:
            figures |= {"precision": precision, "recall": recall, "f1": f1}
        columns = image_columns(self._dataset, images)
        columns |= {name: Lookup(values, images) for name, values in figures.items()}
        if self._with_attributes:
            columns |= _image_attribute_columns(self._dataset, images)
        return ImageTable(self.protocol, self.iou, self.confidence, RowTable(columns))

    def subjects(self, count: int) -> Subjects:
        """Give the first `count` rows, with captions, to draw."""
        table = RowTable(self._columns()).take(slice(count))
        parts = zip(*map(table.column, ("outcome", "error", "class")), strict=True)
        captions = ["-".join(filter(None, each)) for each in parts]
        rows = self.image[:count], self.detection_row[:count], self.object_row[:count]
        return Subjects(self._dataset, captions, *rows)

    def _columns(self) -> dict[str, Any]:
        dataset, detections = self._dataset, self.detection_row
        finders = np.where(self.outcome == FN, at_rows(self._found_by, self.object_row), NO_ROW)
        return {
            **image_columns(dataset, self.image),
            "class": Lookup(dataset.classes.display_names(), self.label),
            "outcome": Lookup(OUTCOMES, self.outcome),
            "error": error_column(self.kind),
            "score": Lookup(dataset.scores, detections),
            "iou": self.overlap,
            "detection_index": Lookup(dataset.detections.positions(), detections),
            **box_columns(dataset.detections, detections),
            **object_columns(dataset, self.object_row),
            "found_at": Lookup(dataset.scores, finders),
        }

    def _build_table(self) -> RowTable:
        dataset = self._dataset
        columns = self._columns()
        if self._with_attributes:
            positions = at_rows(dataset.objects.positions(), self.object_row)
            try:
                attributes = dataset.object_origin.attributes()
            except InputError as error:
                remedy = "For the table without attributes, give attributes=False."
                raise InputError(f"{error} {remedy}") from error
            for name, values in attributes.items():
                if name != "id" or dataset.objects.ids is None:  # or `object_id` has it
                    columns[f"object.{name}"] = Lookup(values, positions)
            columns |= _image_attribute_columns(dataset, self.image)
        return RowTable(columns)

    def _document(self) -> dict[str, Any]:
        return {"confidence": self.confidence, "counts": self.counts}

    def _summary(self) -> list[Section]:
        counts = self.counts
        rates = Counts(*(np.array([counts[each]]) for each in ("tp", "fp", "fn"))).rates()
        fp, fn = (
            np.bincount(self.kind[self.outcome == each], None, len(Kind)) for each in (FP, FN)
        )
        errors = [
            (name, int(fp[kind]), int(fn[kind]), MEANINGS[name])
            for name, kind in ERROR_KINDS.items()
            if fp[kind] or fn[kind]
        ]
        named = zip(("precision", "recall", "F1"), (rate.item() for rate in rates), strict=True)
        shown = dict(named) if self._has_every_outcome else {}  # or they would be of a part
        return [
            f"{rules_text(self)}: matches at confidence {score_text(self.confidence)}",
            TextTable((*counts, *shown), [(*map(cell, counts.values()), *shown.values())]),
            *([TextTable(("error", "fp", "fn", "meaning"), errors)] if errors else []),
        ]

    def _first_rows(self, count: int) -> TextTable:
        names = ["image", "class", "outcome", "error", "score", "iou"]
        names += ["detection_index", "object_index"]
        table = RowTable(self._columns()).take(slice(count))
        *values, detections, objects = map(table.column, names)
        indices = ([None if i is None else str(i) for i in each] for each in (detections, objects))
        rows = list(zip(*values, *indices, strict=True))
        return TextTable((*names[:-2], "detection", "object"), rows)


@dataclass(frozen=True, eq=False, repr=False)
class ImageTable(Listing):
    """A row per image, with its counts, precision, recall and F1 at `confidence`."""

    confidence: float
    _rows: RowTable

    def __len__(self) -> int:
        return len(self._rows)

    def _build_table(self) -> RowTable:
        return self._rows

    def _document(self) -> dict[str, Any]:
        return {"confidence": self.confidence}

    def _summary(self) -> list[Section]:
        return [f"{rules_text(self)}: images at confidence {score_text(self.confidence)}"]

    def _first_rows(self, count: int) -> TextTable:
        rows = self._rows.take(slice(count))
        shown = ("image", "tp", "fp", "fn", "ignored", "precision", "recall", "f1")
        names = [name for name in shown if name in rows.columns]
        header = ["F1" if name == "f1" else name for name in names]
        return TextTable(header, list(zip(*map(rows.column, names), strict=True)))


def find_matches(
    at_iou: MatchesAtIou, confidence: float | None = None, attributes: bool = True
) -> MatchTable:
    confidence = at_iou.operating_confidence(confidence)
    everything, is_chosen = at_iou.all_classes, at_iou.is_chosen
    dataset, diagnosis = everything.dataset, diagnose(everything, confidence)
    objects, detections = dataset.objects, dataset.detections
    kept = np.flatnonzero((dataset.scores >= confidence) & is_chosen[detections.label])
    missed = np.flatnonzero(everything.missed(confidence) & is_chosen[objects.label])
    kinds, related = diagnosis.detection_kinds[kept], diagnosis.related_object[kept]
    outcome_of_kind = np.full(len(Kind), FP)
    outcome_of_kind[[Kind.CORRECT, Kind.IGNORED]] = TP, IGNORED

    def joined(of_detections: np.ndarray, of_objects: Any, dtype: type = np.int32) -> np.ndarray:
        column: np.ndarray = np.empty(len(kept) + len(missed), dtype)
        column[: len(kept)], column[len(kept) :] = of_detections, of_objects
        return column

    outcome = joined(outcome_of_kind[kinds], FN)
    weight = joined(dataset.scores[kept], np.nan_to_num(objects.areas()[missed]), float)
    order = group_best_first(outcome, len(OUTCOMES), weight).rows
    return MatchTable(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        confidence=confidence,
        outcome=outcome[order],
        kind=joined(kinds, diagnosis.object_kinds[missed], np.uint8)[order],
        image=joined(detections.image[kept], objects.image[missed])[order],
        label=joined(detections.label[kept], objects.label[missed])[order],
        detection_row=joined(kept, NO_ROW)[order],
        object_row=joined(related, missed)[order],
        overlap=joined(everything.overlaps(kept, related), np.nan, float)[order],
        _dataset=dataset,
        _with_attributes=attributes,
        _found_by=everything.found_by,
        _listed_images=np.ones(at_iou.image_count, bool),
    )


def _indices(wanted: Any, choices: Sequence[str], noun: str) -> list[int]:
    for each in (names := as_list(wanted)):
        if each not in choices:
            raise InputError(f"unknown {noun} {each!r:.60}; choose from {', '.join(choices)}")
    return [choices.index(each) for each in names]


def _image_attribute_columns(dataset: Dataset, image: np.ndarray) -> dict[str, Lookup]:
    columns = {}
    for name, by_image in image_attributes(dataset.images).items():
        if name in ("id", "file_name"):  # `image_columns` has them
            continue
        lists = (by_image.get(each, [None]) for each in range(len(dataset.images.ids)))
        values = [each[0] if len(each) == 1 else each for each in lists]
        columns[f"image.{name}"] = Lookup(values, image)
    return columns
