"""Tell a file's or a folder's format from its name and its first bytes, and find a split in it."""

import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from detmap.data.ids import PICTURE_SUFFIXES
from detmap.formats import (
    NUSCENES_TABLES,
    PER_CLASS_FILE,
    READERS,
    SHARD_SUFFIXES,
    TOOLS,
    WIDER_LEVELS,
    YOLO_COMMAND,
    by_suffix_and_mark,
    head_of,
)
from detmap.formats.folders import SPLITS, is_side_file, walk
from detmap.options import Side
from detmap.parsing import (
    as_path,
    in_archive,
    is_file,
    is_folder,
    is_stream,
    suffix,
    suffix_by_content,
)
from detmap.run import option
from detmap.utils import InputError, UndescribedError

DATASET_FILES = {"data.yaml", "data.yml", "dataset.yaml", "dataset.yml"}
VALIDATION = ("val", "valid", "validation")
SAMPLED_FILES = 5  # of those in a folder that are not empty
KNOWN_SUFFIXES = [*dict.fromkeys(ending for row in READERS.values() for ending in row.suffixes)]
LABEL_SUFFIXES = [each for each in KNOWN_SUFFIXES if each not in READERS["data-yaml"].suffixes]


def locate(
    path: str, side: Side, name: str | None, split: str | None
) -> tuple[str, str, str | None]:
    """Find the format, the path to read, and the split if the reader has yet to apply it."""
    if name is None and (levels := _wider_levels(path)):
        return "wider-mat", levels, split
    if not is_folder(path):
        return name or _recognise_file(path), path, split
    if name and not split and not _is_one_file(name):
        return name, path, None
    if name in (None, "nuscenes") and (tables := _nuscenes_tables(path)):
        return "nuscenes", tables, split
    folder, files = _contents(path)
    if split is not None and not _lists_its_splits(folder, files, name):
        if (subset := _find_subset(folder, files, split)) is not None:
            return locate(subset, side, name, None)
        if len(subsets := _subsets(files)) > 1:
            raise InputError(f"{path} has no {split!r} split. It has {', '.join(subsets)}.")
    if name is None:
        return *_recognise_folder(folder, files, side), split
    own = [each for each in files if suffix(each) in READERS[name].suffixes]
    if _is_one_file(name) and len(own) == 1:
        return name, os.path.join(folder, own[0]), split
    return name, folder, split


def recognise_path(path: str, side: Side) -> tuple[str, str]:
    """Find the format, and the path to read: the one given, or its one file that holds all."""
    return locate(path, side, None, None)[:2]


def reader_of_fields(source: Any, side: Side, name: str | None) -> str:
    """Give the reader of a source whose fields the caller states."""
    if name in (*TOOLS, "geojson"):
        return name
    if name not in (None, "json", "table", "parquet", "shards"):
        raise InputError(
            f"{option(f'{side}_fields')} describes JSON or a table, and does not go with "
            f"{option(f'{side}_format', name)}."
        )
    if not isinstance(source, str | os.PathLike):
        kind = source.get("type") if isinstance(source, Mapping) else None
        is_map = hasattr(type(source), "__geo_interface__") or kind in (
            "Feature",
            "FeatureCollection",
        )
        return "geojson" if is_map else "json"
    path = as_path(source, "the source")
    paths = [os.path.join(path, each) for each in walk(path)] if is_folder(path) else [path]
    if not (paths := [each for each in paths if suffix(each) in LABEL_SUFFIXES or each == path]):
        raise InputError(
            f"{path} has no JSON or tables for {option(f'{side}_fields')} to describe."
        )
    if suffix(paths[0]) in (".xml", *READERS["data-yaml"].suffixes):
        raise InputError(
            f"{option(f'{side}_fields')} describes JSON or a table, and not {paths[0]}."
        )
    return "geojson" if READERS["geojson"].fits(head_of(paths[0])) else "json"


def other_subsets(folder: str, chosen: str) -> list[str]:
    """Give the paths of a folder's subsets, apart from that which holds the path `chosen`."""
    folder, files = _contents(folder)
    paths = set()
    for split in _subsets(files):
        with contextlib.suppress(InputError):
            paths.add(_find_subset(folder, files, split))
    return sorted(
        path
        for path in paths
        if path
        and not f"{chosen}/".replace(os.sep, "/").startswith(f"{path}/".replace(os.sep, "/"))
    )


