"""TIDE's six error types, and the AP that fixing each would win back.

The method is from Bolya, Foley, Hays and Hoffman, "TIDE: A General Toolbox for Identifying
Object Detection Errors", ECCV 2020.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou, matched_objects
from detmap.challenges import supports
from detmap.engine.curves import SortedMatches
from detmap.engine.ranking import rank
from detmap.geometry import Pairs, Queue
from detmap.native import Bytes, Flags, Floats, Indices, Ints, chunk_ranges, parallel_map

BACKGROUND_IOU = 0.1
NO_OBJECT = -1
LAST_ROW = np.iinfo(np.int32).max


class Kind(enum.IntEnum):
    """What became of a detection or an object. The first six are the error types."""

    CLS = 0
    LOC = 1
    BOTH = 2
    DUPE = 3
    BKG = 4
    MISS = 5
    CORRECT = 6
    IGNORED = 7
    UNTYPED = 8  # an error, under a benchmark for which the types have no meaning


ERROR_KINDS = {kind.name.lower(): kind for kind in Kind if kind <= Kind.MISS}
MEANINGS = {
    "cls": "wrong class: on an object of another class",
    "loc": "badly placed: near an object of its class",
    "both": "wrong class and badly placed: near another class",
    "dupe": "duplicate: on an object that was already found",
    "bkg": "background: where no object is labelled",
    "miss": "missed: an object that nothing found or nearly found",
}


class Diagnosis(NamedTuple):
    """The `Kind` of every row of the two tables.

    A missed object is CLS or LOC, after the best detection that nearly found it, or else MISS.
    """

    detection_kinds: Bytes
    object_kinds: Bytes
    related_object: Indices  # per detection: the object that it found or that explains it, or -1
    nearly_found: Indices  # the detection rows that would become true positives if fixed


class _Nearest(NamedTuple):
    """Per detection, the object that it overlaps most. The overlap is -1 where none is near."""

    overlap: Floats
    object: Indices

    @classmethod
    def blank(cls, count: int) -> "_Nearest":
        return cls(np.full(count, -1.0), np.full(count, LAST_ROW, np.int32))

    def update(self, pairs: Pairs, among: Flags) -> None:
        detection, target, overlap = (column[among] for column in pairs)
        np.maximum.at(self.overlap, detection, overlap)
        is_best = overlap == self.overlap[detection]
        np.minimum.at(self.object, detection[is_best], target[is_best])


def diagnose(at_iou: MatchesAtIou, confidence: float = -math.inf) -> Diagnosis:
    """Give every detection and object its `Kind`.

    Detections below `confidence` are IGNORED, and the objects that they found are missed.
    """
    dataset, iou = at_iou.dataset, at_iou.iou
    by_image = at_iou.matches.by_image.rows
    is_fp = np.zeros(len(dataset.detections), bool)
    is_kept = at_iou.scores >= confidence
    is_fp[at_iou.rows[is_kept & ~at_iou.is_tp]] = True
    kinds = np.full(len(dataset.detections), Kind.IGNORED, np.uint8)
    kinds[at_iou.rows[is_kept]] = Kind.CORRECT
    related, is_missed = matched_objects(at_iou.matches).copy(), at_iou.missed(confidence)
    object_kinds = np.where(at_iou.counted, Kind.CORRECT, Kind.IGNORED).astype(np.uint8)
    if not supports(at_iou.protocol, "errors"):
        kinds[is_fp] = object_kinds[is_missed] = Kind.UNTYPED
        return Diagnosis(kinds, object_kinds, related, np.empty(0, np.int32))

    rows = by_image[is_fp[by_image]]
    same, other = (
        _Nearest(*(column[rows] for column in each)) for each in _nearest_objects(at_iou, rows)
    )

    # TIDE's tests, in its order and with its closed intervals.
    passes = np.greater if at_iou.protocol.strict else np.greater_equal
    tests = {
        Kind.LOC: (same.overlap >= BACKGROUND_IOU) & (same.overlap <= iou),
        Kind.CLS: passes(other.overlap, iou),
        Kind.DUPE: passes(same.overlap, iou),
        Kind.BOTH: other.overlap > BACKGROUND_IOU,
    }
    candidates = [same.object, other.object, same.object, other.object]
    kinds[rows] = np.select(list(tests.values()), list(tests), Kind.BKG)
    related[rows] = np.select(list(tests.values()), candidates, NO_OBJECT)

    # Only one detection can be fixed into finding an object, and `rows` has the best first.
    fixable = rows[np.isin(kinds[rows], (Kind.CLS, Kind.LOC))]
    fixable = fixable[is_missed[related[fixable]]]
    nearly_found = fixable[np.unique(related[fixable], return_index=True)[1]]
    object_kinds[is_missed] = Kind.MISS
    object_kinds[related[nearly_found]] = kinds[nearly_found]
    return Diagnosis(kinds, object_kinds, related, nearly_found)


def _nearest_objects(at_iou: MatchesAtIou, rows: Indices) -> tuple[_Nearest, _Nearest]:
    """Give the nearest counted object of each detection's own class, and of any other."""
    dataset, finder = at_iou.dataset, at_iou.pair_finder(at_iou.counted)
    queue = finder.queue(rows, across_classes=True)
    same, other = _Nearest.blank(len(dataset.detections)), _Nearest.blank(len(dataset.detections))

    def search(span: tuple[int, int]) -> None:
        part = Queue(*(column[span[0] : span[1]] for column in queue))
        for pairs in finder.pairs(part, min(BACKGROUND_IOU, at_iou.iou)):
            label = dataset.detections.label[pairs.detection]
            is_same = label == dataset.objects.label[pairs.object]
            same.update(pairs, is_same)
            other.update(pairs, ~is_same)

    parallel_map(search, chunk_ranges(len(rows)), "explaining errors")
    return same, other


