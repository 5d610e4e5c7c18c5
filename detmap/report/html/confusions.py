"""Which detection is confused with which object, at every confidence at once.

The confusion matrix matches false positives to missed objects. As the confidence falls, new
detections come last and so disturb no pair, but objects are found and stop being missed. So an
image's pairs hold until one of its paired objects is found, and then it is matched again.
"""

from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.confusion import match_leftovers
from detmap.analysis.tide import Diagnosis, Kind
from detmap.native import Floats, Indices


class Confusions(NamedTuple):
    """Each pair holds at the confidences above `low` and up to `high`."""

    detection: Indices
    object: Indices
    low: Floats
    high: Floats


def confusions(at_iou: MatchesAtIou, diagnosis: Diagnosis) -> Confusions:
    dataset, kinds = at_iou.dataset, diagnosis.detection_kinds
    detections, objects, scores = dataset.detections, dataset.objects, dataset.scores
    found_at = np.append(scores, -np.inf)[at_iou.found_by]
    # Only these overlap an object enough. A duplicate overlaps none of another class, but it can
    # hold one of its own where the protocol's matching has left that free.
    can_pair = [Kind.CLS, Kind.LOC, *[Kind.DUPE] * (at_iou.protocol.matching != "best-free")]
    dt_rows = np.flatnonzero(np.isin(kinds, can_pair)).astype(np.int32)
    gt_rows = np.flatnonzero(at_iou.counted).astype(np.int32)
    high = np.full(at_iou.image_count, np.inf)
    parts = [Confusions(dt_rows[:0], gt_rows[:0], np.empty(0), np.empty(0))]
    while len(dt_rows):
        paired, partners = match_leftovers(at_iou, dt_rows, gt_rows)
        dt_rows, partners = dt_rows[paired], gt_rows[partners]  # the rest can never be paired
        image = detections.image[dt_rows]
        low = np.full(at_iou.image_count, -np.inf)
        np.maximum.at(low, image, np.minimum(scores[dt_rows], found_at[partners]))
        pairs = Confusions(dt_rows, partners, low[image], np.minimum(high[image], scores[dt_rows]))
        holds = (pairs.low < pairs.high) & (detections.label[dt_rows] != objects.label[partners])
        parts.append(Confusions(*(column[holds] for column in pairs)))

        goes_on = np.zeros(at_iou.image_count, bool)
        goes_on[image[(kinds[dt_rows] != Kind.DUPE) & (pairs.low > -np.inf)]] = True
        dt_rows, gt_image, high = dt_rows[goes_on[image]], objects.image[gt_rows], low
        gt_rows = gt_rows[goes_on[gt_image] & (found_at[gt_rows] < low[gt_image])]
    return _joined(Confusions(*map(np.concatenate, zip(*parts, strict=True))))


def _joined(pairs: Confusions) -> Confusions:
    """Make one entry of a pair that lasted through several rounds."""
    order = np.argsort(pairs.detection, kind="stable")
    detection, partner, low, high = (column[order] for column in pairs)
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(detection) != 0) | (np.diff(partner) != 0)
    is_last = np.roll(is_first, -1)
    return Confusions(detection[is_first], partner[is_first], low[is_last], high[is_first])
