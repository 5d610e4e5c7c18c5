"""3D boxes, against shapely."""

import json

import numpy as np
import pytest
import shapely
from shapely import affinity

import detmap
from detmap.geometry import PairFinder, geometry
from detmap.options import Options
from detmap.pipeline import load

COLUMNS = ("x", "y", "z", "length", "width", "height", "yaw")


def random_boxes(rng, count):
    """Half are on a grid and square to the axes, so that edges and corners coincide."""
    boxes = rng.uniform((-3, -3, -1, 0.2, 0.2, 0.2, -7), (3, 3, 1, 6, 3, 3, 7), (count, 7))
    boxes[::2] = boxes[::2].round()
    boxes[::2, 6] = boxes[::2, 6] % 4 * np.pi / 2
    return boxes


def footprint(box):
    x, y, _, length, width, _, yaw = box
    upright = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(upright, yaw, (0, 0), use_radians=True), x, y)


def sides(objects, detections, scores=None):
    scores = np.ones(len(detections)) if scores is None else scores
    gt = [{"boxes": objects, "labels": np.zeros(len(objects), int)}]
    return gt, [{"boxes": detections, "labels": np.zeros(len(detections), int), "scores": scores}]


@pytest.mark.parametrize("origin", [0, 2**20])
@pytest.mark.parametrize("iou_type", ["bev", "3d"])
def test_overlaps_equal_shapelys(iou_type, origin):
    rng = np.random.default_rng(0)
    gt, dt = random_boxes(rng, 40), random_boxes(rng, 40)
    dt[:4] = gt[:4]
    shapes = [np.array([footprint(box) for box in boxes]) for boxes in (dt, gt)]
    # Snapping keeps shapely reliable on edges that nearly coincide.
    shared = shapely.area(shapely.intersection(shapes[0][:, None], shapes[1], grid_size=1e-12))
    dt_size, gt_size = shapely.area(shapes[0])[:, None], shapely.area(shapes[1])
    if iou_type == "3d":
        top = np.minimum.outer(dt[:, 2] + dt[:, 5] / 2, gt[:, 2] + gt[:, 5] / 2)
        bottom = np.maximum.outer(dt[:, 2] - dt[:, 5] / 2, gt[:, 2] - gt[:, 5] / 2)
        shared = shared * np.maximum(top - bottom, 0)
        dt_size, gt_size = dt_size * dt[:, [5]], gt_size * gt[:, 5]
    is_crowd = np.arange(len(gt)) % 5 == 0
    whole = np.where(is_crowd, dt_size, dt_size + gt_size - shared)
    expected = np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0)

    options, shift = Options.of({"iou_type": iou_type}), np.array([origin, -origin, 0, 0, 0, 0, 0])
    dataset = load(*sides(gt + shift, dt + shift), options)
    finder, overlaps = PairFinder(dataset, options.protocol, None, is_crowd), np.zeros_like(shared)
    for pairs in finder.pairs(finder.queue(np.arange(len(dt))), 1e-12):
        overlaps[pairs.detection, pairs.object] = pairs.overlap
    assert np.count_nonzero(expected) > 200
    np.testing.assert_allclose(overlaps, expected, rtol=0, atol=1e-8 if origin else 1e-10)


def test_the_yaw_turns_anticlockwise_from_x_and_the_length_lies_along_it():
    box = np.array([[10, 20, 0, 10, 0, 1, np.arctan2(3, 4)]])
    dataset = load(*sides(box, box), Options.of({"iou_type": "3d"}))
    (outline,) = geometry("3d").outlines(dataset.objects, 0)
    np.testing.assert_allclose(np.unique(outline, axis=0), [[6, 17], [14, 23]])
    np.testing.assert_allclose(dataset.objects.boxes, [[6, 17, 14, 23]])


def test_arrays_tables_coco_files_and_the_evaluator_agree(tmp_path):
    rng = np.random.default_rng(1)
    gt = random_boxes(rng, 30) * (9, 9, 1, 1, 1, 1, 1) + (0, 0, 0, 1, 1, 1, 0)
    dt, scores = gt + rng.normal(0, 0.1, gt.shape), rng.random(len(gt))
    expected = detmap.evaluate(*sides(gt, dt, scores), iou_type="3d")
    assert 0.1 < expected.map < 0.9 and np.isnan(expected.summary["APs"]) and not expected.warnings

    def records(boxes):
        rows = zip(boxes.tolist(), scores.tolist(), strict=True)
        return [{"image_id": 1, "category_id": 0, "bbox3d": box, "score": s} for box, s in rows]

    labels = {"images": [{"id": 1}], "categories": [{"id": 0}], "annotations": records(gt)}
    (tmp_path / "gt.json").write_text(json.dumps(labels))
    (tmp_path / "dt.json").write_text(json.dumps(records(dt)))
    for name, rows, last in (("gt", gt, ""), ("dt", np.c_[dt, scores], ",score")):
        lines = [f"1,0,{','.join(map(repr, row))}\n" for row in rows.tolist()]
        (tmp_path / f"{name}.csv").write_text(
            f"frame,label,{','.join(COLUMNS)}{last}\n{''.join(lines)}"
        )
    for suffix in ("json", "csv"):
        files = tmp_path / f"gt.{suffix}", tmp_path / f"dt.{suffix}"
        assert detmap.evaluate(*files, iou_type="3d").map == expected.map
    with pytest.raises(detmap.InputError, match="holds 3D boxes"):
        detmap.evaluate(*files)

    evaluator = detmap.Evaluator(iou_type="3d")
    evaluator.update(*sides(gt, np.c_[dt, dt[:, :2]], scores)[::-1])  # with velocities
    assert evaluator.compute().map == expected.map


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([0, 0, 4, 4], r"shape \(1, 7\)"),
        ([0, 0, 0, 1, -1, 1, 0], "negative"),
        ([0, 0, np.nan, 1, 1, 1, 0], "not finite"),
        ([0, 0, 0, 1e200, 1e200, 1, np.inf], "not finite"),
    ],
)
def test_bad_boxes_are_refused(box, message):
    with pytest.raises(detmap.InputError, match=message):
        detmap.evaluate(*sides(np.ones((1, 7)), np.array([box])), iou_type="3d")


def test_degrees_get_a_warning():
    box = np.array([[0, 0, 0, 4, 2, 1, 90]])
    assert "angles-look-like-degrees" in dict(
        detmap.evaluate(*sides(box, box), iou_type="bev").warnings
    )
