"""Detections that are missing: never made for some images or classes, or cut off by a cap."""

from dataclasses import replace
from typing import Any

import numpy as np

from detmap.checks.evidence import (
    ENOUGH_ROWS,
    LEAST_EFFECT,
    MANY_ROWS,
    Evidence,
    Warnings,
    count_tp,
)
from detmap.data.tables import Dataset
from detmap.engine.matching.filtering import NOT_SCORED
from detmap.engine.scoring import score
from detmap.engine.selection import select
from detmap.io.ids import number_ids
from detmap.io.joining.links import UNLABELLED_IMAGES
from detmap.native import Flags
from detmap.utils.exceptions import InputWarning
from detmap.utils.validation import first_few

ENOUGH_IMAGES = 5
FEWEST_MISSES = 10
LONG_GAP = 10  # images in a row
LARGE_SHARE = 0.1  # of the images
FEW_IMAGES = "results-cover-few-images"
SMALLEST_USUAL_CAP = 20  # a smaller cap is meant to cut detections off
MOST_TO_RESCORE = 100_000  # detections; crowded sets are common, and must not take twice as long
MOST_PAIRS_TO_RESCORE = 50_000_000  # in one image, the work grows with objects times detections
NEVER_PREDICTED = "classes-never-predicted"
MOST_NAMED = 40
WORSE_RECALL = 0.75  # of a rare class, as a share of the others'
UNLIKELY = 0.02
NEAR_ZERO = 0.01  # as AP, and as a share of matches


def no_detections(evidence: Evidence) -> Warnings:
    if len(evidence.unfiltered.detections):
        return
    if (least := evidence.options.min_score) is not None:
        message = f"--min-score {least:g} leaves no detections, so every object is missed."
        yield InputWarning("no-detections", message)
    else:
        yield InputWarning(
            "no-detections",
            f"There are no detections in {evidence.dt.origin.source}, so every object is "
            "missed. Check the path, and the confidence threshold that was used when saving.",
        )


def nothing_matches(evidence: Evidence) -> Warnings:
    """The last resort, for a figure near zero that no hypothesis explains."""
    scoring, classes = evidence.scoring, evidence.unfiltered.classes
    objects, detections = scoring.ranking.objects[0], scoring.ranking.detections
    if not scoring.summary.map < NEAR_ZERO or not detections.any():
        return
    if not (objects * detections).any():
        names = classes.names or classes.ids
        labelled, detected = (
            first_few(names[label] for label in np.unique(side.table.label))
            for side in (evidence.gt, evidence.dt)
        )
        yield InputWarning(
            "no-class-in-common",
            f"No class has both objects and detections. The ground truth has {labelled}, and the "
            f"detections have {detected}. Give --names or --dt-names if one side has indices.",
        )
        return
    possible, tp = min(objects.sum(), detections.sum()), count_tp(scoring)
    if possible >= FEWEST_MISSES and tp <= NEAR_ZERO * possible:
        yield InputWarning(
            "nothing-matches",
            f"{tp:,} of the {detections.sum():,} detections match an object. Unless the model is "
            "untrained, check that both sides number their images alike, and that coordinates "
            "are those of the original images rather than of the network's input.",
        )


def few_images(evidence: Evidence) -> Warnings:
    labelled, counts = evidence.objects_per_image > 0, evidence.detections_per_image
    if not counts.any() or not _may_be_partial(counts[labelled]):
        return
    dataset, unfiltered = evidence.scoring.dataset, evidence.unfiltered
    covered: Flags = counts > 0
    if (
        dataset is not unfiltered
    ):  # detections of classes that were not chosen still show that the model ran
        processed = {
            unfiltered.images.ids[image]
            for image in np.unique(unfiltered.detections.image).tolist()
        }
        covered = np.array([image in processed for image in dataset.images.ids])
    counts = np.maximum(counts, covered)
    if not _may_be_partial(counts[labelled]):
        return
    missing, names = np.flatnonzero(labelled & ~covered), dataset.images.display_names()
    videos, is_left_out = _videos_without_results(dataset, labelled, covered)
    if videos:
        subset = score(select(dataset, evidence.protocol, ~is_left_out), evidence.protocol)
        yield InputWarning(
            FEW_IMAGES,
            f"{evidence.dt.origin.source} has no detections for {len(videos):,} of the videos or "
            f"folders ({first_few(videos, 3)}), which hold {np.count_nonzero(is_left_out):,} of "
            f"the {len(names):,} images, so their objects count as missed. Add their results, or "
            f"give --only-images: without them, {evidence.would_be(subset)}.",
        )
    elif _looks_partial(counts[labelled]):
        subset = score(select(dataset, evidence.protocol, covered), evidence.protocol)
        yield InputWarning(
            FEW_IMAGES,
            f"{len(missing):,} of {np.count_nonzero(labelled):,} images with objects have no "
            f"detections ({first_few((names[image] for image in missing), 2)}), so their objects "
            "count as missed. If the model ran on a subset, finish the run or give --only-images: "
            f"on the images with detections, {evidence.would_be(subset)}.",
        )


