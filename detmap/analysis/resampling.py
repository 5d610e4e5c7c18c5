"""Each class's AP when images are repeated or left out, without matching or sorting again."""

from typing import NamedTuple

import numpy as np

from detmap.engine.average_precision import (
    Integrator,
    Tally,
    add_to_tally,
    average_precision,
    close_tally,
    find_needed,
    open_tally,
)
from detmap.engine.matching.filtering import NO_CAP
from detmap.engine.scoring import Scoring
from detmap.native import FloatGrid, Floats, Indices, IntGrid, Ints, helper, kernel
from detmap.protocols import Protocol

FEW_OBJECTS = 64  # with fewer, visiting each true positive beats visiting each recall level


class _Detections(NamedTuple):
    """The ranking in the first size range. Plain rows are false at every threshold, so that only
    their number matters; the others are steps, in runs that share an image and a score."""

    plain_image: Indices
    plain_starts: Ints  # per class
    run_starts: Ints  # per class
    run_image: Indices
    run_plain: Ints  # how many plain rows come before it
    step_starts: Ints  # per run
    hits: IntGrid  # (words, steps)
    ignored: IntGrid


class _ApRules(NamedTuple):
    threshold_count: int
    integrator: Integrator
    weights: FloatGrid  # with no rows unless AP is a mean of samples


class Resampler:
    """Gives what scoring afresh would, with an image's copies standing next to each other."""

    def __init__(self, scoring: Scoring) -> None:
        self._bit_layout = scoring.ranking.bit_layout
        self._integrator = Integrator.of(scoring.protocol)
        self._ranked, self._weights = _compress(scoring), _weights(scoring.protocol)
        objects, counted = scoring.dataset.objects, scoring.matches.counted[0]
        self._object_image, self._object_label = objects.image[counted], objects.label[counted]
        self._class_count = len(scoring.dataset.classes.ids)

    def class_ap(self, copies: Indices) -> Floats:
        """AP per class, given how many copies there are of each image. NaN where undefined."""
        objects = np.bincount(self._object_label, copies[self._object_image], self._class_count)
        objects = objects.astype(np.int64)
        tally = Tally.blank(self._bit_layout.per_word, objects.max(initial=0), self._integrator)
        plain_before = np.empty(len(self._ranked.plain_image) + 1, np.int32)
        class_ap = np.empty(self._class_count)
        rules = _ApRules(self._bit_layout.threshold_count, self._integrator, self._weights)
        _class_ap(self._ranked, copies, objects, rules, plain_before, tally, class_ap)
        return class_ap


def _weights(protocol: Protocol) -> FloatGrid:
    """(objects, true positives): the recall levels that the last of those is the first to reach."""
    if protocol.integration != "samples":
        return np.empty((0, 0))
    weights = np.zeros((FEW_OBJECTS, FEW_OBJECTS))
    for objects in range(1, FEW_OBJECTS):
        needed = (np.arange(objects + 1) / objects).searchsorted(protocol.recall_levels)
        weights[objects] = np.bincount(np.maximum(needed, 1), minlength=FEW_OBJECTS)
    return weights


def _compress(scoring: Scoring) -> _Detections:
    protocol, ranked, bit_layout = (
        scoring.protocol,
        scoring.ranking.ranked,
        scoring.ranking.bit_layout,
    )
    every = int(bit_layout.of_each_size()[0])
    within_cap = ranked.rank_in_image < min(protocol.cap_of(protocol.headline) or NO_CAP, NO_CAP)
    places = np.flatnonzero(within_cap & (ranked.ignored & every != every).any(axis=0))
    hits, ignored = (words.take(places, axis=1) & every for words in (ranked.hit, ranked.ignored))
    rows, class_starts = ranked.rows[places], places.searchsorted(ranked.starts)
    image, scores = scoring.matches.image[rows], scoring.matches.scores[rows]

    opens_run = np.ones(len(places) + 1, bool)
    opens_run[1:-1] = (image[1:] != image[:-1]) | (scores[1:] != scores[:-1])
    opens_run[class_starts] = True
    run = opens_run[:-1].cumsum()
    is_step = np.bincount(run, (hits | ignored).any(axis=0))[run] > 0
    steps, plain = np.flatnonzero(is_step), np.flatnonzero(~is_step)
    runs = np.flatnonzero(is_step & opens_run[:-1])
    return _Detections(
        image[plain],
        plain.searchsorted(class_starts),
        runs.searchsorted(class_starts),
        image[runs],
        plain.searchsorted(runs),
        np.append(steps.searchsorted(runs), len(steps)),
        hits.take(steps, axis=1),
        ignored.take(steps, axis=1),
    )


@helper
def _tally_class(
    ranked: _Detections, copies: Indices, plain_before: Indices, label: int, word: int, tally: Tally
) -> None:
    hits, ignored = ranked.hits[word], ranked.ignored[word]
    open_tally(tally)
    seen = -plain_before[ranked.plain_starts[label]]
    for run in range(ranked.run_starts[label], ranked.run_starts[label + 1]):
        plain = plain_before[ranked.run_plain[run]]
        for _ in range(copies[ranked.run_image[run]]):
            for step in range(ranked.step_starts[run], ranked.step_starts[run + 1]):
                seen += 1
                add_to_tally(tally, hits[step], ignored[step], seen + plain, step)
    close_tally(tally, seen + plain_before[ranked.plain_starts[label + 1]])


@helper
def _weighted_precision(tally: Tally, lane: int, weights: Floats, integrator: Integrator) -> float:
    """`average_precision` for a class with few objects."""
    best = total = 0.0
    for count in range(tally.tp_count[lane], 0, -1):
        best = max(
            best, count / (tally.detections_so_far[lane, count - 1] + integrator.precision_epsilon)
        )
        total += best * weights[count]
    return total / len(integrator.levels)


@kernel
def _class_ap(
    ranked: _Detections,
    copies: Indices,
    objects: Ints,
    rules: _ApRules,
    plain_before: Indices,
    tally: Tally,
    class_ap: Floats,
) -> None:
    running = plain_before[0] = 0
    for row in range(len(ranked.plain_image)):
        running += copies[ranked.plain_image[row]]
        plain_before[row + 1] = running
    per_word = len(tally.tp_count)
    threshold_count, integrator, weights = rules
    for label in range(len(objects)):
        if objects[label] == 0:
            class_ap[label] = np.nan
            continue
        has_few = objects[label] < len(weights)
        if not has_few:
            find_needed(objects[label], integrator, tally.tp_per_recall_level)
        total = 0.0
        for word in range(len(ranked.hits)):
            _tally_class(ranked, copies, plain_before, label, word, tally)
            for lane in range(min(per_word, threshold_count - word * per_word)):
                if has_few:
                    total += _weighted_precision(tally, lane, weights[objects[label]], integrator)
                else:
                    total += average_precision(tally, lane, objects[label], integrator)
        class_ap[label] = total / threshold_count
