"""Curves against false positives per image (FPPI): the miss rate, and FROC."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import overlap_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.display import Presentable, Section, TextTable, cell, score_text
from detmap.native import Floats
from detmap.protocols import Protocol
from detmap.rates import Sweep, ratio

# ---- The miss rate -------------------------------------------------------------------------------
#
# Miss rate against false positives per image (FPPI), which is detection's ROC curve.

# The Caltech pedestrian benchmark's nine. With AVX-512, NumPy 1.26's power puts one just under 0.1.
REFERENCE_FPPI = np.array([10.0 ** (exponent / 4) for exponent in range(-8, 1)])
SMALLEST_MISS_RATE = 1e-10  # keeps the logarithm finite


class Reference(NamedTuple):
    """The lowest miss rate within a budget of false positives, and the threshold for it."""

    fppi: float
    miss_rate: float
    threshold: float


@dataclass(frozen=True, eq=False, repr=False)
class MissRate(Presentable):
    """The share of objects missed, as false positives per image rise.

    Attributes
    ----------
    thresholds, fppi, miss_rate : ndarray of shape (distinct scores,)
        The curve of all classes pooled, highest threshold first.
    references : list of Reference
        The curve at nine budgets from 0.01 to 1, evenly spaced in their logarithm.
    log_average : float
        The geometric mean of those nine miss rates. Lower is better.
    per_class : dict of str to float
        Each class's own log-average miss rate.
    """

    _rows_key = "references"

    protocol: Protocol
    iou: float
    thresholds: Floats
    fppi: Floats
    miss_rate: Floats
    references: list[Reference]
    log_average: float
    per_class: dict[str, float]

    def _document(self) -> dict[str, Any]:
        per_class = [{"name": name, "log_average": value} for name, value in self.per_class.items()]
        references = [each._asdict() for each in self.references]
        return {"log_average": self.log_average, "references": references, "per_class": per_class}

    def _sections(self, most_rows: int | None) -> list[Section]:
        fppi, rates, thresholds = zip(*self.references[::2], strict=True)
        return [
            f"Miss rate at {overlap_text(self)}: log-average {cell(self.log_average)}.",
            TextTable(
                ("false positives per image", *(f"{each:.2g}" for each in fppi)),
                [("miss rate", *rates), ("threshold", *map(score_text, thresholds))],
            ),
        ]


def miss_rate(at_iou: MatchesAtIou) -> MissRate:
    images, pooled = max(at_iou.image_count, 1), at_iou.sweep
    per_class = dict.fromkeys(at_iou.class_names, math.nan)
    for label, _span in at_iou.classes():
        recalls, _ = within_budgets(at_iou.class_sweep(label), images, REFERENCE_FPPI)
        per_class[at_iou.class_names[label]] = _log_average(_missed(recalls, at_iou.objects[label]))
    recalls, thresholds = within_budgets(pooled, images, REFERENCE_FPPI)
    rates = _missed(recalls, pooled.positives)
    references = np.transpose([REFERENCE_FPPI, rates, thresholds]).tolist()
    return MissRate(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        thresholds=pooled.thresholds,
        fppi=pooled.fp / images,
        miss_rate=ratio(pooled.fn, pooled.positives),
        references=[Reference(*row) for row in references],
        log_average=_log_average(rates),
        per_class=per_class,
    )


def within_budgets(counts: Sweep, images: int, budgets: Floats) -> tuple[Floats, Floats]:
    """Give the highest recall within each number of false positives per image, and its threshold.

    Where even the best score is over budget, nothing is kept.
    """
    rows_kept = np.searchsorted(counts.fp / images, budgets, "right")
    recall = ratio(np.append(0, counts.tp)[rows_kept], counts.positives)
    return recall, np.append(np.nan, counts.thresholds)[rows_kept]


def _missed(recalls: Floats, objects: int) -> Floats:
    """Turn recalls into miss rates.

    This goes through whole counts, since 1 - recall differs in its last bits.
    """
    return ratio(objects - np.rint(recalls * objects), objects)


def _log_average(rates: Floats) -> float:
    return math.exp(np.log(np.maximum(rates, SMALLEST_MISS_RATE)).mean())


# ---- FROC ----------------------------------------------------------------------------------------
#
# The FROC curve: sensitivity against false positives per image, as medical papers give it.

FROC_FPPI = 2.0 ** np.arange(-3, 4)  # LUNA16's seven


class FrocReference(NamedTuple):
    """The highest sensitivity within a budget of false positives, and the threshold for it."""

    fppi: float
    sensitivity: float
    threshold: float


@dataclass(frozen=True, eq=False, repr=False)
class Froc(Presentable):
    """The share of objects found, as false positives per image rise.

    Attributes
    ----------
    thresholds, fppi, sensitivity : ndarray of shape (distinct scores,)
        The curve of all classes pooled, highest threshold first.
    references : list of FrocReference
        The curve at 1/8, 1/4, 1/2, 1, 2, 4 and 8 false positives per image.
    mean_sensitivity : float
        The mean of those seven.
    per_class : dict of str to float
        Each class's own mean sensitivity.
    """

    _rows_key = "references"

    protocol: Protocol
    iou: float
    thresholds: Floats
    fppi: Floats
    sensitivity: Floats
    references: list[FrocReference]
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
            f"FROC at {overlap_text(self)}: mean sensitivity {cell(self.mean_sensitivity)}.",
            TextTable(
                ("FP per image", *(f"{each:g}" for each in fppi)),
                [("sensitivity", *rates), ("threshold", *map(score_text, thresholds))],
            ),
        ]


def froc(at_iou: MatchesAtIou) -> Froc:
    images, pooled = max(at_iou.image_count, 1), at_iou.sweep
    per_class = dict.fromkeys(at_iou.class_names, math.nan)
    for label, _span in at_iou.classes():
        recalls, _ = within_budgets(at_iou.class_sweep(label), images, FROC_FPPI)
        per_class[at_iou.class_names[label]] = float(recalls.mean())
    recalls, thresholds = within_budgets(pooled, images, FROC_FPPI)
    references = np.transpose([FROC_FPPI, recalls, thresholds]).tolist()
    return Froc(
        protocol=at_iou.protocol,
        iou=at_iou.iou,
        thresholds=pooled.thresholds,
        fppi=pooled.fp / images,
        sensitivity=pooled.recall,
        references=[FrocReference(*row) for row in references],
        mean_sensitivity=float(recalls.mean()),
        per_class=per_class,
    )