def _nuscenes_tables(folder: str) -> str | None:
    """Give the folder or its one release, found without walking a million sensor files."""
    places = [folder, *(os.path.join(folder, f"v1.0-{each}") for each in ("trainval", "mini"))]
    found = [
        place
        for place in places
        if any(is_file(os.path.join(place, table)) for table in NUSCENES_TABLES)
    ]
    if len(found) > 1:
        raise InputError(f"{folder} has several releases of nuScenes. Name one, as {found[1]}.")
    return found[0] if found else None


def _wider_levels(path: str) -> str | None:
    """Give the place of WIDER FACE's MAT files: the path, or a folder in it, as in eval_tools."""
    if not is_folder(path):
        return path if re.fullmatch(r"wider_\w+_val\.mat", os.path.basename(path)) else None
    below = ("", "ground_truth", "eval_tools/ground_truth")
    places = (os.path.join(path, each) if each else path for each in below)
    names = WIDER_LEVELS.values()
    return next((at for at in places if any(is_file(os.path.join(at, n)) for n in names)), None)


def _is_one_file(name: str) -> bool:
    return bool(READERS[name].suffixes) and not READERS[name].has_folders


def _contents(folder: str) -> tuple[str, list[str]]:
    """Give the files that may be labels. A zip's lone top folder stands in for the zip."""
    files = walk(folder)
    with in_archive(folder) as (archive, _):
        tops = {name.partition("/")[:2] for name in files} if archive else set()
    if len(tops) == 1 and (top := tops.pop())[1] and top[0].lower() not in SPLITS:
        return _contents(os.path.join(folder, top[0]))
    return folder, [name for name in files if not is_side_file(folder, name)]


def _lists_its_splits(folder: str, files: list[str], name: str | None) -> bool:
    has_yaml = name in (None, "data-yaml") and not DATASET_FILES.isdisjoint(files)
    return has_yaml or is_folder(os.path.join(folder, "ImageSets"))


def _find_subset(folder: str, files: list[str], split: str) -> str | None:
    """Find a split's files, such as valid/, labels/val2017/ or instances_Validation.json."""
    spellings = "|".join(VALIDATION if split.lower() in VALIDATION else [re.escape(split)])
    labels = [name for name in files if suffix(name) in LABEL_SUFFIXES]
    folders = {name.rpartition("/")[0] for name in labels}
    places = {"/".join(each.split("/")[:depth]) for each in folders for depth in (1, 2, 3)}
    if len(labels) <= 4 * SAMPLED_FILES:  # more would be a file per image, such as val_001.txt
        places |= {name for name in labels if _is_one_file_of_all(os.path.join(folder, name))}
    for pattern in (spellings, rf"(.*[-_. ])?({spellings})\d*([-_. ].*)?"):
        found = [
            each for each in places if re.fullmatch(pattern, each.rpartition("/")[2], re.IGNORECASE)
        ]
        least = min((each.count("/") for each in found), default=0)
        if len(found := sorted(each for each in found if each.count("/") == least)) > 1:
            raise InputError(
                f"{folder}: {option('split', split)} fits both {found[0]} and {found[1]}. Name "
                "the one to read."
            )
        if found:
            return os.path.join(folder, found[0])
    return None


def _is_one_file_of_all(path: str) -> bool:
    """Tell whether a file may hold a whole subset."""
    return suffix(path) not in (".xml", ".txt") or _is_one_file(_recognise_file(path))


def _subsets(files: list[str]) -> list[str]:
    labels = (name for name in files if suffix(name) in LABEL_SUFFIXES)
    return sorted(SPLITS & {word for name in labels for word in re.split(r"[^a-z]", name.lower())})


def _recognise_file(path: str) -> str:
    ending, head = "" if is_stream(path) else suffix(path), head_of(path)
    if ending not in KNOWN_SUFFIXES:
        refuse_unread(path, ending, head)
        ending = suffix_by_content(head)
    name = by_suffix_and_mark(ending, head)
    assert name is not None
    if name in ("text", "dota") and PER_CLASS_FILE.fullmatch(os.path.basename(path)):
        return "per-class"
    if name == "text" and is_stream(path):
        return "table"  # a pipe has no name, so it cannot be the text file of one image
    if name in ("text", "table"):
        refuse_unread(path, "", head)
    return name


