"""One split of a YOLO dataset, found through its data.yaml."""

import contextlib
import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detmap.data import Annotations, Images, ListedPictures
from detmap.data.ids import image_name, split_name
from detmap.formats import SWAPPED
from detmap.formats.folders import LabelFiles, label_files, picture_files
from detmap.formats.names import read_names, read_yaml, with_names
from detmap.formats.pictures import picture_sizes
from detmap.formats.yolo import keypoint_shape, read_files, with_sigmas
from detmap.formats.yolo.layouts import TextOptions
from detmap.options import Options, Side
from detmap.parsing import as_path, exists, is_file, is_folder, read_utf8, suffix
from detmap.run import option
from detmap.utils import InputError, NoScoresError

SPLITS = ("train", "val", "test")
MAX_FOLDERS = 8  # how much of a path from another machine is looked for here
NEED_PLUGINS = (".avif", ".dng", ".heic", ".heif")  # of Pillow; without one, the size is unknown


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "a data.yaml")
    if side == "dt":
        raise NoScoresError(f"{path} describes ground truth. {SWAPPED}")
    settings = read_yaml(path)
    places = [
        _find(entry, settings, path) for entry in _entries(settings, path, options.split or "val")
    ]
    pictures = list(dict.fromkeys(picture for place in places for picture in _pictures(place)))
    request = TextOptions(path, side, options, "yolo", keypoint_shape(settings, path))
    if pictures:
        annotations = _read_beside(pictures, request)
    else:
        # Ultralytics reads every subfolder.
        folders = [label_files(_labels_of(place), [".txt"], lambda _: True) for place in places]
        paths = [each for folder in folders for each in folder.paths]
        images = [each for folder in folders for each in folder.images]
        annotations = read_files(LabelFiles(path, paths, images), request)
    others = functools.partial(_other_images, settings, path, options.split or "val")
    annotations = with_sigmas(annotations, settings, path, options)._replace(other_splits=others)
    if "names" in settings and options.names is None:
        return with_names(annotations, read_names(path), path)
    return annotations


def _other_images(settings: dict[str, Any], path: str, chosen: str) -> list[str]:
    """List the images of the other splits, as far as they are on this machine."""
    images: list[str] = []
    for split in set(SPLITS) - {split_name(chosen)}:
        with contextlib.suppress(InputError):
            for place in (
                _find(entry, settings, path) for entry in _entries(settings, path, split)
            ):
                pictures = [picture.as_posix() for picture in _pictures(place)]
                images += pictures or label_files(_labels_of(place), [".txt"]).images
    return images


def _entries(settings: dict[str, Any], path: str, split: str) -> list[str]:
    """Give the folders or lists of the chosen split, however the file spells its name."""
    keys = [key for key in settings if key == split]
    keys += [key for key in settings if split_name(key) == split_name(split)]
    entry: Any = settings[keys[0]] if keys else None
    entries = entry if isinstance(entry, list) else [entry]
    if not entry or not all(isinstance(each, str) for each in entries):
        present = ", ".join(key for key in settings if split_name(key) in SPLITS) or "none"
        raise InputError(
            f"{path} has no {split!r} split. Choose with {option('split')}; it has {present}."
        )
    return entries


def _find(entry: str, settings: dict[str, Any], path: str) -> Path:
    """Find a split's entry on disk.

    `path` often names another machine's folder, and Roboflow puts a spare ../ in entries.
    """
    home, root = Path(path).absolute().parent, settings.get("path")
    roots = [home]
    if isinstance(root, str):
        roots = [home / root, Path(root).absolute(), home / "datasets" / root, home]
    entry = entry.replace("\\", "/")
    tried = [
        Path(os.path.normpath(each / spelling))
        for each in roots
        for spelling in (entry, entry.removeprefix("../"))
    ]
    # YOLOv5 keeps its YAML files in data/, and counts from the project's root, where it is run.
    projects = [home.parent] * (home.name == "data") + [Path.cwd()]
    below = root if isinstance(root, str) else ""
    in_project = [Path(os.path.normpath(each / below / entry)) for each in projects]
    for place in tried + _moved_to(home, entry) + in_project:
        if _is_there(place):
            return place
    raise InputError(f'{path}: {tried[0]} does not exist. Correct "path" or the split\'s entry.')


def _is_there(place: Path) -> bool:
    return exists(place) or is_folder(_labels_of(place))


def _moved_to(home: Path, stated: str) -> list[Path]:
    """Where a path may be if its data set was moved to `home`: each of its ends, longest first.

    An end has two parts or more, since "images" alone could be any split's.
    """
    parts = [part for part in stated.split("/") if part not in ("", ".", "..")][-MAX_FOLDERS:]
    return [home.joinpath(*parts[start:]) for start in range(len(parts) - 1)]


def _pictures(place: Path) -> list[Path]:
    """Give the images of a folder, or those that a text file lists."""
    if not is_file(place):
        return [place / name for name in picture_files(str(place))] if is_folder(place) else []

    @functools.cache
    def folder(stated: str) -> Path:
        written = Path(os.path.normpath(place.parent / stated))
        # Ultralytics and darknet take a path without "./" from the working folder.
        from_here = [] if stated.partition("/")[0] == "." else [Path(os.path.abspath(stated))]
        tried = [written, *(from_here if stated else ()), *_moved_to(place.parent, stated)]
        return next(filter(_is_there, tried), written)

    lines = map(str.strip, read_utf8(str(place)).decode().replace("\\", "/").splitlines())
    return [folder(line.rpartition("/")[0]) / line.rpartition("/")[2] for line in lines if line]


def _labels_of(folder: Path) -> Path:
    """Find the labels by YOLO's rule: the last folder called images is replaced by labels."""
    parts = list(folder.parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _read_beside(pictures: list[Path], request: TextOptions) -> Annotations:
    """Read the pictures' labels.

    Every picture is an image of the split, whether it has a label file or not.
    """
    label_folder = {
        folder: _labels_of(folder) for folder in {picture.parent for picture in pictures}
    }
    labels = [
        os.path.join(label_folder[picture.parent], f"{picture.stem}.txt") for picture in pictures
    ]
    root = os.path.commonpath(list(label_folder))
    names = [picture.relative_to(root).as_posix() for picture in pictures]
    ids = [image_name(name) for name in names]
    labelled = {label: each for label, each in zip(labels, ids, strict=True) if is_file(label)}
    if not labelled:
        raise InputError(f"{request.source}: no image has a label file, such as {labels[0]}")
    annotations = read_files(LabelFiles(request.source, [*labelled], [*labelled.values()]), request)

    position = {each: number for number, each in enumerate(ids)}
    image_of = np.array([position[str(each)] for each in annotations.images.ids], np.int32)
    is_sized = request.options.image_sizes is not None or request.options.images is not None
    sizes = None
    if not is_sized and exists(pictures[0]):
        paths = [str(picture) for picture in pictures]
        sizes = picture_sizes(paths, np.array([suffix(path) not in NEED_PLUGINS for path in paths]))
    listed = ListedPictures(root, names) if exists(pictures[0]) else None
    return annotations._replace(
        origin=annotations.origin._replace(pictures=listed),
        images=Images([*ids], names, sizes, np.ones(len(ids), bool)),
        table=replace(annotations.table, image=image_of[annotations.table.image]),
    )
