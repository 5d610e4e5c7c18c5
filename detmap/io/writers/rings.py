"""Shapes as single rings, which is all that YOLO's lines and COCO's polygons can hold."""

from collections.abc import Sequence

import numpy as np

from detmap.native import FloatGrid


def signed_area(ring: FloatGrid) -> float:
    x, y = (ring - ring[:1]).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def joined(rings: Sequence[FloatGrid]) -> FloatGrid:
    """One ring that leaves the largest for each of the others, and returns by the same line.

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
    """The part of a ring that lies between 0 and 1, cut off along one side at a time."""
    for axis, edge, inward in ((0, 0, 1), (0, 1, -1), (1, 0, 1), (1, 1, -1)):
        depth, following = (ring[:, axis] - edge) * inward, np.roll(ring, -1, axis=0)
        crosses = depth * np.roll(depth, -1) < 0
        along = np.divide(depth, depth - np.roll(depth, -1), out=depth * 0, where=crosses)
        crossings = ring + along[:, None] * (following - ring)
        crossings[:, axis] = edge
        ring = np.stack([ring, crossings], axis=1)[np.column_stack([depth >= 0, crosses])]
    return ring
