"""Find the label files of a folder, and name the images that they describe."""

import functools
import os
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from detmap.data.ids import PICTURE_SUFFIXES, image_name
from detmap.parsing import (
    as_path,
    in_archive,
    is_file,
    is_folder,
    read_bytes,
    suffix,
)
from detmap.run import option
from detmap.utils import UNFINISHED, InputError, InputWarning

# Text files that often lie beside labels. One that does hold boxes is a label file all the same.
CLASS_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "predefined_classes.txt")
LIST_ENDINGS = (".names", "_darknet.labels")
SPLITS = {"train", "val", "valid", "validation", "test"}
OTHER_TEXT = re.compile(
    rf"(readme.*|licen[cs]e|notes?|images|labelmap|trainval|{'|'.join(SPLITS)})\.txt"
)
HIDDEN = re.compile(r"(?:^|/)(?:\.|~\$|__MACOSX|lost\+found)")
COPY_MARK = re.compile(r"(?: - copy| copy)(?: \(?\d+\)?)?$| ?\((?:\d+|copy)\)$", re.IGNORECASE)
FOUR_NUMBERS = re.compile(rb"(?<![ \t,;])(?:[ \t,;]+[-+]?[.,]?\d[-+.\deE]*){4}")
ONLY_NUMBERS = re.compile(rb"[-+.\deE\s]*")


class LabelFiles(NamedTuple):
    source: str
    paths: list[str]
    images: list[str]  # each path below the source, without its extension
    class_list: str | None = None
    notes: tuple[InputWarning, ...] = ()

    def left_out_of(self, split: "LabelFiles") -> Callable[[], list[str]] | None:
        """Make the `Annotations.other_splits` of a part of these files."""
        others = set(self.images).difference(split.images)
        return functools.partial(sorted, others) if others else None


def walk(folder: str) -> list[str]:
    """List the visible files at any depth, as sorted paths below the folder."""

    with in_archive(folder) as (archive, member):
        if archive is not None:
            prefix = f"{member}/" if member else ""
            names = (name.removeprefix(prefix) for name in archive.files if name.startswith(prefix))
            return sorted(name for name in names if not HIDDEN.search(name))

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error

    found: list[str] = []
    visited = set()  # links may lead back
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (place := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(place)
        if UNFINISHED in folders:
            raise InputError(f"{parent} was never written to the end. Empty it, and convert again.")
        folders[:] = sorted(name for name in folders if not HIDDEN.match(name))
        below = os.path.relpath(parent, folder).replace(os.sep, "/")
        prefix = "" if below == "." else f"{below}/"
        found += [prefix + name for name in files if not HIDDEN.match(name)]
    return sorted(found)


def picture_files(folder: str) -> list[str]:
    """List the image files at any depth, as sorted paths below the folder."""
    return [name for name in walk(folder) if os.path.splitext(name)[1].lower() in PICTURE_SUFFIXES]


def is_side_file(folder: str, name: str) -> bool:
    """Tell whether a file is a list of classes or of images, or a note, rather than labels."""
    if name.startswith("ImageSets/") or "/ImageSets/" in name:  # the VOC devkit's lists
        return True
    if name[-4:].lower() != ".txt":
        return False
    base = name.rpartition("/")[2].lower()
    if base not in CLASS_LISTS and not OTHER_TEXT.fullmatch(base):
        return False
    content = read_bytes(os.path.join(folder, name))
    is_prose = base.startswith("readme") and not ONLY_NUMBERS.fullmatch(content)
    return is_prose or not FOUR_NUMBERS.search(content)


def label_files(
    source: Any, suffixes: Collection[str], belongs: Callable[[str], bool] | None = None
) -> LabelFiles:
    """Give one file, or a folder's files with these extensions: its own, or else its subfolders'.

    Beside files of its own, a subfolder is often a backup. `belongs` may vouch for a file in one.
    """
    path = as_path(source, f"a source of {' or '.join(suffixes)} files")
    if not is_folder(path):
        return LabelFiles(path, [path], [_described_image(os.path.basename(path))])
    everything = walk(path)
    candidates = [name for name in everything if suffix(name) in suffixes]
    side_files = {name for name in candidates if is_side_file(path, name)}
    names = [name for name in candidates if name not in side_files]
    if not candidates and everything:
        raise InputError(
            f"{path} has no {' or '.join(suffixes)} files. Its first file is {everything[0]}."
        )
    class_lists = sorted(name for name in side_files if name.lower() in CLASS_LISTS)
    class_lists = [name for name in class_lists if read_bytes(os.path.join(path, name)).strip()]
    class_lists += [name for name in everything if name.endswith(LIST_ENDINGS) and "/" not in name]
    class_lists = [os.path.join(path, name) for name in class_lists] + _class_lists_above(path)
    notes: tuple[InputWarning, ...] = ()
    if any("/" not in name for name in names):
        nested = [name for name in names if "/" in name and not (belongs and belongs(name))]
        names = sorted(set(names).difference(nested))
        notes = (skipped(path, nested, "in subfolders"),) if nested else ()
    folders = {name.rpartition("/")[0] for name in names}
    if len(splits := SPLITS & {part for each in folders for part in each.lower().split("/")}) > 1:
        message = (
            f"{path}: the splits {' and '.join(sorted(splits))} were read together. To score one, "
            f"name its own folder, or choose the ground truth's with {option('split')}."
        )
        notes += (InputWarning("several-splits", message),)
    prefix = os.path.join(path, "")
    if copies := _copies(prefix, names):
        message = (
            f"{prefix}{copies[0]} is named as a copy of another file, and has the same content "
            f"({len(copies):,} in all). Each was read as an image of its own. Remove the copies."
        )
        notes += (InputWarning("copied-files", message),)
    return LabelFiles(
        path,
        [prefix + name for name in names],
        [*map(_described_image, names)],
        class_lists[0] if class_lists else None,
        notes,
    )


def class_list_beside(path: str) -> str | None:
    beside = (os.path.join(os.path.dirname(path), name) for name in CLASS_LISTS)
    return next((each for each in beside if each != path and is_file(each)), None)


def _class_lists_above(folder: str) -> list[str]:
    """Find obj.names, which CVAT's YOLO export keeps beside a folder such as obj_train_data."""
    parent, name = os.path.split(os.path.abspath(folder))
    listing = os.path.join(parent, "obj.names")
    return [listing] if re.fullmatch("obj_.+_data", name) and is_file(listing) else []


def _copies(prefix: str, names: list[str]) -> list[str]:
    """Find a file manager's copies: "a - Copy.txt" or "a (1).txt" beside an equal "a.txt"."""
    known, copies = set(names), []
    for name in names:
        if " " not in name and "(" not in name:
            continue
        stem, extension = os.path.splitext(name)
        original = COPY_MARK.sub("", stem) + extension
        if original != name and original in known:
            content = read_bytes(prefix + name)
            copies += [name] * bool(content.strip() and content == read_bytes(prefix + original))
    return copies


def skipped(source: str, names: list[str], which: str) -> InputWarning:
    files = "1 file" if len(names) == 1 else f"{len(names):,} files"
    return InputWarning(
        "skipped-files", f"{source}: left out {files} {which}, starting with {names[0]}."
    )


def _described_image(name: str) -> str:
    """Name the image that a file describes. Both a.txt and a.jpg.txt describe the image a."""
    stem, extension = os.path.splitext(name)
    return image_name(os.path.splitext(stem)[0] if extension.lower() == ".gz" else stem)
