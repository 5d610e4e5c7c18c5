"""KITTI's two passes over one class and level: one finds the cuts, and one counts at each."""

from typing import NamedTuple

import numpy as np

from detmap.data import Dataset
from detmap.geometry.boxes import Pairs
from detmap.native import Flags, FloatGrid, Floats, helper, kernel

RECALL_STEPS = 40
NONE_FREE = -1
TRUE_POSITIVES, SIMILARITY, NOT_FALSE, TALLY_COLUMNS = range(4)


class Contest(NamedTuple):
    """One class at one level."""

    pairs: Pairs  # those that overlap enough, by object and then detection, both in file order
    counted: Flags  # per object; the other objects in `pairs` are excused
    is_short: Flags  # per detection, like the next two
    competes: Flags  # of the class, and not short
    is_pardoned: Flags  # by a DontCare region


class Samples(NamedTuple):
    """A value for each cut, and 0 past the last."""

    precision: Floats
    orientation: Floats
    cuts: Floats


def subset(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    return Pairs(*(column[chosen] for column in pairs))


def take_by_score(pairs: Pairs, scores: Floats, available: Flags) -> Pairs:
    """The pairs that form when each object in turn takes its best-scoring free detection."""
    is_taken = np.zeros(len(pairs.object), bool)
    _take_best(pairs, scores[pairs.detection], available.copy(), is_taken)
    return subset(pairs, np.flatnonzero(is_taken))


class Sweep:
    """A contest, ready to be scored on all its frames or on some."""

    def __init__(self, dataset: Dataset, contest: Contest) -> None:
        objects, detections, scores = dataset.objects, dataset.detections, dataset.scores

        def best_first(rows: np.ndarray) -> tuple[np.ndarray, Floats]:
            rows = rows[np.argsort(-scores[rows])]
            return detections.image[rows], scores[rows]

        taken = take_by_score(contest.pairs, scores, contest.competes | contest.is_short)
        is_found = contest.counted[taken.object] & contest.competes[taken.detection]
        self._noted = best_first(taken.detection[is_found])
        self._may_be_false = best_first(np.flatnonzero(contest.competes & ~contest.is_pardoned))
        self._counted_image = objects.image[contest.counted]

        # At a cut, a short detection goes only where no other would, so it changes no count.
        self._pairs = pairs = subset(contest.pairs, contest.competes[contest.pairs.detection])
        self._pair_image, self._pair_scores = objects.image[pairs.object], scores[pairs.detection]
        self._detection_count = len(detections)
        turn = np.asarray(objects.shapes["alpha"])[pairs.object]
        if "alpha" in detections.shapes:
            turn -= np.asarray(detections.shapes["alpha"])[pairs.detection]
        self._gains = np.empty((len(turn), TALLY_COLUMNS))  # what each pair adds if it forms
        self._gains[:, TRUE_POSITIVES] = contest.counted[pairs.object]
        self._gains[:, SIMILARITY] = contest.counted[pairs.object] * (1 + np.cos(turn)) / 2
        self._gains[:, NOT_FALSE] = ~contest.is_pardoned[pairs.detection]

    def samples(self, kept: Flags) -> Samples:
        """`kept` has a flag per frame.

        With fewer objects than steps, AP grows with their number. Some of the frames then get
        their share of the steps, so that they estimate the figure of all.
        """
        objects = int(np.count_nonzero(kept[self._counted_image]))
        share = int(np.count_nonzero(kept)) / max(len(kept), 1)
        steps = min(max(objects, round(RECALL_STEPS * share), 1), RECALL_STEPS)
        samples = Samples(*np.zeros((3, steps + 1)))
        noted, may_be_false = (
            scores[kept[image]] for image, scores in (self._noted, self._may_be_false)
        )
        count = _choose_cuts(noted, objects, samples.cuts)
        cuts, tallies = samples.cuts[:count], np.zeros((count, TALLY_COLUMNS))
        scores = np.where(kept[self._pair_image], self._pair_scores, -np.inf)
        is_free = np.empty(self._detection_count, bool)
        _tally_cuts(self._pairs, scores, self._gains, cuts, is_free, tallies)
        false = (-may_be_false).searchsorted(-cuts, "right") - tallies[:, NOT_FALSE]
        judged = np.maximum(tallies[:, TRUE_POSITIVES] + false, 1)
        for curve, column in (samples.precision, TRUE_POSITIVES), (samples.orientation, SIMILARITY):
            curve[:count] = np.maximum.accumulate((tallies[:, column] / judged)[::-1])[::-1]
        nearest = np.linspace(0, steps, RECALL_STEPS + 1).round().astype(np.intp)
        return Samples(*(curve[nearest] for curve in samples))


@helper
def _take_one(pairs: Pairs, first: int, merit: Floats, is_free: Flags) -> tuple[int, int]:
    """An object's free pair of the highest merit (the first of equals), and where its pairs end."""
    best, pair = NONE_FREE, first
    while pair < len(merit) and pairs.object[pair] == pairs.object[first]:
        if is_free[pairs.detection[pair]] and (best == NONE_FREE or merit[pair] > merit[best]):
            best = pair
        pair += 1
    if best != NONE_FREE:
        is_free[pairs.detection[best]] = False
    return best, pair


@kernel
def _take_best(pairs: Pairs, merit: Floats, is_free: Flags, is_taken: Flags) -> None:
    pair = 0
    while pair < len(merit):
        best, pair = _take_one(pairs, pair, merit, is_free)
        if best != NONE_FREE:
            is_taken[best] = True


@kernel
def _choose_cuts(noted: Floats, objects: int, cuts: Floats) -> int:
    """Of the falling scores, those whose recall is nearest to each step. Gives their count."""
    count, level = 0, 0.0
    for rank in range(1, len(noted) + 1):
        is_next_nearer = (rank + 1) / objects - level < level - rank / objects
        if (rank == len(noted) or not is_next_nearer) and count < len(cuts):
            cuts[count] = noted[rank - 1]
            count += 1
            level += 1 / (len(cuts) - 1)  # the devkit's sum rounds differently from a product
    return count


@kernel
def _tally_cuts(
    pairs: Pairs, scores: Floats, gains: FloatGrid, cuts: Floats, is_free: Flags, tallies: FloatGrid
) -> None:
    """At each cut, each object in turn takes the free detection that overlaps it most."""
    for cut in range(len(cuts)):
        for pair in range(len(scores)):
            is_free[pairs.detection[pair]] = scores[pair] >= cuts[cut]
        pair = 0
        while pair < len(scores):
            best, pair = _take_one(pairs, pair, pairs.overlap, is_free)
            for column in range(TALLY_COLUMNS if best != NONE_FREE else 0):
                tallies[cut, column] += gains[best, column]
