"""Poses, compared by object keypoint similarity (OKS) in pycocotools' arithmetic."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data import UNLABELLED, Dataset, Origin, Table
from detmap.data.columns import Column, Ragged, offsets
from detmap.geometry.base import Geometry, require_finite_boxes
from detmap.geometry.records import (
    BYTES_PER_TASK,
    lacks_box,
    padded_rows,
    with_missing_areas,
    with_missing_boxes,
)
from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    array_of,
    chunk_ranges,
    empty,
    helper,
    kernel,
    parallel_for,
    parallel_map,
    rows_of_task,
)
from detmap.native.intrinsics import BLOCK, bytes_between, load_byte, trailing_zeros
from detmap.native.threads import task_count
from detmap.options import Options
from detmap.parsing import read_bytes
from detmap.parsing.scanner.values import (
    CLOSE_ARRAY,
    COMMA,
    MINUS,
    NOT_A_NUMBER,
    OPEN_ARRAY,
    SPACE,
    is_digit,
    read_number,
)
from detmap.run import either_size_option, option
from detmap.utils import InputError, as_array

# ---- Kernels -------------------------------------------------------------------------------------
#
# Kernels that read keypoints from JSON text, and find the exponents of OKS.

Poses: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 3)]  # rows, points, (x, y, v)

NOT_NUMBERS = -1
THIRD = 2  # the place of a point's visibility or confidence
VISIBLE = 2.0
NULL, NAN, INFINITY = b"nNI"  # first letters
MAX_CORNER = 1e9  # corners stop here, where a margin of one pixel still survives rounding
AREA_EPSILON = float(np.spacing(1))
# A point is far when its similarity is below exp(-3), which is a little less than 0.05.
FAR_EXPONENT, MOST_WHEN_FAR = 3.0, 0.05


class ObjectPoses(NamedTuple):
    poses: Poses
    labelled: Indices  # the number of labelled points in each pose
    boxes: FloatGrid  # xywh
    areas: Floats


@helper
def _next_comma(data: Bytes, position: int, stop: int) -> int:
    """Find where the next comma is, or a place from `stop` on."""
    while position < stop:
        run = trailing_zeros(bytes_between(data, position, COMMA, COMMA))
        position += run
        if run < BLOCK:
            break
    return position


@helper
def _read_list(data: Bytes, position: int, stop: int, are_objects: bool, numbers: Floats) -> int:
    """Read a list of any nesting as if flat, as far as there is room, and give its length."""
    if position == stop or load_byte(data, position) == NULL:
        return 0
    if load_byte(data, position) != OPEN_ARRAY:
        return NOT_NUMBERS
    count, place = 0, 0
    while position < stop:
        byte = load_byte(data, position)
        if (byte == COMMA) | (byte <= SPACE) | (byte == OPEN_ARRAY) | (byte == CLOSE_ARRAY):
            position += 1
            continue
        if place == THIRD and not are_objects and is_digit(byte):
            # OKS has no use for a detection's confidence in a point.
            after, number = _next_comma(data, position, stop), VISIBLE
        else:
            after, number = read_number(data, position)
        if after == NOT_A_NUMBER:
            if byte not in (NULL, NAN, INFINITY, MINUS):
                return NOT_NUMBERS
            after, number = _next_comma(data, position, stop), np.nan
        if count < len(numbers):
            numbers[np.uint64(count)] = number
        count, position = count + 1, after + 1  # a number in a list is followed by a separator
        position += load_byte(data, position) == SPACE
        place = 0 if place == THIRD else place + 1
    return count


@kernel
def read_lists(
    data: Bytes, starts: Ints, are_objects: bool, numbers: FloatGrid, lengths: Ints
) -> None:
    """Read each row of padded text. `null`, `NaN` and `Infinity` all give NaN."""
    for row in range(len(lengths)):
        lengths[row] = _read_list(data, starts[row], starts[row + 1], are_objects, numbers[row])


@kernel
def find_extents(
    poses: Poses,
    labelled_only: bool,
    extents: FloatGrid,
    reaches: FloatGrid,
    faults: Ints,
    task: int,
) -> None:
    """Write the corners around each pose, or zeros, and the same `widened`.

    A task's entry of `faults` becomes its first row with a point that is not finite.
    """
    first, stop = rows_of_task(task, len(poses))
    for row in range(first, stop):
        left = top = np.inf
        right = bottom = -np.inf
        is_finite = True
        for point in range(poses.shape[1]):
            x, y = poses[row, point, 0], poses[row, point, 1]
            if not labelled_only or poses[row, point, 2] > 0:
                left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
                is_finite &= x * 0 + y * 0 == 0
        if not is_finite:
            faults[task] = row
            return
        corners = (left, top, right, bottom) if left <= right else (0.0, 0.0, 0.0, 0.0)
        for side in range(4):
            extents[row, side], reaches[row, side] = corners[side], _widened(corners[side], side)


@helper
def _widened(corner: float, side: int) -> float:
    """Move a side out by a pixel, so that even a single point's box has an area."""
    return min(max(corner, -MAX_CORNER), MAX_CORNER) + (1.0 if side >= 2 else -1.0)


