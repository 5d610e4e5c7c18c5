"""Masks and keypoints, from the columns that the readers fill to the values of COCO's records."""

import json
from typing import Any

import numpy as np

from detmap.data.columns import Column, Ragged
from detmap.data.tables import Table


def coco_masks(table: Table) -> list[Any]:
    """Each row's polygons or RLE, or None if it has no mask."""
    shapes, rows = table.shapes, range(len(table))
    if "segmentation" in shapes:
        return _decoded(shapes["segmentation"])
    if "outline" in shapes:
        rings = (shapes["outline"][row].ravel().tolist() for row in rows)
        return [[ring] if ring else None for ring in rings]
    if "rle" in shapes:
        sizes, counts = shapes["size"], shapes["rle"]
        return [
            {"size": sizes[row].tolist(), "counts": counts[row].tobytes().decode()} for row in rows
        ]
    return [None] * len(table)


def coco_keypoints(table: Table) -> list[list[float]]:
    """Each row's x, y and visibility of each point, as one list. Empty if it has no points."""
    if (points := table.shapes.get("keypoints")) is None:
        return [[] for _ in range(len(table))]
    rows = _decoded(points) if isinstance(points, Ragged) else points
    return [[] if row is None else np.ravel(row).tolist() for row in rows]


def _decoded(texts: Column) -> list[Any]:
    return [json.loads(texts[row].tobytes() or b"null") for row in range(len(texts))]
