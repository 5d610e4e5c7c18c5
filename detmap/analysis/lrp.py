"""Optimal localisation-recall-precision error (oLRP), as its authors' COCO evaluator finds it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis import overlap_text
from detmap.challenges import require_support
from detmap.display import Presentable, Section, TextTable, class_table, score_text
from detmap.engine import Scoring
from detmap.engine.matching import match, object_roles
from detmap.geometry import PairFinder, Queue
from detmap.native import Flags, Floats, Indices
from detmap.protocols import Protocol
from detmap.utils import InputError


class ClassLrp(NamedTuple):
    """One class at its best rank. Without a true positive, only `olrp` and `fn` are defined."""

    olrp: float = 1.0
    localisation: float = math.nan  # the mean of 1 - IoU over the true positives
    fp: float = math.nan  # 1 - precision
    fn: float = 1.0  # 1 - recall
    threshold: float = math.nan  # the score at that rank


@dataclass(frozen=True, eq=False, repr=False)
class Lrp(Presentable):
    """The means over the classes with objects, each skipping those where it is undefined.

    Attributes
    ----------
    olrp : float
        The optimal localisation-recall-precision error, from 0 to 1. Lower is better.
    localisation, fp, fn : float
        Its parts: the true positives' mean of 1 - IoU, 1 - precision, and 1 - recall.
    by_size : dict of str to float
        `olrp` in each further size range.
    per_class : dict of str to ClassLrp
        Those four figures for each class, and the `threshold` that gives them.
    """

    protocol: Protocol
    iou: float
    olrp: float
    localisation: float
    fp: float
    fn: float
    by_size: dict[str, float]  # oLRP in each further size range
    per_class: dict[str, ClassLrp]

    def _document(self) -> dict[str, Any]:
        return {
            **{
                name: getattr(self, name)
                for name in ("olrp", "localisation", "fp", "fn", "by_size")
            },
            "per_class": [{"name": name, **row._asdict()} for name, row in self.per_class.items()],
        }

    def _sections(self, most_rows: int | None) -> list[Section]:
        header = ("oLRP", "localisation", "FP", "FN")
        overall = TextTable(
            (*header, *self.by_size),
            [(self.olrp, self.localisation, self.fp, self.fn, *self.by_size.values())],
        )
        rows = [(name, *row[:4], score_text(row.threshold)) for name, row in self.per_class.items()]
        return [
            f"Optimal LRP error at {overlap_text(self)}. Lower is better.",
            overall,
            *class_table(("class", *header, "confidence"), rows, most_rows),
        ]


def find_lrp(scoring: Scoring) -> Lrp:
    dataset, protocol = scoring.dataset, scoring.protocol
    threshold = protocol.operating_threshold
    iou = protocol.iou_thresholds[threshold]
    require_support(protocol, "lrp", "LRP")
    if iou == 1:
        raise InputError(f"LRP is not defined under {protocol.name} at an overlap of {iou:g}")
    narrow = protocol.derive(protocol.name, iou_thresholds=(iou,))
    matched_object = match(dataset, narrow, with_matched_objects=True).matched_object
    assert matched_object is not None

    by_size = []
    for size, objects in enumerate(scoring.ranking.objects):
        starts, rows, is_tp = scoring.ranking.tp_fp(threshold, size, protocol.main_cap)
        errors = np.zeros(len(rows))
        errors[is_tp] = 1 - _overlaps(scoring, narrow, rows[is_tp], matched_object[size, 0])
        scores = dataset.scores[rows]
        spans = {
            label: slice(*starts[label : label + 2]) for label in np.flatnonzero(objects).tolist()
        }
        by_size.append(
            {
                label: _best_rank(is_tp[span], errors[span], scores[span], objects[label], iou)
                for label, span in spans.items()
            }
        )

    names, classes = dataset.classes.display_names(), by_size[0]
    olrp, localisation, fp, fn = (_mean([row[at] for row in classes.values()]) for at in range(4))
    sizes = {
        size.name: _mean([row.olrp for row in rows.values()])
        for size, rows in zip(protocol.size_ranges[1:], by_size[1:], strict=True)
    }
    per_class = {names[label]: row for label, row in classes.items()}
    return Lrp(protocol, iou, olrp, localisation, fp, fn, sizes, per_class)


def _overlaps(
    scoring: Scoring, protocol: Protocol, rows: Indices, matched_object: Indices
) -> Floats:
    """Give each of these detections' overlap with the object that it matched."""
    roles = object_roles(scoring.dataset, protocol)
    finder = PairFinder(scoring.dataset, protocol, None, roles.by_detection_area)
    place = np.argsort(finder.objects.rows).astype(np.int32)[matched_object[rows]]
    batches = finder.pairs(Queue(rows, place, place + 1), 0)
    return np.concatenate([[], *(pairs.overlap for pairs in batches)])


def _best_rank(is_tp: Flags, errors: Floats, scores: Floats, objects: int, iou: float) -> ClassLrp:
    """Find the rank with the lowest LRP.

    Every rank is tried, even within a run of equal scores, as in the authors' code.
    """
    if not is_tp.any():
        return ClassLrp()
    tp, fp, error = is_tp.cumsum(), (~is_tp).cumsum(), errors.cumsum()
    fn = objects - tp
    lrp = (error / (1 - iou) + fp + fn) / (tp + fp + fn)
    best = int(lrp.argmin())
    if not tp[best]:
        return ClassLrp()
    parts = (
        lrp[best],
        error[best] / tp[best],
        fp[best] / (best + 1),
        fn[best] / objects,
        scores[best],
    )
    return ClassLrp(*map(float, parts))


def _mean(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return float(np.mean(defined)) if defined else math.nan
