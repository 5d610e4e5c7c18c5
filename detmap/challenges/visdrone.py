"""VisDrone DET: regions remove boxes, caps go by line, and classes weigh by their images."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from detmap.challenges.base import Resampler
from detmap.challenges.common import (
    CLASSES_DIFFER,
    FinishedRanking,
    OwnMatches,
    OwnRules,
    OwnScoring,
    OwnSummary,
    as_matches,
    chosen_classes,
    match_rows,
    other_rules_warning,
    rank_in_order,
)
from detmap.data import (
    CROWD,
    DIFFICULT,
    EXCLUDED,
    IGNORE_REGION,
    Annotations,
    Classes,
    Dataset,
    Images,
    Origin,
    Table,
    in_box_format,
)
from detmap.data.columns import Ragged, group_by
from detmap.engine import Scoring
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import class_mean
from detmap.formats import SWAPPED
from detmap.formats.folders import label_files
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.formats.yolo import read_lines
from detmap.native import Flags, FloatGrid, Floats, Ints
from detmap.options import Options, Side
from detmap.parsing.lines import EMPTY, Lines
from detmap.protocols import Protocol
from detmap.run import either_size_option
from detmap.utils import InputError, InputWarning, NoScoresError

# ---- Reading -------------------------------------------------------------------------------------
#
# VisDrone DET: a file per image, with `left,top,width,height,score,class,truncation,occlusion`.

SCORE, CLASS, TRUNCATION, OCCLUSION, FIELD_COUNT = range(4, 9)
NAMES = (
    *("ignored-region", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"),
    *("awning-tricycle", "bus", "motor", "others"),
)
REGION = 0
LAYOUT = "a VisDrone line is `left,top,width,height,score,class,truncation,occlusion`."


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".txt"])
    lines = read_lines(files.paths)
    fields = _fields(lines, side, files.source)
    ids, label = np.unique(fields[:, CLASS].astype(np.int32), return_inverse=True)
    classes = Classes(ids.tolist(), [NAMES[each] for each in ids])
    is_region = fields[:, CLASS] == REGION
    # An ignored object absorbs any number of detections, which each protocol has a flag for.
    flags = np.where(is_region, IGNORE_REGION, (fields[:, SCORE] == 0) * (CROWD | DIFFICULT))
    table = Table(
        lines.files(),
        label.astype(np.int32),
        *in_box_format(np.ascontiguousarray(fields[:, :SCORE]), options.boxes(side) or "xywh"),
        scores=fields[:, SCORE].copy() if side == "dt" else None,
        flags=flags.astype(np.uint8) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(fields)), options, files.source),
    )
    origin = Origin(
        files.source, "visdrone", lines.locator(), class_numbers="number", image_entry="file"
    )
    notes = files.notes
    if side == "gt":
        origin = origin._replace(attributes=functools.partial(_attributes, fields[:, TRUNCATION:]))
        ignored = np.count_nonzero((fields[:, SCORE] == 0) & ~is_region)
        notes += other_rules_warning(
            "VisDrone", files.source, options.protocol, ignored, "ignored objects"
        )
    return Annotations(origin, Images([*files.images]), classes, table, notes=notes)


def _fields(lines: Lines, side: Side, source: str) -> FloatGrid:
    """Read and check the lines' numbers.

    Detections may stop after the class, since the last two numbers are not used.
    """
    counts = lines.stop - lines.first - (lines.kinds[lines.stop - 1] == EMPTY)
    width = FIELD_COUNT if side == "gt" else TRUNCATION
    lines.refuse((counts != FIELD_COUNT) & (counts != width), LAYOUT)
    fields = lines.grid(width)
    lines.refuse(~np.isfinite(fields).all(axis=1), f"a number is not finite; {LAYOUT}")
    lines.refuse(
        ~np.isin(fields[:, CLASS], range(len(NAMES))),
        f"the class is not a whole number from 0 to {len(NAMES) - 1}; {LAYOUT}",
    )
    is_flag = np.isin(fields[:, SCORE], (0, 1))
    if side == "gt":
        lines.refuse(~is_flag, f"the fifth number of a label is 0 or 1, not a score. {SWAPPED}")
    elif is_flag.all() and (fields[:, CLASS] == REGION).any():
        raise NoScoresError(f"{source} holds VisDrone labels, with ignored regions. {SWAPPED}")
    return fields


def _attributes(columns: FloatGrid) -> dict[str, list[Any]]:
    truncation, occlusion = ([int(each) for each in column] for column in columns.T.tolist())
    return {"truncation": truncation, "occlusion": occlusion}


# ---- Ignored regions -----------------------------------------------------------------------------
#
# VisDrone's ignored regions, which remove the boxes that lie half or more inside them.

MAX_REGIONS = 1000  # in an image; the cells between their edges grow with the square of this


def outside_regions(dataset: Dataset) -> tuple[Flags, Flags, list[int]]:
    """The objects and detections that stay, and the images whose size was needed and unknown."""
    objects, detections, images = dataset.objects, dataset.detections, dataset.images
    is_region = objects.flagged(IGNORE_REGION)
    # Each region has been copied to every class of its image.
    distinct = np.unique(objects.positions()[is_region], return_index=True)[1]
    region_rows = np.flatnonzero(is_region)[distinct].astype(np.int32)
    rows, starts = group_by(objects.image, len(images.ids), region_rows)
    regions = Ragged(objects.boxes_as("xywh")[rows], starts)
    if regions.lengths.max(initial=0) > MAX_REGIONS:
        raise InputError(
            f"image {images.display_names()[regions.lengths.argmax()]!r} has "
            f"{regions.lengths.max():,} ignored regions, and the limit is {MAX_REGIONS:,}"
        )
    sizes = images.sizes_or_nan()
    with_regions = np.flatnonzero(regions.lengths).tolist()
    object_stays, detection_stays = ~is_region, np.ones(len(detections), bool)
    for table, stays in ((objects, object_stays), (detections, detection_stays)):
        boxes, by_image = table.boxes_as("xywh"), Ragged(*group_by(table.image, len(images.ids)))
        for image in with_regions:
            own = by_image[image][stays[by_image[image]]]
            stays[own] = _covered_shares(boxes[own], regions[image], sizes[image]) < 0.5
    unsized = [image for image in with_regions if np.isnan(sizes[image]).any()]
    return object_stays, detection_stays, unsized


def _covered_shares(boxes: FloatGrid, regions: FloatGrid, size: Floats) -> Floats:
    """Give the share of each box's pixels in the union of the regions. Pixels count from 1.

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
    shares = (in_box[0] @ is_covered * in_box[1]).sum(axis=1) / boxes[:, 2:].prod(axis=1)
    return np.nan_to_num(shares)


