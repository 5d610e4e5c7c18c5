"""The gallery's image files, read only from inside one folder."""

import base64
import contextlib
import io
import os
import warnings
from pathlib import Path
from typing import Any

from PIL import Image

from detmap.data.tables import Images
from detmap.display.overview import pluralize
from detmap.io.folders import picture_files
from detmap.io.joining.file_names import SameNameError, link_names
from detmap.metrics._pictures import rgb_image
from detmap.parsing.files import as_path
from detmap.utils.exceptions import InputError, InputWarning

JPEG_QUALITY = 80
PROBLEMS = {
    "image-missing": "could not be found in the folder",
    "image-outside-folder": "led out of the folder through a link, which is not followed",
    "image-unreadable": "could not be read",
    "image-size-differs": "had other proportions than the labels state, so shapes may be misplaced",
}


class PictureFolder:
    """A name from a label file only chooses among the folder's own files: it is never opened."""

    def __init__(self, folder: Any) -> None:
        self.folder = as_path(folder, "images")
        if not os.path.isdir(self.folder):
            raise InputError(f"{self.folder}: the images must be a folder")
        self._root = Path(os.path.realpath(self.folder))
        self._files = picture_files(self.folder)
        self._problems: dict[str, dict[str, None]] = {code: {} for code in PROBLEMS}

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
        """The picture, upright and in RGB, or None with the problem noted."""
        path = Path(os.path.realpath(self._root / (file or "")))
        if not path.is_relative_to(self._root):
            self.note("image-outside-folder", name)
        elif not os.path.isfile(path):
            self.note("image-missing", name)
        else:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # Pillow's, of size and metadata
                    return rgb_image(path)
            except InputError:
                self.note("image-unreadable", name)
        return None

    def note(self, code: str, name: str) -> None:
        self._problems[code][name] = None

    def warnings(self) -> list[InputWarning]:
        return [
            InputWarning(
                code,
                f"{self.folder}: {pluralize(len(names), 'image')} of the gallery {PROBLEMS[code]} "
                f"(first: {next(iter(names))}). The figures are not affected.",
            )
            for code, names in self._problems.items()
            if names
        ]


def data_uri(picture: Image.Image, region: tuple[float, ...], longest_side: int) -> str:
    """The part of a picture between x1, y1, x2, y2 as a JPEG, shrunk if need be."""
    left, top, right, bottom = region
    shrink = min(1, longest_side / max(right - left, bottom - top))
    size = max(1, round((right - left) * shrink)), max(1, round((bottom - top) * shrink))
    part = picture.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom), 2)
    jpeg = io.BytesIO()
    part.save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
