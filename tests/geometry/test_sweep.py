"""Overlaps of shapes whose edges nearly coincide, against exact fractions."""

import numpy as np
import pytest
import shapely

import detmap
from tests.support.exact_areas import exact_overlap
from tests.support.shape_pairs import SQUARE, as_arrays, as_coco, measured, prepared

PLACES = [(1, 0), (0.1, 0), (1e-7, 179.3), (1 / 3, -4e6), (1e-60, 0), (1e9, 0), (1e80, 1e82)]


def nudged(rng, points):
    """The points, with some coordinates moved to a neighbouring float."""
    steps = rng.integers(-1, 2, points.shape) * (rng.random(points.shape) < 0.4)
    return points + steps * np.spacing(np.abs(points) + np.ptp(points))


def as_records(regions):
    return [{"segmentation": [ring.ravel().tolist() for ring in rings]} for rings in regions]


def check(truth, found, iou_type="polygon", by_area=False):
    """Each region is a list of rings, which are its parts."""
    expected = [
        exact_overlap([[ring] for ring in one], [[ring] for ring in other], by_area)
        for one, other in zip(truth, found, strict=True)
    ]
    ours = measured(*as_coco(as_records(truth), as_records(found)), iou_type, by_area)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-11)
    return ours


@pytest.mark.parametrize("iou_type", ["polygon", "obb"])
@pytest.mark.parametrize("scale", [1, 2.0**-30, 2.0**40])
def test_pairs_that_shapely_gets_wrong(iou_type, scale):
    ring = np.array([[106.05, 331.87], [35.9, 366.16], [3.56, 300], [73.71, 265.71]])
    copy = ring.copy()
    copy[[0, 2], 0] = 106.05000000000001, 3.5599999999999996
    crossed = np.reshape([-3, 1, -3, 2, -2, 0, 0, 4, -1, 0, 0, 4, -2, 0, -4, 4], (2, 4, 2)) * 16.0
    truth, found = np.array([[[ring], crossed[:1]], [[copy], crossed[1:]]]) * scale
    np.testing.assert_allclose(check(truth, found, iou_type), [1, 0.161], atol=5e-4)


@pytest.mark.parametrize(("scale", "offset"), PLACES)
@pytest.mark.parametrize(
    ("iou_type", "parts", "points"), [("obb", 1, 4), ("polygon", 1, 6), ("polygon", 2, 3)]
)
def test_tangles_on_a_grid_and_their_near_copies(iou_type, parts, points, scale, offset):
    rng = np.random.default_rng(points)
    truth, found = rng.integers(-3, 4, (2, 40, parts, points, 2)) * scale + offset
    found[:15] = truth[:15]
    found[10:15, :, 0] = truth[10:15, :, 2]
    truth, found = nudged(rng, truth), nudged(rng, found)
    has_area = shapely.area(
        shapely.make_valid(shapely.polygons(((found - offset) / scale).round()))
    )
    kept = has_area.min(axis=1) > 0  # the overlap of two slivers of one ulp means nothing
    assert (check(truth[kept], found[kept], iou_type) > 0.99).sum() >= 5


def test_a_speck_on_the_edge_of_a_vast_crowd():
    rng = np.random.default_rng(0)
    crowds = np.array([[0, 0], [3000, 1000], [0, 4000], [-500, 100]]) + rng.random((20, 1, 4, 2))
    specks = crowds[:, :, :2].mean(axis=2, keepdims=True) + rng.normal(size=(20, 1, 5, 2))
    shares = check(crowds, specks, by_area=True)
    assert ((shares > 0.1) & (shares < 0.9)).sum() >= 5


def test_a_true_tie_with_a_threshold_is_a_tie():
    """The slanted edges are measured at thirds and sevenths, which floats do not hold."""
    strips = [[0, 0, 7, 3, 7, 3 + height, 0, height] for height in (10, 5, 6, 7)]
    strips[0][2:2] = [1, 3 / 7, 3, 9 / 7]
    gt, dt = as_arrays([strips[0]] * 3, strips[1:], "polygons")
    assert measured(gt, dt, "polygon").tolist() == [0.5, 0.6, 0.7]
    gt, dt = as_arrays(strips[:1], strips[1:2], "polygons")
    assert detmap.evaluate(gt, dt, iou_type="polygon").summary["AP50"] == pytest.approx(1)


def test_a_ring_that_runs_in_to_a_hole_and_back_needs_no_warning():
    keyhole = [*SQUARE, 0, 0, 2, 2, 2, 8, 8, 8, 8, 2, 2, 2]
    gt, dt = as_coco([{"segmentation": [keyhole]}], [{"segmentation": [SQUARE]}])
    assert measured(gt, dt, "polygon") == 0.64
    assert prepared(gt, dt, "polygon").notes == ()


def test_the_parts_of_a_multipolygon_may_overlap():
    parts = shapely.MultiPolygon([shapely.box(0, 0, 6, 5), shapely.box(4, 0, 10, 5)])
    assert measured(*as_arrays([parts], [SQUARE], "polygons"), "polygon") == 0.5
