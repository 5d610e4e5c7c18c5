import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask

import detmap
from detmap.geometry import geometry
from tests.support.shape_pairs import SQUARE, as_arrays, as_coco, measured, prepared

BOW_TIE = [(0, 0), (10, 0), (0, 10), (10, 10)]
FRAME = shapely.box(0, 0, 10, 10).difference(shapely.box(2, 2, 8, 8))


def blobs(rng, count):
    """Shapes with holes and several parts."""
    centres = shapely.points(rng.uniform(0, 20, (count, 4, 2)))
    pairs = zip(centres.T, (7, 6, 5, 2), strict=True)
    discs = np.column_stack([shapely.buffer(each, radius, quad_segs=3) for each, radius in pairs])
    return shapely.difference(shapely.union_all(discs[:, :3], axis=1), discs[:, 3])


@pytest.mark.parametrize("by_area", [False, True])
def test_overlaps_agree_with_shapely_one_pair_at_a_time(by_area):
    rng = np.random.default_rng(0)
    truth, found = blobs(rng, 60), blobs(rng, 60)
    expected = [
        (one & other).area / (other if by_area else one | other).area
        for one, other in zip(truth, found, strict=True)
    ]
    ours = measured(*as_arrays(truth, found, "polygons"), "polygon", by_area)
    np.testing.assert_allclose(ours, expected, atol=1e-12)


def test_points_geometries_and_boxes_mix():
    triangle = np.array([(0, 0), (10, 0), (0, 10)])
    truth = [FRAME, triangle, triangle.ravel(), triangle[:, None], None]
    gt, dt = as_arrays(truth, [SQUARE] * 5, "polygons")
    gt[0]["boxes"] = [[0, 0, 10, 3]] * 5
    assert measured(gt, dt, "polygon").tolist() == [0.64, 0.5, 0.5, 0.5, 0.3]


def test_the_parts_of_a_coco_polygon_are_united():
    parts = [[0, 0, 6, 0, 6, 5, 0, 5], [4, 0, 10, 0, 10, 5, 4, 5], [0, 8, 10, 8, 10, 10, 0, 10]]
    gt, dt = as_coco([{"segmentation": parts}], [{"segmentation": [SQUARE]}])
    assert measured(gt, dt, "polygon") == 0.7


def test_masks_become_their_pixels():
    rng = np.random.default_rng(1)
    bitmaps = rng.random((7, 5, 40)) < np.linspace(0, 1, 40) ** 0.3
    masks = coco_mask.encode(np.asfortranarray(bitmaps, np.uint8))
    records = [{"segmentation": each} for each in masks]
    expected = coco_mask.iou(masks[::-1], masks, [0] * 40).diagonal()
    np.testing.assert_allclose(measured(*as_coco(records, records[::-1]), "polygon"), expected)


def test_polygons_score_the_sample_much_as_masks_do(sample):
    files = sample / "gt.json", sample / "dt.json"
    polygons, masks = (detmap.evaluate(*files, iou_type=kind) for kind in ("polygon", "segm"))
    assert polygons.summary["AP50"] == pytest.approx(masks.summary["AP50"], abs=0.02)


def test_outlines_have_every_ring():
    dataset = prepared(*as_arrays([FRAME | shapely.box(20, 0, 21, 1)], [], "polygons"), "polygon")
    rings = geometry("polygon").outlines(dataset.objects, 0)
    assert sorted(shapely.Polygon(ring).area for ring in rings) == [1, 36, 100]


def test_an_outline_that_crosses_itself_is_scored_as_drawn_and_named():
    gt, dt = as_arrays([SQUARE, BOW_TIE], [SQUARE] * 2, "polygons")
    assert measured(gt, dt, "polygon").tolist() == [1, 0.5]
    (note,) = prepared(gt, dt, "polygon").notes
    assert note.code == "invalid-polygon"
    assert "row 1" in note.message
    assert "Self-intersection[5 5]" in note.message


@pytest.mark.parametrize(
    ("polygon", "cause"),
    [
        (shapely.Polygon(BOW_TIE), r"row 1: the polygon is invalid: Self-intersection\[5 5\]"),
        (shapely.box(0, 0, np.inf, 1), "row 1: the polygon is invalid"),
        (shapely.Point(0, 0), "polygon 1: .* got Point"),
        ([(0, 0), (1, 1)], "row 1: .* three points"),
        ([(0, 0), (1, np.nan), (2, 0)], "row 1: .* finite"),
        ([(0, 0, 0)] * 4, r"polygon 1: expected shape \(points, 2\)"),
    ],
)
def test_bad_polygons_are_named(polygon, cause):
    with pytest.raises(detmap.InputError, match=cause):
        detmap.evaluate(*as_arrays([FRAME, polygon], [], "polygons"), iou_type="polygon")


def test_a_tangled_outline_is_refused_but_a_long_one_with_a_twist_is_scored():
    def score(points):
        record = {"labels": [1], "polygons": [points]}
        return detmap.evaluate([record], [record | {"scores": [1]}], iou_type="polygon").map

    turns = np.linspace(0.1, 6.2, 3000)
    assert score(np.column_stack([np.sin(turns), np.sin(2 * turns)]) * 100) == pytest.approx(1)
    with pytest.raises(detmap.InputError, match="crosses itself past the limit"):
        score(np.random.default_rng(0).random((3000, 2)))
