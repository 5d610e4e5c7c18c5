"""VisDrone DET: regions remove boxes, caps go by line, and classes weigh by their images."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from detmap.data.columns import group_by
from detmap.data.tables import EXCLUDED, IGNORE_REGION, Dataset
from detmap.engine.benchmarks.outcomes import (
    FinishedRanking,
    Outcomes,
    as_matches,
    chosen_classes,
    match_rows,
    rank_in_order,
    summary_of,
)
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.scoring import Scoring
from detmap.engine.summary import class_mean
from detmap.native import Flags, FloatGrid, Floats, Ints
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError, InputWarning

CAPS = (1, 10, 100, 500)
UNSCORED_CLASSES = ("ignored-region", "others")
MAX_REGIONS = 2000  # in an image; the cells between their edges grow with the square of this


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    if not dataset.in_pixels:
        raise InputError(f"{protocol.name} counts pixels. Give --images or --image-sizes.")
    objects, detections, class_count = dataset.objects, dataset.detections, len(dataset.classes.ids)
    names = dataset.classes.display_names()
    chosen = chosen_classes(dataset) & np.array([n not in UNSCORED_CLASSES for n in names], bool)
    object_stays, detection_stays, unsized = _outside_regions(dataset)
    takes_part = object_stays & chosen[objects.label]
    line, is_unsorted = _lines(dataset, detection_stays)
    is_chosen = detection_stays & chosen[detections.label]

    # Recall's denominator has the ignored objects too, and so do the weights.
    labelled = takes_part & ~objects.flagged(EXCLUDED)
    totals = np.bincount(objects.label[labelled], minlength=class_count)
    held = np.unique(
        objects.image[labelled].astype(np.int64) * class_count + objects.label[labelled]
    )
    weights = np.bincount(held % max(class_count, 1), minlength=class_count)

    def recall(outcomes: Outcomes) -> float:
        found = np.bincount(detections.label, outcomes.is_tp.mean(axis=0), class_count)
        return class_mean(found / np.where(totals > 0, totals, np.nan), weights)

    recalls = []
    for cap in CAPS:
        outcomes = match_rows(dataset, protocol, takes_part, is_chosen & (line < cap))
        recalls.append((f"AR{cap}", recall(outcomes), f"recall of each image's first {cap} lines"))
    matches = as_matches(dataset, protocol, outcomes)
    ranking = rank_in_order(dataset, protocol, matches, _tie_order(dataset))
    official = Ranking(protocol, ranking.ranked, ranking.scores, totals[None].astype(np.int64))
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


def _outside_regions(dataset: Dataset) -> tuple[Flags, Flags, list[int]]:
    """The objects and detections that stay, and the images whose size was needed and unknown."""
    objects, image_count = dataset.objects, len(dataset.images.ids)
    is_region = objects.flagged(IGNORE_REGION)
    # Each region has been copied to every class of its image.
    distinct = np.unique(objects.positions()[is_region], return_index=True)[1]
    region_rows = np.flatnonzero(is_region)[distinct].astype(np.int32)
    regions = group_by(objects.image, image_count, region_rows)
    sides = [
        (table.boxes_as("xywh"), group_by(table.image, image_count), stays)
        for table, stays in (
            (objects, ~is_region),
            (dataset.detections, np.ones(len(dataset.detections), bool)),
        )
    ]
    unsized = []
    for image in np.flatnonzero(np.diff(regions.starts)).tolist():
        own = sides[0][0][regions.rows[regions.starts[image] : regions.starts[image + 1]]]
        if len(own) > MAX_REGIONS:
            raise InputError(
                f"image {dataset.images.display_names()[image]!r} has {len(own):,} ignored "
                f"regions, and the limit is {MAX_REGIONS:,}"
            )
        size = np.full(2, np.nan) if dataset.images.sizes is None else dataset.images.sizes[image]
        if np.isnan(size).any():
            unsized.append(image)
        for boxes, (rows, starts), stays in sides:
            there = rows[starts[image] : starts[image + 1]]
            stays[there] &= _covered_shares(boxes[there], own, size) < 0.5
    return sides[0][2], sides[1][2], unsized


def _covered_shares(boxes: FloatGrid, regions: FloatGrid, size: Floats) -> Floats:
    """The share of each box's pixels in the union of the regions. Pixels count from 1.

    The regions' edges cut the image into cells, each of which is all covered or not at all.
    """
    regions = np.maximum(np.floor(regions + 0.5), 1)
    low = np.fmin(regions[:, :2] - 1, size)
    high = np.fmin(regions[:, :2] + regions[:, 2:], size)
    boxes = np.maximum(np.floor(boxes + 0.5), 1)
    corner = np.fmin(boxes[:, :2], size)
    in_region, in_box = [], []
    for axis in (0, 1):
        edges = np.unique([low[:, axis], high[:, axis]])
        in_region.append((low[:, [axis]] <= edges[:-1]) & (edges[1:] <= high[:, [axis]]))
        ends = corner[:, [axis]], corner[:, [axis]] + boxes[:, [axis + 2]]
        in_box.append(np.diff(np.clip(edges, *ends)))
    is_covered = in_region[0].T.astype(float) @ in_region[1] > 0
    with np.errstate(over="ignore", invalid="ignore"):  # a diverged model's boxes may be huge
        shares = (in_box[0] @ is_covered * in_box[1]).sum(axis=1) / boxes[:, 2:].prod(axis=1)
    return np.nan_to_num(shares)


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
