"""A folder of Parquet or JSON Lines files that together hold the detections.

Each shard is read alone, so that a cluster and one process understand the folder alike.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Classes, ClassNumbers, Id, Images, Origin, Table
from detmap.data.columns import offsets
from detmap.data.ids import canonical_ids
from detmap.formats import PARQUET, SHARD_SUFFIXES, coco, table
from detmap.formats.folders import LabelFiles, label_files, walk
from detmap.native import Indices
from detmap.options import Options, Side
from detmap.parsing import is_folder, read_head, suffix
from detmap.utils import InputError
from detmap.utils.progress import track

FORMAT = "shards"


def read(source: Any, side: Side, options: Options) -> Annotations:
    if side == "gt":
        raise InputError("shards hold detections. Give the ground truth as a file or a table.")
    files = find_shards(source)
    catalogue, tables, origins = Catalogue(files, options), [], []
    for path in track(files.paths, "reading shards"):
        shard = read_shard(path, options)
        image_of, label_of = catalogue.add(shard, len(shard.table))
        if len(shard.table):
            tables.append(shard.table.renumbered(image_of, label_of))
            origins.append(shard.origin)
    joined = Table.concatenate([catalogue.no_rows, *tables])
    positions = [each.positions() for each in tables]
    origin = Origin(
        files.source,
        FORMAT,
        functools.partial(_locate, origins, positions),
        functools.partial(_attributes, origins, positions),
    )
    return catalogue.annotations(joined, origin)


def _locate(origins: list[Origin], positions: list[Indices], row: int) -> str:
    starts = offsets([len(each) for each in positions])
    shard = int(starts.searchsorted(row, "right")) - 1
    return origins[shard].locate(positions[shard][row - starts[shard]])


def _attributes(origins: list[Origin], positions: list[Indices]) -> dict[str, list[Any]]:
    shards = [origin.attributes() for origin in origins]
    return {
        name: [
            shard[name][position] if name in shard else None
            for shard, own in zip(shards, positions, strict=True)
            for position in own.tolist()
        ]
        for name in dict.fromkeys(name for shard in shards for name in shard)
    }


def find_shards(source: Any) -> LabelFiles:
    """List the shards by name. Equal scores within an image keep this order."""
    endings = set(map(suffix, walk(source))) if is_folder(source) else set()
    only_json = ".json" in endings and endings.isdisjoint(SHARD_SUFFIXES)  # Spark's JSON Lines
    files = label_files(source, (".json",) if only_json else SHARD_SUFFIXES)
    if not files.paths:
        raise InputError(f"{source} has no shards: files that end in {', '.join(SHARD_SUFFIXES)}")
    return files


def read_shard(path: str, options: Options) -> Annotations:
    if suffix(path) in PARQUET:
        return table.read(path, "dt", options)
    is_empty = not read_head(path, 64)  # a partition without rows
    return coco.read([] if is_empty else path, "dt", options)


class _ShardLayout(NamedTuple):
    box_format: str
    normalized: bool
    columns: tuple[str, ...]

    def __str__(self) -> str:
        unit = "fractions" if self.normalized else "pixels"
        return f"{self.box_format} boxes in {unit}" + "".join(f", {each}" for each in self.columns)


class _IdNumbering:
    """Ids numbered in order of first appearance, with their names."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._number_of: dict[Id, int] = {}
        self._name_of: dict[int, str] = {}
        self.ids: list[Id] = []

    def add(self, entries: Images | Classes, source: str) -> Indices:
        number_of, keys = self._number_of, canonical_ids(entries.ids)
        numbers = np.fromiter(map(number_of.get, keys, itertools.repeat(-1)), np.int32, len(keys))
        for at in np.flatnonzero(numbers < 0).tolist():
            numbers[at] = number_of.setdefault(keys[at], len(number_of))
        self.ids += [entries.ids[at] for at in np.flatnonzero(numbers >= len(self.ids)).tolist()]
        for number, name in zip(numbers.tolist(), entries.names or (), strict=False):
            if (earlier := self._name_of.setdefault(number, name)) != name:
                raise InputError(
                    f"{source}: {self._kind} {self.ids[number]!r} is {name!r} here and {earlier!r} "
                    "in an earlier shard. An id must mean the same in every shard."
                )
        return numbers

    def names(self) -> list[str] | None:
        if not self._name_of:
            return None
        return [self._name_of.get(number, str(each)) for number, each in enumerate(self.ids)]


class Catalogue:
    """The images, classes and layout of the shards so far. It keeps none of their rows."""

    def __init__(self, files: LabelFiles, options: Options) -> None:
        self._images, self._classes = _IdNumbering("image"), _IdNumbering("class")
        self._sizes = np.empty((0, 2))
        self.source, self._notes = files.source, files.notes
        self._class_numbers: ClassNumbers = "number"
        self._first: tuple[str, _ShardLayout] | None = None
        self.no_rows = coco.read([], "dt", options).table

    def add(self, shard: Annotations, row_count: int) -> tuple[Indices, Indices]:
        """Take in a shard, and map its image and class numbers to those of all shards."""
        source = shard.origin.source
        if row_count:
            self._require_same_layout(shard)
            if shard.origin.class_numbers in ("name", "any"):
                self._class_numbers = shard.origin.class_numbers
        image_of = self._images.add(shard.images, source)
        if shard.images.sizes is not None:
            self._sizes = self._all_sizes()
            is_known = ~np.isnan(shard.images.sizes).any(axis=1)
            self._sizes[image_of[is_known]] = shard.images.sizes[is_known]
        self._notes += shard.notes
        return image_of, self._classes.add(shard.classes, source)

    def annotations(self, rows: Table, origin: Origin) -> Annotations:
        sizes = self._all_sizes() if len(self._sizes) else None
        return Annotations(
            origin._replace(class_numbers=self._class_numbers, has_ids=True),
            Images(self._images.ids, self._images.names(), sizes),
            Classes(self._classes.ids, self._classes.names()),
            rows,
            normalized=self._first is not None and self._first[1].normalized,
            notes=self._notes,
        )

    def _all_sizes(self) -> np.ndarray:
        added = len(self._images.ids) - len(self._sizes)
        return np.pad(self._sizes, ((0, added), (0, 0)), constant_values=np.nan)

    def _require_same_layout(self, shard: Annotations) -> None:
        rows, source = shard.table, shard.origin.source
        columns = (*sorted(rows.shapes), *("area",) * (rows.area is not None))
        layout = _ShardLayout(rows.box_format, shard.normalized, columns)
        if self._first is None:
            self._first, self.no_rows = (source, layout), rows.take(np.empty(0, np.intp))
        elif layout != self._first[1]:
            raise InputError(
                f"{source} has {layout}, but {self._first[0]} has {self._first[1]}. "
                "Write every shard in one layout."
            )
