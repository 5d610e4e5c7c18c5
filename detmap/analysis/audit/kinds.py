"""The five kinds of label error. Each function gives the places where one might be.

A place's odds are the number of such cases that label errors would cause, over the number that
are seen. They are high where this detector seldom disagrees with the labels in that way.
"""

from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.audit.evidence import (
    NEAR,
    WELL_PLACED,
    LabelEvidence,
    best_of_each,
    highest,
    pairs_within,
)
from detmap.analysis.audit.odds import MOST_CASES, USUAL_RATE, Cases, log_odds, sigmoid
from detmap.analysis.matches import NO_ROW, at_rows
from detmap.native import Flags, Floats

PLANTED_OVERLAPS = np.linspace(0.15, 0.8, 7)  # of a misplaced label with the right one
OVERLAP_KNOTS = (0.3, 0.5, 0.65)
SUPPORT = 0.3  # a label is not spurious if a free detection overlaps it by this much
REPEATS = 0.5  # the least overlap of a duplicate with the label that it repeats
RATE_STEPS = 10
PRIOR_CONFUSIONS = 5  # spread evenly over the classes, so that a few real ones make no habit
CROWDED = 0.25  # overlaps from here up to `REPEATS` show how close distinct objects stand
# The regression penalises all its coefficients alike, so features are scaled to about the same
# spread. The factors beside overlaps, here and below, do the same.
PRODUCT_SCALE = 3  # divides size times strength, which spreads wider than either
CLOSE = 0.4  # a label that a detection overlaps by more than this begins to explain it
LEAST_PRIORITY = 0.03  # so that a sample of the cases has some of the weakest detections too
SECOND_PLACE_SHARE = 0.25  # of wrong classes, where the detector had another class in mind


class Candidates(NamedTuple):
    log_odds: Floats
    object_row: np.ndarray | int = NO_ROW
    detection_row: np.ndarray | int = NO_ROW
    other_object_row: np.ndarray | int = NO_ROW  # the label that a duplicate repeats


def missing(evidence: LabelEvidence) -> Candidates:
    """Find missing labels. True positives with their labels hidden are the training examples."""
    detections, (detection, target, overlap) = evidence.dataset.detections, evidence.pairs
    is_another = evidence.object_of[detection] != target
    same_class, other_class = (
        highest(detection[among], overlap[among], len(detections))
        for among in (is_another & evidence.is_same_class, is_another & ~evidence.is_same_class)
    )

    def cases(rows: np.ndarray) -> Cases:
        strength, size = _strength(evidence.rank[rows]), evidence.detection_size(rows)
        features = [
            *_bends(strength),
            size,
            size * strength / PRODUCT_SCALE,
            evidence.has_company(rows),
        ]
        for nearest in (same_class[rows], other_class[rows]):
            features += [3 * nearest, 6 * np.maximum(nearest - CLOSE, 0)]
        priority = evidence.rank[rows] + LEAST_PRIORITY
        return Cases(features, detections.label[rows], severity=[strength], priority=priority)

    rows = evidence.rows[evidence.object_of[evidence.rows] == NO_ROW]
    rows = rows[np.maximum(same_class, other_class)[rows] < evidence.on]
    planted = cases(evidence.witness[evidence.found])._replace(priority=1.0)
    return Candidates(log_odds(planted, cases(rows), evidence), detection_row=rows)


