"""Say what a file that detmap does not read looks like, and what to do instead."""

import re
from collections.abc import Mapping
from typing import Any

from detmap.io.ids import PICTURE_SUFFIXES
from detmap.utils import InputError, first_few

EXPORT = "Export the boxes as COCO JSON, YOLO text or CSV."
BY_SUFFIX = {
    (".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"): "an archive. Unpack it, or zip it.",
    (".zip",): "a zip inside a zip. Unpack the outer one.",
    (".xlsx", ".xls", ".ods", ".numbers"): "a workbook. Save the sheet as CSV.",
    (".pkl", ".pickle", ".pt", ".pth", ".cache"): f"a pickle, which can run code. {EXPORT}",
    (".npz",): "a saved result, which compare, rank and Result.load take, or a file of arrays.",
    (".npy", ".mat", ".h5"): "a file of arrays. Load it in Python, and pass the arrays.",
    (".tfrecord", ".record"): f"a TensorFlow record file. {EXPORT}",
    (".pbtxt", ".names"): "a list of class names. Give it with --names.",
    (".shp", ".gpkg", ".kml"): "a map layer. Convert it to GeoJSON.",
}
BY_START = {
    rb"\A(PK\x03\x04|\xd0\xcf\x11\xe0)": "a workbook, or a zip whose name lacks .zip.",
    rb"\A\x80[\x02-\x05]": f"a pickle, which can run code. {EXPORT}",
    rb"\Aversion https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`.",
    rb"(?i)\A\s*<(!doctype html|html)": "a web page. Download the file itself.",
    rb"region_shape_attributes|# Exported using VGG": "VIA's CSV. Export the annotations as JSON.",
    rb"\A[^\n]*,\"?annotation_id\"?,": "Label Studio's CSV. Export the project as JSON.",
    rb"\A\d+ -?\d+ [A-Za-z_]+( -?[\d.]+){14}": (
        "KITTI's tracking labels. Save a file per frame, without the first two fields."
    ),
    rb"\A(TRAIN|TRAINING|TEST|VALIDAT\w+|UNASSIGNED),": (
        "Google AutoML's CSV. Save it with a header such as image,label,xmin,ymin,xmax,ymax."
    ),
    rb"\A\s*# PASCAL Annotation Version 1": f"PASCAL's old text annotations. {EXPORT}",
    rb"\A% bbGt version": f"Caltech's bbGt annotations. {EXPORT}",
}
BY_KEYS = {
    "asset regions": "VoTT's JSON. Export the project as CSV or as Pascal VOC.",
    "assets tags": "VoTT's JSON. Export the project as CSV or as Pascal VOC.",
    "project metadata file": "a VIA 3 project. " + EXPORT,
    "items categories": f"Datumaro's JSON. {EXPORT}",
    "objects size tags": f"Supervisely's JSON. {EXPORT}",
    "objects imgHeight": f"Cityscapes' polygons. {EXPORT}",
    "data_row projects": f"Labelbox's export. {EXPORT}",
    "item annotations": f"V7 Darwin's JSON. {EXPORT}",
    "imageGcsUri": f"a Vertex AI data set. {EXPORT}",
    "samples": f"FiftyOne's JSON. {EXPORT}",
    "boxes labels": "a dict of arrays per image. Load it in Python, and pass the list.",
}


def refuse_unread(path: str, ending: str, head: bytes, pictures: bool = True) -> None:
    """Raise if the suffix or the first bytes are those of a known kind of file."""
    if pictures and ending in PICTURE_SUFFIXES:
        raise InputError(f"{path} is an image. Give the labels, and their images with --images.")
    kinds = [kind for endings, kind in BY_SUFFIX.items() if ending in endings]
    kinds += [kind for start, kind in BY_START.items() if re.search(start, head[:1000])]
    if kinds:
        raise InputError(f"{path} is not read: it looks like {kinds[0]}")


def unread_json(path: str, record: Any, is_lines: bool, side: str) -> InputError:
    """For valid JSON in no known layout. `record` is its first record, or all of it."""
    keys = [*record] if isinstance(record, Mapping) else []
    for wanted, kind in BY_KEYS.items():
        if set(wanted.split()) <= set(keys):
            return InputError(f"{path} is not read: it looks like {kind}")
    holds = f"the keys {first_few(keys, 8)}" if keys else f"{record!r:.60}"
    return InputError(
        f"{path} is valid JSON{' Lines' * is_lines}, but neither COCO nor another layout that is "
        f"read: it starts with {holds}. A COCO result has image_id, category_id, bbox and score, "
        f'and a COCO dataset has "annotations". Name any other format with --{side}-format.'
    )