@kernel
def widen_to_far(objects: ObjectPoses, most_variance: float, reaches: FloatGrid) -> None:
    """Grow the boxes around objects' points by the distance from which every point is far.

    An object with no labelled point is measured from its box, grown by its own size each way.
    """
    for row in range(len(reaches)):
        far = math.sqrt(2 * FAR_EXPONENT * most_variance * (objects.areas[row] + AREA_EPSILON))
        for axis in range(2):
            low, high = reaches[row, axis], reaches[row, axis + 2]
            if objects.labelled[row] == 0:
                start, side = objects.boxes[row, axis], objects.boxes[row, axis + 2]
                low, high = min(start - side, start + side * 2), max(start - side, start + side * 2)
            is_bounded = far > 0 and low - far < high + far
            reaches[row, axis] = _widened(low - far if is_bounded else -np.inf, axis)
            reaches[row, axis + 2] = _widened(high + far if is_bounded else np.inf, axis + 2)


@helper
def _outside(value: float, start: float, side: float) -> float:
    """Find how far a value lies outside a box that is grown by its own size each way."""
    return max(0.0, start - side - value) + max(0.0, value - (start + side * 2))


@kernel
def find_exponents(
    poses: Poses,
    dt_rows: Indices,
    objects: ObjectPoses,
    gt_rows: Indices,
    variances: Floats,
    exponents: Floats,
) -> None:
    """Write each pair's terms: a 0, then an exponent per labelled point, or per point if none."""
    count = 0
    for pair in range(len(dt_rows)):
        row, exponents[count] = gt_rows[pair], 0.0
        count += 1
        dt_pose, gt_pose, box = poses[dt_rows[pair]], objects.poses[row], objects.boxes[row]
        area = objects.areas[row] + AREA_EPSILON
        for point in range(len(variances)):
            x, y = dt_pose[point, 0], dt_pose[point, 1]
            if objects.labelled[row] == 0:
                dx, dy = _outside(x, box[0], box[2]), _outside(y, box[1], box[3])
            elif gt_pose[point, 2] > 0:
                dx, dy = x - gt_pose[point, 0], y - gt_pose[point, 1]
            else:
                continue
            squared = dx * dx + dy * dy
            exponents[np.uint64(count)] = -(squared / variances[point] / area / 2)
            count += 1


@kernel
def find_ceilings(
    poses: Poses,
    dt_rows: Indices,
    objects: ObjectPoses,
    gt_rows: Indices,
    variances: Floats,
    ceilings: Floats,
) -> None:
    """Bound each pair's OKS, by taking every point that is not far off as exact."""
    for pair in range(len(dt_rows)):
        row = gt_rows[pair]
        dt_pose, gt_pose, box = poses[dt_rows[pair]], objects.poses[row], objects.boxes[row]
        far_scale = 2 * FAR_EXPONENT * (objects.areas[row] + AREA_EPSILON)
        far, labelled = 0, objects.labelled[row]
        for point in range(len(variances)):
            x, y = dt_pose[point, 0], dt_pose[point, 1]
            if labelled:
                dx, dy = x - gt_pose[point, 0], y - gt_pose[point, 1]
            else:
                dx, dy = _outside(x, box[0], box[2]), _outside(y, box[1], box[3])
            is_far = dx * dx + dy * dy > variances[point] * far_scale
            far += is_far & ((gt_pose[point, 2] > 0) | (labelled == 0)) & (far_scale > 0)
        ceilings[pair] = 1 - (1 - MOST_WHEN_FAR) * far / (labelled or len(variances))


# ---- Reading -------------------------------------------------------------------------------------
#
# Gather a table's poses in whichever form its reader gave them, and the caller's sigmas.

MAX_KEYPOINTS = 1000
ROWS_PER_PROBE = 64
# The nose, then the eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, in pairs.
COCO_SIGMAS = np.r_[0.26, np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)] / 10.0