def _longest_gap(counts: np.ndarray) -> int:
    """The most images in a row that have no detections."""
    return int(np.diff(np.flatnonzero(counts), prepend=-1, append=len(counts)).max()) - 1


def _is_unlikely(gap: Any, missing: Any, others: Any, tries: int) -> Any:
    """Whether `gap` empty images are too many for a model that left `missing` of `others` empty."""
    return ((missing + 1) / (others + 2)) ** gap * tries < UNLIKELY


def _may_be_partial(counts: np.ndarray) -> bool:
    """A quick test, since finding the videos may mean reading the images' records."""
    total, missing = len(counts), len(counts) - np.count_nonzero(counts)
    if not missing or missing >= LARGE_SHARE * total or _looks_partial(counts):
        return bool(missing)
    gap = _longest_gap(counts)
    return bool(_is_unlikely(gap, missing - gap, total - gap, total))


def _videos_without_results(
    dataset: Dataset, labelled: Flags, covered: Flags
) -> tuple[list[str], Flags]:
    """The videos or folders that have objects and no detection at all, and their images."""
    from detmap.io.videos import videos_or_folders

    video, names = number_ids(videos_or_folders(dataset))
    has_results = np.bincount(video, covered) > 0
    gaps, others = np.bincount(video, labelled) * ~has_results, labelled & has_results[video]
    rate = np.count_nonzero(others & ~covered), np.count_nonzero(others)
    # A folder of one or two images may be empty by chance.
    is_missing = (gaps > 0) & _is_unlikely(gaps, *rate, len(names)) & has_results.any()
    return [str(names[each]) for each in np.flatnonzero(is_missing)], is_missing[video]


def _looks_partial(counts: np.ndarray) -> bool:
    """Whether images lack detections more often, or more regularly, than a weak model explains."""
    covered = np.flatnonzero(counts)
    missing = len(counts) - len(covered)
    if missing < ENOUGH_IMAGES:
        return False
    if missing > len(covered):
        return True
    tail, gap = len(counts) - 1 - covered[-1], _longest_gap(counts)
    gap = (
        gap if gap >= LARGE_SHARE * len(counts) else tail
    )  # a run stopped early, or a shard is lost
    has_one_gap = gap >= LONG_GAP and missing - gap <= len(covered) / 10
    is_unthresholded = counts[covered].min() >= ENOUGH_ROWS  # such a model leaves no image empty
    return bool(has_one_gap or is_unthresholded)


def unlabelled_images(evidence: Evidence) -> Warnings:
    """Add a figure to the join's note. Only the join can tell a missing label from an empty one."""
    dataset, labelled = evidence.scoring.dataset, evidence.objects_per_image > 0
    note = dict(evidence.unfiltered.notes).get(UNLABELLED_IMAGES)
    if note and labelled.any() and len(dataset.images.ids) == len(evidence.unfiltered.images.ids):
        subset = score(select(dataset, evidence.protocol, labelled), evidence.protocol)
        message = f"{note} On the images with objects, {evidence.would_be(subset)}."
        yield InputWarning(UNLABELLED_IMAGES, message)


