"""What the detector saw at each label, and what is labelled at each detection."""

from dataclasses import replace

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.matches import NO_ROW, at_rows
from detmap.data import Table
from detmap.geometry import PairFinder, Pairs, Queue, geometry
from detmap.native import Flags, Floats, chunk_ranges, parallel_map

NEAR, ON = 0.1, 0.5  # the overlaps at which a detection is near an object, and on it
WELL_PLACED = 0.8  # no label that overlaps its witness by this much is called misplaced
# Detections that score below nearly all true positives say nothing, and are most of the rows.
WEAKEST_SHARE, ENOUGH_TRUE_POSITIVES = 0.01, 200
QUANTILES = 200
PAIRING_ROUNDS = 4
MOST_PAIRS = 32  # of one row, so that a pile of boxes does not take memory by its square


class LabelEvidence:
    """Arrays per detection and per object, by their rows.

    An object's witness is the detection of its class that is most likely of the same thing,
    however badly the two overlap. A detection is the witness of one object at most.
    """

    def __init__(self, at_iou: MatchesAtIou, seeks_habits: bool) -> None:
        self.at_iou, self.dataset, self.seeks_habits = at_iou, at_iou.dataset, seeks_habits
        objects, detections = self.dataset.objects, self.dataset.detections
        self.class_count, self.counted = len(at_iou.objects), at_iou.counted
        self.on = min(ON, at_iou.iou)
        self.rows, self.rank = _ranked_detections(at_iou)
        self.pairs = all_pairs(at_iou.pair_finder(), self.rows, NEAR)
        detection, target, overlap = self.pairs
        self.is_same_class = detections.label[detection] == objects.label[target]
        self.merit = (self.rank[detection] + NEAR) * overlap  # per pair

        # A detection that sits on one object is not a badly placed view of another.
        is_elsewhere = highest(detection, overlap, len(detections))[detection] >= WELL_PLACED
        is_plausible = self.is_same_class & ~(is_elsewhere & (overlap < self.on))
        chosen = _one_to_one(self.pairs, self.merit, is_plausible & self.counted[target])
        self.witness = np.full(len(objects), NO_ROW)
        self.witness_overlap = np.zeros(len(objects))
        self.witness[target[chosen]] = detection[chosen]
        self.witness_overlap[target[chosen]] = overlap[chosen]
        self.witness_rank = at_rows(self.rank, self.witness, 0.0)
        self.found = np.flatnonzero(self.witness_overlap >= self.on)  # object rows
        self.object_of = np.full(len(detections), NO_ROW)  # the object that a witness is on
        self.object_of[self.witness[self.found]] = self.found

        self._log_sides = _log_sides(objects, np.arange(len(objects)))
        self._typical_side = np.median(self._log_sides[self.counted]) if self.counted.any() else 0.0
        self.object_size = self._relative(self._log_sides)
        self.neighbours = pairs_within(at_iou, objects, np.flatnonzero(self.counted), NEAR)
        rows = np.flatnonzero(self.counted)
        labels = replace(objects, shapes={}).take(rows)
        self._cells = np.sort(self._cell(labels.image, labels.label))
        company = self._labels_in_cell(labels.image, labels.label) > 1
        self.oddness = np.zeros(len(objects))
        """Per object, the log of how much better it would fit in a class drawn at random."""
        self.oddness[rows] = unusual_shape(labels) + unusual_company(labels, company)

    def has_company(self, rows: np.ndarray) -> Floats:
        """Give 1 where a detection's image has a label of its class, besides the one it is on."""
        detections = self.dataset.detections
        labels = self._labels_in_cell(detections.image[rows], detections.label[rows])
        return 1.0 * (labels > (self.object_of[rows] >= 0))

    def detection_size(self, rows: np.ndarray) -> Floats:
        return self._relative(_log_sides(self.dataset.detections, rows))

    def best_pairs(self, among: Flags) -> np.ndarray:
        """Find each object's flagged pair with the most merit, as an index or -1."""
        return best_of_each(self.pairs.object, self.merit, among, len(self.counted))

    def _cell(self, image: np.ndarray, label: np.ndarray) -> np.ndarray:
        return image.astype(np.int64) * self.class_count + label

    def _labels_in_cell(self, image: np.ndarray, label: np.ndarray) -> np.ndarray:
        cell = self._cell(image, label)
        return self._cells.searchsorted(cell, "right") - self._cells.searchsorted(cell)

    def _relative(self, log_sides: Floats) -> Floats:
        return (log_sides - self._typical_side).clip(-3, 3)


def all_pairs(finder: PairFinder, rows: np.ndarray, floor: float) -> Pairs:
    queue = finder.queue(rows, across_classes=True)

    def search(span: tuple[int, int]) -> list[Pairs]:
        part = Queue(*(column[span[0] : span[1]] for column in queue))
        return [_closest(pairs) for pairs in finder.pairs(part, floor)]

    batches = [each for part in parallel_map(search, chunk_ranges(len(rows))) for each in part]
    empty = Pairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    return Pairs(*map(np.concatenate, zip(empty, *batches, strict=True)))


def _closest(pairs: Pairs) -> Pairs:
    if not (pairs.detection[MOST_PAIRS:] == pairs.detection[:-MOST_PAIRS]).any():
        return pairs
    order = np.lexsort((-pairs.overlap, pairs.detection))
    detection = pairs.detection[order]
    kept = np.sort(order[np.arange(len(order)) - detection.searchsorted(detection) < MOST_PAIRS])
    return Pairs(*(column[kept] for column in pairs))


