"""Find and decode image files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detmap.io.folders import picture_files
from detmap.io.ids import PICTURE_SUFFIXES
from detmap.parsing import is_folder, opened
from detmap.utils import InputError, first_few

if TYPE_CHECKING:
    from PIL.Image import Image

DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L")


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and below it, in order of name, without hidden ones."""
    return [folder / name for name in _image_names(folder)]


def _image_names(folder: Path) -> list[str]:
    if not is_folder(folder):
        raise InputError(f"{folder}: there is no such folder")
    if not (names := picture_files(str(folder))):
        raise InputError(f"{folder}: holds no images ({', '.join(sorted(PICTURE_SUFFIXES))})")
    return sorted(names, key=lambda name: name.split("/"))


def paired_files(first: Path, second: Path) -> list[tuple[str, str, str]]:
    """The names and paths of two folders' images, joined by path without its extension."""
    a, b = _by_name(first), _by_name(second)
    for folder, missing in ((second, a.keys() - b.keys()), (first, b.keys() - a.keys())):
        if missing:
            raise InputError(
                f"{folder}: has no image for {first_few(sorted(missing))}; "
                "images pair by file name, without its extension"
            )
    return [(name, a[name], b[name]) for name in a]


def _by_name(folder: Path) -> dict[str, str]:
    named, prefix = dict[str, str](), os.path.join(folder, "")
    for file in _image_names(folder):
        name, path = file.rpartition(".")[0], prefix + file
        if named.setdefault(name, path) != path:
            raise InputError(f"{named[name]} and {path} share a name; keep one of them")
    return named


def pixels(path: str | Path) -> np.ndarray:
    """Grey (h, w) at the file's depth, or 8-bit RGB (h, w, 3). Alpha is dropped."""
    image = decoded(path)
    if image.mode not in DEEP_MODES:
        image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    return np.asarray(image)


def rgb_image(path: Path) -> "Image":
    """The file as an 8-bit RGB Pillow image."""
    from PIL import Image

    values = pixels(path)
    if values.dtype.name == "uint16":  # Pillow's conversion would clip these to white
        values = (values >> 8).astype(np.uint8)
    if values.dtype.name != "uint8":
        raise InputError(f"{path}: {values.dtype} pixels have no known range; save it with 8 bits")
    return Image.fromarray(values).convert("RGB")


def decoded(path: str | Path) -> "Image":
    from PIL import Image, ImageOps

    with opened(path) as file:
        try:
            with Image.open(file) as image:
                ImageOps.exif_transpose(image, in_place=True)
                image.load()
                return image
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(f"{path}: cannot be read as an image ({cause})") from error
