"""The formats, each with its reader and what its files look like.

A format is a module with `read(source, side, options) -> Annotations` and a row in `READERS`.
Each is imported only when it is used. In `options`, the side's format is the row's name.
"""

import codecs
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Table
from detmap.parsing import (
    read_head,
)
from detmap.utils import InputWarning

# ---- Marks: what the start of a file looks like --------------------------------------------------
#
# A mark must fit no other format's files. Patterns are compiled only when a file has their suffix.

LABELME = rb'"shapes"\s*:\s*\[|"imageData"'
GEOJSON = rb'"type"\s*:\s*"Feature(Collection)?"'
CVAT = rb"<annotations[\s>]"
ANSWER = rb"""```(json)?\s*[\[{]|b?box_2d\\?["']\s*:|<loc_?\d+>|<\|box_start\|>"""  # a model's
JSON_START = rb'\A\s*(\[\s*[\[\]{]|\[\s*$|\{\s*["}])|' + ANSWER
DOTA = (
    rb"""(?i)\A\s*(['"]?(imagesource|gsd|acquisition dates?)['"]?:"""
    rb"|([-+.,\de]+[ \t]+){8}[^-+.\d\s]|([-+.\de]+[,;] *){8}[^-+.\d\s])"
)
WIDER_FACE = rb"\A\s*\S[^\r\n]*\.\w{3,4}\s+\d+[ \t]*[\r\n]+(-?\d+[ \t]+){9}\d+[ \t]*(\r|\n|$)"
KERAS_BOX = r"(-?\d+(\.\d*)?,){4}\d+"
KERAS_YOLO = rb"(?m)\.[A-Za-z]\w{2,3}[ \t]+" + KERAS_BOX.encode() + rb"(\s|$)"
DARKNET_IMAGE = r": Predicted in [\d.]+ (milli-)?seconds"
DARKNET_LOG = DARKNET_IMAGE.encode()
KITTI = (
    rb"(?m)\A\s*[^-+.\d\s][^\r\n]{0,100}?[ \t]+(-1|0|1)([.,]\d*)?[ \t]+(-1|[0-3])([.,]0*)?"
    rb"[ \t]+-?(10|\d)([.,]\d*)?(e-\d+)?([ \t]+[-+.,\de]+){11,12}[ \t]*(\r|$)"
)
DEEPSTREAM = rb"\A\s*[^\r\n]{1,120}? 0\.0 0 0\.0( -?[\d.]+){4} 0\.0 0\.0 0\.0 ([^\r\n]*)"
LIDAR = rb"\A\s*([-+.\de]+[ \t]+){7}[^-+.\d\s]"
WIDER_RESULTS = (
    rb"\A\s*\S{1,300}[ \t]*[\r\n]+"
    rb"(0\s*\Z|\d+[ \t]*[\r\n]+([-+.\de]+[ \t]+){4}[-+.\de]+[ \t]*(\r|\n|\Z))"
)
ODGT = rb'"[gd]tboxes"\s*:'
NUSCENES = rb'"sample_token"\s*:|"use_lidar"\s*:|"results"\s*:\s*\{\s*"[0-9a-f]{32}"'
NUSCENES_TABLES = ("sample_annotation.json", "ego_pose.json")
SAMPLED_LINES = 20


def is_coco(head: bytes) -> bool:
    """Tell whether a file's head is surely COCO.

    One without these signs is still read, after a slower look.
    """
    if re.search(rb'"(images|licenses)"\s*:\s*\[\s*\{', head):
        return True
    has_signs = b'"segmentation"' in head or (b'"category_id"' in head and b'"image_id"' in head)
    if not has_signs and not re.search(rb'"categories"\s*:\s*\[\s*\{', head):
        return False
    return not any(
        key in head for key in (b'"objects"', b'"frames"', b'"xmin"', b'"x_min"', b'"x1"')
    )


def first_lines(head: bytes) -> list[str]:
    """Give the first lines, without blank ones, comments, and a last that the head may have cut."""
    lines = head.decode(errors="ignore").splitlines()
    lines = [line.strip() for line in lines[: -1 if len(lines) > SAMPLED_LINES else None]]
    return [line for line in lines if line and not line.startswith("#")][:SAMPLED_LINES]


def number_rows(head: bytes) -> list[list[float]]:
    """Give the first lines as numbers, with NaN for any other field."""
    return [[*map(_number, row)] for row in _field_rows(head)]


def _field_rows(head: bytes) -> list[list[str]]:
    lines = [line.replace('"', "") for line in first_lines(head)]
    separator = next((each for each in ";\t," if lines and each in lines[-1]), None)
    return [[field.strip() for field in line.split(separator)] for line in lines]


