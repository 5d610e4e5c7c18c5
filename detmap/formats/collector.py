"""Gather the records of formats that a library parses: XML, and JSON per image."""

import functools
import json
import math
import re
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, ClassNumbers, Id, Images, Origin, Table
from detmap.data.columns import Ragged, offsets
from detmap.data.ids import image_name
from detmap.formats import warn_of_scores
from detmap.formats.attributes import as_columns
from detmap.formats.names import number_labels
from detmap.formats.outlines import (
    BitmapRuns,
    as_rle,
    extents,
    outline_shapes,
    placed_bitmap,
    rotated_corners,
)
from detmap.native import FloatGrid, Indices
from detmap.options import Options, Side
from detmap.run import option
from detmap.utils import InputError, InputWarning

BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False, "unspecified": False}
NO_BOX = (math.nan,) * 4
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")  # or is the comma a decimal mark?


class PlainBoxes(NamedTuple):
    """Columns of upright boxes whose values are known to be sound."""

    labels: list[str]
    corners: FloatGrid
    scores: list[float] | None
    flags: list[int]


class Collector:
    """Call `add_image`, then `add` or `skip` for each of its records, and at last `finish`."""

    def __init__(self, source: str, format_name: str, class_numbers: ClassNumbers = "name") -> None:
        self.source, self._format, self._class_numbers = source, format_name, class_numbers
        self._ids: list[Id] = []
        self._names: list[str] = []
        self._places: list[str] = []
        self._image_attributes: dict[Id, Mapping[str, Any]] = {}
        self._sizes, self._counts = array("d"), array("i")
        self._current = -1  # the image that records go to
        # Per record of the input, whether it became a row or not:
        self._record_images = array("i")
        self._attributes: list[Mapping[str, Any] | None] = []
        self._skipped: Counter[str] = Counter()
        # Per row:
        self._boxes, self._points, self._scores = (array("d") for _ in range(3))
        self._positions, self._label, self._lengths = (array("i") for _ in range(3))
        self._flags = array("B")
        self._codes: dict[str, int] = {}
        self._groups: dict[tuple[Any, ...], int] = {}  # the row of each group
        self._more_parts: dict[int, list[Sequence[float]]] = {}  # by row
        self._masks: dict[int, list[BitmapRuns]] = {}  # by row
        self._rles: dict[int, Mapping[str, Any]] = {}  # by row

    @property
    def place(self) -> str:
        """The object that is being read."""
        return f"{self._places[self._current]}, object {self._counts[self._current] + 1}"

    def add_image(
        self,
        image: str,
        name: str,
        width: Any,
        height: Any,
        place: str,
        attributes: Mapping[str, Any] | None = None,
    ) -> int:
        """Add an image, to which the next records go, and give its number."""
        self._current = len(self._ids)
        self._ids.append(image)
        self._names.append(name)
        self._places.append(place)
        self._counts.append(0)
        if attributes:
            self._image_attributes[image] = attributes
        width, height = _as_float(width), _as_float(height)
        is_known = 0 < width < math.inf and 0 < height < math.inf
        self._sizes.extend((width, height) if is_known else NO_BOX[:2])
        return self._current

    def return_to(self, number: int) -> None:
        """Send the next records to an image that was added earlier."""
        self._current = number

    def number(self, value: Any, what: str) -> float:
        if not math.isfinite(number := _as_float(value)):
            state = "missing" if value in (None, "") else f"{value!r:.40}, not a finite number"
            raise InputError(f"{self.place}: {what} is {state}")
        return number

    def is_set(self, value: Any, what: str) -> bool:
        word = str(value or "no").strip().lower() or "no"
        return BOOLEAN_WORDS[word] if word in BOOLEAN_WORDS else self.number(value, what) != 0

    def add(
        self,
        label: Any,
        *,
        box: Sequence[float] = NO_BOX,
        outline: Sequence[float] = (),
        more_outlines: Sequence[Sequence[float]] = (),
        bitmap: np.ndarray | None = None,
        rle: Mapping[str, Any] | None = None,
        score: Any = None,
        flags: int = 0,
        group: Any = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Add an object with either a box, as corners, or an outline, as x, y, x, y and so on.

        A `bitmap` is a mask that fills the rectangle of the outline, and `rle` is COCO's mask of
        the whole image. An image's outlines of one `group`, class and score are the parts of one
        object, as are `more_outlines`.
        """
        if not isinstance(label, str | int) or not str(label).strip():
            raise InputError(f"{self.place}: the class name is missing")
        if box is NO_BOX and (len(outline) < 6 or len(outline) % 2):
            raise InputError(f"{self.place}: an outline needs three or more points of x and y")
        row = new_row = len(self._label)
        if outline and group not in (None, ""):
            row = self._groups.setdefault((self._current, str(group), label, str(score)), row)
        if row == new_row:
            is_unscored = score in (None, "")
            self._scores.append(math.nan if is_unscored else self.number(score, "the score"))
            self._label.append(self._codes.setdefault(str(label), len(self._codes)))
            self._boxes.extend(box)
            self._points.extend(outline)
            self._lengths.append(len(outline) // 2)
            self._flags.append(flags)
            self._positions.append(len(self._attributes))
        elif (bitmap is not None) != (row in self._masks):
            raise InputError(
                f"{self.place}: its group has both masks and outlines. Convert them to one kind."
            )
        else:
            self._more_parts.setdefault(row, []).append(outline)
            self._flags[row] |= flags
        if more_outlines:
            self._more_parts.setdefault(row, []).extend(more_outlines)
        if rle is not None:
            self._rles[row] = rle
        if bitmap is not None:
            left, top, size = int(outline[0]), int(outline[1]), self._size_of(self._current)
            runs = placed_bitmap(bitmap, left, top, size, self.place)
            self._masks.setdefault(row, []).append(runs)
        self._end_record(attributes)

    def add_boxes(
        self,
        images: list[int],
        counts: list[int],
        boxes: PlainBoxes,
        attributes: Sequence[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Add many boxes as `add` does, `counts` of them to each of these images."""
        labels, corners, scores, flags = boxes
        count, first = len(labels), len(self._attributes)
        for label in dict.fromkeys(labels):
            self._codes.setdefault(label, len(self._codes))
        self._label.fromlist([*map(self._codes.__getitem__, labels)])
        self._scores.fromlist(scores or [math.nan] * count)
        self._boxes.frombytes(corners.tobytes())
        self._lengths.fromlist([0] * count)
        self._flags.fromlist(flags)
        self._positions.extend(range(first, first + count))
        self._record_images.fromlist(np.repeat(images, counts).tolist())
        self._attributes += attributes or [None] * count
        for image, added in zip(images, counts, strict=True):
            self._counts[image] += added

    def skip(self, kind: str) -> None:
        """Leave out a record that cannot be scored, with a warning."""
        self._skipped[kind] += 1
        self._end_record(None)

    def pass_over(self, count: int = 1) -> None:
        """Count records that are not objects of any image read, so that positions stay right."""
        self._record_images.extend([-1] * count)
        self._attributes += [None] * count

    def _end_record(self, attributes: Mapping[str, Any] | None) -> None:
        self._record_images.append(self._current)
        self._counts[self._current] += 1
        self._attributes.append(attributes)

    def _size_of(self, image: int) -> Sequence[float]:
        return self._sizes[2 * image : 2 * image + 2]

    def finish(
        self,
        side: Side,
        options: Options,
        notes: tuple[InputWarning, ...] = (),
        listed: bool = False,
        is_text: bool = False,
        own_keys: Sequence[str] = (),
    ) -> Annotations:
        """Build the side from all that was added.

        With `is_text`, attributes that spell numbers or truth values become those. `own_keys` are
        keys among the attributes that are none.
        """
        if options.boxes(side) not in (None, "xyxy"):
            raise InputError(
                f"{self.source} names its corners, so {option(f'{side}_boxes')} does not apply"
            )
        positions = np.array(self._positions, np.int32)
        image = np.array(self._record_images, np.int32)[positions]
        outlines = Ragged(np.array(self._points).reshape(-1, 2), offsets(self._lengths))
        has_outline = outlines.lengths[:, None] > 0
        label, classes = number_labels(np.array(self._label, np.int32), list(self._codes))
        boxes = np.where(has_outline, extents(outlines), np.array(self._boxes).reshape(-1, 4))
        for row, parts in self._more_parts.items():
            points = np.concatenate([boxes[row], *parts]).reshape(-1, 2)
            boxes[row] = *points.min(axis=0), *points.max(axis=0)
        shapes = outline_shapes(outlines, options, self.source)
        if shapes and (self._more_parts or self._masks or self._rles):
            shapes = {"segmentation": self._as_coco_segmentations(image, outlines, boxes)}
        table = Table(
            image,
            label,
            boxes,
            "xyxy",
            scores=np.array(self._scores) if side == "dt" else None,
            flags=np.array(self._flags) if side == "gt" else None,
            position=positions if len(positions) < len(self._attributes) else None,
            shapes=shapes,
        )
        notes += warn_of_scores(self._scores, self.source) if side == "gt" else ()
        if self._skipped:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._skipped.items())
            message = f"{self.source}: left out shapes that cannot be scored ({kinds})."
            notes += (InputWarning("skipped-shapes", message),)
        images = Images(
            self._ids,
            self._names or None,
            np.array(self._sizes).reshape(-1, 2),
            np.ones(len(self._ids), bool) if listed and self._ids else None,
            functools.partial(dict, self._image_attributes),
        )
        origin = Origin(
            self.source,
            self._format,
            functools.partial(_place_of_record, self._places, self._record_images),
            functools.partial(as_columns, self._attributes, own_keys, is_text),
            class_numbers=self._class_numbers,
            names_corners=True,
        )
        return Annotations(origin, images, classes, table, notes=notes)

    def _as_coco_segmentations(self, image: Indices, outlines: Ragged, boxes: FloatGrid) -> Ragged:
        """Turn outlines into COCO's segmentations, which may be several rings, or a mask."""
        texts = []
        for row, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
            first = outlines[row].ravel().tolist() or [x1, y1, x1, y2, x2, y2, x2, y1]
            shape: Any = [first, *self._more_parts.get(row, ())]
            if row in self._masks:
                shape = as_rle(self._masks[row], self._size_of(image[row]))
            if self._rles and not len(outlines[row]):
                shape = self._rles.get(row)  # without one, the geometry tells of the box's use
            texts.append(b"" if shape is None else json.dumps(shape).encode())
        return Ragged.from_rows(texts, np.uint8)


def _place_of_record(places: list[str], record_images: Sequence[int], position: int) -> str:
    image = record_images[position]
    return f"{places[image]}, object {record_images[:position].count(image) + 1}"


def rectangle(x1: float, y1: float, x2: float, y2: float) -> list[float]:
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def turned_box(corners: Sequence[float], degrees: float) -> list[float]:
    """Give the outline of a box that is turned clockwise about its centre, as CVAT's are."""
    x1, y1, x2, y2 = corners
    rotated = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, math.radians(degrees)]
    return rotated_corners(np.array([rotated])).ravel().tolist()


def picture_name(image: str, stated: Any) -> str:
    """Give the label file's name, with the stated name's extension if their stems agree.

    The name stated inside a label file is often stale.
    """
    base = str(stated).strip().replace("\\", "/").rpartition("/")[2]
    stem = image_name(base)
    return image + base.removeprefix(stem) if stem == image.rpartition("/")[2] else image


def _as_float(value: Any) -> float:
    try:
        if isinstance(value, str) and "," in value and not THOUSANDS.fullmatch(value.strip()):
            value = value.replace(",", ".")
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