def cap(evidence: Evidence) -> Warnings:
    protocol, matches = evidence.protocol, evidence.scoring.matches
    limit = protocol.max_per_image or protocol.max_dets[-1]
    if limit is None or limit < SMALLEST_USUAL_CAP:
        return
    objects, detections = evidence.objects_per_image, evidence.detections_per_image
    crowded = (objects > limit / 2) & (detections > limit)
    if not crowded.any():
        return
    if protocol.max_per_image:
        cut = (detections - limit) * crowded
    else:
        images = matches.image[matches.rank_in_image == NOT_SCORED]
        cut = np.bincount(images, minlength=len(crowded)) * crowded
    if cut.sum() < MANY_ROWS and not cut[objects > limit].any():
        return
    scope = "image" if protocol.max_per_image else "image and class"
    message = (
        f"The cap of {limit:,} detections per {scope} cut off {cut.sum():,} detections in "
        f"{np.count_nonzero(cut):,} of {len(cut):,} images, which have up to "
        f"{objects[cut > 0].max():,} objects each. "
    )
    pairs = (objects * detections).sum()
    if evidence.thorough or (
        len(matches.rank_in_image) <= MOST_TO_RESCORE and pairs <= MOST_PAIRS_TO_RESCORE
    ):
        uncapped = replace(protocol, max_dets=(None,), max_per_image=None)
        lifted = score(evidence.scoring.dataset, uncapped)
        if not abs(lifted.summary.map - evidence.scoring.summary.map) >= LEAST_EFFECT:
            return
        message += f"With --max-dets all, {evidence.would_be(lifted)}."
    else:
        message += "Give --max-dets all to score them, or run `detmap check` to see the effect."
    yield InputWarning("cap-cuts-detections", message)


def never_predicted(evidence: Evidence) -> Warnings:
    """Classes that the model does not seem to know, rather than rare ones that it missed."""
    scoring, unfiltered = evidence.scoring, evidence.unfiltered
    dataset, objects = scoring.dataset, scoring.ranking.objects[0]
    is_missing = (objects > 0) & (scoring.ranking.detections == 0)
    if not is_missing.any() or evidence.options.min_score is not None:
        return
    if evidence.protocol.benchmark:  # each has a warning of its own for that
        return
    names = dataset.classes.display_names()
    if len(dataset.images.ids) < len(unfiltered.images.ids):
        all_names = unfiltered.classes.display_names()
        elsewhere = {all_names[label] for label in np.unique(unfiltered.detections.label).tolist()}
        is_missing &= np.array([name not in elsewhere for name in names])
    is_predicted = (objects > 0) & ~is_missing
    if not is_missing.any() or not is_predicted.any():
        return
    recall = count_tp(scoring) / objects[is_predicted].sum()
    if not _is_more_than_chance(dataset, is_missing, is_predicted, recall):
        return
    others = score(select(dataset, evidence.protocol, classes=~is_missing), evidence.protocol)
    if others.summary.map - scoring.summary.map >= LEAST_EFFECT:
        missing = [names[label] for label in np.flatnonzero(is_missing)]
        yield InputWarning(
            NEVER_PREDICTED,
            f"{evidence.dt.origin.source} never predicts {len(missing):,} of the "
            f"{np.count_nonzero(objects):,} labelled classes, so each scores 0: "
            f"{first_few(missing, MOST_NAMED)}. If the model knows them by other names, give "
            "--class-map. To leave them out, give --shared-classes: "
            f"{evidence.would_be(others)}.",
        )


def _is_more_than_chance(
    dataset: Dataset, is_missing: Flags, is_predicted: Flags, recall: float
) -> bool:
    """Whether a model that is only somewhat worse at these classes would seldom miss them all."""
    image_count, objects = len(dataset.images.ids), dataset.objects
    pairs = np.unique(objects.label.astype(np.int64) * image_count + objects.image)
    images = np.bincount(pairs // image_count, minlength=len(is_missing))
    chance = (1 - WORSE_RECALL * min(recall, 1)) ** images
    among = chance[is_missing | is_predicted]
    expected, deviation = among.sum(), np.sqrt((among * (1 - among)).sum())
    is_one_unlikely = chance[is_missing].min() * len(among) < UNLIKELY
    return bool(is_one_unlikely or is_missing.sum() > expected + 3 * deviation + 1)
