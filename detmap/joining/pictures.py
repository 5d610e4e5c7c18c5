"""Image files, read only from inside one folder."""

import contextlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from detmap.data import Images, ListedPictures
from detmap.formats.folders import picture_files
from detmap.formats.pictures import rgb_image, upright_size
from detmap.joining.file_names import SameNameError, link_names
from detmap.parsing import as_path, is_file, is_folder
from detmap.utils import InputError, InputWarning, pluralize

T = TypeVar("T")

PROBLEMS = {
    "image-missing": "could not be found in the folder",
    "image-outside-folder": "led out of the folder through a link, which is not followed",
    "image-unreadable": "could not be read",
    "image-size-differs": "had other proportions than the labels state, so shapes may be misplaced",
}


class PictureFolder:
    """A name from a label file only chooses among the folder's own files: it is never opened."""

    def __init__(self, folder: Any) -> None:
        is_listed = isinstance(folder, ListedPictures)
        self.folder = as_path(folder.folder if is_listed else folder, "images")
        if not is_folder(self.folder):
            raise InputError(f"{self.folder}: the images must be a folder")
        self._root = Path(os.path.realpath(self.folder))
        self._files = folder.files if is_listed else picture_files(self.folder)
        self._problems: dict[str, set[str]] = {code: set() for code in PROBLEMS}

    def find(self, images: Images) -> list[str | None]:
        """Each image's file: that of its exact name, or else the one that joining would take."""
        names, files = images.display_names(), set(self._files)
        positions = [-1] * len(names)
        with contextlib.suppress(SameNameError):  # then only exact names are certain
            sources = self.folder, "the labels"
            positions = link_names(self._files, names, sources, not images.names).tolist()
        return [
            name if name in files else self._files[position] if position >= 0 else None
            for name, position in zip(names, positions, strict=True)
        ]

    def open(self, name: str, file: str | None) -> Image.Image | None:
        """Open a picture, upright and in RGB, or note the problem and give None."""
        return self._read(name, file, rgb_image)

    def size(self, name: str, file: str | None) -> tuple[int, int] | None:
        """Give the upright picture's width and height, from its header, or None as for `open`."""
        return self._read(name, file, upright_size)

    def _read(self, name: str, file: str | None, read: Callable[[Path], T]) -> T | None:
        path = Path(os.path.realpath(self._root / (file or "")))
        if not path.is_relative_to(self._root):
            self.note("image-outside-folder", name)
        elif not is_file(path):
            self.note("image-missing", name)
        else:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Pillow's, of size and metadata
                    return read(path)
            except (InputError, OSError, SyntaxError, ValueError, Image.DecompressionBombError):
                self.note("image-unreadable", name)
        return None

    def note(self, code: str, name: str) -> None:
        self._problems[code].add(name)

    def warnings(self) -> list[InputWarning]:
        return [
            InputWarning(
                code,
                f"{self.folder}: {pluralize(len(names), 'image')} {PROBLEMS[code]} "
                f"(first: {min(names)}). The figures are not affected.",
            )
            for code, names in self._problems.items()
            if names
        ]
