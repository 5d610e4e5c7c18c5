"""What one model finds and another loses, and the false alarms that only one of them raises."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import Listing, overlap_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.errors.tide import Kind, diagnose
from detmap.analysis.matches import (
    CORNERS,
    NO_ROW,
    at_rows,
    error_column,
    image_columns,
    object_id_columns,
)
from detmap.data import Classes, Dataset, Images, Table
from detmap.display import Section, TextTable, score_text
from detmap.display.rows import Lookup, RowTable
from detmap.geometry import PairFinder
from detmap.native import Floats
from detmap.protocols import COCO
from detmap.utils import InputError

CHANGES = ("lost", "gained", "fp-added", "fp-removed")
SAME_ALARM = 0.5  # the IoU of their boxes
SMALLEST_SIDE = 1e-6  # a box with no area must still overlap its copy


@dataclass(frozen=True, eq=False, repr=False)
class Changes(Listing):
    """The objects and false alarms in which B differs from A.

    `counts` has the number of rows that are "lost", "gained", "fp-added" and "fp-removed".
    `to_list`, `to_pandas`, `to_polars` and `save` hand the rows over.

    The columns are these:

    - `change`: one of those four words.
    - `image`, `image_id`, `class`, `x1`, `y1`, `x2` and `y2`: the object, or the false alarm.
    - `error`, `object_index` and `object_id`: as in a `MatchTable`, for the model that is
      wrong.
    - `score_a`, `iou_a` and `detection_index_a`, and the same for B: each model's detection.
      For a miss, that is one that is badly placed, misnamed or below the confidence.
    """

    confidence_a: float
    confidence_b: float
    counts: dict[str, int]
    _rows: RowTable

    def __len__(self) -> int:
        return len(self._rows)

    def summary(self) -> str:
        """Put the counts in a sentence."""
        lost, gained, added, removed = self.counts.values()
        a, b = score_text(self.confidence_a), score_text(self.confidence_b)
        confidence = a if self.confidence_a == self.confidence_b else f"{a} for A and {b} for B"
        return (
            f"At {overlap_text(self)} and confidence {confidence}, B loses {lost:,} of A's "
            f"objects and gains {gained:,}. Of false alarms, it adds {added:,} and removes "
            f"{removed:,}."
        )

    def _build_table(self) -> RowTable:
        return self._rows

    def _document(self) -> dict[str, Any]:
        confidences = {"confidence_a": self.confidence_a, "confidence_b": self.confidence_b}
        return confidences | {"counts": self.counts}

    def _summary(self) -> list[Section]:
        return [self.summary()]

    def _first_rows(self, count: int) -> TextTable:
        names = ("change", "image", "class", "error", "score_a", "iou_a", "score_b", "iou_b")
        columns = map(self._rows.take(slice(count)).column, names)
        return TextTable(names, list(zip(*columns, strict=True)))


class _AtConfidence:
    """One model's outcomes at its confidence, in the rows of its tables with all classes."""

    def __init__(self, chosen: MatchesAtIou, confidence: float | None) -> None:
        self.confidence = chosen.operating_confidence(confidence)
        self.at_iou = at_iou = chosen.all_classes
        self.dataset, self.diagnosis = at_iou.dataset, diagnose(at_iou, self.confidence)
        self.is_found = self.diagnosis.object_kinds == Kind.CORRECT
        is_fp = ~np.isin(self.diagnosis.detection_kinds, (Kind.CORRECT, Kind.IGNORED))
        self.fp_rows = np.flatnonzero(is_fp & chosen.is_chosen[self.dataset.detections.label])
        # Per object, the detection that explains its outcome: one that is badly placed or of the
        # wrong class, or else the one that finds it, be it below the confidence.
        self.closest = at_iou.found_by.copy()
        near = self.diagnosis.nearly_found
        self.closest[self.diagnosis.related_object[near]] = near

    def best_first(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(-self.dataset.scores[rows], kind="stable")]

    def columns(self, detections: np.ndarray, objects: np.ndarray) -> tuple[Lookup, Floats, Lookup]:
        """Give the detections' scores, overlaps with the objects, and places in the input."""
        scores, positions = self.dataset.scores, self.dataset.detections.positions()
        overlaps = self.at_iou.overlaps(detections, objects)
        return Lookup(scores, detections), overlaps, Lookup(positions, detections)


