"""The page's pictures: copies of as many as fit a budget, or links to all."""

import base64
import io
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from detmap.display.overview import pluralize
from detmap.native import FloatGrid, Floats, Indices
from detmap.report.pictures import PictureFolder
from detmap.utils import InputError
from detmap.utils.progress import track

MEGABYTE = 1_000_000
JPEG_QUALITY = 78
USUAL_SIDE, LONGEST_SIDE = 1280, 4096
OBJECT_PIXELS = 32  # a copy is made larger than usual if its typical object would have fewer
BROWSER_SUFFIXES = (".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp")


class Pictures(NamedTuple):
    addresses: list[str | None]  # for each image
    sizes: FloatGrid  # of the files; NaN where there is no address
    left_out: int = 0  # how many the budget had no room for

    @classmethod
    def none(cls, count: int) -> "Pictures":
        return cls([None] * count, np.full((count, 2), np.nan))

    def note(self, budget: float) -> str:
        """What the page holds, for the reader and for whoever wrote it."""
        shown = [each for each in self.addresses if each]
        copies = sum(each.startswith("data:") for each in shown)
        total, sentences = pluralize(len(self.addresses), "image"), []
        if links := len(shown) - copies:
            sentences.append(f"The page links to the pictures of {links:,} of {total}.")
        if copies or not links:
            sentences.append(f"The page holds the pictures of {copies:,} of {total}.")
        if self.left_out:
            sentences.append(
                f"The budget of {budget:g} MB left out {self.left_out:,}: "
                f"raise --picture-budget{'' if links else ', or give --link-images'}."
            )
        return " ".join(sentences)


def link_prefix(folder: PictureFolder | None, page: str | os.PathLike[str]) -> str:
    """The way from the page to the folder, which is relative so that the two can move together."""
    if folder is None or not os.path.isdir(folder.folder):
        raise InputError("--link-images needs --images to name a folder, and not an archive")
    try:
        way = os.path.relpath(folder.folder, os.path.dirname(os.path.abspath(page)))
    except ValueError as error:  # on Windows
        raise InputError("--link-images needs the page on the same drive as the images") from error
    return f"{Path(way).as_posix()}/"


def gather(
    folder: PictureFolder,
    names: list[str],
    files: list[str | None],
    order: Indices,
    object_shares: Floats,
    budget: float,
    prefix: str | None,
) -> Pictures:
    """With a `prefix`, only the files that a browser cannot show are copied.

    `object_shares` is each image's typical object as a share of its longer side.
    """
    addresses, sizes, _ = Pictures.none(len(names))
    room, left_out = budget * MEGABYTE, 0
    for image in track(order.tolist(), "reading pictures"):
        name, file = names[image], files[image] or ""
        if prefix is not None and file.lower().endswith(BROWSER_SUFFIXES):
            if size := folder.size(name, file):
                addresses[image], sizes[image] = quote(os.fsencode(prefix + file)), size
        elif left_out or room <= 0:
            left_out += 1
        elif picture := folder.open(name, file):
            address = _data_address(picture, object_shares[image])
            if (room := room - len(address)) >= 0:
                addresses[image], sizes[image] = address, picture.size
            else:
                left_out = 1
    return Pictures(addresses, sizes, left_out)


def _data_address(picture: Image.Image, object_share: float) -> str:
    """A JPEG copy, which has none of the file's metadata."""
    wanted = OBJECT_PIXELS / object_share if object_share > 0 else 0
    side = int(min(max(wanted, USUAL_SIDE), LONGEST_SIDE))
    copy, jpeg = picture.copy(), io.BytesIO()
    copy.thumbnail((side, side))
    copy.save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