def error_counts(at_iou: MatchesAtIou, diagnosis: Diagnosis, kind: Kind) -> Ints:
    """Count the errors of one kind by class.

    A false positive counts under the class that it claims.
    """
    if kind == Kind.MISS:
        labels = at_iou.dataset.objects.label[diagnosis.object_kinds == kind]
    else:
        labels = at_iou.dataset.detections.label[diagnosis.detection_kinds == kind]
    return np.bincount(labels, minlength=len(at_iou.objects))


def class_ap(at_iou: MatchesAtIou, diagnosis: Diagnosis, fixed: Kind = Kind.IGNORED) -> Floats:
    """Give each class's AP with the errors of one kind put right, or by default as it stands."""
    objects = at_iou.objects
    if fixed == Kind.MISS:
        objects = objects - error_counts(at_iou, diagnosis, fixed)
    ap = at_iou.class_ap(_ranking_after_fix(at_iou, diagnosis, fixed), objects)
    # As in TIDE, forgiving all of a class's objects does not forgive its false positives.
    ap[(objects == 0) & (at_iou.objects > 0) & (np.diff(at_iou.starts) > 0)] = 0
    return ap


def _ranking_after_fix(at_iou: MatchesAtIou, diagnosis: Diagnosis, fixed: Kind) -> SortedMatches:
    """The ranking in which errors of one kind find their objects if they can, and otherwise go."""
    kinds = diagnosis.detection_kinds.copy()
    promoted = diagnosis.nearly_found[kinds[diagnosis.nearly_found] == fixed]
    kinds[promoted] = Kind.CORRECT
    starts, rows = at_iou.starts, at_iou.rows
    if fixed == Kind.CLS:  # the only fix that changes the order
        label = at_iou.matches.label.copy()
        label[promoted] = at_iou.dataset.objects.label[diagnosis.related_object[promoted]]
        relabelled = at_iou.matches._replace(label=label)
        starts, rows, *_ = rank(relabelled, at_iou.objects[None], at_iou.narrow_protocol).ranked
    kinds = kinds[None, rows]
    is_tp, ignored = kinds == Kind.CORRECT, (kinds == fixed) | (kinds == Kind.IGNORED)
    return SortedMatches(
        starts, rows, np.zeros_like(rows), is_tp.astype(np.int64), ignored.astype(np.int64)
    )


def mean_ap(class_ap: Floats) -> float:
    defined = class_ap[~np.isnan(class_ap)]
    return float(defined.mean()) if len(defined) else math.nan