def _recognise_folder(folder: str, files: list[str], side: Side) -> tuple[str, str]:
    """Give a folder's format, and the path to read.

    Files of another kind are strays if they are at most half as many.
    """
    has_own_labels = any("/" not in name and suffix(name) == ".txt" for name in files)
    if side == "gt" and not has_own_labels and (found_yaml := DATASET_FILES.intersection(files)):
        return "data-yaml", os.path.join(folder, min(found_yaml))
    by_suffix, prefix = defaultdict(list), os.path.join(folder, "")
    for name in files:
        by_suffix[suffix(name)].append(prefix + name)
    first, second = sorted(LABEL_SUFFIXES, key=lambda ending: -len(by_suffix[ending]))[:2]
    paths, rivals = by_suffix[first], by_suffix[second]
    if not paths:
        if files:
            refuse_unread(prefix + files[0], suffix(files[0]), b"", pictures=False)
            raise InputError(
                f"{folder} has no label files ({', '.join(LABEL_SUFFIXES)}). "
                f"Its first file is {files[0]}."
            )
        return "text", folder
    if 2 * len(rivals) > len(paths):
        raise InputError(
            f"{folder} has both {first} and {second} files, so its format is ambiguous. Name the "
            f"file to read, or the format with {option(f'{side}_format')}."
        )
    name = _commonest_format(paths)
    if side == "dt" and first in SHARD_SUFFIXES and name in ("coco", "parquet"):
        return "shards", folder
    if first == ".txt" and name == "table":  # a stray header, which the text reader points out
        name = "text"
    if not _is_one_file(name) and name != "json":
        return name, folder
    subsets = _subsets([path.removeprefix(prefix) for path in paths])
    is_file_per_split = len(subsets) == len(paths) > 1
    if name == "json" and not is_file_per_split:
        return name, folder
    if len(paths) > 1:
        can_choose = side == "gt" and len(subsets) > 1
        choice = f", or choose {' or '.join(subsets)} with {option('split')}" if can_choose else ""
        raise (InputError if len(subsets) > 1 or name != "table" else UndescribedError)(
            f"{folder} has {len(paths):,} {first} files, such as {paths[0].removeprefix(prefix)}. "
            f"Name the one to read{choice}."
        )
    return name, paths[0]


def _commonest_format(paths: list[str]) -> str:
    """Give the format of most files.

    A tie goes to one with a file per image, and then to one with a mark.
    """
    # A file without a number says nothing: it may be empty, or a model's "No objects".
    filled = (path for path in paths if re.search(rb"\d", head_of(path)))
    found = [*map(_recognise_file, [*itertools.islice(filled, SAMPLED_FILES)] or paths[:1])]
    return max(
        found, key=lambda name: (found.count(name), READERS[name].has_folders, name != "text")
    )


# ---- Files that no reader takes ------------------------------------------------------------------
#
# Say what a file that detmap does not read looks like, and what to do instead.

EXPORT = "Export the boxes as COCO JSON, YOLO text or CSV."
BY_SUFFIX = {
    (".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"): "an archive. Unpack it, or zip it.",
    (".zip",): "a zip inside a zip. Unpack the outer one.",
    (".xlsx", ".xls", ".ods", ".numbers"): "a workbook. Save the sheet as CSV.",
    (".pt",): f"a model's weights, or another pickle. detmap runs no model. {YOLO_COMMAND}",
    (".onnx", ".engine", ".tflite"): f"a model, and detmap runs none. {YOLO_COMMAND}",
    (".pkl", ".pickle", ".pth", ".cache"): f"a pickle, which can run code. {EXPORT}",
    (".npz",): "a saved result, which compare, rank and Result.load take, or a file of arrays.",
    (".npy", ".mat", ".h5"): "a file of arrays. Load it in Python, and pass the arrays.",
    (".tfrecord", ".record"): f"a TensorFlow record file. {EXPORT}",
    (".pbtxt", ".names"): "a list of class names. Give it with {names}.",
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
}


def refuse_unread(path: str, ending: str, head: bytes, pictures: bool = True) -> None:
    """Raise if the suffix or the first bytes are those of a known kind of file."""
    if pictures and ending in PICTURE_SUFFIXES:
        raise InputError(
            f"{path} is an image. Give the labels, and their images with {option('images')}."
        )
    kinds = [kind for endings, kind in BY_SUFFIX.items() if ending in endings]
    kinds += [kind for start, kind in BY_START.items() if re.search(start, head[:1000])]
    if kinds:
        kind = kinds[0].format(names=option("names"))
        raise InputError(f"{path} is not read: it looks like {kind}")


def unread_kind(keys: Collection[str]) -> str | None:
    """Say what JSON with these keys is, if it is of a known kind that has no reader."""
    return next((kind for each, kind in BY_KEYS.items() if set(each.split()) <= set(keys)), None)