def _number(field: str) -> float:
    try:
        return float(field.replace(",", "."))
    except ValueError:
        return math.nan


def most(flags: Iterable[bool]) -> bool:
    """Tell whether at least half the flags are set.

    A damaged line must not hand a file to another reader, which might accept it.
    """
    flags = list(flags)
    return any(flags) and 2 * sum(flags) >= len(flags)


def has_table_header(head: bytes) -> bool:
    from detmap.parsing.table_columns import is_header

    lines = head.decode(errors="ignore").splitlines()[:SAMPLED_LINES]
    return any(is_header(re.findall(r"[^,;|\s]+", line)) for line in lines)


def is_retinanet(head: bytes) -> bool:
    """Tell whether lines are `path,x1,y1,x2,y2,class` with a named class.

    A number leaves the order in doubt.
    """
    rows = [row for row in _field_rows(head) if any(row[1:])]
    return most(
        len(row) >= 6
        and not any(row[6:])
        and bool(re.search(r"\.[A-Za-z]\w{2,3}$", row[0]))
        and [math.isnan(_number(field)) for field in row[1:6]] == [False] * 4 + [True]
        for row in rows
    ) and not has_table_header(head)


def is_deepstream(head: bytes) -> bool:
    """Tell whether a line has DeepStream's zeros around its box, and then a score."""
    found = re.match(DEEPSTREAM, head)
    return found is not None and len(found[2].split()) in (5, 8)


def is_visdrone(head: bytes) -> bool:
    rows = _without_closing_separator(number_rows(head)) if b"," in head else []
    return any(max(row[2:4], default=0) > 1 for row in rows) and most(
        len(row) == 8 and 0 <= row[4] <= 1 and row[5] in range(12) and {*row[6:]} <= {-1, 0, 1, 2}
        for row in rows
    )


def _without_closing_separator(rows: list[list[float]]) -> list[list[float]]:
    return [row[:-1] if math.isnan(row[-1]) else row for row in rows if row]


def is_mot(head: bytes) -> bool:
    rows = _without_closing_separator(number_rows(head))
    return most(map(_is_mot_line, rows)) and not has_table_header(head)


def _is_mot_line(row: list[float]) -> bool:
    """Tell whether a line's numbers are MOT's.

    Outlines in pixels have as many numbers, but neither -1 nor a flag in these places.
    """
    if not 7 <= len(row) <= 10 or any(map(math.isnan, row)):
        return False
    if row[0] < 0 or row[0] % 1 or row[1] % 1 or not min(row[4:6]) > 2:
        return False
    is_untracked = row[1] == -1
    if len(row) < 9:
        return is_untracked
    is_ground_truth = row[6] in (0, 1) and (len(row) == 10 or -1 <= row[8] <= 1)
    is_tracked = row[8] == -1 or (len(row) == 9 and 0 < row[6] < 1 and not row[7] % 1)
    return is_untracked or is_ground_truth or is_tracked


# ---- The table of formats ------------------------------------------------------------------------


