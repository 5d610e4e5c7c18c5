"""Masks that cover only a part of their image, as CVAT and LabelMe store them."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.utils import InputError

MAX_PIXELS = 1 << 27  # of one mask's box, since it is unpacked to a byte per pixel
MAX_SIDE = 1 << 30


class Runs(NamedTuple):
    """Stretches of set pixels, counted down the columns of the whole image."""

    starts: np.ndarray
    stops: np.ndarray


def from_counts(text: str, width: float, height: float, place: str) -> np.ndarray:
    """CVAT's counts go along the rows of the box, and start with pixels that are not set."""
    _limit(width, height, place)
    try:
        counts = np.array(text.split(","), np.int64)
    except (ValueError, OverflowError):
        counts = np.array([-1])
    shape = int(height), int(width)
    if not 0 <= counts.min() <= counts.max() <= MAX_PIXELS or counts.sum() != shape[0] * shape[1]:
        raise InputError(f"{place}: the mask's rle must be counts that add up to width x height")
    return (np.arange(len(counts)) % 2 == 1).repeat(counts).reshape(shape)


def from_png(text: Any, place: str) -> np.ndarray:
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


def placed(bitmap: np.ndarray, left: int, top: int, size: Sequence[float], place: str) -> Runs:
    """The runs of a bitmap whose corner lies at `left` and `top` in an image of this size."""
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise InputError(f"{place}: a mask needs the width and the height of its image")
    width, height = map(int, size)
    left, top = (min(max(each, -MAX_SIDE), MAX_SIDE) for each in (left, top))
    inside = bitmap[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    column, row = np.nonzero(np.diff(inside.T, prepend=False, append=False))
    edges = (column.astype(np.int64) + max(left, 0)) * height + row + max(top, 0)
    return Runs(edges[0::2], edges[1::2])


def as_rle(parts: Sequence[Runs], size: Sequence[float]) -> dict[str, list[int]]:
    """The union of these masks as COCO's RLE."""
    width, height = map(int, size)
    starts, stops = (np.sort(np.concatenate(each)) for each in zip(*parts, strict=True))
    is_gap = starts[1:] > stops[:-1]
    edges = np.sort(np.r_[starts[:1], starts[1:][is_gap], stops[:-1][is_gap], stops[-1:]])
    counts = np.diff(edges, prepend=0, append=width * height)
    return {"size": [height, width], "counts": counts.tolist()}
