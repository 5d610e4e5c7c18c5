import json

import numpy as np
import pytest
import shapely

import detmap
from detmap.geometry import geometry
from tests.support.exact_areas import exact_overlap
from tests.support.shape_pairs import SQUARE, as_arrays, as_coco, measured, prepared


def corners_of(boxes):
    x, y, width, height, angle = np.transpose(boxes)[:, :, None]
    offsets = width * np.array([-1, 1, 1, -1]) + 1j * height * np.array([-1, -1, 1, 1])
    points = x + 1j * y + offsets / 2 * np.exp(1j * angle)
    return np.stack([points.real, points.imag], axis=-1)


def shapely_overlaps(truth, found, by_area=False):
    origin = truth[:, :1]  # shapely is not accurate to 1e-9 far from the origin
    polygons = shapely.polygons(np.stack([truth, found]) - origin)
    truth, found = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    shared = shapely.area(shapely.intersection(truth, found))
    whole = shapely.area(found) + (0 if by_area else shapely.area(truth) - shared)
    return np.divide(shared, whole, out=np.zeros(len(shared)), where=shared > 0)


def random_boxes(rng, count, offset=0.0, thinness=1.0):
    low, high = [0, 0, 5, 5, -np.pi], [30, 30, 40, 40, np.pi]
    return rng.uniform(low, high, (count, 5)) * [1, 1, 1, thinness, 1] + [offset, offset, 0, 0, 0]


@pytest.mark.parametrize("by_area", [False, True])
@pytest.mark.parametrize(("offset", "thinness"), [(0, 1), (1e7, 1), (0, 1e-4), (-1e5, 1e-3)])
def test_overlaps_agree_with_shapely(offset, thinness, by_area):
    rng = np.random.default_rng(0)
    truth, found = (random_boxes(rng, 600, offset, thinness) for _ in range(2))
    nudges = rng.normal(size=(300, 5)) * 10.0 ** rng.integers(-7, 0, (300, 1))
    found[:300] = truth[:300] + nudges * thinness
    truth, found = corners_of(truth), corners_of(found)
    truth[::2], found[::3] = truth[::2, ::-1].copy(), found[::3, ::-1].copy()
    expected = shapely_overlaps(truth, found, by_area)
    assert (expected > 0.5).sum() > 100
    ours = measured(*as_arrays(truth, found), by_area=by_area)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-9)


def test_any_four_points_on_a_small_grid_agree_with_exact_fractions():
    """Most touch, share edges, repeat a point, cave in or cross themselves."""
    truth, found = np.random.default_rng(1).integers(0, 5, (2, 2000, 4, 2)).astype(float)
    expected = [exact_overlap([[one]], [[other]]) for one, other in zip(truth, found, strict=True)]
    np.testing.assert_allclose(measured(*as_arrays(truth, found)), expected, rtol=0, atol=1e-9)


def test_identical_boxes_overlap_by_exactly_one_and_neighbours_by_nothing():
    boxes = random_boxes(np.random.default_rng(2), 500, offset=1e6)
    assert (measured(*as_arrays(boxes, boxes)) == 1).all()
    corners = corners_of(boxes)
    beyond = corners[:, [1, 2]] * 2 - corners[:, [0, 3]]
    neighbours = np.concatenate([corners[:, [2, 1]], beyond], axis=1)
    assert measured(*as_arrays(corners, neighbours)).max() < 1e-9


def test_an_overlap_of_exactly_a_half_fails_dota_and_passes_voc():
    gt, dt = as_arrays([[0, 0, 30, 0, 30, 7, 0, 7]], [[10, 0, 40, 0, 40, 7, 10, 7]])
    assert detmap.evaluate(gt, dt, protocol="dota").map == 0
    assert detmap.evaluate(gt, dt, protocol="voc12", iou_type="obb").map == 1


def test_the_angle_is_in_radians_and_clockwise_on_screen():
    dataset = prepared(*as_arrays([[0, 0, 10, 0, np.pi / 6]], []), "obb")
    (outline,) = geometry("obb").outlines(dataset.objects, 0)
    np.testing.assert_allclose(outline[1], [5 * np.cos(np.pi / 6), 2.5])  # right, and down


