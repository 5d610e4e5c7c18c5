"""What the numbers after the class on a text line mean."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detmap.data import convert_boxes, in_box_format
from detmap.data.columns import Column, Ragged, offsets
from detmap.formats import SWAPPED, YOLO_COMMAND
from detmap.formats.fields import LARGEST_FRACTION
from detmap.formats.outlines import extents, no_outlines, outline_shapes, rings, rotated_corners
from detmap.geometry import geometry
from detmap.keywords import BoxFormat, ScorePosition
from detmap.native import Flags, FloatGrid, Floats, Ints
from detmap.options import Options, Side
from detmap.parsing.lines import Lines
from detmap.run import option
from detmap.utils import InputWarning, NoScoresError

EDGE_TOLERANCE = 0.02
COCO_KEYPOINTS = 17


class NumberFields(NamedTuple):
    """The run of numeric fields on each line."""

    lines: Lines
    first: Ints
    counts: Ints

    def grid(self, width: int, skip: int = 0) -> FloatGrid:
        return self.lines.numbers(self.first[:, None] + np.arange(skip, skip + width))

    def last(self) -> Floats:
        return self.lines.numbers(self.first + self.counts - 1)

    def refuse(self, is_wrong: Flags, expected: str) -> None:
        self.lines.refuse(
            is_wrong, lambda line: f"found {self.counts[line]} numbers after the class. {expected}"
        )


class TextOptions(NamedTuple):
    """What the caller has said about the lines."""

    source: str
    side: Side
    options: Options
    format: str
    keypoint_shape: tuple[int, int] | None = None

    def reads_rotated_boxes(self, normalized: bool) -> bool:
        """Tell whether five numbers are a centre, a size and an angle."""
        scored = geometry(self.options.protocol.iou_type)
        return not (normalized or scored.is_box or scored.is_pose or scored.is_raster)

    def boxes(self, numbers: FloatGrid, normalized: bool) -> tuple[FloatGrid, BoxFormat]:
        """Take four numbers in the stated layout, or else in the one that is usual for the unit."""
        stated = self.options.boxes(self.side)
        return in_box_format(numbers, stated or ("cxcywh" if normalized else "xyxy"))


class ParsedLines(NamedTuple):
    boxes: FloatGrid
    box_format: BoxFormat
    shapes: Mapping[str, Column]
    normalized: bool
    scores: Floats | None = None
    difficult: Flags | None = None
    notes: tuple[InputWarning, ...] = ()


def interpret(numbers: NumberFields, request: TextOptions) -> ParsedLines:
    """Choose the layout from the geometry, the count of numbers and their size."""
    scored, counts = geometry(request.options.protocol.iou_type), numbers.counts
    box_count = 4 + (request.side == "dt")
    numbers.refuse(counts < box_count, _expected_box(request.side))
    normalized = _in_fractions(numbers, request)
    has_only_boxes = not len(counts) or counts.max() <= 5
    is_stated = request.keypoint_shape or _fitting_shape(counts - box_count, request)
    if scored.is_pose or request.format == "yolo-pose" or (is_stated and not has_only_boxes):
        return _poses(numbers, request, normalized)
    if request.reads_rotated_boxes(normalized) and _are_rotated_boxes(numbers, box_count):
        return _rotated_boxes(numbers, request)
    if has_only_boxes:
        return _boxes(numbers, request, normalized)
    if scored.is_box and request.format != "yolo-segment":
        if not normalized:
            numbers.refuse((counts > 5) & (counts < box_count + 4), _expected_box(request.side))
        elif counts.min() == counts.max() != box_count + 4 and not _are_closed(numbers):
            return _poses_or_polygons(numbers, request)
    return _polygons(numbers, request, normalized)


def require_score_fields(numbers: NumberFields, request: TextOptions) -> None:
    """Refuse detections whose every line is a box, or a box and the expected keypoints, alone."""
    is_pose = geometry(request.options.protocol.iou_type).is_pose
    points = keypoint_count(request) or COCO_KEYPOINTS * is_pose
    extras = (0, 2 * points, 3 * points) if points > 1 else (0,)
    if request.side == "dt" and any((numbers.counts == 4 + extra).all() for extra in extras):
        _refuse_unscored(numbers)


def _refuse_unscored(numbers: NumberFields) -> None:
    numbers.lines.refuse(
        numbers.counts > 0,
        f"there is no score. {SWAPPED} {YOLO_COMMAND}",
        NoScoresError,
    )


def _are_rotated_boxes(numbers: NumberFields, box_count: int) -> bool:
    """Tell whether the lines are rotated boxes.

    Ground truth may end in a flag, and then has as many numbers as a triangle.
    """
    counts = numbers.counts
    if not len(counts) or counts.max() >= box_count + 4:
        return False
    if box_count == 4 and counts[0] == 6 and (counts >= 5).all():
        return bool(np.isin(numbers.last()[counts == 6], (0, 1)).all())
    return bool(counts[0] == box_count + 1)


def _are_closed(numbers: NumberFields) -> bool:
    """Tell whether every line ends on its first point, as Roboflow's outlines do. Poses do not."""
    grid = numbers.grid(int(numbers.counts[0]) // 2 * 2)
    return bool((grid[:, :2] == grid[:, -2:]).all())


def keypoint_count(request: TextOptions) -> int | None:
    """Give the number of keypoints, from a data.yaml or else from the sigmas."""
    if request.keypoint_shape:
        return request.keypoint_shape[0]
    if request.options.sigmas is None:
        return None
    from detmap.geometry.keypoints import read_sigmas

    return len(read_sigmas(request.options.sigmas))


def _fitting_shape(extras: Ints, request: TextOptions) -> tuple[int, int] | None:
    """The known keypoints, as pairs or as triples, if each line has that many after its box."""
    if len(extras) and (points := keypoint_count(request)):
        for depth in (2, 3):
            if (extras == points * depth).all():
                return points, depth
    return None


def _expected_box(side: Side) -> str:
    layouts = {
        "gt": "`class x1 y1 x2 y2` in pixels, or `class cx cy w h` in fractions",
        "dt": "`class score x1 y1 x2 y2` in pixels, or `class cx cy w h score` in fractions",
    }
    return (
        f"A line is {layouts[side]}. Rotated boxes need {option('iou_type', 'obb')}, and a name "
        "that ends in a number needs quotes."
    )


def _in_fractions(numbers: NumberFields, request: TextOptions) -> bool:
    """Tell whether lines are in fractions, by the three numbers that are never the score."""
    if (units := request.options.units(request.side)) is not None:
        return units == "fractions" or request.format.startswith("yolo")  # whose layout it is
    first, values = numbers.first, numbers.lines.values
    largest = np.maximum(np.maximum(values[first + 1], values[first + 2]), values[first + 3])
    is_small = largest <= LARGEST_FRACTION
    if request.format.startswith("yolo") or 2 * np.count_nonzero(is_small) > len(first):
        numbers.lines.refuse(
            ~is_small,
            "these are pixels, where fractions of the image were expected. Use one unit in all "
            "the files.",
        )
        return True
    if is_small.any():
        files = numbers.lines.files()
        has_pixels = np.bincount(files, ~is_small) > 0
        numbers.lines.refuse(
            ~has_pixels[files] & (largest % 1 != 0),
            "this file is in fractions of the image, and the others are in pixels. Use one unit.",
        )
    return False


def score_position(request: TextOptions, normalized: bool) -> ScorePosition | None:
    if request.side == "gt":
        return None
    return request.options.score_position or ("last" if normalized else "first")


def _split_score(
    numbers: NumberFields, request: TextOptions, normalized: bool
) -> tuple[NumberFields, Floats | None]:
    """Give the coordinates, and the scores."""
    if request.side == "gt":
        return numbers, None
    rest = numbers._replace(counts=numbers.counts - 1)
    if score_position(request, normalized) == "last":
        return rest, numbers.last()
    scores = numbers.lines.numbers(numbers.first)
    if not request.options.score_position and not normalized and _are_fractions(numbers.last()):
        numbers.lines.refuse(
            scores > 1,
            "the layout is ambiguous. Lines in pixels have the score first, but here the last "
            f"number looks like it. Say which with {option('score_position', 'last')} or "
            f"{option('score_position', 'first')}.",
        )
    return rest._replace(first=numbers.first + 1), scores


def _are_fractions(values: Floats) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def _difficult(numbers: NumberFields, width: int) -> Flags:
    """Flag the difficult objects, whose lines end in an extra 1.

    Any extra but 0 or 1 is refused.
    """
    has_flag, last = numbers.counts > width, numbers.last()
    numbers.lines.refuse(
        has_flag & (last != 0) & (last != 1),
        f"this has one number more than ground truth has, which looks like a score. {SWAPPED} If "
        f"it is an angle, use {option('iou_type', 'obb')}. A name that ends in a number needs "
        "quotes.",
    )
    return has_flag & (last == 1)


def _boxes(numbers: NumberFields, request: TextOptions, normalized: bool) -> ParsedLines:
    coordinates, scores = _split_score(numbers, request, normalized)
    boxes, box_format = request.boxes(coordinates.grid(4), normalized)
    shapes = outline_shapes(no_outlines(len(boxes)), request.options, request.source)
    parsed = ParsedLines(boxes, box_format, shapes, normalized, scores)
    if scores is None:
        return parsed._replace(difficult=_difficult(numbers, 4))
    if (
        normalized
        and not request.options.score_position
        and _fraction_inside(boxes, box_format) < 0.9
        and _fraction_inside(*request.boxes(numbers.grid(4, skip=1), normalized)) > 0.98
    ):
        message = (
            f"{request.source}: read as `class box score`, many boxes leave their image, and as "
            "`class score box` they fit. If the score is first, use "
            f"{option('score_position', 'first')}."
        )
        return parsed._replace(notes=(InputWarning("score-looks-first", message),))
    return parsed


def _fraction_inside(boxes: FloatGrid, box_format: BoxFormat) -> float:
    with np.errstate(invalid="ignore"):
        corners = convert_boxes(boxes[:: len(boxes) // 2000 + 1], box_format, "xyxy")
    is_inside = (np.abs(corners - 0.5) <= 0.5 + EDGE_TOLERANCE).all(axis=1)
    return float(is_inside.mean()) if len(boxes) else 1.0


def _rotated_boxes(numbers: NumberFields, request: TextOptions) -> ParsedLines:
    coordinates, scores = _split_score(numbers, request, False)
    numbers.refuse(
        (coordinates.counts < 5) | (coordinates.counts > 5 + (scores is None)),
        "A rotated box is `class cx cy w h angle`, and a detection has a score after the class.",
    )
    boxes = coordinates.grid(5)
    numbers.lines.refuse(
        np.abs(boxes[:, 4]) > 2 * np.pi + 1e-3,
        "the angle is more than a full turn. Write it in radians, as `cx cy w h angle`.",
    )
    numbers.lines.refuse(boxes[:, 2:4].min(axis=1) < 0, "the width or the height is negative.")
    outlines = rings(rotated_corners(boxes))
    difficult = _difficult(numbers, 5) if scores is None else None
    return ParsedLines(extents(outlines), "xyxy", {"outline": outlines}, False, scores, difficult)


def _polygons(numbers: NumberFields, request: TextOptions, normalized: bool) -> ParsedLines:
    """Read outlines.

    A line of only four coordinates among them is a box, as it is to Ultralytics.
    """
    if request.side == "dt" and not (numbers.counts % 2).any():
        _refuse_unscored(numbers)
    coordinates, scores = _split_score(numbers, request, normalized)
    numbers.refuse(
        coordinates.counts % 2 == 1,
        "An outline is pairs of x and y, and a detection also has one score. "
        f"{SWAPPED} For keypoints, use "
        f"{option(f'{request.side}_format', 'yolo-pose')}.",
    )
    is_box = coordinates.counts == 4
    counts = np.where(is_box, 0, coordinates.counts)
    starts = offsets(counts)
    fields = np.arange(starts[-1]) + (coordinates.first - starts[:-1]).repeat(counts)
    outlines = Ragged(numbers.lines.numbers(fields).reshape(-1, 2), starts // 2)
    boxes = extents(outlines)
    if is_box.any():
        stated, box_format = request.boxes(coordinates.grid(4)[is_box], normalized)
        boxes[is_box] = convert_boxes(stated, box_format, "xyxy")
    shapes = outline_shapes(outlines, request.options, request.source)
    return ParsedLines(boxes, "xyxy", shapes, normalized, scores)


def _poses(numbers: NumberFields, request: TextOptions, normalized: bool) -> ParsedLines:
    coordinates, scores = _split_score(numbers, request, normalized)
    stated = _fitting_shape(coordinates.counts - 4, request) or request.keypoint_shape
    points, depth = stated or _keypoint_shape(coordinates, request.side)
    numbers.refuse(
        (coordinates.counts != 4 + points * depth) | (points == 0),
        "A pose line is `class cx cy w h`, then the same keypoints on every line as x y or "
        "x y visibility, and for a detection a score.",
    )
    shapes = {}
    if geometry(request.options.protocol.iou_type).is_pose:
        keypoints = coordinates.grid(points * depth, skip=4).reshape(-1, points, depth)
        if depth == 2:
            is_labelled = (keypoints >= 0).all(axis=2) & keypoints.any(axis=2)
            keypoints = np.dstack([keypoints, 2.0 * is_labelled])
        shapes["keypoints"] = keypoints
    return ParsedLines(*request.boxes(coordinates.grid(4), normalized), shapes, normalized, scores)


def _keypoint_shape(coordinates: NumberFields, side: Side) -> tuple[int, int]:
    """Infer the keypoints' shape: triples if the count allows and ground truth has visibilities."""
    if not len(coordinates.counts):
        return COCO_KEYPOINTS, 3
    extra = int(coordinates.counts.min()) - 4
    if extra % 3 == 0 and (side == "dt" or _has_visibilities(coordinates, extra)):
        return extra // 3, 3
    return extra // 2, 2


def _has_visibilities(coordinates: NumberFields, extra: int) -> bool:
    return bool(np.isin(coordinates.grid(extra, skip=4)[:, 2::3], (0, 1, 2)).all())


def _poses_or_polygons(numbers: NumberFields, request: TextOptions) -> ParsedLines:
    """Read the boxes of lines of one length, which may be poses or polygons."""
    extra = int(numbers.counts[0]) - 4 - (request.side == "dt")
    if request.side == "gt":
        is_pose = extra % 3 == 0 and _has_visibilities(numbers, extra)
    else:
        is_pose = extra % 6 == 3 and extra > 3  # eight numbers are likelier corners without a score
    if is_pose:
        return _poses(numbers, request, True)
    message = (
        f"{request.source}: every line has {numbers.counts[0]} numbers, which were read as an "
        "outline but may be a box and keypoints. Say which with "
        f"{option(f'{request.side}_format', 'yolo-segment')} or yolo-pose."
    )
    notes = (InputWarning("assumed-outlines", message),)
    return _polygons(numbers, request, True)._replace(notes=notes)
