"""Tell a file's or a folder's format from its name and its first bytes."""

import os
import re
from collections import defaultdict

from detmap.data.options import Side
from detmap.io.folders import is_side_file, walk
from detmap.io.readers.registry import HEAD_BYTES, READERS, SHARD_SUFFIXES, by_suffix_and_mark
from detmap.parsing.files import read_head, suffix
from detmap.parsing.table_columns import is_header
from detmap.utils.exceptions import InputError

PER_CLASS_FILE = re.compile(
    r"(?:(?:comp\d+[-_](?:[-0-9a-f]+_)?)?det_(?:test|val|train|trainval|minival)\d*|task[12])_(.+)",
    re.IGNORECASE,
)
DOTA_LINE = re.compile(
    r"""['"]?(imagesource|gsd|acquisition dates?)['"]?:"""
    r"|([-+.,\de]+[ \t]+){8}[^-+.\d\s]|([-+.\de]+[,;] *){8}[^-+.\d\s]",
    re.IGNORECASE,
)
DATASET_FILES = {"data.yaml", "data.yml", "dataset.yaml", "dataset.yml"}
SAMPLED = 20  # lines of a file, or files of a folder
LABEL_SUFFIXES = [
    *dict.fromkeys(
        ending for name in READERS if name != "data-yaml" for ending in READERS[name].suffixes
    )
]
UNREAD = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), "Unpack it first."),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "Save the sheet as CSV."),
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth"),
        "Pickles can run code, so save the boxes as COCO JSON or CSV.",
    ),
}


def recognise_path(path: str, side: Side) -> tuple[str, str]:
    """The format, and the path to read: the one given, or the file in it that holds everything."""
    return _recognise_folder(path, side) if os.path.isdir(path) else (_recognise_file(path), path)


def _recognise_file(path: str) -> str:
    ending = suffix(path)
    if ending in UNREAD:
        raise InputError(f"{path}: {ending} files are not read. {UNREAD[ending]}")
    name = by_suffix_and_mark(path) or "coco"
    return _recognise_text(path) if name == "text" else name


def _text_head(path: str) -> str:
    return read_head(path, HEAD_BYTES).decode("utf-8-sig", "ignore").strip()


def _recognise_text(path: str) -> str:
    """A lone .txt file may be anything."""
    head = _text_head(path)
    if head.startswith(("[", "{")):
        return "coco"
    if any(is_header(re.split(r"[,;|\s]", line)) for line in head.splitlines()[:SAMPLED]):
        return "table"
    return _recognise_lines([path])


def _recognise_lines(paths: list[str]) -> str:
    if any(PER_CLASS_FILE.fullmatch(os.path.basename(path)) for path in paths[:SAMPLED]):
        return "per-class"
    heads = filter(None, map(_text_head, paths))
    return "dota" if any(DOTA_LINE.match(next(heads, "")) for _ in range(3)) else "text"


def _recognise_folder(folder: str, side: Side) -> tuple[str, str]:
    """Files of another kind are strays if they are at most half as many."""
    names = [name for name in walk(folder) if not is_side_file(folder, name)]
    has_own_labels = any("/" not in name and suffix(name) == ".txt" for name in names)
    if side == "gt" and not has_own_labels and (found_yaml := DATASET_FILES.intersection(names)):
        return "data-yaml", os.path.join(folder, min(found_yaml))
    by_suffix, prefix = defaultdict(list), os.path.join(folder, "")
    for name in names:
        by_suffix[suffix(name)].append(prefix + name)
    first, second = sorted(LABEL_SUFFIXES, key=lambda ending: -len(by_suffix[ending]))[:2]
    paths, rivals = by_suffix[first], by_suffix[second]
    if not paths:
        if names:
            raise InputError(
                f"{folder} has no label files ({', '.join(LABEL_SUFFIXES)}). "
                f"Its first file is {names[0]}."
            )
        return "text", folder
    if 2 * len(rivals) > len(paths):
        raise InputError(
            f"{folder} has both {first} and {second} files, so its format is ambiguous. "
            f"Name the file to read, or the format with --{side}-format."
        )
    if side == "dt" and first in SHARD_SUFFIXES:
        return "shards", folder
    if first == ".txt":
        return _recognise_lines(paths), folder
    found = [_recognise_file(path) for path in paths[:SAMPLED]]
    name = max(found, key=lambda each: (found.count(each), READERS[each].has_folders))
    if READERS[name].has_folders:
        return name, folder
    if len(paths) > 1:
        raise InputError(
            f"{folder} has {len(paths):,} {first} files, such as {paths[0].removeprefix(prefix)}. "
            "Name the one to read."
        )
    return name, paths[0]
