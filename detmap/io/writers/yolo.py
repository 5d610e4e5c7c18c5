"""YOLO: a text file per image in `labels`, and a data.yaml."""

import json
from typing import Any

import numpy as np
import yaml

from detmap.data.tables import CROWD
from detmap.geometry import geometry
from detmap.io.writers.export import Export, Written, label_stems, number, whole_ids
from detmap.utils.exceptions import InputError

MOST_CLASSES = 1_000_000  # every index up to the highest needs a name


def write(export: Export) -> Written:
    table, sizes, shape = export.table, export.sizes(), geometry(export.iou_type)
    if unsized := [image for image in np.unique(table.image).tolist() if not sizes[image]]:
        raise InputError(
            f"YOLO's coordinates are fractions of the image, and the size of "
            f"{export.images.display_names()[unsized[0]]!r} is not known ({len(unsized):,} images "
            "lack one). Give --images or --image-sizes, or for detections --gt."
        )
    indices, names = _numbering(export)
    stems, losses = label_stems(export.images.display_names())
    boxes, is_crowd = table.boxes_as("cxcywh"), table.flagged(CROWD)
    files, in_parts = {}, 0
    for stem, size_or_none, rows in zip(stems, sizes, export.rows_by_image(), strict=True):
        lines, size = [], np.array(size_or_none)
        for row in (row for row in rows if not is_crowd[row]):
            numbers = (boxes[row].reshape(2, 2) / size).ravel().tolist()
            if shape.is_pose and export.keypoints:
                numbers += (
                    (np.reshape(export.keypoints[row], (-1, 3)) / np.append(size, 1))
                    .ravel()
                    .tolist()
                )
            elif not shape.is_box and (rings := shape.outlines(table, row)):
                numbers = (max(rings, key=_area) / size).ravel().tolist()
                in_parts += len(rings) > 1
            numbers += [] if table.scores is None else [table.scores[row].item()]
            lines.append(f"{indices[table.label[row]]} {' '.join(map(_decimal, numbers))}\n")
        files[f"labels/{stem}.txt"] = "".join(lines)

    settings: dict[str, Any] = {
        "train": "images",
        "val": "images",
        "nc": len(names),
        "names": names,
    }
    if shape.is_pose and export.keypoints:
        settings["kpt_shape"] = [len(export.keypoints[0]) // 3, 3]
    files["data.yaml"] = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    if table.scores is None and export.origin.in_pixels and any(sizes):
        stated = {name: size for name, size in zip(stems, sizes, strict=True) if size}
        files["image_sizes.json"] = json.dumps(stated)
        losses.append("image sizes: put the pictures in images/, or score with image_sizes.json")
    if crowds := np.count_nonzero(is_crowd):
        losses.append(f"{crowds:,} crowds, which were left out")
    if in_parts:
        losses.append(
            f"holes or several parts, so {in_parts:,} shapes kept only their largest ring"
        )
    if shape.is_box and (export.masks or export.keypoints):
        wanted = "keypoints" if export.keypoints else "segm"
        losses.append(
            f"boxes and shapes at once. These are boxes: for shapes give --iou-type {wanted}"
        )
    if attributes := export.origin.attributes():
        losses.append(f"attributes, such as {next(iter(attributes))!r}")
    return Written(files, losses + export.lost(flags=CROWD, shapes=False))


def _numbering(export: Export) -> tuple[list[int], dict[int, str]]:
    """Each class's index, and each index's name. A model's own indices stay as they are."""
    indices = list(range(len(export.classes.ids)))
    own = whole_ids(export.classes)
    if own and export.origin.class_numbers == "index" and 0 <= min(own) <= max(own) < MOST_CLASSES:
        indices = own
    names = dict(zip(indices, export.classes.display_names(), strict=True))
    return indices, {
        index: names.get(index, str(index)) for index in range(max(indices, default=-1) + 1)
    }


def _area(ring: np.ndarray) -> float:
    x, y = ring.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def _decimal(value: float) -> str:
    """Every digit, since fewer could move an overlap across a threshold."""
    return str(number(value))