def wrong_class(evidence: LabelEvidence) -> Candidates:
    """Find wrong classes. Found labels with their classes swapped are the training examples."""
    dataset, (detection, _, overlap) = evidence.dataset, evidence.pairs
    is_free = evidence.object_of[detection] == NO_ROW
    rival = evidence.best_pairs(~evidence.is_same_class & is_free & (overlap >= evidence.on))
    rival_rank = at_rows(evidence.rank[detection], rival, 0.0)
    own_rank = evidence.witness_rank * (evidence.witness_overlap >= evidence.on)

    def features(rank: Floats, overlaps: Floats, own: Floats, rows: np.ndarray) -> list[Floats]:
        own_features = [1.0 * (own > 0), 4 * own, 1.0 * (own > rank)]
        size = evidence.object_size[rows]
        return [*_bends(_strength(rank)), 5 * overlaps - 4, size, *own_features]

    rows = np.flatnonzero((rival >= 0) & evidence.counted)
    suggested, labelled = dataset.detections.label[detection[rival[rows]]], dataset.objects.label
    observed = features(rival_rank[rows], overlap[rival[rows]], own_rank[rows], rows)
    observed.append(evidence.has_company(detection[rival[rows]]))
    # The wrong class is now and then the one that the detector had in second place.
    found = evidence.found
    with_rival = found[rival[found] >= 0]
    twice = np.concatenate([found, with_rival])
    own = np.concatenate([np.zeros(len(found)), rival_rank[with_rival]])
    usual = 1 - SECOND_PLACE_SHARE * (rival[found] >= 0)
    weight = np.concatenate([usual, np.full(len(with_rival), SECOND_PLACE_SHARE)])
    planted = features(own_rank[twice], evidence.witness_overlap[twice], own, twice)
    planted.append(evidence.has_company(evidence.witness[twice]))
    odds = log_odds(
        Cases(planted, labelled[twice], severity=planted[:1], weight=weight),
        Cases(observed, suggested, severity=observed[:1], confused_with=labelled[rows]),
        evidence,
    )
    odds += _unusual_confusion(suggested, labelled[rows], evidence) + evidence.oddness[rows]
    return Candidates(odds, rows, detection[rival[rows]])


def _unusual_confusion(
    suggested: np.ndarray, labelled: np.ndarray, evidence: LabelEvidence
) -> Floats:
    """Give log odds that are low for classes that the detector often confuses, and else high.

    People confuse similar classes too, so half of their mistakes are taken to follow its habits.
    """
    classes = max(int(np.count_nonzero(evidence.at_iou.objects)) - 1, 1)
    pair = suggested.astype(np.int64) * evidence.class_count + labelled
    _, place, counts = np.unique(pair, return_inverse=True, return_counts=True)
    others = np.bincount(suggested)[suggested] - 1
    share = (counts[place] - 1 + PRIOR_CONFUSIONS / classes) / (others + PRIOR_CONFUSIONS)
    return np.log(0.5 + 0.5 / (classes * np.maximum(share, 0.2 / classes)))


def misplaced(evidence: LabelEvidence) -> Candidates:
    """Find labels whose detection has a low IoU. Found labels, moved, are the training examples."""
    label = evidence.dataset.objects.label

    def cases(rows: np.ndarray, overlap: Floats) -> Cases:
        strength, size = _strength(evidence.witness_rank[rows]), evidence.object_size[rows]
        off = 3 * (WELL_PLACED - overlap)
        bends = [4 * np.maximum(knot - overlap, 0) for knot in OVERLAP_KNOTS]
        features = [*_bends(strength), size, off, *bends, off * strength / 2, off * size]
        return Cases(features, label[rows], severity=[strength, off])

    found, overlaps = evidence.found, evidence.witness_overlap
    step = len(found) * len(PLANTED_OVERLAPS) // MOST_CASES + 1
    moved = np.repeat(found[::step], len(PLANTED_OVERLAPS))
    shares = np.tile(PLANTED_OVERLAPS, len(found[::step]))
    planted = cases(moved, overlaps[moved] * shares)._replace(weight=step / len(PLANTED_OVERLAPS))
    rows = np.flatnonzero((overlaps >= NEAR) & (overlaps < WELL_PLACED))
    odds = log_odds(planted, cases(rows, overlaps[rows]), evidence, USUAL_RATE)
    return Candidates(odds, rows, evidence.witness[rows])


def spurious(evidence: LabelEvidence) -> Candidates:
    """Find labels with no detection, of a class and size that the detector seldom overlooks."""
    is_predicted = np.diff(evidence.at_iou.starts) > 0  # its silence on other classes says nothing
    rows = np.flatnonzero(_is_unsupported(evidence) & is_predicted[evidence.dataset.objects.label])
    return Candidates(_against_overlooking(evidence, rows) + evidence.oddness[rows], rows)


def _is_unsupported(evidence: LabelEvidence) -> np.ndarray:
    detection, target, overlap = evidence.pairs
    is_support = (evidence.object_of[detection] == NO_ROW) & (overlap >= evidence.on)
    is_unsupported = evidence.counted & (evidence.witness_overlap < SUPPORT)
    is_unsupported[target[is_support]] = False
    return is_unsupported


