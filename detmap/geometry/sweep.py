"""The area that two regions share, found by sweeping a vertical line across them.

A region is the union of its parts, and a part is what its rings enclose by the even-odd rule. So
a ring may be a hole, cross itself, or lie on top of another.

Libraries first build the outline of the intersection. Where edges nearly coincide, one rounding
error can make them follow the wrong edge and lose the whole area. The sweep builds no outline: it
adds up the gaps between edges, and two edges that rounding has put in the wrong order have next
to no gap between them.
"""

from typing import NamedTuple

import numpy as np

from detmap.data.columns import offsets
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints, helper, kernel

X1, Y1, X2, Y2 = range(4)


class Edges(NamedTuple):
    """The edges of some regions, without the vertical ones. Each region's are sorted by `X1`."""

    ends: FloatGrid  # (edges, 4), with the left end first
    part: Indices  # numbered across all regions
    starts: Ints  # each region's first edge, and at last the number of edges


class _Slab(NamedTuple):
    """The edges that span a vertical strip in which none ends, from the lowest y to the highest."""

    edge: Ints
    side: Ints  # 0 or 1: which of the two regions it belongs to
    left: Floats  # its y at the strip's left side
    right: Floats
    is_inside: Flags  # by twice the part, plus the side. All false between uses.


def edges_of(
    points: FloatGrid, ring_of_point: Ints, part_of_ring: Ints, region_of_part: Ints, count: int
) -> Edges:
    """List the edges of `count` regions. Each ring's last point must repeat its first."""
    x = points[:, 0]
    firsts = np.flatnonzero((ring_of_point[:-1] == ring_of_point[1:]) & (x[:-1] != x[1:]))
    goes_left = x[firsts] > x[firsts + 1]
    ends = np.hstack([points[firsts + goes_left], points[firsts + 1 - goes_left]])
    part = part_of_ring[ring_of_point[firsts]].astype(np.int32)
    region = region_of_part[part]
    order = np.lexsort((ends[:, X1], region))
    return Edges(ends[order], part[order], offsets(np.bincount(region, minlength=count)))


def swept_areas(edges: Edges, regions: np.ndarray, others: np.ndarray) -> Floats:
    """Give the area that each region shares with the other beside it.

    With itself, that is its own.
    """
    most = 2 * int(np.diff(edges.starts).max(initial=0))
    slab = _Slab(
        edge=np.empty(most, np.int64),
        side=np.empty(most, np.int64),
        left=np.empty(most),
        right=np.empty(most),
        is_inside=np.zeros(2 * int(edges.part.max(initial=0)) + 2, bool),
    )
    areas = np.empty(len(regions))
    _sweep_pairs(edges, regions.astype(np.int32), others.astype(np.int32), slab, areas)
    return areas


@kernel
def _sweep_pairs(
    edges: Edges, regions: Indices, others: Indices, slab: _Slab, areas: Floats
) -> None:
    for pair in range(len(regions)):
        areas[pair] = _sweep(edges, regions[pair], others[pair], slab)


@helper
def _sweep(edges: Edges, region: int, other: int, slab: _Slab) -> float:
    """Add up the slabs, from where both regions have begun to where one of them ends."""
    ends = edges.ends
    own_next, own_stop = edges.starts[region], edges.starts[region + 1]
    other_next, other_stop = edges.starts[other], edges.starts[other + 1]
    if own_next == own_stop or other_next == other_stop:
        return 0.0
    x = max(ends[own_next, X1], ends[other_next, X1])
    # Heights are measured from the region that begins last, so that far ones stay precise.
    base = ends[own_next if ends[own_next, X1] == x else other_next, Y1]
    area, count = 0.0, 0
    while True:
        count = _drop_ended(ends, x, slab, count)
        own_next, count = _admit(ends, own_next, own_stop, 0, x, base, slab, count)
        other_next, count = _admit(ends, other_next, other_stop, 1, x, base, slab, count)
        next_x, of_other = np.inf, 0
        for at in range(count):
            next_x, of_other = min(next_x, ends[slab.edge[at], X2]), of_other + slab.side[at]
        if own_next < own_stop:
            next_x = min(next_x, ends[own_next, X1])
        elif of_other == count:
            return area
        if other_next < other_stop:
            next_x = min(next_x, ends[other_next, X1])
        elif of_other == 0:
            return area
        for at in range(count):
            slab.right[at] = _height(ends, slab.edge[at], next_x, base)
        area += (next_x - x) * _mean_shared_length(edges.part, slab, count)
        x = next_x


