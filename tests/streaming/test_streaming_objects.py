"""supervision's `Detections`, and objects shaped like Ultralytics' `Results`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import detmap
from tests.support.oracles import random_coco, run_pycocotools
from tests.support.per_image_data import per_image, with_masks
from tests.support.streaming import at_once, class_names, corners, saved, shaped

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


@pytest.mark.parametrize("paths", ["of arrays", "of other files"])
@pytest.mark.parametrize("key", [str, Path, int])
def test_a_dicts_keys_name_the_images_whatever_their_paths(paths, key):
    truth, found = scene()
    ids, predictions, _ = per_image(truth, found)
    files = [f"image{number}.jpg" for number in range(len(ids))]
    for image in truth["images"]:
        image["file_name"] = files[ids.index(image["id"])]
    folder = "" if paths == "of arrays" else "/resized/"
    results = {
        key(image if key is int else name): as_results(record, folder + other)
        for image, name, other, record in zip(ids, files, files[::-1], predictions, strict=True)
    }
    expected = run_pycocotools(truth, found).stats
    np.testing.assert_allclose(detmap.evaluate(truth, results).stats, expected, atol=1e-12)


def test_made_up_paths_do_not_pair_two_lists():
    _, predictions, _ = per_image(*scene())
    gt = [as_results(each, f"image{n}.jpg") for n, each in enumerate(predictions)]
    dt = [as_results(each, f"image{5 - n}.jpg") for n, each in enumerate(predictions)]
    assert detmap.evaluate(gt, dt).map == pytest.approx(1)


def named(record, names, numbers="anew"):
    """What supervision's `from_vlm` gives: each image's own names, numbered from 0."""
    stated = np.array([names[label] for label in record["labels"]], str)
    if isinstance(numbers, str):
        numbers = np.unique(stated, return_inverse=True)[1]
    data = {key: record[key] for key in ("iscrowd", "area") if key in record}
    return SimpleNamespace(
        xyxy=as_xyxy(record),
        class_id=numbers,
        confidence=record.get("scores"),
        data=data | {"class_name": stated},
    )


def sparse_scene():
    """More classes than an image holds, so that numbers given anew differ from image to image."""
    truth, found = random_coco(4, images=12, classes=6, objects=40, detections=60)
    for record in truth["annotations"] + found:
        record["bbox"] = np.round(record["bbox"]).tolist()
    return truth, found


@pytest.mark.parametrize("labels", ["numbers", "names", "numbered alike", "numbered anew"])
@pytest.mark.parametrize("kind", ["anew", "zeros", "two models", "some without numbers"])
@pytest.mark.heavy
def test_class_names_outrank_numbers(kind, labels, tmp_path):
    truth, found = sparse_scene()
    ids, predictions, targets = per_image(truth, found)
    names, expected = class_names(truth), run_pycocotools(truth, found).stats
    dt = [named(each, names) for each in predictions]
    for position, each in enumerate(dt):
        if kind == "zeros":
            each.class_id = np.zeros_like(each.class_id)
        elif kind == "some without numbers" and position % 2:
            each.class_id = None
        elif kind == "two models":
            own = np.roll([*names.values()], position % 2).tolist()
            numbers = [own.index(name) for name in each.data["class_name"]]
            dt[position] = as_results(predictions[position] | {"labels": numbers}, names=own)
    gt = {
        "numbers": targets,
        "names": [each | {"labels": [*map(names.get, each["labels"])]} for each in targets],
        "numbered alike": [named(each, names, each["labels"]) for each in targets],
        "numbered anew": [named(each, names) for each in targets],
    }[labels]
    options = {"names": names} if labels == "numbers" else {}
    evaluator = detmap.Evaluator(box_format="xywh", **options)
    for prediction, target in zip(dt, gt, strict=True):
        evaluator.update([prediction], [target])
    for result in (
        detmap.evaluate(truth, dict(zip(ids, dt, strict=True))),
        detmap.evaluate(gt, dt, gt_boxes="xywh", **options),
        evaluator.compute(),
        saved(evaluator, tmp_path / "state.npz").compute(),
    ):
        np.testing.assert_allclose(result.stats, expected, rtol=0, atol=1e-12)


FOUND = {"boxes": [[10, 10, 40, 32], [60, 60, 20, 20]], "labels": [0, 1], "scores": [0.9, 0.8]}
TRUTH = {"boxes": [[10, 10, 50, 42], [60, 60, 80, 80]], "labels": [0, 1]}


@pytest.mark.parametrize("score", [streamed, lambda dt, gt, **o: detmap.evaluate(gt, dt, **o)])
def test_numbers_count_only_where_they_mean_one_thing(score):
    alike = named(FOUND, ["cat", "dog"])
    assert score([alike], [TRUTH]).map == pytest.approx(1)
    assert score([alike], [TRUTH], names=["dog", "cat"]).map == 0
    merged = named(FOUND, ["car", "bus"], np.zeros(2, int))
    assert score([merged], [TRUTH | {"labels": [0, 0]}]).map == pytest.approx(1)
    dogs = named({"boxes": [[60, 60, 20, 20]], "labels": [1], "scores": [0.8]}, ["cat", "dog"])
    assert score([dogs], [dogs], names=["cat", "dog"]).per_class["dog"]["AP"] == pytest.approx(1)
    with pytest.raises(detmap.InputError, match="Say which number is which with names="):
        score([alike, dogs], [TRUTH] * 2)
    with pytest.raises(detmap.InputError, match="other rows have no name"):
        score([alike, dogs, FOUND], [TRUTH] * 3, names=["cat", "dog"])


@pytest.mark.heavy
def test_from_vlm_in_evaluate_and_the_drop_in(torch):
    supervision = pytest.importorskip("supervision")
    truth, found = sparse_scene()
    for record in found:  # the model gives no scores, and its boxes lie inside the image
        record |= {"score": 1.0, "bbox": np.clip(record["bbox"], 0, 100).tolist()}
    (ids, predictions, targets), names = per_image(truth, found), class_names(truth)
    dt = []
    for each in predictions:
        rows = zip(as_xyxy(each).tolist(), each["labels"], strict=True)
        answer = json.dumps([{"bbox_2d": box, "label": names[label]} for box, label in rows])
        sizes = {"input_wh": SIZE, "resolution_wh": SIZE}
        dt.append(supervision.Detections.from_vlm("qwen_2_5_vl", answer, **sizes))
    expected = run_pycocotools(truth, found).stats[0]
    assert detmap.evaluate(truth, dict(zip(ids, dt, strict=True))).map == pytest.approx(expected)
    for gt in (targets, [named(each, names) for each in targets]):
        metric = detmap.torch.MeanAveragePrecision("xywh", names=names)
        for prediction, target in zip(dt, gt, strict=True):
            metric.update([prediction], [target])
        assert metric.compute()["map"] == pytest.approx(expected)
        assert metric.compute()["classes"].tolist() == sorted(names)


@pytest.mark.heavy
def test_the_drop_in_keeps_the_number_of_a_class_that_only_predictions_name(torch):
    metric = detmap.torch.MeanAveragePrecision(class_metrics=True)
    dogs = named({"boxes": [[60, 60, 20, 20]], "labels": [1]}, ["cat", "dog"], np.array([1]))
    metric.update([named(FOUND, ["cat", "dog"])], [dogs])
    figures = metric.compute()
    assert (figures["classes"].tolist(), figures["map_per_class"].tolist()) == ([0, 1], [-1, 1])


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