def pairs_within(at_iou: MatchesAtIou, table: Table, rows: np.ndarray, floor: float) -> Pairs:
    """Give the pairs of different rows of one table that overlap, each in both orders."""
    among = np.zeros(len(table), bool)
    among[rows] = True
    both = replace(at_iou.dataset, objects=table, detections=table)
    if geometry(both.iou_type).is_pose and table.scores is not None:
        both = replace(both, iou_type="bbox")  # OKS needs a labelled pose on one side
    pairs = all_pairs(PairFinder(both, at_iou.narrow_protocol, among), rows, floor)
    return Pairs(*(column[pairs.detection != pairs.object] for column in pairs))


def highest(groups: np.ndarray, values: Floats, count: int) -> Floats:
    """Give each group's highest value, or 0."""
    best = np.zeros(count)
    np.maximum.at(best, groups, values)
    return best


def best_of_each(groups: np.ndarray, values: Floats, among: Flags, count: int) -> np.ndarray:
    """Find each group's first flagged entry with the highest value, as an index or -1."""
    entries = np.flatnonzero(among)[::-1]
    groups, values = groups[entries], values[entries]
    is_best = values == highest(groups, values, count)[groups]
    best = np.full(count, NO_ROW)
    best[groups[is_best]] = entries[is_best]
    return best


def _ranked_detections(at_iou: MatchesAtIou) -> tuple[np.ndarray, Floats]:
    """The detections worth a look, and for each row the share of true positives that score lower.

    Ranks make the audit the same on any scale of scores, and for a shy or a bold model.
    """
    scores, tp_scores = at_iou.dataset.scores, np.sort(at_iou.scores[at_iou.is_tp])
    is_kept = at_iou.objects[at_iou.label] > 0  # a class with no label at all is not being labelled
    if len(tp_scores) >= ENOUGH_TRUE_POSITIVES:
        is_kept &= at_iou.scores >= tp_scores[int(WEAKEST_SHARE * len(tp_scores))]
    rows = np.sort(at_iou.rows[is_kept])
    marks = tp_scores[:: len(tp_scores) // QUANTILES + 1]
    below, up_to = (marks.searchsorted(scores[rows], side) for side in ("left", "right"))
    rank = np.zeros(len(scores))
    rank[rows] = (below + up_to + 1) / (2 * len(marks) + 2)
    return rows, rank


def _one_to_one(pairs: Pairs, merit: Floats, among: Flags) -> np.ndarray:
    """Choose pairs that share no row. Each round takes those that are best for both sides."""
    left, chosen = np.flatnonzero(among), []
    sides = [(rows, int(rows.max(initial=0)) + 1) for rows in (pairs.object, pairs.detection)]
    for _ in range(PAIRING_ROUNDS):
        is_mutual = np.ones(len(left), bool)
        for rows, count in sides:
            best = best_of_each(rows[left], merit[left], np.ones(len(left), bool), count)
            is_mutual &= best[rows[left]] == np.arange(len(left))
        chosen.append(left[is_mutual])
        for rows, count in sides:
            is_taken = np.zeros(count, bool)
            is_taken[rows[chosen[-1]]] = True
            left = left[~is_taken[rows[left]]]
    return np.concatenate(chosen)


def _log_sides(table: Table, rows: np.ndarray) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.log(table.areas()[rows]) / 2, nan=0, posinf=30, neginf=-30)


# ---- Oddness -------------------------------------------------------------------------------------
#
# How badly a label fits its class, judged by the other labels alone.
#
# Each function gives, per object, the log of its likelihood in a class drawn at random over that in
# its own class. It helps most where the detector is weak.

PRIOR_LABELS = 4  # what holds for all classes weighs as much as this many labels of one
DEGREES_OF_FREEDOM = 8  # heavy tails, since sound labels can be very large or very small


def unusual_shape(objects: Table) -> Floats:
    """Score how unusual each label's area and proportions are for its class, as log odds."""
    width, height = np.log(np.nan_to_num(objects.boxes_as("xywh")[:, 2:]).clip(1e-6, 1e12)).T
    label, log_ratio = objects.label, np.zeros(len(objects))
    weight = np.bincount(label)[label] - 1 + PRIOR_LABELS
    for measure in (width + height, width - height) if len(objects) else ():
        standard = (measure - measure.mean()) / (measure.std() + 0.1)
        mean = _sum_of_others(label, standard) / weight
        variance = (_sum_of_others(label, standard**2) + PRIOR_LABELS) / weight - mean**2
        log_ratio += _log_student(standard, 1.0) - _log_student(standard - mean, variance)
    return log_ratio


def unusual_company(objects: Table, has_company: Flags) -> Floats:
    """Score how unusual it is for each label's class to appear alone, or in groups, as log odds.

    Books, for example, usually come in groups.
    """
    label, labels = objects.label, np.bincount(objects.label)
    overall = (has_company.sum() + 1) / (len(label) + 2)
    in_class = _sum_of_others(label, 1.0 * has_company) + PRIOR_LABELS * overall
    in_class /= labels[label] - 1 + PRIOR_LABELS
    images = len(np.unique(objects.image))
    absent = np.exp(-labels / max(images, 1))  # if the class were spread evenly over the images
    by_chance = np.clip(1 - absent @ labels / max(len(label), 1), 0.01, 0.99)
    return np.log(np.where(has_company, by_chance / in_class, (1 - by_chance) / (1 - in_class)))


def _sum_of_others(label: np.ndarray, values: Floats) -> Floats:
    return np.bincount(label, values)[label] - values


def _log_student(deviation: Floats, variance: Floats | float) -> Floats:
    spread = np.log1p(deviation**2 / (DEGREES_OF_FREEDOM * variance))
    return -(np.log(variance) + (DEGREES_OF_FREEDOM + 1) * spread) / 2