def read_sigmas(given: Any) -> Floats:
    """Read sigmas from a sequence, from text such as "0.03,0.05", or from a file of such text."""
    if given is None:
        return COCO_SIGMAS
    numbers, where = given, "sigmas"
    if isinstance(given, str | os.PathLike):
        text = os.fspath(given)
        if os.path.exists(text) or re.search(r"[^-+\d\s.,eE\[\]]", text):
            where, text = f"the sigmas in {text}", read_bytes(text).decode("utf-8-sig", "replace")
        numbers = re.findall(r"[^\s,\[\]]+", text)
    try:
        sigmas = np.array(numbers, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where} must be numbers, one per keypoint ({error!s:.80})") from None
    if sigmas.ndim != 1 or not len(sigmas) or not ((sigmas > 0) & np.isfinite(sigmas)).all():
        raise InputError(f"{where} must be one positive number per keypoint, got {numbers!r:.80}")
    return sigmas


def pose_width(sigmas: Any) -> int:
    """Say how many numbers a COCO record's pose should have."""
    return 3 * min(len(read_sigmas(sigmas)), MAX_KEYPOINTS)


def read_poses(
    table: Table,
    origin: Origin,
    *,
    are_objects: bool,
    key: str = "keypoints",
    is_exact: bool = False,
) -> Poses:
    """Read a table's keypoints. An object that has none is a pose with none labelled.

    A detection's third numbers are passed over, unless the reading `is_exact`.
    """
    given = table.shapes.get(key, table.shapes.get("points"))
    if not len(table):
        return np.empty((0, 0, 3))
    if isinstance(given, np.ndarray) and given.size:
        return np.ascontiguousarray(given, float)
    if not isinstance(given, Ragged):
        raise _no_keypoints(origin.source, key)
    is_text = given.values.dtype == np.uint8
    lengths = _listed_lengths(given) if is_text else given.lengths * 3
    first = int((lengths > 0).argmax())
    width = int(lengths[first])
    if width > 3 * MAX_KEYPOINTS:
        raise InputError(f"{origin.locate(first)}: the limit is {MAX_KEYPOINTS:,} keypoints a pose")
    if not is_text:
        _require_lengths(lengths, origin, are_objects, key)
        return np.ascontiguousarray(given.values).reshape(len(table), -1, 3)

    numbers = np.zeros((len(table), width))

    def read_rows(chunk: tuple[int, int]) -> None:
        rows = slice(*chunk)
        read_lists(
            *padded_rows(given, *chunk), are_objects or is_exact, numbers[rows], lengths[rows]
        )

    parallel_map(read_rows, chunk_ranges(given.starts, BYTES_PER_TASK), "reading keypoints")
    _require_lengths(lengths, origin, are_objects, key)
    return numbers.reshape(len(table), -1, 3)


def _listed_lengths(text: Ragged) -> Ints:
    """Give the length of each list, as far as the first that is not empty."""
    lengths = np.zeros(len(text), np.int64)
    for first, stop in chunk_ranges(len(text), ROWS_PER_PROBE):
        no_room = np.empty((stop - first, 0))
        read_lists(*padded_rows(text, first, stop), False, no_room, lengths[first:stop])
        if (lengths[first:stop] > 0).any():
            break
    return lengths


def _require_lengths(lengths: Ints, origin: Origin, are_objects: bool, key: str) -> None:
    if not lengths.any():
        raise _no_keypoints(origin.source, key)
    width = lengths[(lengths != 0).argmax()]
    wrong = (lengths % 3 != 0) | (lengths != width)
    if are_objects:
        wrong &= lengths != 0
    if wrong.any():
        row = int(wrong.argmax())
        length = lengths[row]
        if length == NOT_NUMBERS:
            cause = "this is not a list of numbers"
        elif length % 3:
            cause = f"there are {length} numbers"
        else:
            cause = f"there are {length // 3} points, where other records have {width // 3}"
        raise InputError(
            f'{origin.locate(row)}: "{key}" must have an x, a y and a visibility for each '
            f"point of one skeleton, but {cause}."
        )


def _no_keypoints(source: str, key: str) -> InputError:
    return InputError(
        f'{source}: no record has "{key}". To score boxes, use {option("iou_type", "bbox")}.'
    )


