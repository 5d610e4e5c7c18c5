"""The units of a file's coordinates, as `--gt-units` and `--dt-units` state them."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Table
from detmap.data.columns import Ragged
from detmap.native import FloatGrid
from detmap.utils import InputError

# The side of an image whose size is unknown, where both sides are in fractions. Overlap does not
# depend on the scale, but a protocol's epsilon would be large beside fractions.
NOMINAL_SIDE, NOMINAL_UNITS = 1024.0, "1024ths"

FAR_EDGES = {"fractions": 1, "percent": 100, "thousandths": 1000}  # of the image, in each unit
RESIZING = re.compile(r"(?:(letterbox|longer-side|qwen):)?([1-9]\d{0,8})(?:x([1-9]\d{0,8}))?")
QWEN_PATCH = 28  # pixels; each side of the model's input is a multiple
QWEN_FEWEST_PIXELS = 4 * QWEN_PATCH**2
SCALED_SHAPES = ("outline", "keypoints", "num_keypoints")


class CoordinateUnits(NamedTuple):
    """Pixels of the image itself, or of a resized copy such as a network's input.

    Fractions are the pixels of a copy that is stretched to 1 x 1, and thousandths to 1000 x 1000.
    """

    resizing: str  # "none", "stretch", "letterbox", "longer-side" or "qwen"
    width: float = 1  # of the copy; for Qwen, its greatest number of pixels
    height: float = 1

    @classmethod
    def parse(cls, text: Any, what: str = "the units") -> "CoordinateUnits":
        if text == "pixels":
            return cls("none")
        if isinstance(text, str) and text in FAR_EDGES:
            return cls("stretch", FAR_EDGES[text], FAR_EDGES[text])
        found = RESIZING.fullmatch(text) if isinstance(text, str) else None
        if not found or (found[1] != "letterbox" and bool(found[1]) == bool(found[3])):
            raise InputError(
                f"{what} must be pixels, {', '.join(FAR_EDGES)}, or a network's input as in "
                f"640x480, letterbox:640, longer-side:640 or qwen:1003520; got {text!r:.60}"
            )
        return cls(found[1] or "stretch", int(found[2]), int(found[3] or found[2]))

    @property
    def depends_on_proportions(self) -> bool:
        """Whether a coordinate's share of the image is unknown until the image's size is."""
        return self.resizing not in ("none", "stretch")

    def placement(self, sizes: FloatGrid) -> tuple[FloatGrid, FloatGrid]:
        """Give the size of each image in its copy, and the padding to its left and above it."""
        copy, no_padding = np.array([self.width, self.height], float), np.zeros_like(sizes)
        if self.resizing == "qwen":
            return _resized_as_qwen_does(sizes, self.width), no_padding
        if not self.depends_on_proportions:
            return (sizes if self.resizing == "none" else copy + no_padding), no_padding
        resized = sizes * (copy / sizes).min(axis=1, keepdims=True)
        return resized, (copy - resized) / 2 if self.resizing == "letterbox" else no_padding

    def restored(self, table: Table, sizes: FloatGrid) -> Table:
        """Bring a table's shapes back to the pixels of images with these sizes."""
        resized, padding = self.placement(sizes)
        return scaled(table, sizes / resized, padding)


def _resized_as_qwen_does(sizes: FloatGrid, most_pixels: float) -> FloatGrid:
    """Give the sizes that `smart_resize` of Qwen2.5-VL makes."""
    rounded = np.round(sizes / QWEN_PATCH) * QWEN_PATCH
    area, rounded_area = (each.prod(axis=1, keepdims=True) for each in (sizes, rounded))
    shrunk = np.floor(sizes / np.sqrt(area / most_pixels) / QWEN_PATCH).clip(1) * QWEN_PATCH
    grown = np.ceil(sizes * np.sqrt(QWEN_FEWEST_PIXELS / area) / QWEN_PATCH) * QWEN_PATCH
    unless_too_large = np.where(rounded_area < QWEN_FEWEST_PIXELS, grown, rounded)
    return np.where(rounded_area > most_pixels, shrunk, unless_too_large)


def scaled(table: Table, factors: FloatGrid, padding: FloatGrid | None = None) -> Table:
    """Multiply x and y by each image's two factors, after taking off any padding."""
    if padding is not None and padding.any():
        shifts = padding.take(table.image, axis=0)
        table = replace(table, boxes=table.boxes_as("xyxy"), box_format="xyxy")
        table = _with_points(table, np.subtract, shifts)
    return _with_points(table, np.multiply, factors.take(table.image, axis=0))


def _with_points(table: Table, operation: Callable[..., Any], operands: FloatGrid) -> Table:
    """Apply an operation to every x and y, with a pair of operands for each row."""
    shapes = dict(table.shapes)
    if isinstance(outlines := shapes.get("outline"), Ragged):
        points = operation(outlines.values, operands.repeat(outlines.lengths, axis=0))
        shapes["outline"] = Ragged(points, outlines.starts)
    if isinstance(keypoints := shapes.get("keypoints"), np.ndarray):
        points = operation(keypoints[..., :2], operands[:, None])
        shapes["keypoints"] = np.dstack([points, keypoints[..., 2]])
    return replace(table, boxes=operation(table.boxes, np.tile(operands, 2)), shapes=shapes)


def in_stated_units(side: Annotations, stated: str, what: str) -> Annotations:
    """Take a side's coordinates in the stated units, whatever its reader made of them.

    They become fractions where they can. Otherwise the join restores them, once it has the sizes.
    """
    units, table = CoordinateUnits.parse(stated, what), side.table
    if units.resizing == "none":
        return side._replace(normalized=False)
    is_text = isinstance(table.shapes.get("keypoints"), Ragged)
    if len(table) and (is_text or not side.origin.in_pixels or table.shapes.keys() - SCALED_SHAPES):
        raise InputError(
            f"{side.origin.source}: {what} applies to boxes, outlines and flat lists of keypoints, "
            "and not to these shapes. Save them in the pixels of the original images."
        )
    table = replace(table, area=None)  # it would be in other units than the size ranges
    if units.depends_on_proportions:
        return side._replace(table=table, normalized=False)
    far_corner = np.broadcast_to([units.width, units.height], (len(table), 2))
    return side._replace(table=_with_points(table, np.divide, far_corner), normalized=True)
