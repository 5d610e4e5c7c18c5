"""Readers, and the recognition of formats.

A format is a module with `read(source, side, options) -> Annotations` and a row in `READERS`.
Each is imported only when it is used.
"""

import importlib
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from detmap.data.options import Options, Side
from detmap.data.tables import Annotations
from detmap.parsing.files import read_head, suffix
from detmap.utils.exceptions import InputError


class Reader(NamedTuple):
    module: str  # in this package
    suffixes: tuple[str, ...] = ()  # of its files
    mark: bytes = b""  # a pattern that tells its files from those of later rows with that suffix
    has_folders: bool = False  # many files make one side
    has_splits: bool = False


GEOJSON_MARK = rb'"type"\s*:\s*"Feature(Collection)?"'
READERS = {
    "labelme": Reader("labelme", (".json",), rb'"shapes"\s*:\s*\[|"imageData"', has_folders=True),
    "geojson": Reader("geojson", (".geojson", ".json"), GEOJSON_MARK, has_folders=True),
    "coco": Reader("coco", (".json", ".jsonl", ".ndjson")),
    "ultralytics": Reader("coco"),
    "cvat": Reader("cvat", (".xml",), rb"<annotations[\s>]"),
    "voc": Reader("voc", (".xml",), has_folders=True, has_splits=True),
    "text": Reader("text", (".txt",), has_folders=True),
    "yolo": Reader("text"),
    "yolo-segment": Reader("text"),
    "yolo-pose": Reader("text"),
    "data-yaml": Reader("data_yaml", (".yaml", ".yml"), has_splits=True),
    "dota": Reader("dota"),
    "per-class": Reader("per_class"),
    "table": Reader("table", (".csv", ".tsv")),
    "parquet": Reader("table", (".parquet", ".pq"), has_folders=True),
    "shards": Reader("shards"),
    "arrays": Reader("per_image"),
}
SHARD_SUFFIXES = (".parquet", ".pq", ".jsonl", ".ndjson")  # in a folder of detections
HEAD_BYTES = 1 << 16  # how far into a file its mark may be


def read(source: Any, side: Side, options: Options) -> Annotations:
    name = options.format(side)
    if name is None:
        name, source = _recognise(source, side)
    if name not in READERS:
        raise InputError(f"unknown format {name!r}; choose from {', '.join(READERS)}")
    if side == "gt" and options.split is not None and not READERS[name].has_splits:
        raise InputError(
            f"--split needs a data.yaml or a VOC folder, and the ground truth is {name}"
        )
    module = importlib.import_module(f"{__name__}.{READERS[name].module}")
    return module.read(source, side, options)


def _recognise(source: Any, side: Side) -> tuple[str, Any]:
    """The format, and what to read: the source, or the one file in it that holds everything."""
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        is_stream = not os.path.isfile(path) and not os.path.isdir(path)  # it can be read once
        if is_stream or (os.path.isfile(path) and by_suffix_and_mark(path) == "coco"):
            return "coco", path
        from detmap.io.readers.recognition import recognise_path

        return recognise_path(path, side)
    if isinstance(source, Mapping) and "labels" in source and "annotations" not in source:
        return "arrays", source  # one image's dict, whose reader asks for a list
    if isinstance(source, Mapping):
        is_geojson = source.get("type") in ("Feature", "FeatureCollection")
        return "geojson" if is_geojson else "coco", source
    if hasattr(type(source), "__geo_interface__"):
        return "geojson", source
    if hasattr(source, "columns"):
        return "table", source
    if not isinstance(source, list | tuple):
        raise InputError(
            f"expected a path, a COCO dict, a list or a data frame, got {type(source).__name__}"
        )
    has_arrays = source and isinstance(source[0], Mapping) and "labels" in source[0]
    return "arrays" if has_arrays else "coco", source


def by_suffix_and_mark(path: str) -> str | None:
    """The first row of `READERS` that fits a file."""
    ending, head = suffix(path), read_head(path, HEAD_BYTES)
    for name, reader in READERS.items():
        if ending in reader.suffixes and re.search(reader.mark, head):
            return name
    return None
