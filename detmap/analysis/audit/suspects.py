"""Weigh the five kinds of label error against each other, and keep one finding for each thing."""

from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.audit.evidence import Evidence, pairs_within
from detmap.analysis.audit.kinds import KINDS
from detmap.analysis.audit.odds import sigmoid
from detmap.analysis.columns import NO_ROW, at_rows
from detmap.native import Flags, Floats

FAINTEST = 1e-3  # weaker suspicions are not worth weighing
SAME_PLACE = 0.3  # detections that overlap by this much suggest one missing label


class Suspects(NamedTuple):
    """Possible label errors, the most suspicious first. A row that does not apply is -1."""

    kind: np.ndarray  # an index into `KINDS`
    suspicion: Floats
    image: np.ndarray
    object_row: np.ndarray
    detection_row: np.ndarray  # its class and box are the suggestion
    other_object_row: np.ndarray  # the label that a duplicate repeats

    def take(self, rows: np.ndarray | slice) -> "Suspects":
        return Suspects(*(column[rows] for column in self))


def find_suspects(at_iou: MatchesAtIou, seeks_habits: bool) -> Suspects:
    evidence, dataset, parts = Evidence(at_iou, seeks_habits), at_iou.dataset, []
    for kind, find in enumerate(KINDS.values()):
        log_odds, *rows = find(evidence)
        suspicion = sigmoid(log_odds)
        kept = np.flatnonzero(suspicion >= FAINTEST)
        objects, detections, others = (np.broadcast_to(each, len(log_odds))[kept] for each in rows)
        image = np.maximum(
            at_rows(dataset.objects.image, objects), at_rows(dataset.detections.image, detections)
        )
        kinds = np.full(len(kept), kind)
        parts.append(Suspects(kinds, suspicion[kept], image, objects, detections, others))
    suspects = Suspects(*map(np.concatenate, zip(*parts, strict=True)))
    suspects = suspects.take(np.argsort(-suspects.suspicion, kind="stable"))
    suspects = suspects.take(_is_first(suspects.object_row))
    suspects = suspects.take(_is_first(suspects.detection_row))
    return suspects.take(~_repeats_a_place(at_iou, suspects))


def image_suspicion(suspects: Suspects, image_count: int) -> Floats:
    """That of an image's worst suspect, raised by others that come close to it.

    Summing would put every crowded image first, for its many slight doubts.
    """
    hazard = -np.log1p(-np.minimum(suspects.suspicion, 1 - 1e-12))
    return 0 - np.expm1(-np.cbrt(np.bincount(suspects.image, hazard**3, image_count)))


def _is_first(rows: np.ndarray) -> Flags:
    is_first = rows == NO_ROW
    is_first[np.unique(rows, return_index=True)[1]] = True
    return is_first


def _repeats_a_place(at_iou: MatchesAtIou, suspects: Suspects) -> Flags:
    """A missing label where a likelier finding already suggests a box."""
    detections, rows = at_iou.dataset.detections, suspects.detection_row
    with_detection = np.flatnonzero(rows >= 0)
    table = detections.take(rows[with_detection])
    own, other, _ = pairs_within(at_iou, table, np.arange(len(table)), SAME_PLACE)
    repeats = np.zeros(len(rows), bool)
    repeats[with_detection[own[other < own]]] = True
    return repeats & (suspects.object_row == NO_ROW)
