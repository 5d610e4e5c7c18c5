"""CrowdHuman: boxes clipped to the image, AP from the raw curve, and the log-average miss rate."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from detmap.data import Dataset, Table
from detmap.engine import Scoring
from detmap.engine.benchmarks.outcomes import (
    FinishedRanking,
    as_matches,
    chosen_classes,
    match_rows,
    rank_in_order,
    summary_of,
)
from detmap.engine.ranking import CurveSpec
from detmap.engine.summary import class_mean
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning

# Rounded as the tool writes them.
FALSE_POSITIVES_PER_IMAGE = (0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1.0)
FEW_OBJECTS = 100


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    if len(protocol.iou_thresholds) > 1:
        raise InputError(f"{protocol.name} has one threshold, so give --iou a single number")
    sizes, chosen = dataset.images.sizes, chosen_classes(dataset)
    sizes = np.full((len(dataset.images.ids), 2), np.nan) if sizes is None else sizes
    objects, detections = _clipped(dataset.objects, sizes), _clipped(dataset.detections, sizes)
    dataset = replace(dataset, objects=objects, detections=detections)
    outcomes = match_rows(dataset, protocol, chosen[objects.label], chosen[detections.label])
    matches = as_matches(dataset, protocol, outcomes)
    ranking = rank_in_order(dataset, protocol, matches, _tie_order(dataset))

    (starts, _, is_tp), counts = ranking.tp_fp(), ranking.objects[0]
    ap, (miss_rate, recall) = class_ap(starts, is_tp, counts), np.full((2, len(counts)), np.nan)
    for label in np.flatnonzero(counts):
        own = is_tp[starts[label] : starts[label + 1]]
        miss_rate[label] = _miss_rate(own, counts[label], len(dataset.images.ids))
        recall[label] = np.count_nonzero(own) / counts[label]
    figures = [
        ("AP", class_mean(ap), f"area under the raw curve, at IoU {protocol.iou_thresholds[0]:g}"),
        ("MR", class_mean(miss_rate), "log-average miss rate; lower is better"),
        ("recall", class_mean(recall), "of all the detections"),
    ]
    summary = summary_of(figures, ap, chosen)
    summary = summary._replace(class_figures={"MR": miss_rate, "recall": recall})
    if protocol.threshold_index(0.5) is not None:
        summary = summary._replace(class_ap50=ap)
    (curves,) = ranking.curves([CurveSpec(0, None, with_scores=True)])
    ranking = FinishedRanking(ranking, curves._replace(ap=ap[None, curves.defined]))
    warnings = [*_warnings(dataset, sizes, int(counts.sum()))]
    return Scoring(dataset, protocol, matches, ranking, summary, warnings, class_ap)


def _clipped(table: Table, sizes: FloatGrid) -> Table:
    limits = np.hstack([sizes - 1, sizes])[table.image]
    boxes = np.fmin(np.maximum(table.boxes_as("xyxy"), 0), limits)  # an unknown size is no limit
    return replace(table, boxes=boxes, box_format="xyxy")


def _tie_order(dataset: Dataset) -> Indices:
    """By the image's line in the ground truth, and then in the order within the image."""
    lines = np.arange(len(dataset.images.ids))
    if dataset.object_origin.format == "odgt" and (attributes := dataset.images.attributes()):
        lines = np.array([attributes.get(each, {}).get("line", 0) for each in dataset.images.ids])
    return lines[dataset.detections.image].argsort(kind="stable").astype(np.int32)


def class_ap(starts: Ints, is_tp: Flags, objects: Ints) -> Floats:
    """Trapezoids between the points of the raw curve, which has none at a recall of 0."""
    ap = np.full(len(objects), np.nan)
    for label, (first, stop) in enumerate(itertools.pairwise(starts)):
        if objects[label]:
            own = is_tp[first:stop]
            precision = own.cumsum() / np.arange(1, len(own) + 1)
            ap[label] = (precision[1:] + precision[:-1])[own[1:]].sum() / 2 / objects[label]
    return ap


def resampler(scoring: Scoring) -> Callable[[Flags], tuple[Floats, float]]:
    (starts, rows, is_tp), objects = scoring.ranking.tp_fp(), scoring.dataset.objects
    image, counted = scoring.dataset.detections.image[rows], scoring.matches.counted[0]

    def figures(kept: Flags) -> tuple[Floats, float]:
        places = np.flatnonzero(kept[image])
        counts = np.bincount(
            objects.label[counted & kept[objects.image]], minlength=len(starts) - 1
        )
        ap = class_ap(places.searchsorted(starts), is_tp[places], counts)
        return ap, class_mean(ap)

    return figures


def _miss_rate(is_tp: Flags, objects: int, images: int) -> float:
    """Each rate is read at the first point that reaches it, or else at the last."""
    if not len(is_tp):
        return 1.0
    points = ((~is_tp).cumsum() / images).searchsorted(FALSE_POSITIVES_PER_IMAGE)
    missed = 1 - is_tp.cumsum()[np.minimum(points, len(is_tp) - 1)] / objects
    return float(np.exp(np.log(missed).mean())) if missed.all() else 0.0


def _warnings(dataset: Dataset, sizes: FloatGrid, objects: int) -> Iterator[InputWarning]:
    detected = np.unique(dataset.detections.image)
    if len(unknown := detected[np.isnan(sizes[detected]).any(axis=1)]):
        yield InputWarning(
            "image-sizes-unknown",
            f"CrowdHuman clips boxes to their image, but {len(unknown):,} images have no size, "
            f"such as {dataset.images.display_names()[unknown[0]]!r}. Their boxes were clipped on "
            'the left and top only. Add "width" and "height" to the lines of '
            f"{dataset.detection_origin.source}, or give --image-sizes.",
        )
    if 0 < objects < FEW_OBJECTS:
        yield InputWarning(
            "too-few-objects",
            f"CrowdHuman's AP leaves out the first step of recall, so on these {objects} objects "
            f"even a perfect detector scores {1 - 1 / objects:.3f}. Score more images, or give "
            "--protocol coco.",
        )