def _against_overlooking(evidence: LabelEvidence, rows: np.ndarray) -> Floats:
    """Give the log odds that the detector finds objects like these."""
    label, (own, _, overlap) = evidence.dataset.objects.label, evidence.neighbours
    crowding = highest(own, overlap, len(label))

    def cases(rows: np.ndarray) -> Cases:
        size = evidence.object_size[rows]
        return Cases([size, np.maximum(size, 0), 3 * crowding[rows]], label[rows], severity=[size])

    return log_odds(cases(evidence.found), cases(rows), evidence, USUAL_RATE)


def duplicate(evidence: LabelEvidence) -> Candidates:
    """Find labels that lie closer to one of their class than distinct objects do here."""
    label, (own, other, overlap) = evidence.dataset.objects.label, evidence.neighbours
    support = evidence.witness_rank * evidence.witness_overlap
    is_weaker = (support[own] < support[other]) | (support[own] == support[other]) & (own > other)
    is_twin = is_weaker & (label[own] == label[other])
    nearest = best_of_each(own, overlap, is_twin & (overlap >= REPEATS), len(label))
    rows = np.flatnonzero(nearest >= 0)

    # Four edges must agree, so the share of distinct objects that overlap by u falls as (1 - u)^4.
    close = label[own[is_twin & (overlap >= CROWDED) & (overlap < REPEATS)]]
    objects = evidence.at_iou.objects
    overall = (len(close) + 1) / (objects.sum() + 1)
    share = (np.bincount(close, minlength=len(objects)) + 2) / (objects + 2 / overall)
    gap = np.maximum(1 - overlap[nearest[rows]], 0.02)
    distinct = share[label[rows]] * 4 * gap**3 / ((1 - CROWDED) ** 4 - (1 - REPEATS) ** 4)
    # A real second object would have a witness of its own, and a duplicate a weak one at best.
    overlooked = 1 - (len(evidence.found) + 1) / (objects.sum() + 2)
    rank = evidence.witness_rank[rows] * (evidence.witness_overlap[rows] >= evidence.on)
    unseen = (1 - rank) ** 2 / (overlooked + (1 - overlooked) * rank)
    copies = 3 * (1 - REPEATS - gap) ** 2 / (1 - REPEATS) ** 3 + 0.01  # most are close copies
    ratio, rate = unseen * copies / distinct, USUAL_RATE
    for _ in range(RATE_STEPS):  # expectation-maximisation, with the usual rate worth one error
        rate = ((rate * ratio / (1 + rate * ratio)).sum() + 1) / (objects.sum() + 1 / USUAL_RATE)
    return Candidates(np.log(rate * ratio), rows, other_object_row=other[nearest[rows]])


def _strength(rank: Floats) -> Floats:
    rank = rank.clip(0.005, 0.995)
    return np.log(rank / (1 - rank))


def _bends(strength: Floats) -> list[Floats]:
    """Make piecewise-linear features of a detection's strength, with knots at -2 and 0."""
    return [strength, np.maximum(strength + 2, 0) / 2, np.maximum(strength, 0) / 2]


KINDS = {
    "missing": missing,
    "wrong-class": wrong_class,
    "misplaced": misplaced,
    "spurious": spurious,
    "duplicate": duplicate,
}


# ---- Suspects ------------------------------------------------------------------------------------
#
# Weigh the five kinds of label error against each other, and keep one finding for each thing.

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
    evidence, dataset, parts = LabelEvidence(at_iou, seeks_habits), at_iou.dataset, []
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
    """Give each image the suspicion of its worst suspect, raised by others that come close.

    Summing would put every crowded image first, for its many slight doubts.
    """
    hazard = -np.log1p(-np.minimum(suspects.suspicion, 1 - 1e-12))
    return 0 - np.expm1(-np.cbrt(np.bincount(suspects.image, hazard**3, image_count)))


def _is_first(rows: np.ndarray) -> Flags:
    is_first = rows == NO_ROW
    is_first[np.unique(rows, return_index=True)[1]] = True
    return is_first


def _repeats_a_place(at_iou: MatchesAtIou, suspects: Suspects) -> Flags:
    """Flag the missing labels at a place where a likelier finding already suggests a box."""
    detections, rows = at_iou.dataset.detections, suspects.detection_row
    with_detection = np.flatnonzero(rows >= 0)
    table = detections.take(rows[with_detection])
    own, other, _ = pairs_within(at_iou, table, np.arange(len(table)), SAME_PLACE)
    repeats = np.zeros(len(rows), bool)
    repeats[with_detection[own[other < own]]] = True
    return repeats & (suspects.object_row == NO_ROW)
