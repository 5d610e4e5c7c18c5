"""Detections that are missing: never made, cut off before saving, or cut off by a cap."""

from dataclasses import replace

import numpy as np

from detmap.checks.evidence import Evidence, Warnings, count_tp
from detmap.engine.matching.filtering import NOT_SCORED
from detmap.engine.scoring import score
from detmap.engine.selection import select
from detmap.io.joining.links import UNLABELLED_IMAGES
from detmap.native import Flags
from detmap.utils.exceptions import InputWarning
from detmap.utils.validation import first_few

ENOUGH_IMAGES = 5
ENOUGH_ROWS = 20
FEWEST_MISSES = 10
MANY_ROWS = 100
LONG_TAIL = 10  # images in a row at the end of the set
SMALLEST_USUAL_CAP = 20  # a smaller cap is meant to cut detections off
MOST_TO_RESCORE = 100_000  # detections; crowded sets are common, and must not take twice as long
MOST_PAIRS_TO_RESCORE = 50_000_000  # in one image, the work grows with objects times detections
LEAST_EFFECT = 0.001  # on AP
NEAR_ZERO = 0.01  # as AP, and as a share of matches
REPEATED_SHARE = 0.1
HIGH_CUT, VERY_HIGH_CUT = 0.2, 0.4
PER_CENT = 100
FAR_ABOVE_ONE, FEWEST_PER_SCALE = 10, 5


def no_detections(evidence: Evidence) -> Warnings:
    if not len(evidence.unfiltered.detections):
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
    if not counts.any() or not _looks_partial(counts[labelled]):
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
        if not _looks_partial(np.maximum(counts, covered)[labelled]):
            return
    missing, names = np.flatnonzero(labelled & ~covered), dataset.images.display_names()
    subset = score(select(dataset, evidence.protocol, covered), evidence.protocol)
    yield InputWarning(
        "results-cover-few-images",
        f"{len(missing):,} of {np.count_nonzero(labelled):,} images with objects have no "
        f"detections ({first_few((names[image] for image in missing), 2)}), so their objects "
        "count as missed. If the model ran on a subset, finish the run or give --only-images: "
        f"on the images with detections, {evidence.would_be(subset)}.",
    )


def _looks_partial(counts: np.ndarray) -> bool:
    """Whether images lack detections more often, or more regularly, than a weak model explains."""
    covered = np.flatnonzero(counts)
    missing = len(counts) - len(covered)
    if missing < ENOUGH_IMAGES:
        return False
    if missing > len(covered):
        return True
    tail = len(counts) - 1 - covered[-1]
    stopped_early = tail >= LONG_TAIL and missing - tail <= len(covered) / 10
    is_unthresholded = counts[covered].min() >= ENOUGH_ROWS  # such a model leaves no image empty
    return bool(stopped_early or is_unthresholded)


def unlabelled_images(evidence: Evidence) -> Warnings:
    """Add a figure to the join's note. Only the join can tell a missing label from an empty one."""
    dataset, labelled = evidence.scoring.dataset, evidence.objects_per_image > 0
    note = dict(evidence.unfiltered.notes).get(UNLABELLED_IMAGES)
    if note and labelled.any() and len(dataset.images.ids) == len(evidence.unfiltered.images.ids):
        subset = score(select(dataset, evidence.protocol, labelled), evidence.protocol)
        message = f"{note} On the images with objects, {evidence.would_be(subset)}."
        yield InputWarning(UNLABELLED_IMAGES, message)


def repeats(evidence: Evidence) -> Warnings:
    """Results that were saved twice, as when a second run appends to the first one's files."""
    dataset, best_first = evidence.scoring.dataset, evidence.scoring.matches.by_image.rows
    table = dataset.detections

    def records(rows: np.ndarray | slice) -> np.ndarray:
        columns = (table.image, table.label, table.boxes, dataset.scores)
        return np.column_stack([column[rows] for column in columns])

    own, following = (records(evidence.sample(rows)) for rows in (best_first[:-1], best_first[1:]))
    repeated = np.count_nonzero((own == following).all(axis=1))
    if repeated < max(ENOUGH_ROWS / 2, REPEATED_SHARE * len(own)):
        return
    all_rows = records(slice(None))
    first_rows = np.unique(all_rows.view(f"V{all_rows[0].nbytes}"), return_index=True)[1]
    once = score(replace(dataset, detections=table.take(np.sort(first_rows))), evidence.protocol)
    if (
        once.summary.map - evidence.scoring.summary.map >= LEAST_EFFECT
    ):  # otherwise they are harmless padding
        yield InputWarning(
            "repeated-detections",
            f"{len(table) - len(first_rows):,} of the {len(table):,} detections of "
            f"{evidence.dt.origin.source} repeat another's image, class, box and score. Was a "
            f"second run added to the first? Without the copies, {evidence.would_be(once)}.",
        )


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


def score_range(evidence: Evidence) -> Warnings:
    all_scores, source = evidence.unfiltered.scores, evidence.dt.origin.source
    if len(all_scores) < ENOUGH_ROWS:
        return
    sample = evidence.sample(all_scores)
    if np.ptp(sample) == 0 and np.ptp(all_scores) == 0:
        yield InputWarning(
            "scores-all-equal",
            f"Every score in {source} is {all_scores[0]:g}, so the ranking, and with it AP, "
            "follows the order of the records. Save the model's confidences. If this is ground "
            "truth, the arguments are swapped.",
        )
        return
    floor = HIGH_CUT if len(all_scores) >= MANY_ROWS else VERY_HIGH_CUT
    full = 1 if sample.max() <= 1 else PER_CENT
    if (
        sample.min() >= floor * full
        and sample.max() <= full
        and (lowest := all_scores.min()) >= floor * full
    ):
        yield InputWarning(
            "scores-look-cut",
            f"No score in {source} is below {lowest:.3g}. If weaker detections were dropped "
            "before saving, the curves end early and AP is too low. Save with a confidence "
            "threshold near 0.001.",
        )


def score_scales(evidence: Evidence) -> Warnings:
    """Scores on two scales: many just below 1, few just above it, and many far above it."""
    sample = evidence.sample(evidence.unfiltered.scores)
    if not len(sample) or sample.min() < 0 or not FAR_ABOVE_ONE < sample.max() <= PER_CENT:
        return
    below, above, further = (
        int(np.count_nonzero((low < sample) & (sample <= high)))
        for low, high in ((0.5, 1), (1, FAR_ABOVE_ONE), (FAR_ABOVE_ONE, PER_CENT))
    )
    is_whole = (sample == np.floor(sample)).all()
    if (
        further >= max(FEWEST_PER_SCALE, above)
        and below >= 2 * (above + FEWEST_PER_SCALE)
        and not is_whole
    ):
        yield InputWarning(
            "scores-look-mixed",
            f"Some scores in {evidence.dt.origin.source} seem to run to 1 and others to 100, "
            "which then outrank them all. If two runs were merged, put them on one scale.",
        )