class _ChangedRows(NamedTuple):
    """The rows of one kind of change. Images and objects are numbered as in A."""

    image: np.ndarray
    names: np.ndarray
    boxes: np.ndarray
    error: np.ndarray
    object_a: np.ndarray
    object_b: np.ndarray
    detection_a: np.ndarray
    detection_b: np.ndarray


def find_changes(a: MatchesAtIou, b: MatchesAtIou, confidence: float | None = None) -> Changes:
    """List the objects and false alarms in which B differs from A.

    With no `confidence`, each model is taken at that of its own best F1.
    """
    old, new = _AtConfidence(a, confidence), _AtConfidence(b, confidence)
    objects_a, objects_b = align_objects(old.at_iou, new.at_iou)
    in_b, in_a = (np.full(len(each.dataset.objects), NO_ROW) for each in (old, new))
    in_b[objects_a], in_a[objects_b] = objects_b, objects_a
    objects_a = np.sort(objects_a[a.is_chosen[old.dataset.objects.label[objects_a]]])
    images, image_of_b = _merged_ids(
        old.dataset.images.portable_ids(), new.dataset.images.portable_ids()
    )

    def described(model: _AtConfidence, table: Table, rows: np.ndarray) -> tuple[Any, Any, Any]:
        image = table.image[rows] if model is old else image_of_b[table.image[rows]]
        names = np.array(model.at_iou.class_names, object)[table.label[rows]]
        return image, names, table.boxes_as("xyxy")[rows]

    def changed_objects(is_lost: bool) -> _ChangedRows:
        was_found, is_found = old.is_found[objects_a], new.is_found[in_b[objects_a]]
        rows = objects_a[(was_found != is_found) & (was_found == is_lost)]
        finder, own_rows = (old, rows) if is_lost else (new, in_b[rows])
        rows = rows[np.argsort(-finder.dataset.scores[finder.closest[own_rows]], kind="stable")]
        misser, own_rows = (new, in_b[rows]) if is_lost else (old, rows)
        return _ChangedRows(
            *described(old, old.dataset.objects, rows),
            error=misser.diagnosis.object_kinds[own_rows],
            object_a=rows,
            object_b=in_b[rows],
            detection_a=old.closest[rows],
            detection_b=new.closest[in_b[rows]],
        )

    def changed_alarms(model: _AtConfidence, paired: np.ndarray) -> _ChangedRows:
        rows = model.best_first(np.delete(model.fp_rows, paired))
        related, none = model.diagnosis.related_object[rows], np.full(len(rows), NO_ROW)
        return _ChangedRows(
            *described(model, model.dataset.detections, rows),
            error=model.diagnosis.detection_kinds[rows],
            object_a=related if model is old else at_rows(in_a, related),
            object_b=none if model is old else related,
            detection_a=rows if model is old else none,
            detection_b=none if model is old else rows,
        )

    paired_a, paired_b = pair_false_alarms(old.at_iou, old.fp_rows, new.at_iou, new.fp_rows)
    parts = [changed_objects(is_lost=True), changed_objects(is_lost=False)]
    parts += [changed_alarms(new, paired_b), changed_alarms(old, paired_a)]
    counts = [len(part.image) for part in parts]
    rows = _ChangedRows(*map(np.concatenate, zip(*parts, strict=True)))
    score_a, iou_a, index_a = old.columns(rows.detection_a, rows.object_a)
    score_b, iou_b, index_b = new.columns(rows.detection_b, rows.object_b)
    file_names = _names_by_id(new.dataset.images) | _names_by_id(old.dataset.images)
    merged = replace(old.dataset, images=Images(images, [file_names[each] for each in images]))
    table = RowTable(
        {
            "change": Lookup(CHANGES, np.repeat(np.arange(len(CHANGES)), counts)),
            **image_columns(merged, rows.image),
            "class": rows.names.tolist(),
            "error": error_column(rows.error),
            **object_id_columns(old.dataset.objects, rows.object_a),
            **dict(zip(CORNERS, rows.boxes.T, strict=True)),
            **{"score_a": score_a, "iou_a": iou_a, "score_b": score_b, "iou_b": iou_b},
            **{"detection_index_a": index_a, "detection_index_b": index_b},
        }
    )
    return Changes(
        protocol=a.protocol,
        iou=a.iou,
        confidence_a=old.confidence,
        confidence_b=new.confidence,
        counts=dict(zip(CHANGES, counts, strict=True)),
        _rows=table,
    )


