"""KITTI's objects: each object takes a detection, anew at each of up to 41 cuts in the score.

The analyses get the moderate level's matches by score, which are the same at every confidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detmap.data.tables import EXCLUDED, IGNORE_REGION, Dataset, Table
from detmap.engine.average_precision import Curves
from detmap.engine.benchmarks.outcomes import (
    NO_MATCH,
    FinishedRanking,
    Outcomes,
    as_matches,
    chosen_classes,
    rank_in_order,
    summary_of,
)
from detmap.engine.scoring import Scoring
from detmap.engine.summary import class_mean
from detmap.geometry.pairs import ANY_OVERLAP, PairFinder, Pairs
from detmap.native import Flags, Floats, Indices, chunk_ranges, kernel, parallel_map
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError, InputWarning

CLASSES = ("car", "pedestrian", "cyclist")  # in the order of `Protocol.class_thresholds`
NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}  # neither needed nor false
RECALL_STEPS = 40
SAMPLES = {"kitti": slice(1, None), "kitti-r11": slice(None, None, 4)}
NO_ALPHA = -10
DETECTIONS_PER_TASK = 1 << 14


class Level(NamedTuple):
    name: str
    min_height: float  # in pixels
    max_occlusion: int
    max_truncation: float


LEVELS = (Level("easy", 40, 0, 0.15), Level("moderate", 25, 1, 0.3), Level("hard", 25, 2, 0.5))
MODERATE = 1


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


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    _require_columns(dataset, protocol)
    detections, class_count = dataset.detections, len(dataset.classes.ids)
    names = [name.lower() for name in dataset.classes.display_names()]
    is_scored = chosen_classes(dataset) & np.array([name in CLASSES for name in names], bool)
    has_measure = detections.shapes.get("has_measure", np.ones(len(detections), bool))
    is_supported = np.bincount(detections.label[has_measure], minlength=class_count) > 0
    has_alpha = "alpha" in detections.shapes and NO_ALPHA not in np.asarray(
        detections.shapes["alpha"]
    )

    pairs = _overlapping_pairs(dataset, protocol)
    ap, aos = np.full((2, len(LEVELS), class_count), np.nan)
    counts = np.zeros((len(LEVELS), class_count), np.int64)
    precision, cuts = np.zeros((2, RECALL_STEPS + 1, class_count))
    outcomes = Outcomes.blank(dataset, 1)
    used = SAMPLES[str(protocol.benchmark)]
    for label in np.flatnonzero(is_scored).tolist():
        threshold = protocol.class_thresholds[CLASSES.index(names[label])]
        for index, contest in enumerate(_contests(dataset, pairs, names, label, threshold)):
            samples = _samples(dataset, contest, has_alpha)
            counts[index, label] = np.count_nonzero(contest.counted)
            if is_supported[label]:
                ap[index, label] = samples.precision[used].mean()
                aos[index, label] = samples.orientation[used].mean() if has_alpha else np.nan
            if index == MODERATE:
                precision[:, label], cuts[:, label] = samples.precision, samples.cuts
                _record(dataset, contest, outcomes)

    measures = {"AP": ap, "AOS": aos} if protocol.iou_type == "bbox" else {"AP": ap}
    by_class = {
        f"{measure}_{level.name}": values[index]
        for measure, values in measures.items()
        for index, level in enumerate(LEVELS)
    }
    points = len(range(RECALL_STEPS + 1)[used])
    figures = [("AP", class_mean(ap[MODERATE]), f"AP_moderate, from {points} recall points")]
    figures += [(name, class_mean(each), "mean over classes") for name, each in by_class.items()]
    summary = summary_of(figures, ap[MODERATE], is_scored)._replace(class_figures=by_class)

    matches = as_matches(dataset, protocol, outcomes)
    ranking = rank_in_order(dataset, protocol, matches)
    defined = counts[MODERATE] > 0
    found = np.bincount(detections.label[outcomes.is_tp[0]], minlength=class_count)
    curves = Curves(
        defined=defined,
        recall=(found[defined] / counts[MODERATE, defined])[None],
        ap=ap[MODERATE, defined][None],
        precision=precision[:, defined][None],
        scores=cuts[:, defined][None],
    )
    warnings = [*_warnings(dataset, protocol, counts, is_scored, is_supported)]
    return Scoring(dataset, protocol, matches, FinishedRanking(ranking, curves), summary, warnings)


def _require_columns(dataset: Dataset, protocol: Protocol) -> None:
    if "occluded" not in dataset.objects.shapes:
        raise InputError(
            f"{protocol.name} needs each object's occlusion and truncation, and "
            f"{dataset.object_origin.source} was not read as KITTI's labels. Name the folder of "
            "those, such as label_2, or choose another protocol."
        )
    detections = dataset.detections
    if protocol.iou_type != "bbox" and len(detections) and "pixel_height" not in detections.shapes:
        raise InputError(
            f"{protocol.name} needs each detection's height in pixels beside its 3D box. Save "
            f"{dataset.detection_origin.source} in KITTI's format, or choose another protocol."
        )


def _pixel_heights(table: Table) -> Floats:
    stated = table.shapes.get("pixel_height")
    return table.boxes_as("xywh")[:, 3] if stated is None else np.asarray(stated)


def _overlapping_pairs(dataset: Dataset, protocol: Protocol) -> Pairs:
    """Across classes, since a short detection takes part whatever its class."""
    finder = PairFinder(dataset, protocol, None, dataset.objects.flagged(IGNORE_REGION))
    least = max(min(protocol.class_thresholds), ANY_OVERLAP)

    def find(span: tuple[int, int]) -> list[Pairs]:
        return [*finder.pairs(finder.queue(np.arange(*span), across_classes=True), least)]

    found = parallel_map(find, chunk_ranges(len(dataset.detections), DETECTIONS_PER_TASK))
    none = Pairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    batches = [none, *(batch for each in found for batch in each)]
    pairs = Pairs(*map(np.concatenate, zip(*batches, strict=True)))
    return _subset(pairs, np.lexsort((pairs.detection, pairs.object)))


def _subset(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    return Pairs(*(column[chosen] for column in pairs))


def _contests(
    dataset: Dataset, pairs: Pairs, names: list[str], label: int, threshold: float
) -> Iterator[Contest]:
    """One class at each level."""
    objects, detections = dataset.objects, dataset.detections
    is_region = objects.flagged(IGNORE_REGION)
    kin = [name in (names[label], NEIGHBOURS.get(names[label])) for name in names]
    pairs = _subset(pairs, pairs.overlap > threshold)
    is_pardoned = np.zeros(len(detections), bool)
    is_pardoned[pairs.detection[is_region[pairs.object]]] = True
    pairs = _subset(pairs, (np.array(kin)[objects.label] & ~is_region)[pairs.object])
    may_count = (objects.label == label) & ~objects.flagged(EXCLUDED | IGNORE_REGION)
    for level in LEVELS:
        counted = (
            may_count
            & (_pixel_heights(objects) > level.min_height)
            & (np.asarray(objects.shapes["occluded"]) <= level.max_occlusion)
            & (np.asarray(objects.shapes["truncated"]) <= level.max_truncation)
        )
        is_short = np.abs(_pixel_heights(detections)) < level.min_height
        yield Contest(
            pairs, counted, is_short, (detections.label == label) & ~is_short, is_pardoned
        )


@kernel
def _take_best(
    objects: Indices, detections: Indices, merit: Floats, is_free: Flags, is_taken: Flags
) -> None:
    """Each object in turn takes its free detection of the highest merit; of equals, the first."""
    pair = 0
    while pair < len(objects):
        best, gt = NO_MATCH, objects[pair]
        while pair < len(objects) and objects[pair] == gt:
            if is_free[detections[pair]] and (best == NO_MATCH or merit[pair] > merit[best]):
                best = pair
            pair += 1
        if best != NO_MATCH:
            is_taken[best], is_free[detections[best]] = True, False


def _assign(pairs: Pairs, merit: Floats, available: Flags) -> Pairs:
    is_taken = np.zeros(len(merit), bool)
    _take_best(pairs.object, pairs.detection, merit, available.copy(), is_taken)
    return _subset(pairs, np.flatnonzero(is_taken))


def _cuts(scores: Floats, contest: Contest) -> list[float]:
    """The scores at which recall comes nearest to each step."""
    pairs, total = contest.pairs, np.count_nonzero(contest.counted)
    taken = _assign(pairs, scores[pairs.detection], contest.competes | contest.is_short)
    found = taken.detection[contest.counted[taken.object] & contest.competes[taken.detection]]
    noted = np.sort(scores[found])[::-1].tolist()
    cuts, level = [], 0.0
    for rank, noted_score in enumerate(noted, 1):
        if rank == len(noted) or not (rank + 1) / total - level < level - rank / total:
            cuts.append(noted_score)
            level += 1 / RECALL_STEPS  # the devkit's sum rounds differently from a product
    return cuts[: RECALL_STEPS + 1]


def _samples(dataset: Dataset, contest: Contest, has_alpha: bool) -> Samples:
    """At a cut, a short detection goes only where no other would, so it changes no count."""
    scores, samples = dataset.scores, Samples(*np.zeros((3, RECALL_STEPS + 1)))
    pairs = _subset(contest.pairs, contest.competes[contest.pairs.detection])
    may_be_false = np.sort(scores[contest.competes & ~contest.is_pardoned])
    for index, cut in enumerate(_cuts(scores, contest)):
        taken = _assign(pairs, pairs.overlap, scores >= cut)
        is_tp = contest.counted[taken.object]
        tp = np.count_nonzero(is_tp)
        fp = len(may_be_false) - may_be_false.searchsorted(cut)
        fp -= np.count_nonzero(~contest.is_pardoned[taken.detection])
        samples.cuts[index], samples.precision[index] = cut, tp / max(tp + fp, 1)
        if has_alpha and dataset.iou_type == "bbox":
            turn = np.asarray(dataset.objects.shapes["alpha"])[taken.object[is_tp]]
            turn -= np.asarray(dataset.detections.shapes["alpha"])[taken.detection[is_tp]]
            samples.orientation[index] = ((1 + np.cos(turn)) / 2).sum() / max(tp + fp, 1)
    for curve in (samples.precision, samples.orientation):
        curve[:] = np.maximum.accumulate(curve[::-1])[::-1]
    return samples


def _record(dataset: Dataset, contest: Contest, outcomes: Outcomes) -> None:
    taken = _assign(contest.pairs, dataset.scores[contest.pairs.detection], contest.competes)
    outcomes.counted[contest.counted] = outcomes.is_scored[contest.competes] = True
    outcomes.matched_object[0, taken.detection] = taken.object
    outcomes.is_tp[0, taken.detection] = contest.counted[taken.object]
    outcomes.is_ignored[0, contest.competes & contest.is_pardoned] = True
    outcomes.is_ignored[0, taken.detection] = ~contest.counted[taken.object]


def _warnings(
    dataset: Dataset, protocol: Protocol, counts: np.ndarray, is_scored: Flags, is_supported: Flags
) -> Iterator[InputWarning]:
    names = dataset.classes.display_names()
    if not is_scored.any():
        return
    few = [
        f"{names[label]} has {counts[index, label]} at {level.name}"
        for label in np.flatnonzero(is_scored & is_supported)
        for index, level in enumerate(LEVELS)
        if counts[index, label] <= RECALL_STEPS
    ]
    if few:
        yield InputWarning(
            "too-few-objects",
            f"KITTI's AP needs more than {RECALL_STEPS} objects of a class and level, but "
            f"{', '.join(few)}. With n of them, even a perfect detector scores only about "
            f"(n - 1)/{RECALL_STEPS}. Score more frames, or give --protocol coco.",
        )
    if len(left_out := np.flatnonzero(is_scored & ~is_supported & counts.any(axis=0))):
        yield InputWarning(
            "class-not-scored",
            f"{dataset.detection_origin.source} has no {protocol.iou_type} detection of "
            f"{' or '.join(names[label] for label in left_out)}. As in KITTI's devkit, such a "
            "class has no AP, and the mAP is the mean of the rest. If that is meant, name the "
            "others with --only-classes.",
        )
