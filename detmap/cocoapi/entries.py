"""The entries of `evalImgs`, and how one is made from a caller's own records and overlaps."""

import functools
from typing import Any

import numpy as np

from detmap.cocoapi.results import Record
from detmap.engine.matching import (
    ALL_BITS,
    HIGHEST_THRESHOLD,
    AssignmentRules,
    BitLayout,
    ObjectStates,
    Outcomes,
    assign,
)
from detmap.geometry.boxes import Pairs
from detmap.native import Flags, FloatGrid
from detmap.protocols import ANY_SIZE, COCO

Entry = dict[str, Any]


def matches_as_ids(
    matched_object: np.ndarray, dt_ids: Any, gt_ids: Any
) -> tuple[FloatGrid, FloatGrid]:
    """`dtMatches` and `gtMatches` from the (thresholds, detections) object rows, or -1."""
    dt_matches = np.zeros(matched_object.shape)
    gt_matches = np.zeros((len(matched_object), len(gt_ids)))
    threshold, detection = np.nonzero(matched_object >= 0)
    objects = matched_object[threshold, detection]
    dt_matches[threshold, detection] = np.asarray(gt_ids)[objects]
    gt_matches[threshold, objects] = np.asarray(dt_ids)[detection]  # a crowd keeps its last match
    return dt_matches, gt_matches


def best_first(detections: list[Record], cap: int) -> list[Record]:
    return sorted(detections, key=lambda record: -record["score"])[:cap]


def entry_for_cell(
    cell: tuple[Any, ...],
    objects: list[Record],
    detections: list[Record],
    ious: Any,
    thresholds: Any,
) -> Entry:
    """Match one image and class. `ious` is (detections, best first; objects)."""
    image_id, class_id, limits, cap = cell
    low, high = limits
    for record in objects:
        record["_ignore"] = int(bool(record["ignore"]) or not low <= record["area"] <= high)
    order = sorted(range(len(objects)), key=lambda column: objects[column]["_ignore"])
    objects, detections = [objects[column] for column in order], best_first(detections, cap)
    gt_ids, dt_ids = ([record["id"] for record in side] for side in (objects, detections))
    gt_ignore = np.array([record["_ignore"] for record in objects], int)
    outside = np.array([not low <= record["area"] <= high for record in detections], bool)

    if objects and detections and len(ious):
        overlaps = np.asarray(ious, float)[: len(detections), order]
        crowd = np.array([bool(record.get("iscrowd")) for record in objects])
        matched_object = _match_objects(overlaps, gt_ignore > 0, crowd, _rules(tuple(thresholds)))
        dt_matches, gt_matches = matches_as_ids(matched_object, dt_ids, gt_ids)
        matches_ignored = (matched_object >= 0) & (gt_ignore[matched_object] > 0)
        dt_ignore = matches_ignored | (dt_matches == 0) & outside
    else:
        dt_matches = np.zeros((len(thresholds), len(detections)))
        gt_matches = np.zeros((len(thresholds), len(objects)))
        dt_ignore = outside[None].repeat(len(thresholds), axis=0)
    return {
        "image_id": image_id,
        "category_id": class_id,
        "aRng": limits,
        "maxDet": cap,
        "dtIds": dt_ids,
        "gtIds": gt_ids,
        "dtMatches": dt_matches,
        "gtMatches": gt_matches,
        "dtScores": [record["score"] for record in detections],
        "gtIgnore": gt_ignore if objects else np.empty(0),  # pycocotools' empty one is float
        "dtIgnore": dt_ignore,
    }


@functools.lru_cache(maxsize=4)
def _rules(thresholds: tuple[float, ...]) -> AssignmentRules:
    bit_layout = BitLayout.of(COCO.derive("coco", iou_thresholds=thresholds, size_ranges=ANY_SIZE))
    capped = np.minimum(np.array(thresholds, float), HIGHEST_THRESHOLD)
    return AssignmentRules(
        capped, bit_layout, bit_layout.first_of_each_size, best_free=True, last_on_ties=True
    )


def _match_objects(
    overlaps: FloatGrid, ignored: Flags, crowd: Flags, rules: AssignmentRules
) -> np.ndarray:
    """The object that each detection takes at each threshold, or -1."""
    (detections, objects), bit_layout = overlaps.shape, rules.bit_layout
    matched_object = np.full((1, bit_layout.threshold_count, detections), -1, np.int32)
    rows, columns = np.nonzero(overlaps >= rules.thresholds.min())
    if len(rows):
        pairs = Pairs(rows.astype(np.int32), columns.astype(np.int32), overlaps[rows, columns])
        fallback = ignored * np.int64(ALL_BITS)
        taken = np.zeros((bit_layout.word_count, objects), np.int64)
        hit, dt_ignored = np.zeros((2, bit_layout.word_count, detections), np.int64)
        states, scores = ObjectStates(~fallback, fallback, taken, crowd), np.ones(detections)
        assign(pairs, scores, states, rules, Outcomes(hit, dt_ignored, matched_object))
    return matched_object[0]
