"""YOLO: a text file per image in `labels`, and a data.yaml.

Ultralytics drops an image whose labels reach too far out of it, so labels are cut at its edge.
"""

import json
from collections import Counter
from typing import Any

import numpy as np
import yaml

from detmap.data import CROWD, convert_boxes
from detmap.geometry import geometry
from detmap.geometry.regions import REGION_AREA
from detmap.io.writers.export import (
    Export,
    Written,
    label_stems,
    lost_attributes,
    number,
    whole_ids,
)
from detmap.io.writers.rings import clipped, joined, signed_area
from detmap.native import FloatGrid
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
            f"YOLO's coordinates are fractions of the image, and the size of "
            f"{export.images.display_names()[unsized[0]]!r} is not known ({len(unsized):,} images "
            "lack one). Give --images or --image-sizes, or for detections --gt."
        )
    indices, names, losses = _numbering(export)
    stems, of_stems = label_stems(export.images.display_names())
    lines, files, written = _Lines(export), {}, []
    for stem, size, rows in zip(stems, sizes, export.rows_by_image(), strict=True):
        texts = []
        for row in rows:
            if numbers := lines.numbers(row, np.array(size)):
                # Every digit, since fewer could move an overlap across a threshold.
                fields = indices[table.label[row]], *map(number, numbers)
                texts.append(f"{' '.join(map(str, fields))}\n")
                written.append(row)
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
            f"boxes and shapes at once. These are boxes: for shapes give --iou-type {wanted}"
        )
    kept = ("masks", "keypoints") if shape.is_box else ("keypoints" if shape.is_pose else "masks",)
    losses += export.lost_shapes(kept) + export.lost_flags(CROWD) + export.lost_class_lists()
    losses += _lost_areas(export) + export.lost_order(stems)
    losses += lost_attributes("the objects'", export.attributes)
    losses += lost_attributes("the images'", export.image_attributes)
    kept_rows = np.array(written, np.intp)
    return Written(files, losses, iou_type=export.iou_type, rows=kept_rows, in_fractions=True)


def _lost_areas(export: Export) -> list[str]:
    """An outline has its own area, which a source need not have stated."""
    table = export.table
    own = table.shapes.get(REGION_AREA, table.shapes.get("pixels"))
    if own is None:
        return export.lost_areas()
    loss = "the objects' own areas, so the size ranges will go by the shapes"
    return [] if np.allclose(table.areas(), np.asarray(own), rtol=0.01) else [loss]


class _Lines:
    """Gives the numbers of each row's line, and counts what they lose."""

    def __init__(self, export: Export) -> None:
        self._export, self._shape = export, geometry(export.iou_type)
        self._boxes, self._is_crowd = export.table.boxes_as("cxcywh"), export.table.flagged(CROWD)
        self._are_labels = export.table.scores is None
        self.losses: Counter[str] = Counter()

    def numbers(self, row: int, size: np.ndarray) -> list[float]:
        """All but the class. None at all for a row that is left out."""
        if self._is_crowd[row]:
            self.losses[CROWDS] += 1
            return []
        is_boxed = self._shape.is_box or self._shape.is_pose
        points = self._box(row, size) if is_boxed else self._outline(row, size)
        if not len(points):
            self.losses[OUTSIDE] += 1
            return []
        numbers = points.ravel().tolist() + (self._pose(row, size) if self._shape.is_pose else [])
        scores = self._export.table.scores
        return numbers if scores is None else [*numbers, scores[row].item()]

    def _box(self, row: int, size: np.ndarray) -> FloatGrid:
        box = self._boxes[[row]] / np.tile(size, 2)
        corners = convert_boxes(box, "cxcywh", "xyxy")
        if not self._are_labels or not (_overhang(corners) > OVERHANG or _overhang(box) > 0):
            return box
        box = convert_boxes(corners.clip(0, 1), "xyxy", "cxcywh")
        if (box[:, 2:] <= 0).any():
            return box[:0]
        if _overhang(corners) > 1e-9:  # less is rounding
            self.losses[CUT] += 1
        return box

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
        if not self._are_labels or _overhang(ring) <= OVERHANG:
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
        return points.ravel().tolist()


def _overhang(fractions: np.ndarray) -> float:
    """How far the numbers reach below 0 or above 1."""
    return max(-fractions.min(), fractions.max() - 1)


def _settings(export: Export, names: dict[int, str]) -> str:
    settings: dict[str, Any] = {"train": "images", "val": "images", "nc": len(names)}
    settings["names"] = names
    if geometry(export.iou_type).is_pose:
        settings["kpt_shape"] = [*np.asarray(export.table.shapes["keypoints"]).shape[1:]]
        if export.sigmas is not None:
            settings["kpt_oks_sigmas"] = [*export.sigmas]
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def _numbering(export: Export) -> tuple[list[int], dict[int, str], list[str]]:
    """Each class's index, each index's name, and the losses. A model's own indices stay."""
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
