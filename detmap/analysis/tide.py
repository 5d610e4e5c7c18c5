"""TIDE's six error types, and the AP that fixing each would win back.

The method is from Bolya, Foley, Hays and Hoffman, "TIDE: A General Toolbox for Identifying
Object Detection Errors", ECCV 2020.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import Verdicts, partners
from detmap.engine.matching.roles import object_roles
from detmap.engine.ranking import Ranked, Ranking, View, rank
from detmap.geometry.pairs import PairFinder, Pairs, Queue
from detmap.native import Bytes, Flags, Floats, Indices, Ints, spans, spread

BACKGROUND_IOU = 0.1
NO_OBJECT = -1
PAST_ALL_ROWS = np.iinfo(np.int32).max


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


ERROR_KINDS = {kind.name.lower(): kind for kind in Kind if kind < Kind.CORRECT}


class Diagnosis(NamedTuple):
    """The `Kind` of every row of the two tables.

    An unfound object is CLS or LOC, after the best detection that nearly found it, or else MISS.
    """

    detection_kinds: Bytes
    object_kinds: Bytes
    targets: Indices  # per detection: the object that it found or that explains it, or -1
    nearly_found: Indices  # the detection rows that would become true positives if fixed


class _Nearest(NamedTuple):
    """Per detection, the object that it overlaps most. The overlap is -1 where none is near."""

    overlap: Floats
    object: Indices

    @classmethod
    def blank(cls, count: int) -> "_Nearest":
        return cls(np.full(count, -1.0), np.full(count, PAST_ALL_ROWS, np.int32))

    def update(self, pairs: Pairs, among: Flags) -> None:
        detection, target, overlap = (column[among] for column in pairs)
        np.maximum.at(self.overlap, detection, overlap)
        is_best = overlap == self.overlap[detection]
        np.minimum.at(self.object, detection[is_best], target[is_best])


def diagnose(verdicts: Verdicts) -> Diagnosis:
    dataset, iou = verdicts.dataset, verdicts.iou
    by_image = verdicts.matches.by_image.rows
    is_false = np.zeros(len(dataset.detections), bool)
    is_false[verdicts.rows[~verdicts.is_hit]] = True
    rows = by_image[is_false[by_image]]
    same, other = (
        _Nearest(*(column[rows] for column in each)) for each in _nearest_objects(verdicts, rows)
    )

    # TIDE's tests, in its order and with its closed intervals.
    passes = np.greater if verdicts.protocol.strict else np.greater_equal
    tests = {
        Kind.LOC: (same.overlap >= BACKGROUND_IOU) & (same.overlap <= iou),
        Kind.CLS: passes(other.overlap, iou),
        Kind.DUPE: passes(same.overlap, iou),
        Kind.BOTH: other.overlap > BACKGROUND_IOU,
    }
    explaining = [same.object, other.object, same.object, other.object]
    kinds = np.full(len(dataset.detections), Kind.IGNORED, np.uint8)
    kinds[verdicts.rows] = Kind.CORRECT
    kinds[rows] = np.select(list(tests.values()), list(tests), Kind.BKG)
    targets = partners(verdicts.matches).copy()
    targets[rows] = np.select(list(tests.values()), explaining, NO_OBJECT)

    # Only one detection can be fixed into finding an object, and `rows` has the best first.
    unfound = verdicts.unfound()
    fixable = rows[np.isin(kinds[rows], (Kind.CLS, Kind.LOC))]
    fixable = fixable[unfound[targets[fixable]]]
    nearly_found = fixable[np.unique(targets[fixable], return_index=True)[1]]
    object_kinds = np.select([unfound, verdicts.counted], [Kind.MISS, Kind.CORRECT], Kind.IGNORED)
    object_kinds[targets[nearly_found]] = kinds[nearly_found]
    return Diagnosis(kinds, object_kinds.astype(np.uint8), targets, nearly_found)


def _nearest_objects(verdicts: Verdicts, rows: Indices) -> tuple[_Nearest, _Nearest]:
    """The nearest counted object of each detection's own class, and of any other."""
    dataset, protocol = verdicts.dataset, verdicts.narrow_protocol
    by_detection_area = object_roles(dataset, protocol).by_detection_area
    finder = PairFinder(dataset, protocol, verdicts.counted, by_detection_area)
    queue = finder.queue(rows, across_classes=True)
    same, other = _Nearest.blank(len(dataset.detections)), _Nearest.blank(len(dataset.detections))

    def search(span: tuple[int, int]) -> None:
        part = Queue(*(column[span[0] : span[1]] for column in queue))
        for pairs in finder.pairs(part, min(BACKGROUND_IOU, verdicts.iou)):
            label = dataset.detections.label[pairs.detection]
            is_same = label == dataset.objects.label[pairs.object]
            same.update(pairs, is_same)
            other.update(pairs, ~is_same)

    spread(search, spans(len(rows)), "explaining errors")
    return same, other


def error_counts(verdicts: Verdicts, diagnosis: Diagnosis, kind: Kind) -> Ints:
    """Per class: a false positive counts under the class that it claims."""
    if kind == Kind.MISS:
        labels = verdicts.dataset.objects.label[diagnosis.object_kinds == kind]
    else:
        labels = verdicts.dataset.detections.label[diagnosis.detection_kinds == kind]
    return np.bincount(labels, minlength=len(verdicts.objects))


def class_ap(verdicts: Verdicts, diagnosis: Diagnosis, fixed: Kind = Kind.IGNORED) -> Floats:
    """Each class's AP with the errors of one kind put right, or by default as it stands."""
    objects = verdicts.objects
    if fixed == Kind.MISS:
        objects = objects - error_counts(verdicts, diagnosis, fixed)
    ranked = _mended(verdicts, diagnosis, fixed)
    ranking = Ranking(verdicts.narrow_protocol, ranked, verdicts.dataset.scores, objects[None])
    (curves,) = ranking.curves([View(0, None, with_samples=False)])
    ap = curves.for_all_classes(curves.ap[0])
    # As in TIDE, forgiving all of a class's objects does not forgive its false positives.
    ap[(objects == 0) & (verdicts.objects > 0) & (np.diff(verdicts.starts) > 0)] = 0
    return ap


def _mended(verdicts: Verdicts, diagnosis: Diagnosis, fixed: Kind) -> Ranked:
    """The ranking in which errors of one kind find their objects if they can, and otherwise go."""
    kinds = diagnosis.detection_kinds.copy()
    mended = diagnosis.nearly_found[kinds[diagnosis.nearly_found] == fixed]
    kinds[mended] = Kind.CORRECT
    starts, rows = verdicts.starts, verdicts.rows
    if fixed == Kind.CLS:  # the only fix that changes the order
        label = verdicts.matches.label.copy()
        label[mended] = verdicts.dataset.objects.label[diagnosis.targets[mended]]
        relabelled = verdicts.matches._replace(label=label)
        starts, rows, *_ = rank(relabelled, verdicts.objects[None], verdicts.narrow_protocol).ranked
    kinds = kinds[None, rows]
    hit, ignored = kinds == Kind.CORRECT, (kinds == fixed) | (kinds == Kind.IGNORED)
    return Ranked(starts, rows, np.zeros_like(rows), hit.astype(np.int64), ignored.astype(np.int64))


def mean_ap(class_ap: Floats) -> float:
    defined = class_ap[~np.isnan(class_ap)]
    return float(defined.mean()) if len(defined) else math.nan
