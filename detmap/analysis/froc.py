"""The FROC curve: sensitivity against false positives per image, as medical papers give it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.base import AnalysisResult, score_text
from detmap.analysis.miss_rate import within_budgets
from detmap.display import Section, TextTable, cell
from detmap.native import Floats

REFERENCE_FPPI = 2.0 ** np.arange(-3, 4)  # LUNA16's seven


class Reference(NamedTuple):
    """The highest sensitivity within a budget of false positives, and the threshold for it."""

    fppi: float
    sensitivity: float
    threshold: float


@dataclass(frozen=True, eq=False, repr=False)
class Froc(AnalysisResult):
    """The share of objects found, as false positives per image rise.

    Attributes
    ----------
    thresholds, fppi, sensitivity : ndarray of shape (distinct scores,)
        The curve of all classes pooled, highest threshold first.
    references : list of Reference
        The curve at 1/8, 1/4, 1/2, 1, 2, 4 and 8 false positives per image.
    mean_sensitivity : float
        The mean of those seven.
    per_class : dict of str to float
        Each class's own mean sensitivity.
    """

    thresholds: Floats
    fppi: Floats
    sensitivity: Floats
    references: list[Reference]
    mean_sensitivity: float
    per_class: dict[str, float]

    def _document(self) -> dict[str, Any]:
        rows = [{"name": name, "mean_sensitivity": value} for name, value in self.per_class.items()]
        return {
            "mean_sensitivity": self.mean_sensitivity,
            "references": [each._asdict() for each in self.references],
            "per_class": rows,
        }

    def _sections(self, most_rows: int | None) -> list[Section]:
        fppi, rates, thresholds = zip(*self.references, strict=True)
        return [
            f"FROC at {self._overlap}: mean sensitivity {cell(self.mean_sensitivity)}.",
            TextTable(
                ("FP per image", *(f"{each:g}" for each in fppi)),
                [("sensitivity", *rates), ("threshold", *map(score_text, thresholds))],
            ),
        ]


def froc(at_iou: MatchesAtIou) -> Froc:
    images, pooled = max(at_iou.image_count, 1), at_iou.sweep
    per_class = dict.fromkeys(at_iou.class_names, math.nan)
    for label, _span in at_iou.classes():
        recalls, _ = within_budgets(at_iou.class_sweep(label), images, REFERENCE_FPPI)
        per_class[at_iou.class_names[label]] = float(recalls.mean())
    recalls, thresholds = within_budgets(pooled, images, REFERENCE_FPPI)
    references = np.transpose([REFERENCE_FPPI, recalls, thresholds]).tolist()
    return Froc(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        thresholds=pooled.thresholds,
        fppi=pooled.fp / images,
        sensitivity=pooled.recall,
        references=[Reference(*row) for row in references],
        mean_sensitivity=float(recalls.mean()),
        per_class=per_class,
    )
