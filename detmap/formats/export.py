"""One side as the writers take it, and what they give back."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
from detmap.data.columns import Ragged, group_by
from detmap.data.ids import canonical_ids, image_name, sort_order
from detmap.formats.names import normalized_name, number_labels
from detmap.formats.table import columns
from detmap.geometry import geometry
from detmap.geometry.base import CUBOID
from detmap.geometry.regions import WKB, ragged
from detmap.geometry.rotated import BOX_KEYS
from detmap.native import FloatGrid
from detmap.parsing.table_columns import FLAG_ROLES, find_roles
from detmap.run import option
from detmap.utils import InputError

# ---- Rings ---------------------------------------------------------------------------------------
#
# Shapes as single rings, which is all that YOLO's lines and COCO's polygons can hold.


def signed_area(ring: FloatGrid) -> float:
    x, y = (ring - ring[:1]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def joined(rings: Sequence[FloatGrid]) -> FloatGrid:
    """Join rings into one, which leaves the largest for each other and returns by the same line.

    Such a bridge has no area, so under the even-odd rule holes stay holes and parts stay parts.
    """
    outer, *others = sorted(rings, key=lambda ring: -abs(signed_area(ring)))
    detours: dict[int, list[FloatGrid]] = {}
    for ring in others:
        start = _nearest(ring, outer[_nearest(outer, ring[0])])
        exit_at = _nearest(outer, ring[start])
        detours.setdefault(exit_at, []).extend([ring[start:], ring[: start + 1], outer[[exit_at]]])
    pieces, done = [], 0
    for exit_at in sorted(detours):
        pieces += [outer[done : exit_at + 1], *detours[exit_at]]
        done = exit_at + 1
    return np.concatenate([*pieces, outer[done:]])


def _nearest(points: FloatGrid, point: np.ndarray) -> int:
    return int(np.square(points - point).sum(axis=1).argmin())


def clipped(ring: FloatGrid) -> FloatGrid:
    """Give the part of a ring that lies between 0 and 1, cut off along one side at a time."""
    for axis, edge, inward in ((0, 0, 1), (0, 1, -1), (1, 0, 1), (1, 1, -1)):
        depth, following = (ring[:, axis] - edge) * inward, np.roll(ring, -1, axis=0)
        crosses = depth * np.roll(depth, -1) < 0
        along = np.divide(depth, depth - np.roll(depth, -1), out=depth * 0, where=crosses)
        crossings = ring + along[:, None] * (following - ring)
        crossings[:, axis] = edge
        ring = np.stack([ring, crossings], axis=1)[np.column_stack([depth >= 0, crosses])]
    return ring


# ---- Shapes --------------------------------------------------------------------------------------
#
# Find every shape that a source holds beside its boxes, as the values of COCO's records.
#
# A reader fills only the columns of the geometry that is scored, so the source is read again for
# each other kind.

ReadAs = Callable[[str], Table | None]  # the rows under a geometry, if the source can be read so


class Shapes(NamedTuple):
    """A value per row, with None for a row that has none. A kind that no row has is None."""

    masks: Sequence[Any] | None = None  # COCO's polygons or RLE
    keypoints: list[Any] | None = None  # x, y and visibility, flat
    keypoint_counts: list[float] | None = None  # as the source states them; NaN where it does not
    cuboids: list[Any] | None = None  # x, y, z, length, width, height and yaw
    has_rotated_boxes: bool = False  # under keys of their own, in COCO's records


def find_shapes(table: Table, iou_type: str, read_as: ReadAs, is_coco: bool) -> Shapes:
    """Gather every kind of shape that can be written.

    `table` is prepared for `iou_type`, the geometry that the caller asked for.
    """
    masks: Sequence[Any]
    if iou_type == "obb":
        masks = [[corners] for corners in np.asarray(table.shapes["corners"]).tolist()]
    else:
        masks = _masks(read_as("polygon")) if iou_type == "polygon" else []
        masks = masks or _masks(read_as("segm")) or _masks(read_as("polygon"))
    poses = read_as("keypoints")
    counts = poses.shapes.get("num_keypoints") if poses else None
    solids = table if geometry(iou_type).is_ground_plan else read_as("3d")
    rotated = read_as("obb") if is_coco and iou_type != "obb" else None
    return Shapes(
        masks=masks or None,
        keypoints=_rows(poses, "keypoints"),
        keypoint_counts=None if counts is None else np.asarray(counts).tolist(),
        cuboids=_rows(solids, CUBOID) or _rows(solids, "bbox3d"),
        has_rotated_boxes=any(any(_stated(rotated, key)) for key in BOX_KEYS),
    )


def _masks(table: Table | None) -> Sequence[Any]:
    masks = coco_masks(table) if table else []
    return masks if any(masks) else []


def coco_masks(table: Table) -> Sequence[Any]:
    """Give each row's polygons or RLE, or None if it has no mask."""
    shapes, rows = table.shapes, range(len(table))
    if "segmentation" in shapes:
        return _stated(table, "segmentation") or [None] * len(table)
    if "rle" in shapes:
        sizes, counts = shapes["size"], shapes["rle"]
        return [
            {"size": sizes[row].tolist(), "counts": counts[row].tobytes().decode()} for row in rows
        ]
    outlines, blobs = ragged(table, "outline"), ragged(table, WKB)
    if not outlines.starts[-1] and not blobs.starts[-1]:
        return [None] * len(table)
    masks = []
    for row, (x1, y1, x2, y2) in enumerate(table.boxes_as("xyxy").tolist()):
        rings = _parts(blobs[row].tobytes()) if len(blobs[row]) else [outlines[row]]
        # A box among outlines is scored as a rectangle.
        rectangle = [] if len(blobs[row]) else [[x1, y1, x1, y2, x2, y2, x2, y1]]
        masks.append([ring.ravel().tolist() for ring in rings if len(ring)] or rectangle)
    return masks


