"""Each class's AP when images are left out, without matching or sorting again."""

from typing import NamedTuple

import numpy as np

from detmap.data.columns import offsets
from detmap.engine import Scoring
from detmap.engine.curves import (
    Integrator,
    Tally,
    average_precision,
    find_needed,
)
from detmap.engine.matching import NO_CAP
from detmap.native import Flags, FloatGrid, Floats, Indices, IntGrid, Ints, helper, kernel
from detmap.native.intrinsics import trailing_zeros
from detmap.protocols import Protocol

FEW_OBJECTS = 64  # with fewer, visiting each true positive beats visiting each recall level
MAX_CACHED_IMAGES = 6  # a class in so few images has few subsets, whose APs are worth keeping
NOT_CACHED = -1.0


class RankedRows(NamedTuple):
    """The detections that count towards the mAP, by class and best first."""

    label: Indices
    image: Indices
    scores: Floats
    hits: IntGrid  # (words, rows), with a bit per threshold
    ignored: IntGrid


class _ImagesByClass(NamedTuple):
    starts: Ints
    image: Indices


class _Steps(NamedTuple):
    """The rows that are not false at every threshold. Of the others, only the number matters."""

    starts: Ints  # per class
    row: Ints
    hits: IntGrid
    ignored: IntGrid


class _Cache(NamedTuple):
    """For classes in few images: the AP of each subset of them, indexed by a bit per image."""

    images: _ImagesByClass  # none for a class that is not cached
    starts: Ints
    ap: Floats


class _ApRules(NamedTuple):
    threshold_count: int
    integrator: Integrator
    weights: FloatGrid  # with no rows unless AP is a mean of samples


class _RankedImages(NamedTuple):
    objects: _ImagesByClass
    detections: _ImagesByClass
    steps: _Steps
    rules: _ApRules


class SubsetScorer:
    """Gives the APs that scoring some of the images afresh would, for the classes with objects."""

    def __init__(self, scoring: Scoring, rows: RankedRows, protocol: Protocol) -> None:
        """Arrange the ranked rows by class. `protocol` says how to integrate a curve."""
        bit_layout = scoring.ranking.bit_layout
        labels, integrator = np.flatnonzero(scoring.ranking.objects[0]), Integrator.of(protocol)
        objects, counted = scoring.dataset.objects, np.flatnonzero(scoring.matches.counted[0])
        counted = counted[objects.label[counted].argsort()]

        def starts(sorted_labels: Indices) -> Ints:
            return np.append(sorted_labels.searchsorted(labels), len(sorted_labels))

        needed = _needed_rows(rows, scoring.ranking.objects[0], integrator)
        hits, ignored = rows.hits.take(needed, axis=1), rows.ignored.take(needed, axis=1)
        steps, label = np.flatnonzero((hits | ignored).any(axis=0)), rows.label[needed]
        self._model = _RankedImages(
            objects=_ImagesByClass(starts(objects.label[counted]), objects.image[counted]),
            detections=_ImagesByClass(starts(label), rows.image[needed]),
            steps=_Steps(starts(label[steps]), steps, hits.take(steps, 1), ignored.take(steps, 1)),
            rules=_ApRules(bit_layout.threshold_count, integrator, _weights(protocol)),
        )
        self._cache = _empty_cache(self._model, len(scoring.dataset.images.ids))
        self._tally_shape = (bit_layout.per_word, scoring.ranking.objects[0].max(initial=0))

    def class_ap(self, kept: Flags) -> Floats:
        """Give each class's AP on the `kept` images, or NaN if it has no object there."""
        model = self._model
        tally = Tally.blank(*self._tally_shape, model.rules.integrator)
        kept_before = np.empty(len(model.detections.image) + 1, np.int32)
        class_ap = np.empty(len(model.objects.starts) - 1)
        _fill_class_ap(model, self._cache, kept, kept_before, tally, class_ap)
        return class_ap


def ranked_rows(scoring: Scoring) -> RankedRows:
    protocol, ranked, matches = scoring.protocol, scoring.ranking.ranked, scoring.matches
    first_size = int(scoring.ranking.bit_layout.of_each_size()[0])
    within_cap = ranked.rank_in_image < min(protocol.cap_of(protocol.headline) or NO_CAP, NO_CAP)
    places = np.flatnonzero(within_cap & (ranked.ignored & first_size != first_size).any(axis=0))
    rows = ranked.rows[places]
    return RankedRows(
        label=matches.label[rows],
        image=matches.image[rows],
        scores=matches.scores[rows],
        hits=ranked.hit.take(places, axis=1) & first_size,
        ignored=ranked.ignored.take(places, axis=1) & first_size,
    )


def distinct_images(labels: np.ndarray, images: Indices, image_count: int) -> tuple[Ints, Ints]:
    """Give the distinct pairs of a class and an image, sorted."""
    pairs = np.sort(labels.astype(np.int64) * image_count + images)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(image_count, 1))


def _needed_rows(rows: RankedRows, objects: Ints, integrator: Integrator) -> Ints:
    """Drop the rows after each class's last true positive, unless the curve ends in a slope."""
    if integrator.ends_in_slope:
        return np.flatnonzero(objects[rows.label])
    hit_rows = np.flatnonzero(rows.hits.any(axis=0))
    last_hit = np.full(len(objects), -1)
    np.maximum.at(last_hit, rows.label[hit_rows], hit_rows)
    return np.flatnonzero(np.arange(len(rows.label)) <= last_hit[rows.label])


