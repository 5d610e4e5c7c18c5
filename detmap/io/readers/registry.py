"""The formats, each with its module and what its files look like."""

import re
from typing import NamedTuple

from detmap.parsing.files import read_head, suffix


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
    "cvat": Reader("cvat", (".xml",), rb"<annotations[\s>]", has_splits=True),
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
NO_CLASS = "(no class)"  # the one class of a side that states none
HEAD_BYTES = 1 << 16  # how far into a file its mark may be


def by_suffix_and_mark(path: str) -> str | None:
    """The first row of `READERS` that fits a file."""
    ending, head = suffix(path), read_head(path, HEAD_BYTES)
    for name, reader in READERS.items():
        if ending in reader.suffixes and re.search(reader.mark, head):
            return name
    return None