def test_every_form_of_a_box_gives_the_same_overlap(tmp_path):
    boxes = random_boxes(np.random.default_rng(3), 2)
    boxes[1] = boxes[0] + 0.3
    corners = corners_of(boxes)
    flat = corners[0].ravel().tolist()
    midpoint = corners[0, 2:].mean(axis=0).tolist()
    forms = [
        {"obb": boxes[0].tolist()},
        {"obb": flat, "bbox": [0, 0, 1, 1]},
        {"obb": None, "rbox": boxes[0].tolist(), "segmentation": [SQUARE]},
        {"segmentation": [flat]},
        {"segmentation": [flat + flat[:2]]},
        {"segmentation": [flat[:6] + midpoint + flat[6:]]},
        {"segmentation": [flat[:6], flat[4:] + flat[:2]]},
    ]
    gt, dt = as_coco(forms, [{"obb": boxes[1].tolist()}] * len(forms))
    (tmp_path / "gt.json").write_text(json.dumps(gt, indent=1))
    expected = shapely_overlaps(corners[:1], corners[1:])[0]
    for source in (gt, tmp_path / "gt.json"):
        np.testing.assert_allclose(measured(source, dt), [expected] * len(forms), atol=1e-9)
    for truth in (boxes[:1], corners[:1], [flat]):
        assert measured(*as_arrays(truth, boxes[1:])) == pytest.approx(expected)


def test_upright_rotated_boxes_score_as_plain_boxes_do(sample):
    gt, dt = (json.loads((sample / name).read_text()) for name in ("gt.json", "dt.json"))
    for record in gt["annotations"] + dt:
        x, y, width, height = record["bbox"]
        record["obb"] = [x + width / 2, y + height / 2, width, height, 0]
    rotated = detmap.evaluate(gt, dt, iou_type="obb")
    np.testing.assert_allclose(rotated.stats, detmap.evaluate(gt, dt).stats, atol=1e-12)


@pytest.mark.parametrize(
    ("record", "code", "overlap"),
    [
        ({"obb": [0, 0, 10, 0, 0, 10, 10, 10]}, "invalid-polygon", 0.5),
        ({"obb": [5, 5, 10, 10, 4 * np.pi]}, "angles-look-like-degrees", 1),
        ({"bbox": [0, 0, 10, 8]}, "only-upright-boxes", 0.8),
    ],
)
def test_likely_mistakes_are_scored_as_written_with_a_note(record, code, overlap):
    gt, dt = as_coco([{"obb": SQUARE}], [record])
    (note,) = prepared(gt, dt, "obb").notes
    assert note.code == code
    assert note.message.startswith("the detections")
    assert measured(gt, dt) == pytest.approx(overlap)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"obb": [1, 2, 3, 4, 5, 6]}, "five numbers"),
        ({"obb": [[1, 2, 3, 4, 5], [1, 2, 3, 4, 5]]}, "five numbers"),
        ({"rbox": 7}, "five numbers"),
        ({"obb": [1, 2, 3, 4, float("nan")]}, "finite"),
        ({"obb": [1e200, 2, 3, 4, 0]}, "not finite"),
        ({"obb": [1, 2, -3, 4, 0]}, "negative"),
        ({"segmentation": [[1, 2, 3, 4]]}, "three points"),
        ({"segmentation": {"size": [4, 4], "counts": [3, 4]}}, "add up"),
        ({}, "no shape"),
    ],
)
def test_bad_records_are_named(record, cause):
    gt, dt = as_coco([{"obb": SQUARE}], [{"obb": SQUARE}, record])
    with pytest.raises(detmap.InputError, match=f"record 2: .*{cause}"):
        detmap.evaluate(gt, dt, iou_type="obb")


def test_arrays_of_the_wrong_shape_are_refused():
    with pytest.raises(detmap.InputError, match=r"image 0: expected boxes of shape \(1, 5\)"):
        detmap.evaluate(*as_arrays([SQUARE], [SQUARE[:6]]), iou_type="obb")


@pytest.mark.parametrize("iou_type", ["obb", "polygon"])
def test_no_detections_score_zero(iou_type):
    gt, dt = as_coco([{"segmentation": [SQUARE]}], [])
    assert detmap.evaluate(gt, dt, iou_type=iou_type).map == 0
