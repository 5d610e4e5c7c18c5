"""Poses, compared by object keypoint similarity (OKS) in pycocotools' arithmetic."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detmap.data import UNLABELLED, Dataset, Origin, Table
from detmap.data.columns import offsets
from detmap.data.options import Options
from detmap.geometry import Geometry
from detmap.geometry.boxes import require_finite_boxes
from detmap.geometry.keypoints.kernels import (
    ObjectPoses,
    Poses,
    find_ceilings,
    find_exponents,
    find_extents,
    widen_to_far,
)
from detmap.geometry.keypoints.reading import from_arrays, read_poses, read_sigmas
from detmap.geometry.records import lacks_box, with_missing_areas, with_missing_boxes
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints, chunk_ranges, empty, parallel_for
from detmap.native.threads import task_count
from detmap.utils import InputError

TERMS_AT_ONCE = 1 << 16  # few enough to stay in cache
NO_FAULT = -1


def _prepare(dataset: Dataset, options: Options) -> Dataset:
    if not dataset.in_pixels:
        raise InputError(
            "OKS needs distances in pixels, but the coordinates are fractions of images whose "
            "sizes are unknown. Give --images or --image-sizes."
        )
    sigmas = read_sigmas(options.sigmas)

    def poses(table: Table, origin: Origin, are_objects: bool) -> Poses:
        read = read_poses(table, origin, are_objects=are_objects)
        if len(read) and read.shape[1] != len(sigmas):
            whose = "COCO's person has" if options.sigmas is None else "there are"
            raise InputError(
                f"{origin.source}: each pose has {read.shape[1]} keypoints, but {whose} "
                f"{len(sigmas)} sigmas. Give one sigma per keypoint with --sigmas, and use "
                "one skeleton on both sides."
            )
        return read.reshape(len(table), len(sigmas), 3)

    objects, object_origin = dataset.objects, dataset.object_origin
    detections, origin = dataset.detections, dataset.detection_origin
    return replace(
        dataset,
        objects=_as_objects(objects, poses(objects, object_origin, True), object_origin),
        detections=_as_detections(detections, poses(detections, origin, False), origin),
        constants={**dataset.constants, "sigmas": sigmas},
    )


def boxes_of_keypoints(table: Table, origin: Origin) -> Table:
    """Results with the boxes around their keypoints, for scoring as boxes."""
    poses = read_poses(table, origin, are_objects=False)
    return replace(_as_detections(table, poses, origin), shapes={})


def _as_objects(table: Table, poses: Poses, origin: Origin) -> Table:
    labelled = np.count_nonzero(poses[..., 2] > 0, axis=1).astype(np.int32)
    stated = np.asarray(table.shapes.get("num_keypoints", np.nan))
    unlabelled = np.where(np.isnan(stated), labelled, stated) == 0
    flags = np.where(unlabelled, UNLABELLED, 0) | (0 if table.flags is None else table.flags)
    table = _with_boxes(table, _checked_extents(poses, origin, labelled_only=True)[0], origin)
    return replace(
        with_missing_areas(table, replace(table, area=None).areas()),
        flags=flags.astype(np.uint8),
        shapes={"keypoints": poses, "labelled": labelled, "xywh": table.boxes_as("xywh")},
    )


def _as_detections(table: Table, poses: Poses, origin: Origin) -> Table:
    # As in pycocotools' loadRes, boxes count only if the first result has one.
    if lacks_box(table)[:1].any():
        table = replace(table, boxes=np.full_like(table.boxes, np.nan), box_format="xywh")
    extents, reaches = _checked_extents(poses, origin, labelled_only=False)
    table = _with_boxes(table, extents, origin)
    return replace(table, shapes={"keypoints": poses, "reach": reaches})


def _extents(poses: Poses, labelled_only: bool) -> tuple[FloatGrid, FloatGrid, Ints]:
    """The corners around each pose, the same with a margin, and some rows that are not finite."""
    extents, reaches = empty((len(poses), 4)), empty((len(poses), 4))
    faults = np.full(task_count(len(poses)), NO_FAULT, np.int64)
    parallel_for(len(faults), partial(find_extents, poses, labelled_only, extents, reaches, faults))
    return extents, reaches, faults[faults != NO_FAULT]


def _checked_extents(
    poses: Poses, origin: Origin, labelled_only: bool
) -> tuple[FloatGrid, FloatGrid]:
    extents, reaches, faults = _extents(poses, labelled_only)
    if len(faults):
        raise InputError(
            f"{origin.locate(int(faults[0]))}: a keypoint's x or y is missing or not finite. "
            "Give every point two finite numbers."
        )
    return extents, reaches


def _with_boxes(table: Table, extents: FloatGrid, origin: Origin) -> Table:
    table = with_missing_boxes(table, extents)
    require_finite_boxes(table, origin)
    return table


def _operands(dataset: Dataset) -> tuple[Poses, ObjectPoses, Floats]:
    """The detections' poses, the objects, and each point's variance."""
    shapes: Mapping[str, Any] = dataset.objects.shapes
    gt = ObjectPoses(
        shapes["keypoints"], shapes["labelled"], shapes["xywh"], dataset.objects.areas()
    )
    poses = np.asarray(dataset.detections.shapes["keypoints"])
    with np.errstate(over="ignore"):
        return poses, gt, (dataset.constants["sigmas"] * 2) ** 2


def _reach(dataset: Dataset) -> tuple[FloatGrid, FloatGrid]:
    """Boxes that meet wherever OKS is not negligible: objects' are widened by a far distance."""
    poses, gt, variances = _operands(dataset)
    objects = _extents(gt.poses, labelled_only=True)[0]
    widen_to_far(gt, variances.max(), objects)
    if "reach" in dataset.detections.shapes:
        return objects, np.asarray(dataset.detections.shapes["reach"])
    return objects, _extents(poses, labelled_only=False)[1]  # objects stand in, as in an audit


def _ceiling(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, _by_area: Flags) -> Floats:
    poses, gt, variances = _operands(dataset)
    ceilings = np.empty(len(dt_rows))
    find_ceilings(poses, dt_rows, gt, gt_rows, variances, ceilings)
    return ceilings


def _measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, _by_area: Flags) -> Floats:
    """NumPy takes the exponentials and sums, since other code differs from it in the last bit."""
    poses, gt, variances = _operands(dataset)
    similarity = np.empty(len(dt_rows))
    counts = gt.labelled[gt_rows]
    counts[counts == 0] = len(variances)
    for chunk in chunk_ranges(len(dt_rows), TERMS_AT_ONCE // len(variances) + 1):
        pairs = slice(*chunk)
        starts = offsets(counts[pairs] + 1)
        terms = empty(starts[-1])
        find_exponents(poses, dt_rows[pairs], gt, gt_rows[pairs], variances, terms)
        with np.errstate(all="ignore"):
            np.exp(terms, out=terms)
            terms[starts[:-1]] = 0  # after a 0, `reduceat` adds in the order that `sum` does
            similarity[pairs] = np.add.reduceat(terms, starts[:-1]) / counts[pairs]
    return similarity


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    """An object's labelled points, or all of a detection's."""
    pose = table.shapes["keypoints"][row]
    return [pose[pose[:, 2] > 0, :2] if "labelled" in table.shapes else pose[:, :2]]


GEOMETRY = Geometry(
    _prepare,
    _outlines,
    _measure,
    ("keypoints",),
    from_arrays,
    _ceiling,
    _reach,
    overlap_name="OKS",
    is_pose=True,
)
