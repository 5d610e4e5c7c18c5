"""Semantic segmentation: mean IoU and pixel accuracy."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from detmap.formats import pictures
from detmap.metrics import _checks
from detmap.metrics._label_maps import (
    LabelMap,
    as_label_map,
    pair_table,
    read_class_ids,
    require_same_shape,
    sum_pairs,
)
from detmap.native import IntGrid, chunk_ranges, parallel_map
from detmap.rates import ratio
from detmap.run import option
from detmap.utils import InputError, whole_number

PIXELS_PER_TASK = 1 << 21


class MeanIoU:
    """IoU per class and its mean, with pixels summed over all the batches.

    Parameters
    ----------
    ignore_index
        Pixels with this true label are left out. Predicting it counts as a miss.
    mean_over
        "union" averages over the classes that are labelled or predicted, as Cityscapes and
        mmsegmentation do, and "labelled" over those with true pixels, as COCO-Stuff does. A number
        is the count of all classes, of which the absent score 0, as in ADE20K.

    Examples
    --------
    >>> metric = MeanIoU().update([[0, 0, 1, 255]], [[0, 1, 1, 1]])
    >>> metric.compute()["miou"]
    0.5
    """

    def __init__(
        self,
        ignore_index: int | None = 255,
        *,
        mean_over: Literal["union", "labelled"] | int = "union",
    ) -> None:
        if mean_over not in ("union", "labelled"):
            whole_number(mean_over, '`mean_over`, unless it is "union" or "labelled",')
        if ignore_index is not None:
            whole_number(ignore_index, "`ignore_index`", -(2**31))
        self.ignore_index, self.mean_over = ignore_index, mean_over
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self._pairs = sum_pairs([])

    def update(self, labels: Any, predictions: Any) -> "MeanIoU":
        """Add two label maps of one shape, such as (H, W) or (N, H, W), or two folders of PNGs."""
        if isinstance(labels, str | os.PathLike):
            counts = parallel_map(_count_files, _paired(Path(labels), Path(predictions)), "reading")
        else:
            counts = _count_arrays(
                as_label_map(labels, "labels"), as_label_map(predictions, "predictions")
            )
        self._pairs = sum_pairs([self._pairs, *counts])
        return self

    def merge(self, *others: "MeanIoU") -> "MeanIoU":
        """Add what `others` have seen, and return this metric."""
        _checks.check_mergeable(others, MeanIoU)
        self._pairs = sum_pairs([each._pairs for each in (self, *others)])
        return self

    def compute(self) -> dict[str, Any]:
        """Give the figures of all the maps so far.

        They are `miou`, `pixel_accuracy`, `mean_accuracy`, `frequency_weighted_iou` and
        `per_class`.
        """
        gt, predicted, pixels = self._pairs[self._pairs[:, 0] != self.ignore_index].T
        is_class = predicted != self.ignore_index
        classes = np.union1d(gt, predicted[is_class])

        def per_class(labels: np.ndarray, kept: Any) -> np.ndarray:
            return np.bincount(classes.searchsorted(labels[kept]), pixels[kept], len(classes))

        labelled, tp = per_class(gt, ...), per_class(gt, gt == predicted)
        iou = ratio(tp, labelled + per_class(predicted, is_class) - tp)
        accuracy, has_pixels = ratio(tp, labelled), labelled > 0
        counts: dict[Any, Any] = {"union": len(classes), "labelled": has_pixels.sum()}
        if self.mean_over not in counts and int(self.mean_over) < len(classes):
            raise InputError(
                f"{option('mean_over')} is {self.mean_over}, but there are {len(classes)} classes"
            )
        columns = {
            "class": classes,
            "iou": iou,
            "accuracy": accuracy,
            "pixels": labelled.astype(np.int64),
        }
        return {
            "miou": ratio(iou.sum(), counts.get(self.mean_over, self.mean_over)),
            "pixel_accuracy": ratio(tp.sum(), labelled.sum()),
            "mean_accuracy": ratio(accuracy[has_pixels].sum(), has_pixels.sum()),
            "frequency_weighted_iou": ratio((iou * labelled).sum(), labelled.sum()),
            "per_class": [
                dict(zip(columns, row, strict=True))
                for row in zip(*(each.tolist() for each in columns.values()), strict=True)
            ],
        }


def _paired(labels: Path, predictions: Path) -> list[tuple[str, str]]:
    if not labels.is_dir() and not predictions.is_dir():
        return [(str(labels), str(predictions))]
    return [(gt, predicted) for _, gt, predicted in pictures.paired_files(labels, predictions)]


def _count_files(paths: tuple[str, str]) -> IntGrid:
    gt, predicted = (LabelMap(read_class_ids(path)) for path in paths)
    return pair_table(gt, predicted, paths[1])


def _count_arrays(gt: np.ndarray, predicted: np.ndarray) -> list[IntGrid]:
    require_same_shape(gt, predicted, "update")
    gt, predicted = gt.reshape(-1), predicted.reshape(-1)

    def count(chunk: tuple[int, int]) -> IntGrid:
        pixels = slice(*chunk)
        return pair_table(LabelMap(gt[pixels]), LabelMap(predicted[pixels]), "update")

    return parallel_map(count, chunk_ranges(len(gt), PIXELS_PER_TASK))