@helper
def _height(ends: FloatGrid, edge: int, x: float, base: float) -> float:
    if x == ends[edge, X2]:  # exactly where the ring's next edge begins
        return ends[edge, Y2] - base
    along = (x - ends[edge, X1]) / (ends[edge, X2] - ends[edge, X1])
    return (ends[edge, Y1] - base) + along * (ends[edge, Y2] - ends[edge, Y1])


@helper
def _drop_ended(ends: FloatGrid, x: float, slab: _Slab, count: int) -> int:
    """Begin the next slab with the edges that go on past `x`, and give their number."""
    kept = 0
    for at in range(count):
        if ends[slab.edge[at], X2] > x:
            slab.edge[kept], slab.side[kept] = slab.edge[at], slab.side[at]
            slab.left[kept] = slab.right[at]
            kept += 1
    return kept


@helper
def _admit(
    ends: FloatGrid, edge: int, stop: int, side: int, x: float, base: float, slab: _Slab, count: int
) -> tuple[int, int]:
    """Insert one region's edges that have begun by `x`. Gives its next edge, and the new count."""
    while edge < stop and ends[edge, X1] <= x:
        if ends[edge, X2] > x:
            y, at = _height(ends, edge, x, base), count
            while at > 0 and slab.left[at - 1] > y:
                slab.edge[at], slab.side[at] = slab.edge[at - 1], slab.side[at - 1]
                slab.left[at] = slab.left[at - 1]
                at -= 1
            slab.edge[at], slab.side[at], slab.left[at] = edge, side, y
            count += 1
        edge += 1
    return edge, count


@helper
def _mean_shared_length(part: Indices, slab: _Slab, count: int) -> float:
    """Give the slab's shared area over its width.

    This leaves the edges in their order at its right.

    Places in the slab run from 0 to 1. The length changes linearly from one crossing of two edges
    to the next, so halfway between them it has its mean.
    """
    mean, place, is_in_order = 0.0, 0.0, False
    while not is_in_order:
        crossing, lower, is_in_order = 1.0, -1, True
        for at in range(count - 1):
            overshoot = slab.right[at] - slab.right[at + 1]
            if overshoot > 0:
                gap, is_in_order = slab.left[at + 1] - slab.left[at], False
                meeting = gap / (gap + overshoot)
                if meeting <= place:  # as for edges that begin in one point
                    _swap(slab, at)
                    crossing, lower = place, -1
                elif meeting <= crossing:
                    crossing, lower = meeting, at
        if crossing > place:
            mean += (crossing - place) * _shared_length(part, slab, count, (place + crossing) / 2)
            place = crossing
        if lower >= 0:
            _swap(slab, lower)
    return mean


@helper
def _swap(slab: _Slab, at: int) -> None:
    slab.edge[at], slab.edge[at + 1] = slab.edge[at + 1], slab.edge[at]
    slab.side[at], slab.side[at + 1] = slab.side[at + 1], slab.side[at]
    slab.left[at], slab.left[at + 1] = slab.left[at + 1], slab.left[at]
    slab.right[at], slab.right[at + 1] = slab.right[at + 1], slab.right[at]


@helper
def _shared_length(part: Indices, slab: _Slab, count: int, place: float) -> float:
    """Find how much of the vertical line at `place` lies inside a part of each region."""
    length, last_y, own_depth, other_depth = 0.0, 0.0, 0, 0
    for at in range(count):
        y, side = slab.left[at] + place * (slab.right[at] - slab.left[at]), slab.side[at]
        if own_depth > 0 and other_depth > 0:
            length += y - last_y
        key = 2 * part[slab.edge[at]] + side
        slab.is_inside[key] = not slab.is_inside[key]
        step = 1 if slab.is_inside[key] else -1
        own_depth, other_depth = own_depth + step * (1 - side), other_depth + step * side
        last_y = y
    return length