class Reader(NamedTuple):
    module: str  # below `detmap`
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
TOOLS = (  # those of records/layouts.py, which "json" tells apart
    *("label-studio", "via", "sagemaker", "huggingface", "bdd100k", "createml", "darknet"),
    *("darkflow", "ultralytics-json", "roboflow", "transformers", "tensorflow", "florence-2"),
    *("rekognition", "google-vision", "vertex", "azure", "gemini", "qwen", "qwen3"),
)
READERS = {
    "labelme": Reader("formats.labelme", (".json",), LABELME, has_folders=True),
    "geojson": Reader("formats.geojson", (".geojson", ".json"), GEOJSON, has_folders=True),
    "coco": Reader("formats.coco", JSON, is_coco),
    "ultralytics": Reader("formats.coco"),
    "odgt": Reader("challenges.crowdhuman", (".odgt", *JSON), ODGT),
    "nuscenes": Reader(
        "challenges.nuscenes.reading", (".json",), NUSCENES, has_folders=True, has_splits=True
    ),
    "json": Reader("formats.records", JSON + TEXT, JSON_START, has_folders=True),
    **dict.fromkeys(TOOLS, Reader("formats.records")),
    "cvat": Reader("formats.cvat", (".xml",), CVAT, has_splits=True),
    "voc": Reader("formats.voc", (".xml",), has_folders=True, has_splits=True),
    "data-yaml": Reader("formats.yolo.data_yaml", (".yaml", ".yml"), has_splits=True),
    "darknet-log": Reader("formats.box_lists", TEXT, DARKNET_LOG),
    "wider-face": Reader("formats.box_lists", TEXT, WIDER_FACE),
    "wider-results": Reader("challenges.widerface", TEXT, WIDER_RESULTS, has_folders=True),
    "wider-mat": Reader("challenges.widerface"),
    "keras-yolo": Reader("formats.box_lists", TEXT, KERAS_YOLO),
    "retinanet": Reader("formats.box_lists", CSV + TEXT, is_retinanet),
    "deepstream": Reader("formats.deepstream", TEXT, is_deepstream, has_folders=True),
    "kitti": Reader("challenges.kitti", TEXT, KITTI, has_folders=True, has_splits=True),
    "visdrone": Reader("challenges.visdrone", TEXT, is_visdrone, has_folders=True),
    "mot": Reader("formats.mot", TEXT + CSV, is_mot, has_folders=True),
    "dota": Reader("formats.dota", TEXT, DOTA, has_folders=True),
    "lidar": Reader("formats.lidar", TEXT, LIDAR, has_folders=True),
    "table": Reader("formats.table", CSV + TEXT, has_table_header),
    "text": Reader("formats.yolo", TEXT, has_folders=True),
    "yolo": Reader("formats.yolo"),
    "yolo-segment": Reader("formats.yolo"),
    "yolo-pose": Reader("formats.yolo"),
    "per-class": Reader("formats.per_class"),
    "parquet": Reader("formats.table", PARQUET, has_folders=True),
    "shards": Reader("formats.shards"),
    "arrays": Reader("formats.arrays"),
}
# The reader that says what is wrong with a file that no row fits.
FALLBACKS = {
    ".odgt": "odgt",
    **dict.fromkeys(JSON, "coco"),
    **dict.fromkeys(CSV, "table"),
    ".geojson": "geojson",
}
SHARD_SUFFIXES = (*PARQUET, ".jsonl", ".ndjson")  # in a folder of detections
WIDER_LEVELS = {level: f"wider_{level}_val.mat" for level in ("easy", "medium", "hard")}
NO_CLASS = "(no class)"  # the one class of a side that states none
HEAD_BYTES = 1 << 16  # how far into a file its mark may be


def head_of(path: str) -> bytes:
    return read_head(path, HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


def by_suffix_and_mark(ending: str, head: bytes) -> str | None:
    """Give the first row of `READERS` that fits a file."""
    fitting = (name for name, row in READERS.items() if ending in row.suffixes and row.fits(head))
    return next(fitting, FALLBACKS.get(ending))


SWAPPED = "Are the arguments swapped? The ground truth comes first."


PER_CLASS_FILE = re.compile(
    r"(?:(?:comp\d+[-_](?:[-0-9a-f]+_)?)?det_(?:test|val|train|trainval|minival)\d*|task[12])_(.+)",
    re.IGNORECASE,
)


def is_data_frame(source: Any) -> bool:
    return "columns" in dir(source)  # reading them would make a lazy frame work out its schema


# ---- Ground truth with scores, and detections without --------------------------------------------

NO_SCORES = "no-scores"
YOLO_COMMAND = (
    "`yolo val model=best.pt data=data.yaml save_txt=True save_conf=True` saves what detmap reads, "
    "in runs/detect/val/labels."
)


def with_equal_scores(found: Annotations) -> Annotations:
    """Make detections of boxes that have no scores. A check adds figures to the note."""
    message = f"There are no scores in {found.origin.source}, so each box counts as 1."
    if found.origin.format == "yolo":
        message += f" {YOLO_COMMAND}"
    table = replace(found.table, scores=np.ones(len(found.table)), area=None, flags=None, ids=None)
    return found._replace(table=table, notes=(*found.notes, InputWarning(NO_SCORES, message)))


def has_no_scores(notes: Iterable[InputWarning], table: Table) -> bool:
    """Tell whether a table's scores are those of `with_equal_scores`."""
    return NO_SCORES in dict(notes) and bool(np.all(table.scores == 1))


def warn_of_scores(scores: Any, source: str) -> tuple[InputWarning, ...]:
    """Warn that ground truth has scores.

    Scores that are all the same, as a labelling tool may write them, mean nothing.
    """
    scores = np.asarray(scores, float)
    if not len(scores := scores[np.isfinite(scores)]) or scores.min() == scores.max():
        return ()
    message = (
        f"{source} has scores from {scores.min():g} to {scores.max():g}, which ground truth does "
        "not, and every row counted as an object. Are the arguments swapped, or are these a "
        "model's labels?"
    )
    return (InputWarning("ground-truth-has-scores", message),)
