"""What a training loop is told: figures under torchmetrics' keys."""

from typing import Any

import numpy as np

from detmap.api.result import Result
from detmap.data import CROWD, Classes, Id
from detmap.engine import Evaluation, Scoring, score
from detmap.geometry.boxes import PairFinder

SIZES = ("small", "medium", "large")


def summary_figures(result: Result) -> dict[str, float]:
    keys = [f"map{suffix}" for suffix in ("", "_50", "_75", *(f"_{size}" for size in SIZES))]
    keys += [f"mar_{suffix}" for suffix in (*result.protocol.max_dets, *SIZES)]
    return dict(zip(keys, result.stats, strict=True))


def class_figures(result: Result) -> tuple[list[float], np.ndarray]:
    """Each class's AP, and its AR at the largest cap."""
    return [row["AP"] for row in result.per_class.values()], result.recall[:, :, 0, -1].mean(axis=0)


def as_one_class(evaluation: Evaluation) -> Evaluation:
    """Unlike `class_agnostic`, this leaves tied scores in input order, as torchmetrics does."""
    dataset, protocol = evaluation.scoring.dataset, evaluation.scoring.protocol
    images = np.arange(len(dataset.images.ids), dtype=np.int32)
    labels = np.zeros(len(dataset.classes.ids), np.int32)
    merged = dataset.renumber(images, labels, classes=Classes([0]))
    return evaluation._replace(scoring=score(merged, protocol))


def overlaps_by_cell(scoring: Scoring) -> dict[tuple[Id, Id], Any]:
    """pycocotools' `ious`: by image and class, detections by objects, or [] if either is absent."""
    dataset, matches = scoring.dataset, scoring.matches
    images, labels = dataset.images.ids, dataset.classes.ids
    cells: dict[tuple[Id, Id], Any] = {(image, label): [] for image in images for label in labels}
    rows = np.lexsort((matches.rank_in_image, matches.label, matches.image))
    rows = rows[matches.rank_in_image[rows] >= 0]
    finder = PairFinder(dataset, scoring.protocol, None, dataset.objects.flagged(CROWD))
    queue = finder.queue(rows)
    overlaps = np.concatenate([[], *(pairs.overlap for pairs in finder.pairs(queue, 0))])
    firsts = np.flatnonzero(matches.rank_in_image[rows] == 0)
    heights, widths = np.diff(firsts, append=len(rows)), (queue.stop - queue.first)[firsts]
    stops = np.cumsum(heights * widths)
    for cell in np.flatnonzero(widths):
        row, height, width = rows[firsts[cell]], heights[cell], widths[cell]
        matrix = overlaps[stops[cell] - height * width : stops[cell]].reshape(height, width)
        cells[images[matches.image[row]], labels[matches.label[row]]] = matrix
    return cells