def _weights(protocol: Protocol) -> FloatGrid:
    """Count the recall levels that each true positive first reaches: (objects, hits)."""
    if protocol.integration != "samples":
        return np.empty((0, 0))
    weights = np.zeros((FEW_OBJECTS, FEW_OBJECTS))
    for objects in range(1, FEW_OBJECTS):
        needed = (np.arange(objects + 1) / objects).searchsorted(protocol.recall_levels)
        weights[objects] = np.bincount(np.maximum(needed, 1), minlength=FEW_OBJECTS)
    return weights


def _empty_cache(model: _RankedImages, image_count: int) -> _Cache:
    classes, sides = np.arange(len(model.objects.starts) - 1), (model.objects, model.detections)
    labels = np.concatenate([classes.repeat(np.diff(side.starts)) for side in sides])
    images = np.concatenate([side.image for side in sides])
    label, image = distinct_images(labels, images, image_count)
    counts = np.bincount(label, minlength=len(classes))
    counts[counts > MAX_CACHED_IMAGES] = 0
    by_class = _ImagesByClass(offsets(counts), image[counts[label] > 0].astype(np.int32))
    starts = offsets(1 << counts)
    return _Cache(by_class, starts, np.full(starts[-1], NOT_CACHED))


@helper
def _open_tally(tally: Tally) -> None:
    """Clear a tally.

    Until it is closed, `total` holds minus the detections that each row ignored.
    """
    tally.tp_count[:] = 0
    tally.total[:] = 0


@helper
def _add_to_tally(tally: Tally, hits: int, ignores: int, seen: int, place: int) -> None:
    """Add the `seen`th detection. The masks have a bit for each row of the tally."""
    while ignores:
        tally.total[trailing_zeros(ignores)] -= 1
        ignores &= ignores - 1
    while hits:
        row = trailing_zeros(hits)
        hits &= hits - 1
        tp_count = tally.tp_count[row]
        tally.detections_so_far[row, tp_count] = seen + tally.total[row]
        tally.place[row, tp_count] = place
        tally.tp_count[row] = min(tp_count + 1, tally.detections_so_far.shape[1] - 1)


@helper
def _close_tally(tally: Tally, seen: int) -> None:
    for row in range(len(tally.total)):
        tally.total[row] += seen


@helper
def _tally_class(
    model: _RankedImages, kept_before: Indices, label: int, word: int, tally: Tally
) -> None:
    steps, starts = model.steps, model.detections.starts
    hits, ignored = steps.hits[word], steps.ignored[word]
    earlier_classes = kept_before[starts[label]]
    _open_tally(tally)
    for step in range(steps.starts[label], steps.starts[label + 1]):
        row = steps.row[step]
        if kept_before[row + 1] > kept_before[row]:
            seen = kept_before[row + 1] - earlier_classes
            _add_to_tally(tally, hits[step], ignored[step], seen, step)
    _close_tally(tally, kept_before[starts[label + 1]] - earlier_classes)


@helper
def _weighted_precision(tally: Tally, row: int, weights: Floats, integrator: Integrator) -> float:
    """Compute `average_precision` from `_weights`, for a class with few objects."""
    best = total = 0.0
    for count in range(tally.tp_count[row], 0, -1):
        detections = tally.detections_so_far[row, count - 1] + integrator.precision_epsilon
        best = max(best, count / detections)
        total += best * weights[count]
    return total / len(integrator.levels)


@helper
def _class_ap(
    model: _RankedImages, kept: Flags, kept_before: Indices, label: int, tally: Tally
) -> float:
    objects = 0
    for row in range(model.objects.starts[label], model.objects.starts[label + 1]):
        objects += kept[model.objects.image[row]]
    if objects == 0:
        return np.nan
    threshold_count, integrator, weights = model.rules
    has_few, per_word = objects < len(weights), len(tally.tp_count)
    if not has_few:
        find_needed(objects, integrator, tally.tp_per_recall_level)
    total = 0.0
    for word in range(len(model.steps.hits)):
        _tally_class(model, kept_before, label, word, tally)
        for row in range(min(per_word, threshold_count - word * per_word)):
            if has_few:
                total += _weighted_precision(tally, row, weights[objects], integrator)
            else:
                total += average_precision(tally, row, objects, integrator)
    return total / threshold_count


@kernel
def _fill_class_ap(
    model: _RankedImages,
    cache: _Cache,
    kept: Flags,
    kept_before: Indices,
    tally: Tally,
    class_ap: Floats,
) -> None:
    running = kept_before[0] = 0
    for row in range(len(model.detections.image)):
        running += kept[model.detections.image[row]]
        kept_before[row + 1] = running
    for label in range(len(class_ap)):
        first, stop = cache.images.starts[label], cache.images.starts[label + 1]
        subset = 0
        for place in range(first, stop):
            subset = 2 * subset + kept[cache.images.image[place]]
        slot = cache.starts[label] + subset
        ap = cache.ap[slot]
        if ap == NOT_CACHED:
            ap = _class_ap(model, kept, kept_before, label, tally)
            if stop > first:  # threads that race here write the same value
                cache.ap[slot] = ap
        class_ap[label] = ap
