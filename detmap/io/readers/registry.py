"""The formats, each with its module and what its files look like."""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple

from detmap.io.readers import marks
from detmap.parsing.files import read_head


class Reader(NamedTuple):
    module: str  # in this package
    suffixes: tuple[str, ...] = ()  # of the files that it may be recognised in
    # A pattern, or a test, of a file's first bytes. Of the rows with a suffix, the first that
    # fits is taken, so the last has no mark.
    mark: bytes | Callable[[bytes], bool] = b""
    has_folders: bool = False  # many files make one side
    has_splits: bool = False  # it applies --split itself

    def fits(self, head: bytes) -> bool:
        return self.mark(head) if callable(self.mark) else bool(re.search(self.mark, head))


JSON = (".json", ".jsonl", ".ndjson", ".manifest")
TEXT, CSV, PARQUET = (".txt",), (".csv", ".tsv"), (".parquet", ".pq")
TOOLS = (  # those of tools.py, which "json" tells apart
    *("label-studio", "via", "sagemaker", "huggingface", "bdd100k", "createml", "darknet"),
    *("darkflow", "ultralytics-json", "roboflow", "transformers", "gemini", "qwen", "qwen3"),
)
READERS = {
    "labelme": Reader("labelme", (".json",), marks.LABELME, has_folders=True),
    "geojson": Reader("geojson", (".geojson", ".json"), marks.GEOJSON, has_folders=True),
    "coco": Reader("coco", JSON, marks.is_coco),
    "ultralytics": Reader("coco"),
    "odgt": Reader("odgt", (".odgt", *JSON), marks.ODGT),
    "nuscenes": Reader("nuscenes", (".json",), marks.NUSCENES, has_folders=True, has_splits=True),
    "json": Reader("tool_json", JSON + TEXT, marks.JSON_START, has_folders=True),
    **dict.fromkeys(TOOLS, Reader("tool_json")),
    "cvat": Reader("cvat", (".xml",), marks.CVAT, has_splits=True),
    "voc": Reader("voc", (".xml",), has_folders=True, has_splits=True),
    "data-yaml": Reader("data_yaml", (".yaml", ".yml"), has_splits=True),
    "darknet-log": Reader("box_lists", TEXT, marks.DARKNET_LOG),
    "wider-face": Reader("box_lists", TEXT, marks.WIDER_FACE),
    "keras-yolo": Reader("box_lists", TEXT, marks.KERAS_YOLO),
    "retinanet": Reader("box_lists", CSV + TEXT, marks.is_retinanet),
    "kitti": Reader("kitti", TEXT, marks.KITTI, has_folders=True, has_splits=True),
    "visdrone": Reader("visdrone", TEXT, marks.is_visdrone, has_folders=True),
    "mot": Reader("mot", TEXT + CSV, marks.is_mot, has_folders=True),
    "dota": Reader("dota", TEXT, marks.DOTA, has_folders=True),
    "table": Reader("table", CSV + TEXT, marks.has_table_header),
    "text": Reader("text", TEXT, has_folders=True),
    "yolo": Reader("text"),
    "yolo-segment": Reader("text"),
    "yolo-pose": Reader("text"),
    "per-class": Reader("per_class"),
    "parquet": Reader("table", PARQUET, has_folders=True),
    "shards": Reader("shards"),
    "arrays": Reader("per_image"),
}
# The reader that says what is wrong with a file that no row fits.
FALLBACKS = {
    ".odgt": "odgt",
    **dict.fromkeys(JSON, "coco"),
    **dict.fromkeys(CSV, "table"),
    ".geojson": "geojson",
}
SHARD_SUFFIXES = (*PARQUET, ".jsonl", ".ndjson")  # in a folder of detections
NO_CLASS = "(no class)"  # the one class of a side that states none
HEAD_BYTES = 1 << 16  # how far into a file its mark may be


def head_of(path: str) -> bytes:
    return read_head(path, HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


def by_suffix_and_mark(ending: str, head: bytes) -> str | None:
    """The first row of `READERS` that fits a file."""
    fitting = (name for name, row in READERS.items() if ending in row.suffixes and row.fits(head))
    return next(fitting, FALLBACKS.get(ending))