def _parts(blob: bytes) -> list[np.ndarray]:
    from detmap.geometry.polygons import oriented_parts

    return [joined(rings) for rings in oriented_parts(blob)]


def coco_keypoints(table: Table) -> list[list[float]]:
    """Give each row's x, y and visibility of each point, as one list. Empty if it has no points."""
    return [each or [] for each in _rows(table, "keypoints") or [None] * len(table)]


def _rows(table: Table | None, key: str) -> list[Any] | None:
    rows = [np.ravel(each).tolist() if each else None for each in _stated(table, key)]
    return rows if any(rows) else None


def _stated(table: Table | None, key: str) -> Sequence[Any]:
    """Give a column of shapes as Python values, or nothing if no row has one."""
    if not table or (column := table.shapes.get(key)) is None:
        return ()
    if isinstance(column, Ragged):
        return _Decoded(column) if column.lengths.any() else ()
    return column.tolist()


class _Decoded(Sequence[Any]):
    """Rows of JSON text, decoded on demand: most writers only ask whether any row has a shape."""

    def __init__(self, texts: Ragged) -> None:
        self._texts = texts

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, row: Any) -> Any:
        return json.loads(self._texts[row].tobytes() or b"null")


# ---- Attributes ----------------------------------------------------------------------------------
#
# The attributes that are worth writing: those that do not restate a column of the table.

Columns = dict[str, list[Any]]
CLASS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")  # LVIS's, in an image's record
IMAGE_FIELDS = ("id", "file_name", "width", "height", *CLASS_LISTS)
COCO_FIELDS = ("id", "num_keypoints", "iscrowd", "ignore")


