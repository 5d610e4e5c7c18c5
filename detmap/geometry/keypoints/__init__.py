"""Poses, compared by object keypoint similarity (OKS) in pycocotools' arithmetic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.columns import offsets
from detmap.data.options import Options
from detmap.data.tables import UNLABELLED, Dataset, Origin, Table
from detmap.geometry import Geometry
from detmap.geometry.boxes import require_finite_boxes
from detmap.geometry.keypoints.kernels import (
    AREA_EPSILON,
    FAR_EXPONENT,
    ObjectPoses,
    Poses,
    find_ceilings,
    find_exponents,
    find_extents,
)
from detmap.geometry.keypoints.reading import from_arrays, read_poses, read_sigmas
from detmap.geometry.records import lacks_box, with_missing_areas, with_missing_boxes
from detmap.native import Flags, FloatGrid, Floats, Indices, chunk_ranges, parallel_map
from detmap.utils.exceptions import InputError

TERMS_AT_ONCE = 1 << 16  # few enough to stay in cache
POSES_PER_TASK = 1 << 14
MAX_CORNER = 1e9  # corners stop here, where a margin of one pixel still survives rounding
OUTWARD = np.array([-1.0, -1.0, 1.0, 1.0])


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
    table = _with_boxes(table, _extents(poses, origin, labelled_only=True), origin)
    return replace(
        with_missing_areas(table, replace(table, area=None).areas()),
        flags=flags.astype(np.uint8),
        shapes={"keypoints": poses, "labelled": labelled, "xywh": table.boxes_as("xywh")},
    )


def _as_detections(table: Table, poses: Poses, origin: Origin) -> Table:
    # As in pycocotools' loadRes, boxes count only if the first result has one.
    if lacks_box(table)[:1].any():
        table = replace(table, boxes=np.full_like(table.boxes, np.nan), box_format="xywh")
    extents = _extents(poses, origin, labelled_only=False)
    table = _with_boxes(table, extents, origin)
    return replace(table, shapes={"keypoints": poses, "reach": _widened(extents)})


def _extents(poses: Poses, origin: Origin, labelled_only: bool) -> FloatGrid:
    extents = np.zeros((len(poses), 4))

    def measure_rows(chunk: tuple[int, int]) -> None:
        rows = slice(*chunk)
        if (row := find_extents(poses[rows], labelled_only, extents[rows])) >= 0:
            raise InputError(
                f"{origin.locate(chunk[0] + row)}: a keypoint's x or y is missing or not finite. "
                "Give every point two finite numbers."
            )

    parallel_map(measure_rows, chunk_ranges(len(poses), POSES_PER_TASK), None)
    return extents


def _widened(extents: FloatGrid) -> FloatGrid:
    """With a pixel's margin, so that even a single point's box has an area."""
    corners = extents.clip(-MAX_CORNER, MAX_CORNER)
    for side, outward in enumerate(OUTWARD):
        corners[:, side] += outward
    return corners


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
    objects = np.zeros((len(gt.poses), 4))
    find_extents(gt.poses, True, objects)
    with np.errstate(all="ignore"):
        far = np.sqrt(2 * FAR_EXPONENT * variances.max() * (gt.areas + AREA_EPSILON))
        far[~(far > 0) | (gt.labelled == 0)] = np.inf
        objects += far[:, None] * OUTWARD
    if "reach" in dataset.detections.shapes:
        return _widened(objects), np.asarray(dataset.detections.shapes["reach"])
    detections = np.zeros((len(poses), 4))  # objects stand in for them, as in an audit
    find_extents(poses, False, detections)
    return _widened(objects), _widened(detections)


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
        terms = np.empty(starts[-1])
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
