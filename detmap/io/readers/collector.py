"""Gather the records of formats that a library parses: XML, and JSON per image."""

import json
import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from detmap.data.columns import Ragged, offsets
from detmap.data.options import Options, Side
from detmap.data.tables import Annotations, Id, Images, Origin, Table
from detmap.io.ids import image_name
from detmap.io.names import number_labels
from detmap.io.readers.outlines import extents, outline_shapes
from detmap.native import FloatGrid
from detmap.utils.exceptions import InputError, InputWarning

BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False, "unspecified": False}
NO_BOX = (math.nan,) * 4
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")  # or is the comma a decimal mark?


class Collector:
    """Call `add_image`, then `add` for each of its objects; `finish` gives the annotations."""

    def __init__(self, source: str, format_name: str) -> None:
        self.source, self._format = source, format_name
        self._ids: list[Id] = []
        self._names: list[str] = []
        self._places: list[str] = []
        self._codes: dict[str, int] = {}
        self._skipped: Counter[str] = Counter()
        self._sizes, self._boxes, self._points, self._scores = (array("d") for _ in range(4))
        self._image, self._label, self._lengths, self._ordinals = (array("i") for _ in range(4))
        self._flags = array("B")
        self._groups: dict[tuple[Any, ...], int] = {}  # the row of each group in this image
        self._more_parts: dict[int, list[Sequence[float]]] = {}  # by row
        self._ordinal = 0

    @property
    def place(self) -> str:
        """The object that is being read."""
        return f"{self._places[-1]}, object {self._ordinal + 1}"

    def add_image(self, image: str, name: str, width: Any, height: Any, place: str) -> None:
        self._ids.append(image)
        self._names.append(name)
        self._places.append(place)
        self._ordinal = 0
        self._groups.clear()
        size = _as_float(width), _as_float(height)
        self._sizes.extend(size if all(0 < side < math.inf for side in size) else NO_BOX[:2])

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
        score: Any = None,
        flags: int = 0,
        group: Any = None,
    ) -> None:
        """Add an object with either a box, as corners, or an outline, as x, y, x, y and so on.

        An image's outlines of one `group`, class and score are the parts of one object.
        """
        if not isinstance(label, str | int) or not str(label).strip():
            raise InputError(f"{self.place}: the class name is missing")
        if box is NO_BOX and (len(outline) < 6 or len(outline) % 2):
            raise InputError(f"{self.place}: an outline needs three or more points of x and y")
        if outline and group not in (None, ""):
            row = self._groups.setdefault((str(group), label, str(score)), len(self._image))
            if row < len(self._image):
                self._more_parts.setdefault(row, []).append(outline)
                self._flags[row] |= flags
                self._ordinal += 1
                return
        self._scores.append(math.nan if score in (None, "") else self.number(score, "the score"))
        self._label.append(self._codes.setdefault(str(label), len(self._codes)))
        self._image.append(len(self._ids) - 1)
        self._boxes.extend(box)
        self._points.extend(outline)
        self._lengths.append(len(outline) // 2)
        self._flags.append(flags)
        self._ordinals.append(self._ordinal)
        self._ordinal += 1

    def skip(self, kind: str) -> None:
        self._skipped[kind] += 1
        self._ordinal += 1

    def finish(
        self,
        side: Side,
        options: Options,
        notes: tuple[InputWarning, ...] = (),
        listed: bool = False,
    ) -> Annotations:
        if options.boxes(side) not in (None, "xyxy"):
            raise InputError(f"{self.source} names its corners, so --{side}-boxes does not apply")
        image, ordinals, places = np.array(self._image), np.array(self._ordinals), self._places
        outlines = Ragged(np.array(self._points).reshape(-1, 2), offsets(self._lengths))
        has_outline = outlines.lengths[:, None] > 0
        label, classes = number_labels(np.array(self._label), list(self._codes))
        boxes = np.where(has_outline, extents(outlines), np.array(self._boxes).reshape(-1, 4))
        for row, parts in self._more_parts.items():
            points = np.concatenate([boxes[row], *parts]).reshape(-1, 2)
            boxes[row] = *points.min(axis=0), *points.max(axis=0)
        shapes = outline_shapes(outlines, options, self.source)
        if shapes and self._more_parts:
            shapes = {"segmentation": self._as_coco_polygons(outlines, boxes)}
        table = Table(
            image,
            label,
            boxes,
            "xyxy",
            scores=np.array(self._scores) if side == "dt" else None,
            flags=np.array(self._flags) if side == "gt" else None,
            shapes=shapes,
        )
        if self._skipped:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._skipped.items())
            message = f"{self.source}: left out shapes that cannot be scored ({kinds})."
            notes += (InputWarning("skipped-shapes", message),)
        images = Images(
            self._ids,
            self._names or None,
            np.array(self._sizes).reshape(-1, 2),
            np.ones(len(self._ids), bool) if listed and self._ids else None,
        )
        origin = Origin(
            self.source,
            self._format,
            lambda row: f"{places[image[row]]}, object {ordinals[row] + 1}",
            class_numbers="name",
            names_corners=True,
        )
        return Annotations(origin, images, classes, table, notes=notes)

    def _as_coco_polygons(self, outlines: Ragged, boxes: FloatGrid) -> Ragged:
        """An outline is one ring, whereas COCO's polygons may have several."""
        texts = []
        for row, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
            first = outlines[row].ravel().tolist() or [x1, y1, x1, y2, x2, y2, x2, y1]
            texts.append(json.dumps([first, *self._more_parts.get(row, ())]).encode())
        return Ragged.from_rows(texts, np.uint8)


def picture_name(image: str, stated: Any) -> str:
    """The label file's name, with the stated name's extension if their stems agree.

    The name stated inside a label file is often stale.
    """
    base = str(stated).strip().replace("\\", "/").rpartition("/")[2]
    if image_name(base) != image.rpartition("/")[2]:
        return image
    return image + base.removeprefix(image_name(base))


def _as_float(value: Any) -> float:
    try:
        if isinstance(value, str) and not THOUSANDS.fullmatch(value.strip()):
            value = value.replace(",", ".")
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