def align_objects(a: MatchesAtIou, b: MatchesAtIou) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows of A's counted objects, and their rows in B, which may have another order."""
    sides = []
    for at_iou, (image_of, label_of) in zip((a, b), _shared_numbering(a, b), strict=True):
        rows, objects = np.flatnonzero(at_iou.counted), at_iou.dataset.objects
        image, label = image_of[objects.image[rows]], label_of[objects.label[rows]]
        with np.errstate(over="ignore"):  # float32 drops the bits that a box format changes
            corners = objects.boxes_as("xyxy")[rows].astype(np.float32)
        order = np.lexsort((objects.positions()[rows], *corners.T, label, image))
        sides.append((rows[order], [image[order], label[order]]))
    (rows_a, cells_a), (rows_b, cells_b) = sides
    if not np.array_equal(cells_a, cells_b):
        raise InputError("the two results have different ground truth. Evaluate both on the same.")
    return rows_a, rows_b


def pair_false_alarms(
    a: MatchesAtIou, rows_a: np.ndarray, b: MatchesAtIou, rows_b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair detections of A and B one to one. Returns indices into the two lists.

    Each of B's, best first, takes A's most confident free one that has its image and class and
    overlaps it. So a pair does not depend on any detection that is less confident.
    """
    numberings, tables = _shared_numbering(a, b), []
    for at_iou, rows, (image_of, label_of) in zip(
        (a, b), (rows_a, rows_b), numberings, strict=True
    ):
        table = at_iou.dataset.detections
        boxes = np.nan_to_num(table.boxes_as("xywh")[rows])
        boxes[:, 2:] = np.maximum(boxes[:, 2:], SMALLEST_SIDE)
        image, label = image_of[table.image[rows]], label_of[table.label[rows]]
        tables.append(Table(image, label, boxes, "xywh", at_iou.dataset.scores[rows]))
    images = Images(list(range(a.image_count + b.image_count)))
    classes = Classes(list(range(len(a.class_names) + len(b.class_names))))
    alarms = Dataset(images, classes, objects=tables[0], detections=tables[1])
    finder, scores_a = PairFinder(alarms, COCO), a.dataset.scores[rows_a]
    queue = finder.queue(np.argsort(-alarms.scores, kind="stable"))
    partner_of_a: dict[int, int] = {}
    for of_b, of_a, overlap in finder.pairs(queue, SAME_ALARM):
        order = np.lexsort((-overlap, -scores_a[of_a], of_b, -alarms.scores[of_b]))
        served = NO_ROW
        for index_a, index_b in zip(of_a[order].tolist(), of_b[order].tolist(), strict=True):
            if index_b != served and index_a not in partner_of_a:
                partner_of_a[index_a] = served = index_b
    return np.array(list(partner_of_a), int), np.array(list(partner_of_a.values()), int)


def _shared_numbering(a: MatchesAtIou, b: MatchesAtIou) -> list[tuple[np.ndarray, np.ndarray]]:
    """Number A's and B's images and classes alike."""
    own = np.arange(a.image_count, dtype=np.int32), np.arange(len(a.class_names), dtype=np.int32)
    images = _merged_ids(a.dataset.images.portable_ids(), b.dataset.images.portable_ids())[1]
    return [own, (images, _merged_ids(a.class_names, b.class_names)[1])]


def _merged_ids(first: list[Any], second: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Give the first list followed by what only the second has, and the second's places in that."""
    places = {each: place for place, each in enumerate(dict.fromkeys([*first, *second]))}
    return list(places), np.array([places[each] for each in second], np.int32)


def _names_by_id(images: Images) -> dict[Any, str]:
    return dict(zip(images.portable_ids(), images.display_names(), strict=True))
