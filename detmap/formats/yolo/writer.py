"""YOLO: a text file per image in `labels`, and a data.yaml.

Ultralytics drops an image whose labels reach too far out of it, so labels are cut at its edge.
"""

import itertools
import json
from collections import Counter
from typing import Any

import numpy as np
import yaml

from detmap.data import CROWD, convert_boxes, pick
from detmap.formats.export import (
    Export,
    Written,
    clipped,
    joined,
    label_stems,
    lost_attributes,
    numbers,
    signed_area,
    whole_ids,
)
from detmap.geometry import geometry
from detmap.geometry.regions import REGION_AREA
from detmap.native import FloatGrid
from detmap.run import either_size_option, option
from detmap.utils import InputError

MOST_UNUSED_INDICES = 10_000  # every index up to the highest needs a name
OVERHANG = 0.01  # of the image's side, which Ultralytics tolerates
CROWDS = "{:,} crowds, which were left out"
CUT = "labels that overhang their image, so {:,} were cut at its edge"
OUTSIDE = "labels with no area inside their image, so {:,} were left out"
UNLABELLED = "keypoints outside their image, so those of {:,} poses are now unlabelled"
TANGLED = "parts that overlap, so the overlap is a hole in {:,} shapes"


def write(export: Export) -> Written:
    table, sizes, shape = export.table, export.sizes(), geometry(export.iou_type)
    if unsized := [image for image in np.unique(table.image).tolist() if not sizes[image]]:
        raise InputError(
            "YOLO's coordinates are fractions of the image, and the size of "
            f"{export.images.display_names()[unsized[0]]!r} is not known ({len(unsized):,} images "
            f"lack one). Give {either_size_option()}, or for detections {option('gt')}."
        )
    indices, names, losses = _numbering(export)
    stems, of_stems = label_stems(export.images.display_names())
    lines, files = _LineWriter(export, pick(indices, table.label) or []), {}
    written: list[int] = []
    for stem, rows in zip(stems, export.rows_by_image(), strict=True):
        texts = [*map(lines.text, rows)]
        written += itertools.compress(rows, texts)
        files[f"labels/{stem}.txt"] = "".join(texts)
    files["data.yaml"] = _settings(export, names)
    if table.scores is None and export.origin.in_pixels and any(sizes):
        stated = {name: size for name, size in zip(stems, sizes, strict=True) if size}
        files["image_sizes.json"] = json.dumps(stated)
        losses.append("image sizes: put the pictures in images/, or score with image_sizes.json")

    losses += of_stems + [loss.format(count) for loss, count in lines.losses.items()]
    if shape.is_box and (export.shapes.masks or export.shapes.keypoints):
        wanted = "keypoints" if export.shapes.keypoints else "segm"
        losses.append(
            "boxes and shapes at once. These are boxes: for shapes give "
            f"{option('iou_type', wanted)}"
        )
    kept = ("masks", "keypoints") if shape.is_box else ("keypoints" if shape.is_pose else "masks",)
    losses += export.lost_shapes(kept) + export.lost_flags(CROWD) + export.lost_class_lists()
    losses += _lost_areas(export) + export.lost_order(stems)
    losses += lost_attributes("the objects'", export.attributes)
    losses += lost_attributes("the images'", export.image_attributes)
    kept_rows = np.array(written, np.intp)
    return Written(files, losses, iou_type=export.iou_type, rows=kept_rows, in_fractions=True)


def _lost_areas(export: Export) -> list[str]:
    """Describe the loss if the objects' stated areas are not those of their outlines."""
    table = export.table
    own = table.shapes.get(REGION_AREA, table.shapes.get("pixels"))
    if own is None:
        return export.lost_areas()
    loss = "the objects' own areas, so the size ranges will go by the shapes"
    return [] if np.allclose(table.areas(), np.asarray(own), rtol=0.01) else [loss]


