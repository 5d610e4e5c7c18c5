"""KITTI's objects: each object takes a detection, anew at each of up to 41 cuts in the score.

The analyses get the moderate level's matches by score, which are the same at every confidence.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from detmap.data import EXCLUDED, IGNORE_REGION, Dataset, Table
from detmap.engine import Scoring
from detmap.engine.benchmarks.kitti_matching import (
    RECALL_STEPS,
    Contest,
    Sweep,
    subset,
    take_by_score,
)
from detmap.engine.benchmarks.outcomes import (
    FinishedRanking,
    Outcomes,
    as_matches,
    chosen_classes,
    rank_in_order,
    summary_of,
)
from detmap.engine.curves import Curves
from detmap.engine.summary import class_mean
from detmap.geometry.boxes import ANY_OVERLAP, PairFinder, Pairs
from detmap.native import Flags, Floats, chunk_ranges, parallel_map
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning

CLASSES = ("car", "pedestrian", "cyclist")  # in the order of `Protocol.class_thresholds`
NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}  # neither needed nor false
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


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    _require_columns(dataset, protocol)
    detections, class_count = dataset.detections, len(dataset.classes.ids)
    names = [name.lower() for name in dataset.classes.display_names()]
    is_scored = chosen_classes(dataset) & np.array([name in CLASSES for name in names], bool)
    has_measure = np.asarray(detections.shapes.get("has_measure", np.ones(len(detections), bool)))
    is_supported = np.bincount(detections.label[has_measure], minlength=class_count) > 0
    has_alpha = "alpha" in detections.shapes and NO_ALPHA not in np.asarray(
        detections.shapes["alpha"]
    )

    pairs = _overlapping_pairs(dataset, protocol)
    ap, aos = np.full((2, len(LEVELS), class_count), np.nan)
    counts = np.zeros((len(LEVELS), class_count), np.int64)
    precision, cuts = np.zeros((2, RECALL_STEPS + 1, class_count))
    outcomes = Outcomes.blank(dataset, 1)
    used, every_image = SAMPLES[str(protocol.benchmark)], np.ones(len(dataset.images.ids), bool)
    for label in np.flatnonzero(is_scored).tolist():
        for index, contest in enumerate(_contests(dataset, protocol, pairs, label)):
            samples = Sweep(dataset, contest).samples(every_image)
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
    return subset(pairs, np.lexsort((pairs.detection, pairs.object)))


def _contests(dataset: Dataset, protocol: Protocol, pairs: Pairs, label: int) -> Iterator[Contest]:
    """One class at each level."""
    names = [name.lower() for name in dataset.classes.display_names()]
    threshold = protocol.class_thresholds[CLASSES.index(names[label])]
    objects, detections = dataset.objects, dataset.detections
    is_region = objects.flagged(IGNORE_REGION)
    kin = [name in (names[label], NEIGHBOURS.get(names[label])) for name in names]
    pairs = subset(pairs, pairs.overlap > threshold)
    is_pardoned = np.zeros(len(detections), bool)
    is_pardoned[pairs.detection[is_region[pairs.object]]] = True
    pairs = subset(pairs, (np.array(kin)[objects.label] & ~is_region)[pairs.object])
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


def resampler(scoring: Scoring) -> Callable[[Flags], tuple[Floats, float]]:
    dataset, protocol = scoring.dataset, scoring.protocol
    pairs, used = _overlapping_pairs(dataset, protocol), SAMPLES[str(protocol.benchmark)]
    labels = np.flatnonzero(~np.isnan(scoring.summary.class_ap)).tolist()
    sweeps = [
        Sweep(dataset, [*_contests(dataset, protocol, pairs, label)][MODERATE]) for label in labels
    ]

    def figures(kept: Flags) -> tuple[Floats, float]:
        ap = np.full(len(dataset.classes.ids), np.nan)
        ap[labels] = [sweep.samples(kept).precision[used].mean() for sweep in sweeps]
        return ap, class_mean(ap)

    return figures


def _record(dataset: Dataset, contest: Contest, outcomes: Outcomes) -> None:
    taken = take_by_score(contest.pairs, dataset.scores, contest.competes)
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
