"""CrowdHuman: boxes clipped to the image, AP from the raw curve, and the log-average miss rate."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.challenges.base import Resampler
from detmap.challenges.common import (
    FALSE_POSITIVES_PER_IMAGE,
    OwnRules,
    OwnScoring,
    OwnSummary,
    as_matches,
    chosen_classes,
    locate_in_image,
    match_rows,
    other_rules_warning,
    rank_in_order,
    with_own_ap,
)
from detmap.data import (
    CROWD,
    DIFFICULT,
    Annotations,
    Classes,
    Dataset,
    Id,
    Images,
    Origin,
    Table,
    in_box_format,
)
from detmap.data.columns import offsets
from detmap.engine import Scoring
from detmap.engine.summary import class_mean
from detmap.formats import SWAPPED
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints
from detmap.options import Options, Side
from detmap.parsing import as_path, read_utf8
from detmap.parsing.json_records import parse_documents
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning, NoScoresError

# ---- Reading -------------------------------------------------------------------------------------
#
# CrowdHuman's odgt: a JSON object per image and line, with `gtboxes` or `dtboxes`.

PERSON = "person"
LIST_KEYS = {"gt": "gtboxes", "dt": "dtboxes"}


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "an odgt file")
    records = parse_documents(read_utf8(path).decode(), path)
    ids = _image_ids(records, path)
    lists = [_boxes_of(record, side, f"{path}, image {record['ID']!r}") for record in records]
    boxes = [box for each in lists for box in each]
    starts = offsets([len(each) for each in lists])
    origin = Origin(
        path,
        "odgt",
        functools.partial(locate_in_image, path, ids, starts),
        class_numbers="name",
        image_entry="line",
    )
    is_head = options.protocol.benchmark == "crowdhuman-head"
    key = "hbox" if is_head else "fbox"
    if side == "dt" and boxes:
        key = _detection_key(boxes[0], key, origin)
    is_ignored = np.array([side == "gt" and _is_ignored(box, is_head) for box in boxes], bool)
    table = Table(
        np.arange(len(ids), dtype=np.int32).repeat(np.diff(starts)),
        np.zeros(len(boxes), np.int32),
        *in_box_format(_numbers(boxes, key, (4,), origin), options.boxes(side) or "xywh"),
        scores=_numbers(boxes, "score", (), origin) if side == "dt" else None,
        # An ignored box absorbs any number of detections, which each protocol has a flag for.
        flags=is_ignored * np.uint8(CROWD | DIFFICULT) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(boxes)), options, path),
    )
    images = Images(ids, sizes=_sizes(records))
    classes = Classes([PERSON], [PERSON])
    if side == "dt":
        return Annotations(origin, images, classes, table)
    occlusions = [_marks(box, "extra").get("occ") for box in boxes]
    return Annotations(
        origin._replace(attributes=functools.partial(dict, occ=occlusions)),
        images._replace(listed=np.ones(len(ids), bool), attributes=functools.partial(_lines, ids)),
        classes,
        table,
        notes=other_rules_warning(
            "CrowdHuman", path, options.protocol, int(is_ignored.sum()), "ignored boxes"
        ),
    )


def _image_ids(records: list[Any], path: str) -> list[Id]:
    ids: dict[Id, None] = {}
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or type(record.get("ID")) not in (str, int):
            raise InputError(f'{path}, record {number}: expected a JSON object with an "ID"')
        if (image := str(record["ID"])) in ids:
            raise InputError(f"{path}, record {number}: image {image!r} has an earlier line too")
        ids[image] = None
    return list(ids)


def _boxes_of(record: Mapping[str, Any], side: Side, place: str) -> list[Any]:
    key = LIST_KEYS[side]
    if key not in record and not set(LIST_KEYS.values()).isdisjoint(record):
        kind = NoScoresError if side == "dt" else InputError
        raise kind(f'{place}: there is no "{key}". {SWAPPED}')
    boxes = record.get(key) or []
    if not isinstance(boxes, list) or not all(isinstance(box, dict) for box in boxes):
        raise InputError(f'{place}: "{key}" must be a list of JSON objects')
    return boxes


def _detection_key(first: Mapping[str, Any], own_key: str, origin: Origin) -> str:
    """Find the key of the detections' boxes.

    The tool takes it as an argument, so detectors differ.
    """
    keys = [key for key, value in first.items() if isinstance(value, list) and len(value) == 4]
    if usual := [key for key in (own_key, "box") if key in first]:
        return usual[0]
    if len(keys) != 1 or keys[0] in ("fbox", "hbox", "vbox"):
        raise InputError(
            f'{origin.locate(0)}: there is no "box" or "{own_key}", only {[*first]!r:.100}. '
            f"Heads are scored with {option('protocol', 'crowdhuman-head')}, and bodies with "
            "crowdhuman."
        )
    return keys[0]


def _marks(box: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return marks if isinstance(marks := box.get(key), dict) else {}


def _is_ignored(box: Mapping[str, Any], is_head: bool) -> bool:
    if box.get("tag") != PERSON or _marks(box, "extra").get("ignore"):
        return True
    return is_head and bool(_marks(box, "head_attr").get("ignore"))


def _numbers(boxes: list[Any], key: str, shape: tuple[int, ...], origin: Origin) -> np.ndarray:
    def as_numbers(values: list[Any]) -> np.ndarray | None:
        try:
            numbers = np.array(values)
        except ValueError:
            return None
        fits = numbers.dtype.kind in "iuf" and numbers.shape[1:] == shape
        return numbers.astype(float) if fits else None

    values = [box.get(key) for box in boxes]
    if not values:
        return np.empty((0, *shape))
    if (numbers := as_numbers(values)) is not None:
        return numbers
    row = next(row for row, value in enumerate(values) if as_numbers([value]) is None)
    expected = "four numbers: left, top, width and height" if shape else "a number"
    found = f"{values[row]!r:.60}" if key in boxes[row] else "missing"
    raise InputError(f'{origin.locate(row)}: "{key}" must be {expected}, but is {found}')


def _sizes(records: list[Any]) -> FloatGrid | None:
    def side(value: Any) -> float:
        return float(value) if type(value) in (int, float) and 0 < value < 2**53 else np.nan

    sizes = [(side(record.get("width")), side(record.get("height"))) for record in records]
    return None if np.isnan(sizes).all() else np.array(sizes, float)


def _lines(ids: list[Id]) -> dict[Id, dict[str, int]]:
    """Record each image's line, by which CrowdHuman ranks equal scores.

    The join sorts images by id.
    """
    return {image: {"line": line} for line, image in enumerate(ids, 1)}


# ---- Scoring -------------------------------------------------------------------------------------

FEW_OBJECTS = 100


def _clipped(table: Table, sizes: FloatGrid) -> Table:
    limits = np.hstack([sizes - 1, sizes])[table.image]
    boxes = np.fmin(np.maximum(table.boxes_as("xyxy"), 0), limits)  # an unknown size is no limit
    return replace(table, boxes=boxes, box_format="xyxy")


def _tie_order(dataset: Dataset) -> Indices:
    """Order the detections by their image's line in the ground truth, and then as given."""
    lines = np.arange(len(dataset.images.ids))
    if dataset.object_origin.format == "odgt" and (attributes := dataset.images.attributes()):
        lines = np.array([attributes.get(each, {}).get("line", 0) for each in dataset.images.ids])
    return lines[dataset.detections.image].argsort(kind="stable").astype(np.int32)