def from_arrays(record: Mapping[str, Any], place: str) -> Mapping[str, Column]:
    """Read one image's `keypoints`.

    The column is ragged, since an empty image shows no skeleton.
    """
    count = len(record["labels"])
    if count and "keypoints" not in record:
        raise InputError(f'{place}: there is no "keypoints"; the keys are {list(record)}')
    given = as_array(record.get("keypoints", []), f"{place}, keypoints")
    if not count and not given.size:
        given = np.empty((0, 1, 3))
    if given.ndim == 2 and given.size and given.shape[1] % 3 == 0:
        given = given.reshape(len(given), -1, 3)
    if given.ndim != 3 or len(given) != count or not given.shape[1] or given.shape[2] not in (2, 3):
        raise InputError(
            f"{place}: expected keypoints of shape ({count}, points, 3), got {given.shape}"
        )
    poses = np.full((*given.shape[:2], 3), VISIBLE, float)
    poses[..., : given.shape[2]] = given
    return {
        "points": Ragged(
            poses.reshape(-1, 3), np.arange(count + 1, dtype=np.int64) * given.shape[1]
        )
    }


# ---- The geometry --------------------------------------------------------------------------------

TERMS_AT_ONCE = 1 << 16  # few enough to stay in cache
NO_FAULT = -1


def _prepare(dataset: Dataset, options: Options) -> Dataset:
    if not dataset.in_pixels:
        raise InputError(
            "OKS needs distances in pixels, but the coordinates are fractions of images whose "
            f"sizes are unknown. Give {either_size_option()}."
        )
    sigmas = read_sigmas(options.sigmas)

    def poses(table: Table, origin: Origin, are_objects: bool) -> Poses:
        read = read_poses(table, origin, are_objects=are_objects)
        if len(read) and read.shape[1] != len(sigmas):
            whose = "COCO's person has" if options.sigmas is None else "there are"
            raise InputError(
                f"{origin.source}: each pose has {read.shape[1]} keypoints, but {whose} "
                f"{len(sigmas)} sigmas. Give one sigma per keypoint with {option('sigmas')}, and "
                f"use one skeleton on both sides.{_whose_skeleton(read.shape[1])}"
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


def _whose_skeleton(points: int) -> str:
    preset = {14: "crowdpose", 133: "wholebody"}.get(points)
    return f" {option('protocol', preset)} has sigmas for {points}." if preset else ""


def boxes_of_keypoints(table: Table, origin: Origin) -> Table:
    """Give results the boxes around their keypoints, for scoring as boxes."""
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
    """Give the detections' poses, the objects, and each point's variance."""
    shapes: Mapping[str, Any] = dataset.objects.shapes
    gt = ObjectPoses(
        shapes["keypoints"], shapes["labelled"], shapes["xywh"], dataset.objects.areas()
    )
    poses = np.asarray(dataset.detections.shapes["keypoints"])
    with np.errstate(over="ignore"):
        return poses, gt, (dataset.constants["sigmas"] * 2) ** 2


def _reach(dataset: Dataset) -> tuple[FloatGrid, FloatGrid]:
    """Give boxes that meet wherever OKS is not negligible, by widening the objects' far enough."""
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
    """Compute each pair's OKS.

    NumPy takes the exponentials and sums, since other code differs from it in the last bit.
    """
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


def mutual_oks(
    dataset: Dataset, dt_rows: Indices, gt_rows: Indices, box_share: float | None
) -> Floats:
    """Give an OKS that treats both sides alike. It is NaN where neither pose has a point.

    It is over the points that both poses have, and scaled by the mean of their areas.
    """
    sides = (dataset.detections, dt_rows), (dataset.objects, gt_rows)
    areas = [
        (table.areas() if box_share is None else box_share * replace(table, area=None).areas())[
            rows
        ]
        for table, rows in sides
    ]
    scale = (areas[0] + areas[1] + 2 * AREA_EPSILON)[:, None] * (
        2 * dataset.constants["sigmas"]
    ) ** 2
    poses = [np.asarray(table.shapes["keypoints"])[rows] for table, rows in sides]
    # A model may put a point that it does not see at the origin.
    has_point = [
        pose[..., THIRD] > 0 if table.scores is None else pose[..., :THIRD].any(axis=2)
        for pose, (table, _) in zip(poses, sides, strict=True)
    ]
    in_both, in_either = has_point[0] & has_point[1], has_point[0] | has_point[1]
    with np.errstate(all="ignore"):
        terms = np.exp(-np.square(poses[0] - poses[1])[..., :THIRD].sum(axis=2) / scale)
    similarity = terms.sum(axis=1, where=in_both) / np.maximum(in_both.sum(axis=1), 1)
    return np.where(in_either.any(axis=1), similarity, np.nan)


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    """Give an object's labelled points, or all of a detection's."""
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
