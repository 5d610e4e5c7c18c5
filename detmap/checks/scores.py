"""Scores that do not rank the detections, and detections that repeat one another."""

import functools
from dataclasses import replace

import numpy as np

from detmap.checks.evidence import (
    ENOUGH_ROWS,
    LEAST_EFFECT,
    MANY_ROWS,
    Evidence,
    Hypothesis,
    Warnings,
)
from detmap.data.tables import Dataset, convert_boxes
from detmap.engine.scoring import Scoring, score
from detmap.utils.exceptions import InputWarning

REPEATED_SHARE = 0.1
HIGH_CUT, VERY_HIGH_CUT = 0.2, 0.4
PER_CENT = 100
FAR_ABOVE_ONE, FEWEST_PER_SCALE = 10, 5
FEWEST_OF_EACH = 5  # true and false positives, to compare their scores
NMS_OVERLAP = 0.6
SAMPLED_IMAGES, SAMPLED_PER_IMAGE = 10, 20
DUPLICATE_SHARE = 0.3  # of an image's best detections; models with NMS have almost none
LEAST_GAIN, LEAST_RATIO = 0.02, 1.1  # of AP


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
    if evidence.options.min_score is not None:  # the caller cut them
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


def inverted(evidence: Evidence) -> Warnings:
    """Scores such as distances or losses, where lower is better."""
    matches = evidence.scoring.matches
    loosest = int(np.argmin(evidence.protocol.iou_thresholds))
    is_tp, is_ignored = (
        matches.bit_layout.read(evidence.sample(words.T).T, loosest, 0)
        for words in (matches.hit, matches.ignored)
    )
    scores = evidence.sample(matches.scores)
    tp, fp = scores[is_tp], np.sort(scores[~is_tp & ~is_ignored])
    if min(len(tp), len(fp)) < FEWEST_OF_EACH:
        return
    # Mann and Whitney's test: how often a true positive outscores a false one.
    wins = (fp.searchsorted(tp, "left") + fp.searchsorted(tp, "right")).mean() / (2 * len(fp))
    if wins > 0.5 - 3 * np.sqrt((len(tp) + len(fp) + 1) / (12 * len(tp) * len(fp))):
        return
    hypothesis = Hypothesis("scores-look-inverted", "", "", _negated)
    if best := evidence.best_hypothesis([hypothesis], _ranks_better):
        yield InputWarning(
            hypothesis.code,
            f"In {evidence.dt.origin.source}, wrong detections score higher than right ones. Is "
            "the score a distance, a loss or the background's probability? Save one that rises "
            f"with confidence: with the order reversed, {evidence.would_be(best[1])}.",
        )


def _negated(dataset: Dataset) -> Dataset:
    return replace(dataset, detections=replace(dataset.detections, scores=-dataset.scores))


def _ranks_better(other: Scoring, as_written: Scoring) -> bool:
    before = as_written.summary.map
    return other.summary.map >= max(before + LEAST_GAIN, before * LEAST_RATIO)


def duplicates(evidence: Evidence) -> Warnings:
    """Detections that were saved twice, or else saved before non-maximum suppression."""
    yield from list(_exact_copies(evidence)) or _unsuppressed(evidence)


def _unsuppressed(evidence: Evidence) -> Warnings:
    if evidence.options.nms is not None or _duplicate_share(evidence) < DUPLICATE_SHARE:
        return
    from detmap.engine.nms import suppress

    hypothesis = Hypothesis("no-nms", "", "", functools.partial(suppress, overlap=NMS_OVERLAP))
    if best := evidence.best_hypothesis([hypothesis], _ranks_better):
        yield InputWarning(
            hypothesis.code,
            f"Many detections of {evidence.dt.origin.source} are duplicates of a better one. Were "
            f"they saved before non-maximum suppression? With --nms {NMS_OVERLAP}, "
            f"{evidence.would_be(best[1])}.",
        )


def _duplicate_share(evidence: Evidence) -> float:
    """Among the best detections of a few images, the share whose box lies on a better one's."""
    table, (rows, starts) = evidence.scoring.dataset.detections, evidence.scoring.matches.by_image
    images = np.flatnonzero(evidence.detections_per_image)
    if len(rows) < ENOUGH_ROWS:
        return 0.0
    images = images[:: -(-len(images) // SAMPLED_IMAGES)]
    places = starts[images, None] + np.arange(SAMPLED_PER_IMAGE)
    exists = places < starts[images + 1, None]
    sampled = rows[np.where(exists, places, 0)]  # (images, detections), best first
    boxes = convert_boxes(table.boxes[sampled.ravel()], table.box_format, "xyxy")
    left, top, right, bottom = boxes.T.reshape(4, *sampled.shape, 1)
    width, height = (
        (np.minimum(high, high.swapaxes(1, 2)) - np.maximum(low, low.swapaxes(1, 2))).clip(0)
        for low, high in ((left, right), (top, bottom))
    )
    area, shared, label = (right - left) * (bottom - top), width * height, table.label[sampled]
    is_alike = shared > NMS_OVERLAP * (area + area.swapaxes(1, 2) - shared)
    is_alike &= label[:, :, None] == label[:, None, :]
    return float(np.tril(is_alike, -1).any(axis=2)[exists].mean())


def _exact_copies(evidence: Evidence) -> Warnings:
    """Results that were saved twice, as when a second run appends to the first one's files."""
    dataset, best_first = evidence.scoring.dataset, evidence.scoring.matches.by_image.rows
    table = dataset.detections

    def records(rows: np.ndarray | slice) -> np.ndarray:
        columns = (table.image, table.label, table.boxes, dataset.scores)
        return np.column_stack([column[rows] for column in columns])

    own, following = evidence.sample(best_first[:-1]), evidence.sample(best_first[1:])
    needed = max(ENOUGH_ROWS / 2, REPEATED_SHARE * len(own))
    tied = np.flatnonzero(dataset.scores.take(own) == dataset.scores.take(following))
    if (
        len(tied) < needed
        or (records(own[tied]) == records(following[tied])).all(axis=1).sum() < needed
    ):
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
