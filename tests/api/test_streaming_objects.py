"""supervision's `Detections`, and objects shaped like Ultralytics' `Results`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import detmap
from tests.support.oracles import random_coco, run_pycocotools
from tests.support.per_image_data import per_image, with_masks
from tests.support.streaming import at_once, corners, shaped

SIZE = (200, 200)


class Rows:
    """Ultralytics' `Boxes`: one array, whose last two columns are the score and the class."""

    def __init__(self, data, orig_shape=SIZE):
        self.data, self.orig_shape = data, orig_shape

    xyxy = property(lambda self: self.data[:, :4])
    conf = property(lambda self: self.data[:, -2])
    cls = property(lambda self: self.data[:, -1])


def scene():
    """Whole pixels, so that corners and sides give the same overlaps."""
    truth, found = random_coco(4)
    for record in truth["annotations"] + found:
        record["bbox"] = np.round(record["bbox"]).tolist()
    return truth, found


def as_xyxy(record):
    boxes = np.reshape(record.get("boxes", []), (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def as_results(record, path="image0.jpg", names=None, **others):
    data = np.column_stack([as_xyxy(record), record.get("scores", []), record["labels"]])
    members = dict.fromkeys(("masks", "keypoints", "obb", "probs")) | {"boxes": Rows(data)} | others
    return SimpleNamespace(orig_shape=SIZE, path=path, names=names or {}, **members)


def streamed(predictions, targets, **options):
    evaluator = detmap.Evaluator(**options)
    for prediction, target in zip(predictions, targets, strict=True):
        evaluator.update([prediction], [target])
    return evaluator.compute()


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_results_are_corners_whatever_the_targets_box_format(box_format):
    _, predictions, targets = per_image(*scene())
    expected = at_once(predictions, targets).stats
    for target in targets:
        start, stop = np.split(as_xyxy(target), 2, axis=1)
        first = (start + stop) / 2 if box_format == "cxcywh" else start
        target["boxes"] = np.hstack([first, stop if box_format == "xyxy" else stop - start])
    results = [as_results(each) for each in predictions]
    assert expected[0] > 0
    for result in (
        streamed(results, targets, box_format=box_format),
        detmap.evaluate(targets, results, gt_boxes=box_format),
    ):
        np.testing.assert_allclose(result.stats, expected, rtol=0, atol=1e-12)


def test_results_join_a_file_by_path_and_class_name(sample):
    truth, found = (json.loads((sample / name).read_bytes()) for name in ("gt.json", "dt.json"))
    ids, predictions, _ = per_image(truth, found)
    paths = {image["id"]: f"/data/val/{image['file_name']}" for image in truth["images"]}
    classes = truth["categories"][::-1]
    index = {each["id"]: place for place, each in enumerate(classes)}
    names = {place: each["name"] for place, each in enumerate(classes)}
    results = [
        as_results(each | {"labels": [*map(index.get, each["labels"])]}, paths[image], names)
        for image, each in zip(ids, predictions, strict=True)
    ]
    result = detmap.evaluate(sample / "gt.json", results[::-1])
    np.testing.assert_allclose(result.stats, detmap.evaluate(truth, found).stats, atol=1e-12)
    assert not result.warnings


def test_results_meet_targets_that_have_names_or_numbers():
    found = {"boxes": [[10, 10, 40, 32]], "labels": [1], "scores": [0.9]}
    results = as_results(found, names={0: "cat", 1: "dog"})
    for label in (1, "dog"):
        result = detmap.evaluate([{"boxes": [[10, 10, 50, 50]], "labels": [label]}], results)
        assert result.per_class["dog"]["AP"] == pytest.approx(0.7)


@pytest.mark.parametrize("kind", ["masks", "keypoints", "corners"])
def test_results_of_other_geometries(kind):
    _, predictions, targets, options = shaped(kind)
    upright = per_image(*random_coco(4, detections=40))[1]
    upright[1] = {"labels": []}
    results = []
    for record, plain in zip(predictions, upright, strict=True):
        results.append(each := as_results(plain))
        if kind == "corners":
            each.obb, each.boxes = each.boxes, None
            each.obb.xyxyxyxy = record.get("boxes")
        elif len(record["labels"]):
            setattr(each, kind, SimpleNamespace(data=record[kind]))
    expected = at_once(predictions, targets, **options).stats
    assert expected[0] > 0
    result = streamed(results, targets, box_format="xywh", **options)
    np.testing.assert_allclose(result.stats, expected, rtol=0, atol=1e-12)


def test_results_that_cannot_be_scored():
    found = {"boxes": [[10, 10, 40, 32]], "labels": [1], "scores": [0.9]}
    small = as_results(found, masks=SimpleNamespace(data=np.ones((1, 64, 64))))
    with pytest.raises(detmap.InputError, match="retina_masks=True"):
        streamed([small], [{"labels": []}], iou_type="segm")
    with pytest.raises(detmap.InputError, match="classifier"):
        streamed([as_results(found, boxes=None)], [{"labels": []}])
    with pytest.raises(detmap.InputError, match="a list that holds a str"):
        detmap.Evaluator().update([small, "a.jpg"], [{"labels": []}] * 2)


def as_detections(record):
    import supervision

    data = {key: record[key] for key in ("iscrowd", "area") if key in record}
    if not len(record["labels"]):
        return supervision.Detections.empty()
    return supervision.Detections(
        as_xyxy(record),
        mask=record.get("masks"),
        confidence=record.get("scores"),
        class_id=record["labels"],
        data=data | {"xyxyxyxy": corners(record)},
    )


@pytest.mark.heavy
@pytest.mark.parametrize("iou_type", ["bbox", "segm", "obb"])
def test_detections_on_both_sides(iou_type):
    pytest.importorskip("supervision")
    truth, found = scene()
    _, *sides = per_image(truth, found)
    predictions, targets = map(with_masks, sides)
    dt, gt = ([as_detections(each) for each in side] for side in (predictions, targets))
    if iou_type == "obb":
        predictions, targets = ([r | {"boxes": corners(r)} for r in side] for side in sides)
    expected = at_once(predictions, targets, iou_type=iou_type).stats
    if iou_type == "bbox":
        expected = run_pycocotools(truth, found).stats
    for result in (detmap.evaluate(gt, dt, iou_type=iou_type), streamed(dt, gt, iou_type=iou_type)):
        np.testing.assert_allclose(np.nan_to_num(result.stats, nan=-1), expected, atol=1e-12)


@pytest.mark.heavy
def test_detections_by_path_meet_a_file_or_a_dataset(sample):
    supervision = pytest.importorskip("supervision")
    dataset = supervision.DetectionDataset.from_coco(sample / "images", sample / "gt.json")
    truth, found = (json.loads((sample / name).read_bytes()) for name in ("gt.json", "dt.json"))
    ids, predictions, _ = per_image(truth, found)
    names = {each["id"]: each["name"] for each in truth["categories"]}
    paths = {each["id"]: str(sample / "images" / each["file_name"]) for each in truth["images"]}
    by_path = {}
    for image, record in reversed([*zip(ids, predictions, strict=True)]):
        labels = [names[label] for label in record["labels"]]
        indices = np.array([dataset.classes.index(label) for label in labels])
        by_path[paths[image]] = as_detections(record | {"labels": indices})
        by_path[paths[image]]["class_name"] = labels
    expected = detmap.evaluate(truth, found).map
    assert detmap.evaluate(sample / "gt.json", by_path).map == pytest.approx(expected)
    assert detmap.evaluate(dataset.annotations, by_path).map == pytest.approx(expected, abs=1e-4)
