"""Whether a confidence of 0.8 is right eight times in ten."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import overlap_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.display import Presentable, Section, TextTable, cell
from detmap.protocols import Protocol
from detmap.rates import ratio
from detmap.utils import whole_number

BINS = 10
MAX_BINS = 1000


class Bin(NamedTuple):
    """The scores from `low` up to `high`. Only the last bin includes `high`."""

    low: float
    high: float
    detections: int
    confidence: float  # their mean score
    precision: float  # the share that are true positives


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Presentable):
    """A reliability table.

    Attributes
    ----------
    bins : list of Bin
        Equal steps of score. Empty if any score lies outside 0 to 1.
    expected_error : float
        The gap between confidence and precision, averaged over the bins by their detections.
    """

    _rows_key = "bins"

    protocol: Protocol
    iou: float
    bins: list[Bin]
    expected_error: float

    def _document(self) -> dict[str, Any]:
        bins = [each._asdict() for each in self.bins]
        return {"expected_error": self.expected_error, "bins": bins}

    def _sections(self, most_rows: int | None) -> list[Section]:
        title = f"Calibration at {overlap_text(self)}"
        if not self.bins:
            return [f"{title}: undefined, since some scores lie outside 0 to 1."]
        rows = [
            (f"{low:.3g} to {high:.3g}", count, confidence, precision, confidence - precision)
            for low, high, count, confidence, precision in self.bins
            if count
        ]
        return [
            f"{title}: expected error {cell(self.expected_error)}. "
            "A positive gap is overconfidence.",
            TextTable(("scores", "detections", "confidence", "precision", "gap"), rows),
        ]


def calibration(
    at_iou: MatchesAtIou, bins: int = BINS, confidence: float | None = None
) -> Calibration:
    bins = whole_number(bins, "bins", 1, MAX_BINS)
    kept = at_iou.scores >= (
        -math.inf if confidence is None else at_iou.operating_confidence(confidence)
    )
    if ((at_iou.scores < 0) | (at_iou.scores > 1)).any():
        return Calibration(at_iou.protocol, at_iou.iou, [], math.nan)
    scores, edges = at_iou.scores[kept], np.arange(bins + 1) / bins
    index = edges[1:-1].searchsorted(scores, "right")
    counts = np.bincount(index, minlength=bins)
    score_sums, tp = (np.bincount(index, each, bins) for each in (scores, at_iou.is_tp[kept]))
    columns = (edges[:-1], edges[1:], counts, ratio(score_sums, counts), ratio(tp, counts))
    table = [Bin(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    error = ratio(np.abs(score_sums - tp).sum(), len(scores))
    return Calibration(at_iou.protocol, at_iou.iou, table, error)