class _LineWriter:
    """Gives each row's line, and counts what the lines lose."""

    def __init__(self, export: Export, indices: list[int]) -> None:
        table, sizes = export.table, export.images.sizes
        self._export, self._shape, self._indices = export, geometry(export.iou_type), indices
        self._sizes = np.empty((0, 2)) if sizes is None else sizes[table.image]
        self._is_crowd, self._are_labels = table.flagged(CROWD).tolist(), table.scores is None
        self._scores = None if table.scores is None else numbers(table.scores)
        boxes = table.boxes_as("cxcywh") / np.tile(self._sizes, 2)
        corners = convert_boxes(boxes, "cxcywh", "xyxy")
        must_cut = self._are_labels & ((_overhangs(corners) > OVERHANG) | (_overhangs(boxes) > 0))
        boxes[must_cut] = convert_boxes(corners[must_cut].clip(0, 1), "xyxy", "cxcywh")
        self._boxes = numbers(boxes)
        self._is_outside = (must_cut & (boxes[:, 2:] <= 0).any(axis=1)).tolist()
        self._is_cut = (must_cut & (_overhangs(corners) > 1e-9)).tolist()  # less is rounding
        self.losses: Counter[str] = Counter()

    def text(self, row: int) -> str:
        """Write a row's line, or nothing if it is left out.

        Fewer digits could move an overlap past a threshold.
        """
        if self._is_crowd[row]:
            self.losses[CROWDS] += 1
            return ""
        if self._shape.is_box or self._shape.is_pose:
            fields = self._box(row)
        else:
            fields = numbers(self._outline(row, self._sizes[row]).ravel())
        if not fields:
            self.losses[OUTSIDE] += 1
            return ""
        pose = self._pose(row, self._sizes[row]) if self._shape.is_pose else ()
        score = () if self._scores is None else (self._scores[row],)
        return f"{' '.join(map(repr, (self._indices[row], *fields, *pose, *score)))}\n"

    def _box(self, row: int) -> list[float]:
        if self._is_outside[row]:
            return []
        if self._is_cut[row]:
            self.losses[CUT] += 1
        return self._boxes[row]

    def _outline(self, row: int, size: np.ndarray) -> FloatGrid:
        table = self._export.table
        if not (rings := self._shape.outlines(table, row)):
            # A detection with an empty mask is still a false positive.
            return np.zeros((0 if self._are_labels else 3, 2))
        ring = joined(rings)
        areas = table.shapes.get(REGION_AREA) if len(rings) > 1 else None
        if areas is not None and not np.isclose(abs(signed_area(ring)), areas[row]):
            self.losses[TANGLED] += 1
        ring = ring / size
        if not self._are_labels or _overhangs(ring).max() <= OVERHANG:
            return ring
        # A rotated box must keep its four corners.
        ring = ring.clip(0, 1) if self._export.iou_type == "obb" else clipped(ring)
        if len(ring) < 3 or not np.ptp(ring, axis=0).all():
            return ring[:0]
        self.losses[CUT] += 1
        return ring

    def _pose(self, row: int, size: np.ndarray) -> list[float]:
        points = np.asarray(self._export.table.shapes["keypoints"])[row] / np.append(size, 1)
        is_outside = (np.abs(points[:, :2] - 0.5) > 0.5 + OVERHANG).any(axis=1) & self._are_labels
        if points[is_outside, 2].any():
            self.losses[UNLABELLED] += 1
        points[is_outside] = 0
        return numbers(points.ravel())


def _overhangs(fractions: FloatGrid) -> np.ndarray:
    """Find how far each row's numbers reach below 0 or above 1."""
    return np.maximum(-fractions, fractions - 1).max(axis=1)


def _settings(export: Export, names: dict[int, str]) -> str:
    settings: dict[str, Any] = {"train": "images", "val": "images", "nc": len(names)}
    settings["names"] = names
    if geometry(export.iou_type).is_pose:
        settings["kpt_shape"] = [*np.asarray(export.table.shapes["keypoints"]).shape[1:]]
        if export.sigmas is not None:
            settings["kpt_oks_sigmas"] = [*export.sigmas]
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def _numbering(export: Export) -> tuple[list[int], dict[int, str], list[str]]:
    """Give each class's index, each index's name, and the losses. A model's own indices stay."""
    class_names, losses = export.plain_class_names()
    indices, own = list(range(len(class_names))), whole_ids(export.classes)
    if own and export.origin.class_numbers == "index":
        if 0 <= min(own) <= max(own) < len(own) + MOST_UNUSED_INDICES:
            indices = own
        else:
            losses.append(
                f"class numbers such as {max(own, key=abs)}, so they were numbered from 0, and "
                "data.yaml has their names"
            )
    names = dict(zip(indices, class_names, strict=True))
    every_index = range(max(indices, default=-1) + 1)
    return indices, {index: names.get(index, str(index)) for index in every_index}, losses