def object_attributes(origin: Origin, table: Table, images: Images, classes: Classes) -> Columns:
    """Give a value per row for each attribute."""
    stated = origin.attributes()
    if origin.format == "coco":
        stated = {name: values for name, values in stated.items() if name not in COCO_FIELDS}
    if not stated:
        return {}
    own: dict[str, Any] = {role: table.flagged(flag) for role, flag in FLAG_ROLES.items()}
    own |= {"area": table.area, "score": table.scores, "object_id": table.ids}
    own |= {"class": pick(classes.names, table.label), "class_id": pick(classes.ids, table.label)}
    own |= {"file": pick(images.names, table.image), "image_id": pick(images.ids, table.image)}
    columns = {}
    for name in stated:
        values = pick(stated[name], table.positions()) or []
        is_own = any(_restates(values, own.get(role)) for role in find_roles([name]))
        if not is_own and any(each is not None for each in values):
            columns[name] = values
    return columns


def _restates(values: Sequence[Any], own: Any) -> bool:
    if own is None:
        return False
    pairs = zip(values, own.tolist() if isinstance(own, np.ndarray) else own, strict=True)
    return all(value is None or value == each or str(value) == str(each) for value, each in pairs)


def image_attributes(origin: Origin, images: Images, of_objects: Mapping[str, Any]) -> Columns:
    """Give a value per image for each attribute. `of_objects` are the objects' attributes."""
    records = images.attributes()
    own = [records.get(image, {}) for image in images.ids]
    skipped = set(IMAGE_FIELDS) if origin.format == "coco" else set()
    if origin.format != "coco":  # a table's constant columns describe its images too
        skipped |= origin.attributes().keys() - of_objects.keys()
    names = dict.fromkeys(name for record in own for name in record if name not in skipped)
    columns = {name: [record.get(name) for record in own] for name in names}
    return {name: each for name, each in columns.items() if each.count(None) < len(each)}


def without_shape_columns(attributes: Columns) -> Columns:
    """Drop the attributes that are shapes, as in a table with both kinds of box."""
    names = [*attributes]
    roles = find_roles(names)
    shapes = columns.find_columns(names) or [
        roles.get(role, -1) for role in ("x1", "y1", "x2", "y2")
    ]
    return {name: attributes[name] for at, name in enumerate(names) if at not in shapes}


# ---- The export ----------------------------------------------------------------------------------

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
        """Give each row's record in a COCO source. Those of other sources are empty."""
        if self.document is None:
            return [{}] * len(self.table)
        return pick(self.document["annotations"], self.table.positions()) or []

    def sizes(self) -> list[tuple[int | float, ...] | None]:
        """Give each image's width and height, where they are known."""
        sizes = self.images.sizes_or_nan()
        pairs = zip(numbers(sizes), np.isnan(sizes).any(axis=1).tolist(), strict=True)
        return [None if is_unknown else tuple(size) for size, is_unknown in pairs]

    def file_names(self) -> list[str]:
        """Name each image's file.

        One that is known only by its stem gets the commonest extension.
        """
        names = self.images.display_names()
        return [f"{name}.jpg" if image_name(name) == name else name for name in names]

    def plain_class_names(self) -> tuple[list[str], list[str]]:
        """Give class names that stay apart in a format without ids, and the losses."""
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
            losses.append(
                f"ignore regions, which became objects: give {option('ignore_regions', name)}"
            )
        return losses

    def lost_shapes(self, kept: Collection[str] = ()) -> list[str]:
        """Describe the shapes that became boxes.

        `kept` are the fields of `Shapes` that were written.
        """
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
        """Describe the loss if new ids reorder the images, by which equal scores rank."""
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
    """Give the ids, if all are whole numbers."""
    ids: list[Any] = canonical_ids(listing.ids)
    return ids if all(isinstance(each, int) for each in ids) else None


def coco_ids(listing: Images | Classes) -> list[int]:
    """Give the user's own ids if COCO can hold them, and otherwise numbers from 1."""
    return whole_ids(listing) or list(range(1, len(listing.ids) + 1))


def label_stems(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Give a relative path for each image's label file, which cannot lead outside the output.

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
