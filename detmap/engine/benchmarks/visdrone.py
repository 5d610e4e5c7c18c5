"""VisDrone DET: regions remove boxes, caps go by line, and classes weigh by their images."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from detmap.data import EXCLUDED, Dataset
from detmap.data.columns import group_by
from detmap.engine import Scoring
from detmap.engine.benchmarks.outcomes import (
    FinishedRanking,
    Outcomes,
    as_matches,
    chosen_classes,
    match_rows,
    rank_in_order,
    summary_of,
)
from detmap.engine.benchmarks.visdrone_regions import outside_regions
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import class_mean
from detmap.native import Flags, Floats, Ints
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning

CAPS = (1, 10, 100, 500)
UNSCORED_CLASSES = ("ignored-region", "others")


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    if not dataset.in_pixels:
        raise InputError(f"{protocol.name} counts pixels. Give --images or --image-sizes.")
    objects, detections, class_count = dataset.objects, dataset.detections, len(dataset.classes.ids)
    names = dataset.classes.display_names()
    chosen = chosen_classes(dataset) & np.array([n not in UNSCORED_CLASSES for n in names], bool)
    object_stays, detection_stays, unsized = outside_regions(dataset)
    takes_part = object_stays & chosen[objects.label]
    line, is_unsorted = _lines(dataset, detection_stays)
    is_chosen = detection_stays & chosen[detections.label]

    every_image = np.ones(len(dataset.images.ids), bool)
    totals, weights = _census(dataset, takes_part)(every_image)

    def recall(outcomes: Outcomes) -> float:
        found = np.bincount(detections.label, outcomes.is_tp.mean(axis=0), class_count)
        return class_mean(found / np.where(totals > 0, totals, np.nan), weights)

    recalls = []
    for cap in CAPS:
        outcomes = match_rows(dataset, protocol, takes_part, is_chosen & (line < cap))
        recalls.append((f"AR{cap}", recall(outcomes), f"recall of each image's lines up to {cap}"))
    matches = as_matches(dataset, protocol, outcomes)
    ranking = rank_in_order(dataset, protocol, matches, _tie_order(dataset))
    official = Ranking(protocol, ranking.ranked, ranking.scores, totals[None])
    (curves,) = official.curves([CurveSpec(0, None, with_scores=True)])
    ap = curves.for_all_classes(curves.ap)
    ap50, ap75 = (ap[protocol.threshold_index(iou)] for iou in (0.5, 0.75))
    figures = [
        (
            "AP",
            class_mean(ap.mean(axis=0), weights),
            "IoU 0.50:0.95; classes weigh by their images",
        ),
        ("AP50", class_mean(ap50, weights), "IoU 0.50"),
        ("AP75", class_mean(ap75, weights), "IoU 0.75"),
    ]
    summary = summary_of([*figures, *recalls], ap.mean(axis=0), chosen)
    return Scoring(
        dataset=dataset,
        protocol=protocol,
        matches=matches,
        ranking=FinishedRanking(ranking, curves),
        summary=summary._replace(class_ap50=ap50, class_weights=weights),
        warnings=[*_warnings(dataset, is_unsorted, unsized)],
        own_ap=functools.partial(_class_ap, totals - ranking.objects[0]),
    )


def _census(dataset: Dataset, takes_part: Flags) -> Callable[[Flags], tuple[Ints, Ints]]:
    """For some images: each class's objects, ignored ones included, and the images that hold it."""
    objects, class_count = dataset.objects, len(dataset.classes.ids)
    rows = np.flatnonzero(takes_part & ~objects.flagged(EXCLUDED))
    keys = objects.image[rows].astype(np.int64) * class_count + objects.label[rows]
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    image, label = objects.image[rows[firsts]], objects.label[rows[firsts]]

    def count(kept: Flags) -> tuple[Ints, Ints]:
        totals = np.bincount(label, counts * kept[image], class_count).astype(np.int64)
        return totals, np.bincount(label[kept[image]], minlength=class_count)

    return count


def resampler(scoring: Scoring) -> Callable[[Flags], tuple[Floats, float]]:
    dataset, is_scored = scoring.dataset, np.asarray(scoring.summary.is_scored)
    census = _census(dataset, outside_regions(dataset)[0] & is_scored[dataset.objects.label])
    lists = [scoring.ranking.tp_fp(at) for at in range(len(scoring.protocol.iou_thresholds))]
    images = [dataset.detections.image[each.rows] for each in lists]

    def figures(kept: Flags) -> tuple[Floats, float]:
        (totals, weights), by_threshold = census(kept), []
        for each, image in zip(lists, images, strict=True):
            places = np.flatnonzero(kept[image])
            starts, is_tp = places.searchsorted(each.starts), each.is_tp[places]
            by_threshold.append(_class_ap(np.zeros_like(totals), starts, is_tp, totals))
        ap = np.mean(by_threshold, axis=0)
        return ap, class_mean(ap, weights)

    return figures


def _class_ap(ignored: Ints, starts: Ints, is_tp: Flags, objects: Ints) -> Floats:
    ap = np.full(len(objects), np.nan)
    for label, (first, stop) in enumerate(itertools.pairwise(starts)):
        if total := objects[label] + ignored[label]:
            ranks = np.flatnonzero(is_tp[first:stop]) + 1
            precision = np.arange(1, len(ranks) + 1) / ranks
            ap[label] = np.maximum.accumulate(precision[::-1]).sum() / total
    return ap


def _tie_order(dataset: Dataset) -> np.ndarray:
    """By file name, and then by line. The images' own order takes numbers by their value."""
    names = [f"{name}.txt" for name in dataset.images.display_names()]
    place = np.argsort(np.argsort(names, kind="stable"))
    return place[dataset.detections.image].argsort(kind="stable").astype(np.int32)


def _lines(dataset: Dataset, stays: Flags) -> tuple[Ints, Flags]:
    """Each detection's place among its image's that stay, and the images that are not sorted."""
    image, image_count = dataset.detections.image, len(dataset.images.ids)
    rows, starts = group_by(image, image_count, np.flatnonzero(stays).astype(np.int32))
    line = np.zeros(len(stays), np.int64)
    line[rows] = np.arange(len(rows)) - starts[image[rows]]
    rises = rows[1:][(np.diff(dataset.scores[rows]) > 0) & (line[rows[1:]] > 0)]
    return line, np.bincount(image[rises], minlength=image_count) > 0


def _warnings(dataset: Dataset, is_unsorted: Flags, unsized: list[int]) -> Iterator[InputWarning]:
    names = dataset.images.display_names()
    if is_unsorted.any():
        yield InputWarning(
            "unsorted-detections",
            f"The detections of {np.count_nonzero(is_unsorted):,} images, such as "
            f"{names[is_unsorted.argmax()]!r}, are not sorted by score. VisDrone's caps take the "
            "first lines and not the best, which lowers AR, and AP past 500 lines. Write each "
            "image's detections in descending score.",
        )
    if unsized:
        yield InputWarning(
            "image-sizes-unknown",
            f"VisDrone cuts ignored regions at the image's border, but {len(unsized):,} images "
            f"with regions have no size, such as {names[unsized[0]]!r}. A box that crosses the "
            "border there may be judged otherwise. Give --images or --image-sizes.",
        )
