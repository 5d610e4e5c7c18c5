"""When two ids are the same, and the order in which they stand."""

import array
import itertools
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from detmap.data import Annotations, Id, IntegerIds
from detmap.data.columns import number_distinct
from detmap.native import Indices, Ints
from detmap.utils import InputWarning

PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0+)?")
SPELLING_MARKS = re.compile(r"[-_\s]|\.$")
SHORTEST_FOLDED = 3  # "a" and "A" are different classes of a character detector
COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})  # of its 80 classes
PICTURE_SUFFIXES = {
    *(".avif", ".bmp", ".dng", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpeg", ".jpg"),
    *(".mpo", ".pfm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
IMAGE_SUFFIXES = PICTURE_SUFFIXES | {".dcm", ".dicom", ".exr", ".npy"}


def canonical_ids(ids: Sequence[Id]) -> list[Id]:
    """Turn ids such as "11" into numbers, so that 11 and "11" are one id. "011" stays a name."""
    if isinstance(ids, IntegerIds):
        return ids
    if str not in set(map(type, ids)):
        return list(ids)
    return [
        int(match[1])
        if isinstance(each, str) and (match := PLAIN_INTEGER.fullmatch(each))
        else each
        for each in ids
    ]


def folded_name(name: str) -> str:
    """A class name without what people spell differently: case, spaces, dashes and underscores."""
    name = unicodedata.normalize("NFKC", name)
    return SPELLING_MARKS.sub("", name).casefold() if len(name) >= SHORTEST_FOLDED else name


def has_numerals(names: Iterable[str] | None) -> bool:
    """Tell whether any of these class names is a whole number."""
    return any(map(str.isdecimal, names or ()))


def number_ids(*lists: Sequence[Id]) -> tuple[Indices, list[Id]]:
    """Number ids in order of first appearance. Also gives each distinct id's first spelling."""
    arrays = [integers for each in lists if (integers := _as_integers(each)) is not None]
    if len(arrays) == len(lists):
        integers = np.concatenate(arrays)
        numbers, first_rows = number_distinct(integers)
        return numbers, IntegerIds(integers[first_rows])
    ids = [each for ids in lists for each in ids]
    keys = canonical_ids(ids)
    spelling = dict(zip(reversed(keys), reversed(ids), strict=True))
    number_of = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    numbers = np.fromiter(map(number_of.__getitem__, keys), np.int32, len(keys))
    return numbers, [*map(spelling.__getitem__, number_of)]


def sort_order(ids: Sequence[Id]) -> np.ndarray:
    """Give the ids' positions in ascending order: numbers by value, then names."""
    if (integers := _as_integers(ids)) is not None:
        return integers.argsort(kind="stable")
    is_mixed = len(set(map(type, ids))) > 1
    keys: Sequence = [(isinstance(each, str), each) for each in ids] if is_mixed else ids
    return np.array(sorted(range(len(ids)), key=keys.__getitem__), np.intp)


def image_name(name: str) -> str:
    """Give a file name or path without an image's extension. Other dots are part of the name."""
    stem, dot, extension = name.replace("\\", "/").rpartition(".")
    return stem if f".{extension.lower()}" in IMAGE_SUFFIXES and stem else stem + dot + extension


def folder_of(name: str) -> str:
    """Give the folders in a path, with forward slashes. Empty for a bare name."""
    return name.replace("\\", "/").rpartition("/")[0]


def split_name(name: str) -> str:
    """Give a split's usual name.

    Tools differ in what they call the validation split, and CVAT capitalises its subsets.
    """
    return "val" if name.lower() in ("valid", "validation") else name.lower()


def _as_integers(ids: Sequence[Id]) -> Ints | None:
    """Give integer ids as an array, with which the work is quicker. None for other ids."""
    if isinstance(ids, IntegerIds):
        return ids.array
    try:
        return np.frombuffer(array.array("q", ids), np.int64)  # type: ignore[type-var]
    except (TypeError, OverflowError):
        return None


# ---- Links: the position in the ground truth of each image or class of the detections ------------

UNKNOWN = -1
UNLABELLED_IMAGES = "labels-cover-few-images"


class Link(NamedTuple):
    positions: Indices  # in the ground truth, or UNKNOWN
    by_name: bool = False
    notes: tuple[InputWarning, ...] = ()

    @property
    def is_complete(self) -> bool:
        return bool((self.positions != UNKNOWN).all())

    @property
    def linked(self) -> int:
        return int(np.count_nonzero(self.positions != UNKNOWN))

    def with_warning(self, code: str, message: str) -> "Link":
        return self._replace(notes=(*self.notes, InputWarning(code, message)))


def both_have_ids(gt: Annotations, dt: Annotations) -> bool:
    return gt.origin.has_ids and dt.origin.has_ids


def has_indices(side: Annotations) -> bool:
    return all(isinstance(each, int) for each in canonical_ids(side.classes.ids))


def look_up(known: Sequence[Hashable], wanted: Sequence[Hashable]) -> Indices:
    """Give the position in `known` of each key in `wanted`, or UNKNOWN."""
    position = dict(zip(known, itertools.count()))
    return np.fromiter(map(position.get, wanted, itertools.repeat(UNKNOWN)), np.int32, len(wanted))


def link_ids(known: Sequence[Id], wanted: Sequence[Id]) -> Link:
    if known == wanted:
        return Link(np.arange(len(known), dtype=np.int32))
    return Link(look_up(canonical_ids(known), canonical_ids(wanted)))