def class_ap(starts: Ints, is_tp: Flags, objects: Ints) -> Floats:
    """Give each class's AP by trapezoids on the raw curve, which has no point at a recall of 0."""
    ap = np.full(len(objects), np.nan)
    for label, (first, stop) in enumerate(itertools.pairwise(starts)):
        if objects[label]:
            own = is_tp[first:stop]
            precision = own.cumsum() / np.arange(1, len(own) + 1)
            ap[label] = (precision[1:] + precision[:-1])[own[1:]].sum() / 2 / objects[label]
    return ap


def _miss_rate(is_tp: Flags, objects: int, images: int) -> float:
    """Give the log-average miss rate.

    Each rate is read at the first point that reaches it, or else at the last.
    """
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
            f"{dataset.detection_origin.source}, or give {option('image_sizes')}.",
        )
    if 0 < objects < FEW_OBJECTS:
        yield InputWarning(
            "too-few-objects",
            f"CrowdHuman's AP leaves out the first step of recall, so on these {objects} objects "
            f"even a perfect detector scores {1 - 1 / objects:.3f}. Score more images, or give "
            f"{option('protocol', 'coco')}.",
        )


# ---- The challenge -------------------------------------------------------------------------------


class CrowdHuman(OwnRules):
    adjustable = ("iou_thresholds",)

    @np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        if len(protocol.iou_thresholds) > 1:
            raise InputError(
                f"{protocol.name} has one threshold, so give {option('iou')} a single number"
            )
        sizes, chosen = dataset.images.sizes_or_nan(), chosen_classes(dataset)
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
        columns = {"MR": miss_rate, "recall": recall}
        figures = {name: class_mean(each) for name, each in ({"AP": ap} | columns).items()}
        if protocol.threshold_index(0.5) is not None:
            columns["AP50"] = ap
        summary = OwnSummary(figures, ap, chosen, columns)
        ranking = with_own_ap(ranking, ap)
        warnings = _warnings(dataset, sizes, int(counts.sum()))
        return OwnScoring(dataset, matches, ranking, summary, warnings, class_ap)

    def resampler(self, scoring: Scoring) -> Resampler:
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

    def meaning(self, protocol: Protocol, figure: str) -> str:
        return {
            "AP": f"area under the raw curve, at IoU {protocol.iou_thresholds[0]:g}",
            "MR": "log-average miss rate; lower is better",
            "recall": "of all the detections",
        }[figure]


CHALLENGE = CrowdHuman()
