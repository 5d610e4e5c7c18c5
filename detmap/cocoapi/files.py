"""A COCO file held as columns, which becomes Python records only when they are asked for."""

import functools
import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detmap.data import Annotations, Classes, Images, Origin, Table
from detmap.data.columns import Ragged, group_by, number_distinct
from detmap.formats import coco
from detmap.native import Bytes, Indices, chunk_ranges, empty, parallel_map
from detmap.options import Options, Side
from detmap.parsing.scanner import Source
from detmap.protocols import COCO
from detmap.utils import InputError

BYTES_PER_TASK = 1 << 22
OPENING = {"gt": b"{", "dt": b"["}


class SideColumns:
    """One side as the COCO reader gives it, from which images and classes can be selected."""

    def __init__(self, source: Any, side: Side, iou_type: str) -> None:
        annotations = coco.read(source, side, _options(iou_type))
        self.origin, self.images, self.classes, self.table, *_ = annotations
        self._image_numbers = {image: number for number, image in enumerate(self.images.ids)}

    @functools.cached_property
    def listed_images(self) -> dict[Any, None]:
        return dict.fromkeys(listed_ids(self.images))

    @functools.cached_property
    def has_distinct_ids(self) -> bool:
        ids = self.table.ids
        return ids is not None and len(number_distinct(ids).first_rows) == len(ids)

    @functools.cached_property
    def _rows_by_image(self) -> Ragged:
        return Ragged(*group_by(self.table.image, len(self.images.ids)))

    def select(self, image_ids: list[Any], class_ids: Sequence[Any]) -> tuple[Annotations, Indices]:
        """Keep these images and classes, numbered in this order.

        Also gives the rows that were kept.
        """
        numbers = np.array([self._image_numbers.get(image, -1) for image in image_ids], np.int32)
        known = np.flatnonzero(numbers >= 0)
        image_of = np.full(len(self.images.ids), -1, np.int32)
        image_of[numbers[known]] = known
        position = {class_id: label for label, class_id in enumerate(class_ids)}
        label_of = np.array([position.get(each, -1) for each in self.classes.ids], np.int32)

        table, rows = self.table, np.arange(len(self.table), dtype=np.int32)
        if len(known) < len(image_of):
            rows = self._rows_by_image.take(numbers[known]).values
        if (label_of < 0).any():
            rows = rows[label_of[table.label[rows]] >= 0]
        if len(known) < len(image_of) or len(rows) < len(table):
            table = table.take(rows)
        table = replace(table.renumbered(image_of, label_of), position=None)  # as `origin` counts

        sizes = None
        if self.images.sizes is not None:
            sizes = np.full((len(image_ids), 2), np.nan)
            sizes[known] = self.images.sizes[numbers[known]]
        origin = self.origin._replace(place=functools.partial(_locate, self.origin, rows))
        return numbered(origin, table, image_ids, len(class_ids), sizes), rows


def numbered(
    origin: Origin, table: Table, image_ids: list[Any], class_count: int, sizes: Any = None
) -> Annotations:
    images = Images(image_ids, sizes=sizes, listed=np.ones(len(image_ids), bool))
    classes = Classes(list(range(class_count)), listed=np.ones(class_count, bool))
    return Annotations(origin, images, classes, table)


@functools.cache
def _options(iou_type: str) -> Options:
    return Options(replace(COCO, iou_type=iou_type))


def listed_ids(among: Images | Classes) -> list[Any]:
    """Give the ids that a file lists, without those that only its annotations name."""
    return [] if among.listed is None else list(itertools.compress(among.ids, among.listed))


def _locate(origin: Origin, rows: Indices, row: int) -> str:
    return origin.locate(int(rows[row]))


class CocoFile:
    """A file as it was when opened. Its text is kept, since callers delete and rewrite files."""

    def __init__(self, path: str | os.PathLike[str], side: Side) -> None:
        self.path, self._side = os.fspath(path), side
        self._text = _read(self.path)
        self._columns: dict[str, SideColumns | None] = {"bbox": None}
        self._scan_error: str | None = None
        if self._text[:64].tobytes().lstrip().startswith(OPENING[side]):
            self._columns["bbox"] = self._scan("bbox")

    @functools.cached_property
    def content(self) -> Any:
        """The file as Python objects. Callers may edit them, so the columns are dropped."""
        try:
            content = json.loads(self._text.tobytes())
        except (ValueError, RecursionError) as error:
            message = self._scan_error or f"{self.path} is not valid JSON: {error}"
            raise InputError(message) from error
        self._text, self._columns = np.empty(0, np.uint8), {"bbox": None}
        return content

    def columns(self, iou_type: str = "bbox") -> SideColumns | None:
        """Give the columns that a geometry needs, or None if the caller must use `content`."""
        if iou_type not in self._columns:
            can_scan = self._columns["bbox"] is not None
            self._columns[iou_type] = self._scan(iou_type) if can_scan else None
        return self._columns[iou_type]

    def _scan(self, iou_type: str) -> SideColumns | None:
        try:
            return SideColumns(Source.holding(self._text, self.path), self._side, iou_type)
        except InputError as error:  # broken, or valid but without shapes, such as captions
            self._scan_error = str(error)
            return None


def _read(path: str) -> Bytes:
    """Read a file's bytes on all threads, since that takes about as long as scanning them."""
    if not os.path.isfile(path):
        return np.frombuffer(Path(path).read_bytes(), np.uint8)
    text = empty(os.path.getsize(path), np.uint8)

    def read_span(span: tuple[int, int]) -> None:
        with open(path, "rb") as file:
            file.seek(span[0])
            if file.readinto(text[span[0] : span[1]].data) < span[1] - span[0]:
                raise InputError(f"{path} shrank while it was read. Is it being written?")

    parallel_map(read_span, chunk_ranges(len(text), BYTES_PER_TASK), "reading")
    return text
