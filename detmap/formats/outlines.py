"""Outlines, for readers whose records are more than boxes."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import Column, Ragged, offsets
from detmap.geometry import geometry
from detmap.native import FloatGrid, Ints, kernel
from detmap.options import Options
from detmap.utils import InputError

CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
ELLIPSE_POINTS = 64


def rings(points: np.ndarray) -> Ragged:
    """Turn (rows, points, 2) into outlines."""
    rows, count, _ = points.shape
    return Ragged(np.ascontiguousarray(points).reshape(-1, 2), offsets(np.full(rows, count)))


def no_outlines(rows: int) -> Ragged:
    return rings(np.empty((rows, 0, 2)))


def rotated_corners(boxes: FloatGrid) -> np.ndarray:
    """The corners (rows, 4, 2) of cx, cy, w, h and an angle in radians, clockwise on screen."""
    along, across = (CORNER_SIGNS * boxes[:, None, 2:4] / 2).transpose(2, 0, 1)
    with np.errstate(invalid="ignore"):
        cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
        turned = np.stack([along * cos - across * sin, along * sin + across * cos], axis=2)
        return turned + boxes[:, None, :2]


def ellipse(x: float, y: float, half_width: float, half_height: float, angle: float) -> list[float]:
    """Give points around an ellipse, turned as in `rotated_corners`, as x, y, x, y and so on."""
    steps = np.arange(ELLIPSE_POINTS) * (2 * np.pi / ELLIPSE_POINTS)
    along, across = half_width * np.cos(steps), half_height * np.sin(steps)
    cos, sin = np.cos(angle), np.sin(angle)
    points = np.column_stack([x + along * cos - across * sin, y + along * sin + across * cos])
    return points.ravel().tolist()


def as_points(outline: list[float]) -> list[list[float]]:
    """Turn x, y, x, y and so on into a list of points."""
    return [outline[start : start + 2] for start in range(0, len(outline), 2)]


def extents(outlines: Ragged) -> FloatGrid:
    """Give x1, y1, x2, y2 around each outline, and NaN for an empty one."""
    boxes = np.empty((len(outlines), 4))
    _enclose(np.ascontiguousarray(outlines.values, float).reshape(-1, 2), outlines.starts, boxes)
    return boxes


@kernel
def _enclose(points: FloatGrid, starts: Ints, boxes: FloatGrid) -> None:
    for row in range(len(boxes)):
        for axis in range(2):
            low, high, is_undefined = np.inf, -np.inf, starts[row] == starts[row + 1]
            for point in range(starts[row], starts[row + 1]):
                value = points[point, axis]
                low, high = min(low, value), max(high, value)
                is_undefined |= np.isnan(value)
            boxes[row, axis] = np.nan if is_undefined else low
            boxes[row, axis + 2] = np.nan if is_undefined else high


def outline_shapes(outlines: Ragged, options: Options, source: str) -> Mapping[str, Column]:
    """Make the `Table.shapes` of a format that has outlines and no keypoints."""
    scored = geometry(options.protocol.iou_type)
    if scored.is_pose:
        raise InputError(f"{source} has no keypoints. They are read from COCO and YOLO pose files.")
    return {} if scored.is_box else {"outline": outlines}


# ---- Partial bitmaps -----------------------------------------------------------------------------
#
# Masks that cover only a part of their image, as CVAT and LabelMe store them.

MAX_PIXELS = 1 << 27  # of one mask's box, since it is unpacked to a byte per pixel
MAX_SIDE = 1 << 30


class BitmapRuns(NamedTuple):
    """Stretches of set pixels, counted down the columns of the whole image."""

    starts: np.ndarray
    stops: np.ndarray


def bitmap_from_counts(text: str, width: float, height: float, place: str) -> np.ndarray:
    """Decode CVAT's counts, which go along the box's rows and start with unset pixels."""
    _limit(width, height, place)
    try:
        counts = np.array(text.split(","), np.int64)
    except (ValueError, OverflowError):
        counts = np.array([-1])
    shape = int(height), int(width)
    if not 0 <= counts.min() <= counts.max() <= MAX_PIXELS or counts.sum() != shape[0] * shape[1]:
        raise InputError(f"{place}: the mask's rle must be counts that add up to width x height")
    return (np.arange(len(counts)) % 2 == 1).repeat(counts).reshape(shape)


def bitmap_from_png(text: Any, place: str) -> np.ndarray:
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of large pictures, which `_limit` refuses
            picture = Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"])
        _limit(*picture.size, place)
        return np.asarray(picture.convert("L")) > 0
    except InputError:
        raise
    except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f'{place}: "mask" must be a PNG in base64 ({error!s:.80})') from None


def _limit(width: float, height: float, place: str) -> None:
    if not (width >= 1 and height >= 1 and width * height <= MAX_PIXELS):
        raise InputError(f"{place}: a mask has from 1 to {MAX_PIXELS:,} pixels, the limit")


def placed_bitmap(
    bitmap: np.ndarray, left: int, top: int, size: Sequence[float], place: str
) -> BitmapRuns:
    """Give the runs of a bitmap whose corner lies at `left` and `top` in an image of this size."""
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise InputError(f"{place}: a mask needs the width and the height of its image")
    width, height = map(int, size)
    left, top = (min(max(each, -MAX_SIDE), MAX_SIDE) for each in (left, top))
    inside = bitmap[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    column, row = np.nonzero(np.diff(inside.T, prepend=False, append=False))
    edges = (column.astype(np.int64) + max(left, 0)) * height + row + max(top, 0)
    return BitmapRuns(edges[0::2], edges[1::2])


def as_rle(parts: Sequence[BitmapRuns], size: Sequence[float]) -> dict[str, list[int]]:
    """Give the union of these masks as COCO's RLE."""
    width, height = map(int, size)
    starts, stops = (np.sort(np.concatenate(each)) for each in zip(*parts, strict=True))
    is_gap = starts[1:] > stops[:-1]
    edges = np.sort(np.r_[starts[:1], starts[1:][is_gap], stops[:-1][is_gap], stops[-1:]])
    counts = np.diff(edges, prepend=0, append=width * height)
    return {"size": [height, width], "counts": counts.tolist()}
