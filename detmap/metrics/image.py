"""How close an image is to its reference: PSNR and SSIM."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from detmap.formats import pictures
from detmap.metrics import _checks
from detmap.run import option
from detmap.utils import InputError, positive_number, warn_caller
from detmap.utils.progress import track

Window = Literal["uniform", "gaussian"]
Measure = Callable[[np.ndarray, np.ndarray, float], float]

FULL_RANGES = {"bool": 1, "uint8": 255, "uint16": 65535}
MAX_INFERRED_CHANNELS = 4
# Noise or ringing may overshoot the stated range, but not by this much.
SUSPICIOUS_SPAN = 1.5
K1, K2 = 0.01, 0.03
UNIFORM_SIDE = 7
GAUSSIAN_RADIUS, GAUSSIAN_SIGMA = 5, 1.5


def psnr(reference: Any, image: Any, *, data_range: float | None = None) -> float:
    """Compute 10 log₁₀(range² / mean squared error), in decibels. Infinite for identical images.

    Parameters
    ----------
    reference, image : array-like, or path
        Two images of shape (h, w), (h, w, c) or (c, h, w); two batches of them with four axes;
        two image files; or two folders, paired by file name without its extension. Batches and
        folders give the mean of their images' figures.
    data_range : float, optional
        The distance from black to white. It is 255 for uint8 and 65535 for uint16, and must be
        given for anything else.

    Examples
    --------
    >>> round(psnr(np.zeros((8, 8)), np.full((8, 8), 0.1), data_range=1), 6)
    20.0
    """
    return _mean(reference, image, data_range, psnr_of_pair)


def ssim(
    reference: Any,
    image: Any,
    *,
    data_range: float | None = None,
    window: Window = "uniform",
    channel_axis: int | None = None,
) -> float:
    """Compute structural similarity, averaged over windows and channels. 1 for identical images.

    Parameters
    ----------
    reference, image, data_range
        As for `psnr`.
    window : {"uniform", "gaussian"}
        7 by 7 and flat, as in scikit-image by default, or the original paper's 11 by 11 Gaussian.
    channel_axis : int, optional
        The axis of each image that holds its channels. Needed only with more than four.

    Notes
    -----
    Each window gives (2 μx μy + c₁)(2 cov(x, y) + c₂) / ((μx² + μy² + c₁)(var(x) + var(y) +
    c₂)), where c₁ = (0.01 L)² and c₂ = (0.03 L)² for the data range L.

    Examples
    --------
    >>> picture = np.arange(64, dtype=np.uint8).reshape(8, 8)
    >>> round(ssim(picture, picture // 2), 3)
    0.658
    """
    measure = partial(ssim_of_pair, window=window, channel_axis=channel_axis)
    return _mean(reference, image, data_range, measure)


def _mean(reference: Any, image: Any, data_range: float | None, measure: Measure) -> float:
    return float(np.mean(list(measure_pairs(reference, image, data_range, measure).values())))


def measure_pairs(
    reference: Any, image: Any, data_range: float | None, measure: Measure
) -> dict[str, float]:
    """Give each pair's figure by its name, which is empty for a lone pair.

    Reads a pair at a time.
    """
    figures = {}
    if data_range is not None:
        data_range = positive_number(data_range, "data_range")
    for name, first, second in _pairs(reference, image):
        try:
            a, b = _pixels(first, "reference"), _pixels(second, "image")
            if a.shape != b.shape:
                raise InputError(
                    f"the reference has shape {a.shape} but the image has {b.shape}; "
                    "give both the same size and channels"
                )
            figures[name] = measure(a, b, _full_range(a, b, data_range))
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None
    return figures


def _pairs(reference: Any, image: Any) -> Iterator[tuple[str, Any, Any]]:
    sides = [
        Path(side) if isinstance(side, str | os.PathLike) else side for side in (reference, image)
    ]
    folders = [isinstance(side, Path) and side.is_dir() for side in sides]
    if all(folders):
        paired = pictures.paired_files(*sides)
        for name, first, second in track(paired, "Comparing images"):
            yield name, Path(first), Path(second)
    elif any(folders):
        other = sides[folders.index(False)]
        what = other if isinstance(other, Path) else "an array"
        raise InputError(f"one side is a folder and {what} is not; give two folders or two images")
    elif any(isinstance(side, Path) for side in sides):
        yield "", sides[0], sides[1]
    else:
        a, b = _checks.as_numeric(reference, "reference"), _checks.as_numeric(image, "image")
        if a.ndim == 4 and a.size and a.shape == b.shape:
            yield from ((f"image {index}", a[index], b[index]) for index in range(len(a)))
        else:
            yield "", a, b


def _pixels(source: Any, what: str) -> np.ndarray:
    pixels = _checks.as_numbers(
        pictures.pixels(source) if isinstance(source, Path) else source, what
    )
    if pixels.ndim not in (2, 3, 4) or pixels.size == 0:
        raise InputError(
            f"{what}: expected shape (h, w), (h, w, c) or (c, h, w), got {pixels.shape}"
        )
    return pixels


def _full_range(a: np.ndarray, b: np.ndarray, data_range: float | None) -> float:
    if data_range is None:
        if a.dtype.name != b.dtype.name or a.dtype.name not in FULL_RANGES:
            raise InputError(
                f"the range of {a.dtype.name} and {b.dtype.name} pixels cannot be known; give "
                f"{option('data_range')}: 1 for values from 0 to 1, 2 for -1 to 1, or 255"
            )
        return FULL_RANGES[a.dtype.name]
    if float(a.max()) - float(a.min()) > SUSPICIOUS_SPAN * data_range:
        message = (
            f"the reference's values span much more than the data range of {data_range:g}, "
            "which should be the distance from black to white"
        )
        warn_caller(_checks.MetricWarning(message, "data-range-too-small"))
    return data_range


def psnr_of_pair(a: np.ndarray, b: np.ndarray, full_range: float) -> float:
    error = np.mean(np.subtract(a, b, dtype=np.float64) ** 2)
    return float(10 * np.log10(full_range**2 / error)) if error else np.inf


def ssim_of_pair(
    a: np.ndarray, b: np.ndarray, full_range: float, window: Window, channel_axis: int | None = None
) -> float:
    weights, correction = _window(window)
    planes_a, planes_b = _planes(a, channel_axis), _planes(b, channel_axis)
    if min(planes_a.shape[1:]) < len(weights):
        raise InputError(
            f"SSIM's {window} window needs images of at least {len(weights)} pixels a side, "
            f"got shape {a.shape}"
        )
    c1, c2 = (K1 * full_range) ** 2, (K2 * full_range) ** 2
    figures = []
    for plane_a, plane_b in zip(planes_a, planes_b, strict=True):
        x, y = plane_a.astype(np.float64), plane_b.astype(np.float64)
        mean_x, mean_y = _local_mean(x, weights), _local_mean(y, weights)
        product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance = correction * (_local_mean(x * y, weights) - product)
        variances = correction * (_local_mean(x * x + y * y, weights) - squares)
        similarity = (2 * product + c1) * (2 * covariance + c2) / (squares + c1) / (variances + c2)
        figures.append(similarity.mean())
    return float(np.mean(figures))


def _window(window: Window) -> tuple[np.ndarray, float]:
    """Give the weights along one axis, and the factor that the convention applies to variances."""
    if window == "uniform":
        return np.full(UNIFORM_SIDE, 1 / UNIFORM_SIDE), UNIFORM_SIDE**2 / (UNIFORM_SIDE**2 - 1)
    if window == "gaussian":
        offsets = np.arange(-GAUSSIAN_RADIUS, GAUSSIAN_RADIUS + 1)
        bell = np.exp(-0.5 * (offsets / GAUSSIAN_SIGMA) ** 2)
        return bell / bell.sum(), 1.0
    raise InputError(f"window must be 'uniform' or 'gaussian', not {window!r}")


def _local_mean(plane: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give the weighted mean of every window that lies wholly inside the plane."""
    for axis in (0, 1):
        plane = np.einsum("ijk,k->ij", sliding_window_view(plane, len(weights), axis), weights)
    return plane


def _planes(pixels: np.ndarray, channel_axis: int | None) -> np.ndarray:
    """Give the image with shape (c, h, w)."""
    if pixels.ndim == 2:
        return pixels[None]
    if channel_axis is None and min(pixels.shape) <= MAX_INFERRED_CHANNELS:
        channel_axis = int(np.argmin(pixels.shape))
    if not isinstance(channel_axis, int | np.integer) or not -3 <= channel_axis < 3:
        raise InputError(
            f"cannot tell which axis of shape {pixels.shape} holds the channels; "
            f"give {option('channel_axis')} as 0 or -1"
        )
    return np.moveaxis(pixels, channel_axis, 0)
