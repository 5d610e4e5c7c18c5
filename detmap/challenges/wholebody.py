"""COCO-WholeBody: poses of 133 points, scored as a whole and part by part."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from detmap.challenges.poses import PoseChallenge, figures_on
from detmap.data import UNLABELLED, Dataset, Origin, Table
from detmap.data.columns import Ragged
from detmap.engine import Scoring
from detmap.engine.summary import MetricValue
from detmap.geometry.keypoints import COCO_SIGMAS, Poses, read_poses
from detmap.geometry.records import lacks_box
from detmap.native import Floats
from detmap.options import Options
from detmap.protocols import MetricSpec, Protocol
from detmap.run import option
from detmap.utils import InputError

# ---- The parts -----------------------------------------------------------------------------------

# The sigmas that the data set's authors measured, in thousandths.
FOOT = "68 66 66 92 94 94 "
FACE = (
    "42 43 44 43 40 35 31 25 20 23 29 32 37 38 43 41 45 13 12 11 11 12 12 11 11 13 15 9 7 7 7 "
    "12 9 8 16 10 17 11 9 11 9 7 13 8 11 12 10 34 8 8 9 8 8 7 10 8 9 9 9 7 7 8 11 8 8 8 10 8 "
)
HAND = "29 22 35 37 47 26 25 24 35 18 24 22 26 17 21 21 32 20 19 22 31 "


class Part(NamedTuple):
    name: str
    key: str  # of its points in a COCO record
    sigmas: Floats


PARTS = (
    Part("body", "keypoints", COCO_SIGMAS),
    *(
        Part(name, f"{name}_kpts", np.array(text.split(), float) / 1000)
        for name, text in (("foot", FOOT), ("face", FACE), ("lefthand", HAND), ("righthand", HAND))
    ),
)
STARTS = [0, *itertools.accumulate(len(part.sigmas) for part in PARTS)]
POINTS = STARTS[-1]
# The keys of each part's own score, and then the whole's. The body has none but "score".
SCORE_KEYS = ("score", *(f"{part.name}_score" for part in PARTS[1:]), "wholebody_score")
PART_SCORES = "part_scores"  # a column of `Table.shapes`, with a score for each of `PARTS`

# ---- Reading -------------------------------------------------------------------------------------


def _whole_poses(table: Table, origin: Origin, are_objects: bool) -> Poses:
    """Join the parts' points, unless "keypoints" has them all."""

    def read(part: Part) -> Poses:
        return read_poses(table, origin, are_objects=are_objects, key=part.key, is_exact=True)

    if not len(table):
        return np.empty((0, POINTS, 3))
    if (body := read(PARTS[0])).shape[1] == POINTS:
        return body
    parts = [body]
    for part in PARTS:
        text = table.shapes.get(part.key)
        if part.name != "body":
            is_stated = isinstance(text, Ragged) and text.starts[-1] > 0
            parts.append(read(part) if is_stated else np.empty((len(table), 0, 3)))
        if parts[-1].shape[1] != len(part.sigmas):
            raise InputError(
                f'{origin.source} has {parts[-1].shape[1]} points under "{part.key}", where '
                f"COCO-WholeBody has {len(part.sigmas)}. Give every part, or all {POINTS} points "
                f'under "keypoints". To score the body alone, give {option("protocol", "coco")} '
                f"and {option('iou_type', 'keypoints')}."
            )
    return np.concatenate(parts, axis=1)


def _scores(table: Table) -> Floats:
    """Give a column for each of `SCORE_KEYS`. Where a detection lacks one, "score" stands in."""
    assert table.scores is not None
    stated = np.column_stack(
        [np.asarray(table.shapes.get(key, table.scores)) for key in SCORE_KEYS]
    )
    return np.where(np.isfinite(stated), stated, table.scores[:, None])


# ---- Scoring -------------------------------------------------------------------------------------


def _with_points(detections: Table) -> Table:
    """Leave out the detections whose third numbers are all 0 or less."""
    has_points = (np.asarray(detections.shapes["keypoints"])[..., 2] > 0).any(axis=1)
    return detections if has_points.all() else detections.take(np.flatnonzero(has_points))


def _part_of(dataset: Dataset, number: int) -> Dataset:
    """Cut both sides' poses down to one part. Boxes and areas stay the whole person's."""
    objects, detections = dataset.objects, dataset.detections
    points = slice(STARTS[number], STARTS[number + 1])
    gt, dt = (
        np.ascontiguousarray(np.asarray(table.shapes["keypoints"])[:, points])
        for table in (objects, detections)
    )
    labelled = np.count_nonzero(gt[..., 2] > 0, axis=1).astype(np.int32)
    shapes = {**objects.shapes, "keypoints": gt, "labelled": labelled}
    own_scores = detections.shapes.get(PART_SCORES)
    scores = detections.scores if own_scores is None else np.asarray(own_scores)[:, number].copy()
    return replace(
        dataset,
        objects=replace(objects, shapes=shapes).with_flag(UNLABELLED, labelled == 0),
        detections=_with_points(replace(detections, scores=scores, shapes={"keypoints": dt})),
        constants={"sigmas": dataset.constants["sigmas"][points]},
    )


class WholeBody(PoseChallenge):
    sigmas = tuple(np.concatenate([part.sigmas for part in PARTS]).tolist())
    refusals: ClassVar[Mapping[str, str]] = {
        **PoseChallenge.refusals,
        "convert": "it would write the whole body's points and score in place of the body's",
    }
    own_warnings = ("looks-like-wholebody",)

    def with_defaults(self, options: Options) -> Options:
        keys = {"text_keys": tuple(part.key for part in PARTS), "number_keys": SCORE_KEYS[1:]}
        return super().with_defaults(options)._replace(**keys)

    def prepare(self, dataset: Dataset, options: Options) -> Dataset:
        gt = _whole_poses(dataset.objects, dataset.object_origin, True)
        dt = _whole_poses(dataset.detections, dataset.detection_origin, False)
        scores = _scores(dataset.detections)
        objects = replace(dataset.objects, shapes={"keypoints": gt})
        detections = replace(
            dataset.detections, scores=scores[:, -1].copy(), shapes={"keypoints": dt}
        )
        if lacks_box(detections)[:1].any():
            body = dt[:, : STARTS[1], :2]
            boxes = np.hstack([body.min(axis=1), body.max(axis=1)])
            detections = replace(detections, boxes=boxes, box_format="xyxy")
        prepared = super().prepare(
            replace(dataset, objects=objects, detections=detections), options
        )
        shapes = {**prepared.detections.shapes, PART_SCORES: scores[:, :-1].copy()}
        return replace(prepared, detections=replace(prepared.detections, shapes=shapes))

    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        if (count := len(dataset.constants["sigmas"])) != POINTS:
            raise InputError(f"{protocol.name} needs poses of {POINTS} points, and not of {count}")
        return super().score(
            replace(dataset, detections=_with_points(dataset.detections)), protocol
        )

    def further_figures(self, dataset: Dataset, protocol: Protocol) -> list[MetricValue]:
        figures = []
        for number, part in enumerate(PARTS):
            specs = MetricSpec(f"AP_{part.name}"), MetricSpec(f"AR_{part.name}", "AR")
            figures += figures_on(_part_of(dataset, number), protocol, *specs)
        return figures


CHALLENGE = WholeBody()
