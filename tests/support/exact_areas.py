"""Areas of regions in exact fractions: an oracle that shares nothing with shapely.

A region is a list of parts, which are united. A part is a list of rings, filled by the even-odd
rule, so that a second ring is a hole and a ring may cross itself.
"""

import itertools
from fractions import Fraction


def exact_overlap(truth, found, by_area=False):
    """IoU, or intersection over the area of `found`."""
    edges = [
        (side, number, *edge)
        for side, region in enumerate((truth, found))
        for number, part in enumerate(region)
        for ring in part
        for edge in _edges(ring)
    ]
    areas = dict.fromkeys(itertools.product((False, True), repeat=2), Fraction(0))
    for left, right in itertools.pairwise(_cuts(edges)):
        middle, inside = (left + right) / 2, set()
        heights = sorted(
            (offset + slope * middle, side, number)
            for side, number, start, end, offset, slope in edges
            if start < middle < end
        )
        for (low, *part), (high, *_) in itertools.pairwise(heights):
            inside ^= {tuple(part)}
            sides = {side for side, _ in inside}
            areas[0 in sides, 1 in sides] += (high - low) * (right - left)
    shared = areas[True, True]
    whole = shared + areas[False, True] + (0 if by_area else areas[True, False])
    return float(shared / whole) if shared else 0.0


def _edges(ring):
    """Each edge that is not vertical: its least and greatest x, and its line."""
    points = [(Fraction(float(x)), Fraction(float(y))) for x, y in ring]
    for (x1, y1), (x2, y2) in itertools.pairwise([*points, points[0]]):
        if x1 != x2:
            slope = (y2 - y1) / (x2 - x1)
            yield min(x1, x2), max(x1, x2), y1 - slope * x1, slope


def _cuts(edges):
    """Every x at which an edge ends or two cross. Between them, the pieces are trapezoids."""
    cuts = {x for edge in edges for x in edge[2:4]}
    for one, other in itertools.combinations(edges, 2):
        start, end = max(one[2], other[2]), min(one[3], other[3])
        if start < end and one[5] != other[5]:
            x = (other[4] - one[4]) / (one[5] - other[5])
            if start < x < end:
                cuts.add(x)
    return sorted(cuts)
