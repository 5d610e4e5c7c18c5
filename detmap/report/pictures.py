"""The page's pictures: copies of as many as fit a budget, or links to all."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from detmap.analysis.errors.tide import Kind
from detmap.joining.pictures import PictureFolder
from detmap.native import FloatGrid, Floats, Indices
from detmap.report.findings import Finding
from detmap.report.rows import ModelRows, PageRows, Status
from detmap.run import option
from detmap.utils import InputError, finite_number, pluralize
from detmap.utils.progress import track

# ---- Which images get a picture ------------------------------------------------------------------
#
# The order in which images get a picture, so that every list in the page starts with some.

# A family of lists, such as the errors of each class: each entry's list and image, worst first.
Family = tuple[np.ndarray, Indices]


def picture_order(
    page: PageRows,
    confidences: Sequence[float],
    findings: Sequence[Sequence[Finding]],
    has_file: np.ndarray,
) -> Indices:
    """The images with a file: first enough to give each list an example, then by rank in a list."""
    families = [
        (lists[has_file[images]], images[has_file[images]])
        for lists, images in _families(page, confidences, findings)
    ]
    is_taken, firsts = np.zeros(len(has_file), bool), []
    best_rank = np.full(len(has_file), np.inf)
    for lists, images in families:
        order = np.argsort(lists, kind="stable")
        _, starts, lengths = np.unique(lists[order], return_index=True, return_counts=True)
        images = images[order]
        # A family of many lists would otherwise crowd out the few that people open first.
        ranks = (np.arange(len(images)) - starts.repeat(lengths) + 1.0) * len(starts) ** 0.5
        np.minimum.at(best_rank, images, ranks)
        for index in np.argsort(-lengths, kind="stable").tolist():
            own = images[starts[index] : starts[index] + lengths[index]]
            if not is_taken[own].any():
                is_taken[own[0]] = True
                firsts.append(own[0])
    rest = np.argsort(best_rank, kind="stable")
    return np.append(firsts, rest[(has_file & ~is_taken)[rest]]).astype(np.int32)


def _families(
    page: PageRows, confidences: Sequence[float], findings: Sequence[Sequence[Finding]]
) -> Iterator[Family]:
    objects, found = page.objects, []
    for rows, confidence, own_findings in zip(page.models, confidences, findings, strict=True):
        detections, pairs = rows.detections, rows.confusions
        is_error = rows.status < Kind.MISS
        is_false = is_error & (rows.score >= confidence)
        found.append(is_found := _is_found(rows, confidence))
        is_missed = ~is_found & (rows.object_status != Status.UNCOUNTED)
        # The error types
        yield rows.status[is_error], detections.image[is_error]
        yield rows.object_status[is_missed], objects.image[is_missed]
        # Each class's errors, and then its objects, for a class that has no errors
        yield (
            np.append(detections.label[is_false], objects.label[is_missed]),
            np.append(detections.image[is_false], objects.image[is_missed]),
        )
        is_counted = is_found | is_missed
        yield objects.label[is_counted], objects.image[is_counted]
        # The confused pairs
        held = np.flatnonzero((pairs.low < confidence) & (confidence <= pairs.high))
        held = held[np.argsort(pairs.detection[held])]
        actual, confused = objects.label[pairs.object[held]].astype(np.int64), pairs.detection[held]
        yield actual * len(page.classes) + detections.label[confused], detections.image[confused]
        # The kinds of suspect label
        images = np.array([each.image for each in own_findings], np.int32)
        yield np.array([each.kind for each in own_findings]), images
    if len(found) == 2:  # lost, and gained
        is_changed = found[0] != found[1]
        yield found[0][is_changed], objects.image[is_changed]


def _is_found(rows: ModelRows, confidence: float) -> np.ndarray:
    scores = np.append(rows.score, -np.inf)[rows.object_detection]
    return (rows.object_status == Status.FOUND) & (scores >= confidence)


# ---- Supplying them ------------------------------------------------------------------------------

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
        """Say what the page holds, for the reader and for whoever wrote it."""
        shown = [each for each in self.addresses if each]
        copies = sum(each.startswith("data:") for each in shown)
        total, sentences = pluralize(len(self.addresses), "image"), []
        if links := len(shown) - copies:
            sentences.append(f"The page links to the pictures of {links:,} of {total}.")
        if copies or not links:
            sentences.append(f"The page holds the pictures of {copies:,} of {total}.")
        if self.left_out:
            or_link = "" if links else f", or give {option('link_images', True)}"
            sentences.append(
                f"The budget of {budget:g} MB left out {self.left_out:,}: raise "
                f"{option('picture_budget')}{or_link}."
            )
        return " ".join(sentences)


class PictureRequest(NamedTuple):
    """What the caller asks of a page's pictures."""

    folder: PictureFolder | None
    budget: float  # in MB
    prefix: str | None  # of links. None for copies.

    @classmethod
    def of(
        cls, images: Any, budget: float, link_images: bool, page: str | os.PathLike[str]
    ) -> "PictureRequest":
        folder = None if images is None else PictureFolder(images)
        if (size := finite_number(budget, option("picture_budget"))) < 0:
            raise InputError(
                f"{option('picture_budget')} must be a size in MB from 0, not {size:g}"
            )
        return cls(folder, size, _link_prefix(folder, page) if link_images else None)

    @property
    def paths(self) -> list[str]:
        return [self.folder.folder] if self.folder else []


def _link_prefix(folder: PictureFolder | None, page: str | os.PathLike[str]) -> str:
    """The way from the page to the folder, which is relative so that the two can move together."""
    if folder is None or not os.path.isdir(folder.folder):
        raise InputError(
            f"{option('link_images', True)} needs {option('images')} to name a folder, and not an "
            "archive"
        )
    try:
        way = os.path.relpath(folder.folder, os.path.dirname(os.path.abspath(page)))
    except ValueError as error:  # on Windows
        raise InputError(
            f"{option('link_images', True)} needs the page on the same drive as the images"
        ) from error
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
    """Copy pictures within the budget. With a `prefix`, link to those that a browser can show.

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
    """Encode a JPEG copy as an address. It has none of the file's metadata."""
    wanted = OBJECT_PIXELS / object_share if object_share > 0 else 0
    side = int(min(max(wanted, USUAL_SIDE), LONGEST_SIDE))
    copy, jpeg = picture.copy(), io.BytesIO()
    copy.thumbnail((side, side))
    copy.save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
