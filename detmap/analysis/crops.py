"""A small picture of each of a table's first rows, with its label and its detection drawn on."""

import functools
import io
import itertools
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detmap.analysis.matches import Subjects
from detmap.data import Dataset, Table
from detmap.geometry import geometry
from detmap.joining.pictures import PictureFolder
from detmap.output import write_atomically
from detmap.run import option
from detmap.utils import InputError, InputWarning, escape_controls, whole_number

CROPS = 50
LONGEST_SIDE = 384  # of a crop, in pixels
MARGIN = 0.35  # around the shapes, as a share of their longer side
SMALLEST_MARGIN = 16  # in the image's pixels
OBJECT_COLOUR, DETECTION_COLOUR = "#00b4ff", "#ff7a00"  # told apart with any colour vision
LINE_WIDTH = 2
LONGEST_NAME, LONGEST_TITLE = 100, 60
TITLE_SIZE, GAP = 15, 8  # in pixels


def write_crops(
    table: Any, folder: str | os.PathLike[str], images: Any, top: int | None
) -> list[InputWarning]:
    """Write a JPEG per row, numbered from 1. Returns warnings about pictures that are absent."""
    if images is None:
        raise InputError(
            f"crops are cut from the pictures, so give their folder with {option('images')}"
        )
    if not hasattr(table, "subjects"):
        raise InputError(f"crops show what matches() or audit() gives, not {type(table).__name__}")
    subjects: Subjects = table.subjects(CROPS if top is None else whole_number(top, "top", 0))
    dataset, pictures = subjects.dataset, PictureFolder(images)
    files, names = pictures.find(dataset.images), dataset.images.display_names()
    _make_empty_folder(Path(folder))
    digits = len(str(len(subjects.captions)))

    @functools.lru_cache(maxsize=2)
    def open_picture(image: int) -> Image.Image | None:
        return pictures.open(names[image], files[image])

    def cut(own: Subjects | None, place: int) -> Image.Image | None:
        if (
            own is None
            or (image := int(own.image[place])) < 0
            or not (picture := open_picture(image))
        ):
            return None
        shapes = [
            (colour, outline * _scale(dataset, image, picture))
            for colour, side, row in (
                (OBJECT_COLOUR, dataset.objects, own.object_row[place]),
                (DETECTION_COLOUR, dataset.detections, own.detection_row[place]),
            )
            for outline in _outlines(dataset, side, int(row))
        ]
        crop = _draw(picture, shapes, geometry(dataset.iou_type).is_pose)
        return crop if own.titles is None else _with_title(crop, own.titles[place])

    for place in subjects.image.argsort(kind="stable").tolist():  # so that a picture stays open
        if crops := [*filter(None, (cut(subjects.before, place), cut(subjects, place)))]:
            # A name from a label file must not choose where the crop goes.
            stem = Path(names[subjects.image[place]]).stem
            words = re.sub(r"[^\w-]+", "_", f"{subjects.captions[place]}-{stem}")
            name = words.encode()[:LONGEST_NAME].decode(errors="ignore")
            write_atomically(Path(folder, f"{place + 1:0{digits}}-{name}.jpg"), _as_jpeg(crops))
    return pictures.warnings()


def _make_empty_folder(folder: Path) -> None:
    """Make the folder, and refuse one with files, which would be taken for this run's crops."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_empty = not any(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot write crops to {folder}: {error.strerror}") from error
    if not is_empty:
        raise InputError(f"cannot write crops to {folder}: it is not empty. Name a new folder.")


def _scale(dataset: Dataset, image: int, picture: Image.Image) -> np.ndarray:
    """Give the factors from the labels' coordinates to the picture's, which may be resized."""
    size, sizes = np.array(picture.size, float), dataset.images.sizes
    return size / sizes[image] if sizes is not None and (sizes[image] > 0).all() else np.ones(2)


def _outlines(dataset: Dataset, table: Table, row: int) -> list[np.ndarray]:
    outlines = geometry(dataset.iou_type).outlines(table, row) if row >= 0 else []
    finite = (each[np.isfinite(each).all(axis=1)] for each in outlines)
    return [each for each in finite if len(each)]


def _draw(
    picture: Image.Image, shapes: list[tuple[str, np.ndarray]], as_points: bool
) -> Image.Image:
    size = np.array(picture.size)
    points = np.vstack([outline for _, outline in shapes] or [np.array([(0, 0), size])]).clip(
        0, size
    )
    low, high = points.min(axis=0), points.max(axis=0)
    margin = max(MARGIN * (high - low).max(), SMALLEST_MARGIN)
    low, high = (low - margin).clip(0, size), (high + margin).clip(0, size)
    zoom = LONGEST_SIDE / (high - low).max()
    width, height = np.maximum(((high - low) * zoom).round(), 1).astype(int).tolist()
    crop = picture.resize((width, height), Image.Resampling.LANCZOS, (*low, *high))
    pen = ImageDraw.Draw(crop)
    for colour, outline in shapes:
        placed = ((outline - low) * zoom).clip(-10 * LONGEST_SIDE, 10 * LONGEST_SIDE)
        if as_points:
            for point in placed:
                pen.ellipse([*(point - LINE_WIDTH), *(point + LINE_WIDTH)], colour)
        else:
            pen.line(np.vstack([placed, placed[:1]]).ravel().tolist(), colour, LINE_WIDTH)
    return crop


def _with_title(crop: Image.Image, title: str) -> Image.Image:
    font = ImageFont.load_default(TITLE_SIZE)
    text = escape_controls(title)[:LONGEST_TITLE]
    size = max(crop.width, round(font.getlength(text)) + GAP), crop.height + TITLE_SIZE + GAP
    titled = Image.new("RGB", size, "white")
    ImageDraw.Draw(titled).text((GAP // 2, GAP // 4), text, "black", font)
    titled.paste(crop, ((titled.width - crop.width) // 2, TITLE_SIZE + GAP))
    return titled


def _as_jpeg(crops: list[Image.Image]) -> bytes:
    """Put crops side by side."""
    lefts = [0, *itertools.accumulate(crop.width + GAP for crop in crops)]
    sheet = Image.new("RGB", (lefts[-1] - GAP, max(crop.height for crop in crops)), "white")
    for crop, left in zip(crops, lefts, strict=False):
        sheet.paste(crop, (left, 0))
    jpeg = io.BytesIO()
    sheet.save(jpeg, "JPEG", quality=90, subsampling=0)
    return jpeg.getvalue()