# ---- Scoring -------------------------------------------------------------------------------------

CAPS = (1, 10, 100, 500)
UNSCORED_CLASSES = ("ignored-region", "others")


def _scored_classes(dataset: Dataset) -> Flags:
    names = dataset.classes.display_names()
    return chosen_classes(dataset) & np.array([n not in UNSCORED_CLASSES for n in names], bool)


def _census(dataset: Dataset, takes_part: Flags) -> Callable[[Flags], tuple[Ints, Ints]]:
    """Give a function that counts each class's objects, and the images that hold it.

    It takes a flag per image. Ignored objects are included.
    """
    objects, class_count = dataset.objects, len(dataset.classes.ids)
    rows = np.flatnonzero(takes_part & ~objects.flagged(EXCLUDED))
    keys = objects.image[rows].astype(np.int64) * class_count + objects.label[rows]
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    image, label = objects.image[rows[firsts]], objects.label[rows[firsts]]

    def count(kept: Flags) -> tuple[Ints, Ints]:
        totals = np.bincount(label, counts * kept[image], class_count).astype(np.int64)
        return totals, np.bincount(label[kept[image]], minlength=class_count)

    return count


def _class_ap(ignored: Ints, starts: Ints, is_tp: Flags, objects: Ints) -> Floats:
    ap = np.full(len(objects), np.nan)
    for label, (first, stop) in enumerate(itertools.pairwise(starts)):
        if total := objects[label] + ignored[label]:
            ranks = np.flatnonzero(is_tp[first:stop]) + 1
            precision = np.arange(1, len(ranks) + 1) / ranks
            ap[label] = np.maximum.accumulate(precision[::-1]).sum() / total
    return ap


