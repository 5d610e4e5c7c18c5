"""Find and decode picture files, and read the sizes of images."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap.data.ids import PICTURE_SUFFIXES
from detmap.formats.folders import picture_files
from detmap.native import Flags, FloatGrid
from detmap.parsing import as_path, input_suffix, is_folder, opened, read_json
from detmap.parsing.table_columns import find_roles
from detmap.run import option
from detmap.utils import InputError, first_few
from detmap.utils.progress import track

if TYPE_CHECKING:
    from PIL.Image import Image


# ---- Sizes ---------------------------------------------------------------------------------------

TIFF_WIDTH, TIFF_HEIGHT, ORIENTATION_TAG = 0x0100, 0x0101, 0x0112
QUARTER_TURNS = (5, 6, 7, 8)


def upright_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Give a picture's width and height as shown, after any turn that its EXIF data asks for.

    Only the header is read.
    """
    from PIL import Image

    with opened(path) as file, Image.open(file) as picture:
        # PNG's own method would decode the picture.
        exif = Image.Image.getexif(picture)
        width, height = picture.size
        if picture.format == "TIFF":  # whether Pillow has turned its size depends on the version
            width, height = exif[TIFF_WIDTH], exif[TIFF_HEIGHT]
        return (height, width) if exif.get(ORIENTATION_TAG) in QUARTER_TURNS else (width, height)


def picture_sizes(paths: Sequence[str], is_required: Flags) -> FloatGrid:
    """Give the `upright_size` of each picture.

    A picture that cannot be read is an error if it is required, and otherwise has NaN.
    """
    from PIL import Image

    sizes = np.full((len(paths), 2), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow warns of large pictures, but none is decoded
        for number, path in enumerate(track(paths, "reading image sizes")):
            try:
                sizes[number] = upright_size(path)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                if is_required[number]:
                    raise InputError(
                        f"cannot read the size of {path} ({error.__cause__ or error}). Give sizes "
                        f"with {option('image_sizes')}."
                    ) from error
    return sizes


def stated_sizes(given: Any) -> tuple[list[str], FloatGrid]:
    """Read image names and their sizes, from a mapping or a file."""
    source = "image_sizes"
    if not isinstance(given, Mapping):
        source = as_path(given, source)
        given = _in_table(source) if input_suffix(source) in (".csv", ".tsv") else read_json(source)
    if isinstance(given, Mapping) and isinstance(records := given.get("images"), list):  # COCO's
        records = [each for each in records if isinstance(each, Mapping)]
        given = {str(each.get("file_name", each.get("id"))): each for each in records}
    if not isinstance(given, Mapping):
        raise InputError(f"{source}: expected an object of image name to [width, height]")
    sizes = np.empty((len(given), 2))
    for number, (name, size) in enumerate(given.items()):
        try:
            width, height = (size["width"], size["height"]) if isinstance(size, Mapping) else size
            sizes[number] = float(width), float(height)
            is_valid = (
                not isinstance(size, str) and 0 < min(sizes[number]) <= sum(sizes[number]) < np.inf
            )
        except (TypeError, ValueError, KeyError, OverflowError):
            is_valid = False
        if not is_valid:
            raise InputError(f"{source}: {name!r} has {size!r:.60}, not a positive [width, height]")
    return [str(name) for name in given], sizes


def _size_columns(names: Sequence[object]) -> list[int]:
    """Give the positions of the image, the width and the height, as far as they are there."""
    roles = find_roles(names)
    choices = (
        ("file", "image_id", "class"),
        ("image_width", "width", "w"),
        ("image_height", "height", "h"),
    )
    found = ([roles[role] for role in choice if role in roles] for choice in choices)
    return [columns[0] for columns in found if columns]


def _in_table(path: str) -> dict[str, Any]:
    from detmap.parsing.sheets import DelimitedSheet, Header

    header = Header(lambda names: len(_size_columns(names)) == 3, "sizes", "image,width,height")
    sheet = DelimitedSheet(path, header)
    image, width, height = _size_columns(sheet.names)
    codes, names = sheet.labels(image)
    if None in names:
        row = int((codes == names.index(None)).argmax())
        raise InputError(f"{sheet.locate(row)}: {sheet.names[image]} is empty. Fill it in.")
    sizes = np.column_stack([sheet.numbers(width), sheet.numbers(height)])
    stated = sizes[np.unique(codes, return_index=True)[1]]
    if (differs := (np.abs(sizes - stated[codes]) > 0).any(axis=1)).any():
        raise InputError(f"{sheet.locate(int(differs.argmax()))}: the image has another size above")
    return dict(zip(names, stated.tolist(), strict=True))


# ---- Pixels --------------------------------------------------------------------------------------

DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L")


def image_files(folder: Path) -> list[Path]:
    """Give the images in a folder and below it, in order of name, without hidden ones."""
    return [folder / name for name in _image_names(folder)]


def _image_names(folder: Path) -> list[str]:
    if not is_folder(folder):
        raise InputError(f"{folder}: there is no such folder")
    if not (names := picture_files(str(folder))):
        raise InputError(f"{folder}: holds no images ({', '.join(sorted(PICTURE_SUFFIXES))})")
    return sorted(names, key=lambda name: name.split("/"))


def paired_files(first: Path, second: Path) -> list[tuple[str, str, str]]:
    """Give the names and paths of two folders' images, joined by path without its extension."""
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
    """Read a picture as grey (h, w) at the file's depth, or 8-bit RGB (h, w, 3).

    Alpha is dropped.
    """
    image = decoded(path)
    if image.mode not in DEEP_MODES:
        image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    return np.asarray(image)


def rgb_image(path: Path) -> "Image":
    """Give the file as an 8-bit RGB Pillow image."""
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
