"""One side as the writers take it, and what they give back."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import (
    CROWD,
    DIFFICULT,
    EXCLUDED,
    GROUP_OF,
    IGNORE,
    IGNORE_REGION,
    Classes,
    Id,
    ImageClassPairs,
    Images,
    Origin,
    Table,
    pick,
)
from detmap.data.columns import group_by
from detmap.io.ids import canonical_ids, image_name, sort_order
from detmap.io.names import normalized_name, number_labels
from detmap.io.writers.attributes import Columns
from detmap.io.writers.shapes import Shapes
from detmap.utils import InputError

FLAG_NAMES = {
    CROWD: "crowd",
    DIFFICULT: "difficult",
    IGNORE: "ignore",
    GROUP_OF: "group-of",
    EXCLUDED: "do-not-count",
}
UNSAFE_IN_NAMES = re.compile(
    r'[\x00-\x1f<>:"|?*]|^(?=(con|prn|aux|nul|com\d|lpt\d)$)|^\.|^~(?=\$)', re.IGNORECASE
)


class Export(NamedTuple):
    origin: Origin
    images: Images
    classes: Classes
    table: Table  # in pixels; it has scores if these are detections. A 3D box may have no 2D one.
    iou_type: str  # the shapes that the caller asked for
    shapes: Shapes
    attributes: Columns  # a value per row
    image_attributes: Columns  # a value per image
    class_lists: Mapping[str, ImageClassPairs]  # LVIS's, by their key in an image's record
    document: Mapping[str, Any] | None  # the source itself, if both it and the output are COCO
    sigmas: Sequence[float] | None  # of OKS, if they are not COCO's
    follows_gt: bool  # detections that are numbered as a ground truth is

    def rows_by_image(self) -> Iterator[list[int]]:
        rows, starts = group_by(self.table.image, len(self.images.ids))
        return (rows[first:stop].tolist() for first, stop in itertools.pairwise(starts))

    def records(self) -> list[Mapping[str, Any]]:
        """Each row's record in a COCO source. Those of other sources are empty."""
        if self.document is None:
            return [{}] * len(self.table)
        return pick(self.document["annotations"], self.table.positions()) or []

    def sizes(self) -> list[tuple[int | float, ...] | None]:
        """Each image's width and height, where they are known."""
        sizes = (
            np.full((len(self.images.ids), 2), np.nan)
            if self.images.sizes is None
            else self.images.sizes
        )
        pairs = zip(numbers(sizes), np.isnan(sizes).any(axis=1).tolist(), strict=True)
        return [None if is_unknown else tuple(size) for size, is_unknown in pairs]

    def file_names(self) -> list[str]:
        """An image that is known only by its stem gets the commonest extension."""
        names = self.images.display_names()
        return [f"{name}.jpg" if image_name(name) == name else name for name in names]

    def plain_class_names(self) -> tuple[list[str], list[str]]:
        """Names that stay apart where a class is known by its name alone, and the losses."""
        own = self.classes.names or self.classes.display_names()
        names = [
            normalized_name(name) or str(each)
            for name, each in zip(own, self.classes.ids, strict=True)
        ]
        read_as = number_labels(np.arange(len(names), dtype=np.int32), names)[0]
        is_shared = (np.bincount(read_as) > 1)[read_as].tolist()
        names = [
            f"{name} ({each})" if shared else name
            for name, each, shared in zip(names, self.classes.ids, is_shared, strict=True)
        ]
        changed = [pair for pair in zip(own, names, strict=True) if pair[0] != pair[1]]
        loss = "class names with stray spaces, or two alike, so {!r:.60} is {!r:.60}"
        return names, [loss.format(*pair) for pair in changed[:1]]

    def has_box_areas(self) -> bool:
        sides = self.table.boxes_as("xywh")[:, 2:]
        return np.allclose(self.table.areas(), sides.prod(axis=1), rtol=0.01, equal_nan=True)

    def lost_flags(self, kept: int) -> list[str]:
        table, losses = self.table, []
        for flag, name in FLAG_NAMES.items():
            if not flag & kept and (count := np.count_nonzero(table.flagged(flag))):
                losses.append(f"{count:,} {name} flags, so those objects count like any other")
        if (regions := table.flagged(IGNORE_REGION)).any():
            name = self.classes.display_names()[table.label[regions][0]]
            losses.append(f"ignore regions, which became objects: give --ignore-regions {name!r}")
        return losses

    def lost_shapes(self, kept: Collection[str] = ()) -> list[str]:
        """`kept` are the fields of `Shapes` that were written."""
        kinds = {"masks": "masks and outlines", "keypoints": "keypoints", "cuboids": "3D boxes"}
        lost = [
            words
            for kind, words in kinds.items()
            if getattr(self.shapes, kind) and kind not in kept
        ]
        if self.shapes.has_rotated_boxes:
            lost.append("rotated boxes")
        return [f"{kind}, which became boxes" for kind in lost]

    def lost_areas(self) -> list[str]:
        loss = "the objects' own areas, so the size ranges will go by the boxes"
        return [] if self.has_box_areas() else [loss]

    def lost_class_lists(self) -> list[str]:
        if not self.class_lists and not self.classes.frequencies:
            return []
        return [
            "LVIS's frequencies, and its lists of the classes that each image was checked for, so "
            "the figures of lvis will change"
        ]

    def lost_order(self, new_ids: Sequence[Id]) -> list[str]:
        """Equal scores rank by their images' order, which is that of the ids."""
        table = self.table
        if table.scores is None:
            return []
        order = np.lexsort((table.image, table.scores, table.label))
        place = sort_order(canonical_ids(new_ids)).argsort()[table.image[order]]
        is_tied = (np.diff(table.scores[order]) == 0) & (np.diff(table.label[order]) == 0)
        loss = "the images' order, which ranks equal scores, so the figure may move a little"
        return [loss] if (is_tied & (np.diff(place) < 0)).any() else []


