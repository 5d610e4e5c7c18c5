"""One side as the writers take it, and what they give back."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import group_by
from detmap.data.tables import (
    CROWD,
    DIFFICULT,
    GROUP_OF,
    IGNORE,
    IGNORE_REGION,
    Classes,
    Images,
    Origin,
    Table,
)
from detmap.io.ids import canonical_ids, image_name
from detmap.utils.exceptions import InputError

FLAG_NAMES = {CROWD: "crowd", DIFFICULT: "difficult", IGNORE: "ignore", GROUP_OF: "group-of"}
UNSAFE_IN_NAMES = re.compile(
    r'[\x00-\x1f<>:"|?*]|^(?=(con|prn|aux|nul|com\d|lpt\d)$)|^\.', re.IGNORECASE
)


class Export(NamedTuple):
    origin: Origin
    images: Images
    classes: Classes
    table: Table  # in pixels; it has scores if these are detections
    iou_type: str  # the shapes that the caller asked for
    masks: list[Any] | None  # per row: COCO's polygons or RLE, or None
    keypoints: list[list[float]] | None  # per row: x, y and visibility, flat
    keypoint_counts: list[float] | None  # as the source states them; NaN where it does not
    follows_gt: bool  # detections that are numbered as a ground truth is

    def rows_by_image(self) -> Iterator[list[int]]:
        rows, starts = group_by(self.table.image, len(self.images.ids))
        return (rows[first:stop].tolist() for first, stop in itertools.pairwise(starts))

    def attributes(self) -> dict[str, list[Any]]:
        """A value per row for each attribute."""
        positions = self.table.positions().tolist()
        return {
            name: [values[position] for position in positions]
            for name, values in self.origin.attributes().items()
        }

    def sizes(self) -> list[tuple[int | float, ...] | None]:
        """Each image's width and height, where they are known."""
        sizes = (
            np.full((len(self.images.ids), 2), np.nan)
            if self.images.sizes is None
            else self.images.sizes
        )
        return [
            None if np.isnan(size).any() else tuple(map(number, size)) for size in sizes.tolist()
        ]

    def file_names(self) -> list[str]:
        """An image that is known only by its stem gets the commonest extension."""
        names = self.images.display_names()
        return [f"{name}.jpg" if image_name(name) == name else name for name in names]

    def has_box_areas(self) -> bool:
        sides = self.table.boxes_as("xywh")[:, 2:]
        return np.allclose(self.table.areas(), sides.prod(axis=1), rtol=0.01)

    def lost(self, *, flags: int = 0, shapes: bool = True, areas: bool = True) -> list[str]:
        """What a format without these would lose. `flags` are those that it does keep."""
        table, losses = self.table, []
        for flag, name in FLAG_NAMES.items():
            if not flag & flags and (count := np.count_nonzero(table.flagged(flag))):
                losses.append(f"{count:,} {name} flags, so those objects count like any other")
        if (regions := table.flagged(IGNORE_REGION)).any():
            name = self.classes.display_names()[table.label[regions][0]]
            losses.append(f"ignore regions, which became objects: give --ignore-regions {name!r}")
        if shapes:
            kinds = {"masks and outlines": self.masks, "keypoints": self.keypoints}
            losses += [f"{kind}, which became boxes" for kind, rows in kinds.items() if rows]
        if areas and not self.has_box_areas():
            losses.append("the objects' own areas, so the size ranges will go by the boxes")
        return losses


class Written(NamedTuple):
    content: str | Mapping[str, str]  # one file's text, or a folder's by relative path
    losses: list[str]  # each completes "The format cannot hold ..."


def number(value: float) -> int | float:
    """Whole numbers without a decimal point, which some tools insist on."""
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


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
    return stems, losses