def _tie_order(dataset: Dataset) -> np.ndarray:
    """Order the detections by file name, then by line.

    The images' own order takes numbers by their value.
    """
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
            f"border there may be judged otherwise. Give {either_size_option()}.",
        )


# ---- The challenge -------------------------------------------------------------------------------


class VisDrone(OwnRules):
    refusals: ClassVar[Mapping[str, str]] = {**OwnRules.refusals, **CLASSES_DIFFER}
    meanings: ClassVar[Mapping[str, str]] = {
        "AP": "IoU 0.50:0.95; classes weigh by their images",
        "AP50": "IoU 0.50",
        "AP75": "IoU 0.75",
        **{f"AR{cap}": f"recall of each image's lines up to {cap}" for cap in CAPS},
    }

    def reader_for(self, recognised: str) -> str:
        """Take plain lines for VisDrone's, since its reader says best what is wrong with them."""
        return "visdrone" if recognised in ("text", "mot") else recognised

    @np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        if not dataset.in_pixels:
            raise InputError(f"{protocol.name} counts pixels. Give {either_size_option()}.")
        objects, detections, class_count = (
            dataset.objects,
            dataset.detections,
            len(dataset.classes.ids),
        )
        chosen = _scored_classes(dataset)
        object_stays, detection_stays, unsized = outside_regions(dataset)
        takes_part = object_stays & chosen[objects.label]
        line, is_unsorted = _lines(dataset, detection_stays)
        is_chosen = detection_stays & chosen[detections.label]

        every_image = np.ones(len(dataset.images.ids), bool)
        totals, weights = _census(dataset, takes_part)(every_image)

        def recall(outcomes: OwnMatches) -> float:
            found = np.bincount(detections.label, outcomes.is_tp.mean(axis=0), class_count)
            return class_mean(found / np.where(totals > 0, totals, np.nan), weights)

        recalls = {}
        for cap in CAPS:
            outcomes = match_rows(dataset, protocol, takes_part, is_chosen & (line < cap))
            recalls[f"AR{cap}"] = recall(outcomes)
        matches = as_matches(dataset, protocol, outcomes)
        ranking = rank_in_order(dataset, protocol, matches, _tie_order(dataset))
        official = Ranking(protocol, ranking.ranked, ranking.scores, totals[None])
        (curves,) = official.curves([CurveSpec(0, None, with_scores=True)])
        ap = curves.for_all_classes(curves.ap)
        ap50, ap75 = (ap[protocol.threshold_index(iou)] for iou in (0.5, 0.75))
        columns = {"AP": ap.mean(axis=0), "AP50": ap50, "AP75": ap75}
        figures = {name: class_mean(each, weights) for name, each in columns.items()} | recalls
        return OwnScoring(
            dataset=dataset,
            matches=matches,
            ranking=FinishedRanking(ranking, curves),
            summary=OwnSummary(figures, columns["AP"], chosen, {"AP50": ap50}, weights),
            warnings=_warnings(dataset, is_unsorted, unsized),
            own_ap=functools.partial(_class_ap, totals - ranking.objects[0]),
        )

    def resampler(self, scoring: Scoring) -> Resampler:
        dataset, is_scored = scoring.dataset, _scored_classes(scoring.dataset)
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


CHALLENGE = VisDrone()