class Written(NamedTuple):
    """A writer's output, and what reading it again should give."""

    content: str | Mapping[str, str]  # one file's text, or a folder's by relative path
    losses: list[str]  # each completes "The format cannot hold ..."
    suffix: str = ".zip"
    iou_type: str = "bbox"
    rows: np.ndarray | None = None  # those that were written, if not all were
    in_fractions: bool = False
    keeps_boxes: bool = False


def lost_attributes(whose: str, columns: Iterable[str]) -> list[str]:
    return [f"{whose} attributes, such as {name!r:.60}" for name in itertools.islice(columns, 1)]


def numbers(values: Any) -> list[Any]:
    """An array as lists, in which whole numbers have no decimal point, as some tools insist."""
    values = np.asarray(values, float)
    is_whole, objects = (values == values.round()) & (np.abs(values) < 2**53), values.astype(object)
    objects[is_whole] = values[is_whole].astype(np.int64)
    return objects.tolist()


def whole_ids(listing: Images | Classes) -> list[int] | None:
    """The ids, if all are whole numbers."""
    ids: list[Any] = canonical_ids(listing.ids)
    return ids if all(isinstance(each, int) for each in ids) else None


def coco_ids(listing: Images | Classes) -> list[int]:
    """The user's own ids if COCO can hold them, and otherwise numbers from 1."""
    return whole_ids(listing) or list(range(1, len(listing.ids) + 1))


def label_stems(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """A relative path for each image's label file, which cannot lead outside the output.

    Folders are kept only where file names alone would collide. Also gives the losses.
    """
    paths = [
        [part for part in image_name(name).split("/") if part not in ("", ".", "..")] or ["_"]
        for name in names
    ]
    if len({parts[-1].casefold() for parts in paths}) == len(paths):
        paths = [parts[-1:] for parts in paths]
    stems = ["/".join(UNSAFE_IN_NAMES.sub("_", part) for part in parts) for parts in paths]
    counts = Counter(stem.casefold() for stem in stems)
    if clashes := [
        name for name, stem in zip(names, stems, strict=True) if counts[stem.casefold()] > 1
    ]:
        raise InputError(
            f"the images {clashes[0]!r} and {clashes[1]!r} would share one label file. Rename "
            "one, or convert to coco or csv."
        )
    changed = [
        parts[-1] for parts, stem in zip(paths, stems, strict=True) if "/".join(parts) != stem
    ]
    losses = (
        [f"{len(changed):,} image names such as {changed[0]!r}, in which _ replaces what is unsafe"]
        if changed
        else []
    )
    if doubled := [stem for stem in stems if image_name(stem) != stem]:
        losses.append(f"names with two extensions, so {doubled[0]!r} is read without either")
    return stems, losses
