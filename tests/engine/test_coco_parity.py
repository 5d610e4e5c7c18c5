import copy
import json

import numpy as np
import pytest

import detmap
from tests.support.marks import heavy
from tests.support.oracles import assert_same_arrays, random_coco, run_pycocotools


@pytest.mark.parametrize("first_seed", [0, *heavy(*range(50, 300, 50))])
def test_random_sets_equal_pycocotools_bit_for_bit(first_seed, tmp_path, tiny_tasks):
    for seed in range(first_seed, first_seed + 50):
        dataset, results = random_coco(seed, images=1 + seed % 5, classes=1 + seed % 3)
        (tmp_path / "gt.json").write_text(json.dumps(dataset))
        (tmp_path / "dt.json").write_text(json.dumps(results))
        reference = run_pycocotools(dataset, results)
        for threads in (1, 3):
            result = detmap.evaluate(tmp_path / "gt.json", tmp_path / "dt.json", threads=threads)
            assert_same_arrays(result, reference)
            np.testing.assert_array_equal(result.stats, reference.stats)


def test_real_set_equals_pycocotools_bit_for_bit(shared):
    paths = [shared / "data/coco-bbox" / name for name in ("gt.json", "dt.json")]
    reference = run_pycocotools(*(json.loads(path.read_text()) for path in paths))
    result = detmap.evaluate(*paths)
    assert_same_arrays(result, reference)
    np.testing.assert_array_equal(result.stats, reference.stats)


def test_a_crowded_image_with_many_detections():
    dataset, results = random_coco(7, images=1, classes=1, objects=400, detections=900)
    result = detmap.evaluate(dataset, results, max_dets=[10, 100, 1000])
    reference = run_pycocotools(dataset, results, maxDets=[10, 100, 1000])
    assert len(dataset["annotations"]) > 128
    assert_same_arrays(result, reference)
    np.testing.assert_array_equal(result.stats, reference.stats)


@pytest.mark.parametrize(
    "thresholds", [[0.3], [0.0, 1.0], [0.75, 0.5], np.linspace(0.02, 0.98, 37), [0.5] * 16]
)
def test_any_thresholds(thresholds):
    for seed in range(4):
        dataset, results = random_coco(seed)
        reference = run_pycocotools(dataset, results, iouThrs=np.array(thresholds))
        assert_same_arrays(detmap.evaluate(dataset, results, iou=thresholds), reference)


@pytest.mark.parametrize("caps", [[1, 2, 3], [100, 300, 1000], [1, 10, 100, 300]])
def test_any_caps(caps):
    dataset, results = random_coco(3, images=1, classes=1, detections=1500)
    result = detmap.evaluate(dataset, results, max_dets=caps)
    reference = run_pycocotools(dataset, results, maxDets=caps)
    assert_same_arrays(result, reference)
    np.testing.assert_array_equal(result.stats[1:], reference.stats[1:])
    at_third_cap = reference.eval["precision"][..., 0, 2].mean()
    assert result.map == (reference.stats[0] if 100 in caps else at_third_cap)


def test_no_cap():
    dataset, results = random_coco(3, images=1, classes=1, detections=1500)
    result = detmap.evaluate(dataset, results, max_dets="all")
    assert len(results) > 100
    assert_same_arrays(result, run_pycocotools(dataset, results, maxDets=[10**6]))
    assert result.stats[8] == result.summary["AR"]


@pytest.mark.parametrize("seed", range(10))
def test_subsets_and_class_agnostic_scoring(seed):
    dataset, results = random_coco(seed)
    images = [image["id"] for image in dataset["images"][:4]]
    classes = sorted(category["id"] for category in dataset["categories"][:2])
    chosen = {"only_images": images, "only_classes": [f"class {each}" for each in classes]}
    for agnostic in (False, True):
        result = detmap.evaluate(dataset, results, class_agnostic=agnostic, **chosen)
        reference = run_pycocotools(
            dataset, results, imgIds=images, catIds=classes, useCats=not agnostic
        )
        assert_same_arrays(result, reference)


def test_undeclared_classes_and_images_are_not_scored():
    dataset, results = random_coco(5)
    del dataset["categories"][0]
    gone = dataset["images"].pop()["id"]
    results = [each for each in results if each["image_id"] != gone]
    assert_same_arrays(detmap.evaluate(dataset, results), run_pycocotools(dataset, results))


def test_digit_strings_on_both_sides_break_ties_as_strings():
    dataset, results = random_coco(1, images=12)
    for record in dataset["annotations"] + results:
        record["image_id"] = str(record["image_id"])
    for image in dataset["images"]:
        image["id"] = str(image["id"])
    assert_same_arrays(detmap.evaluate(dataset, results), run_pycocotools(dataset, results))


def test_arguments_are_left_unchanged():
    dataset, results = random_coco(2)
    before = copy.deepcopy((dataset, results))
    detmap.evaluate(dataset, results)
    assert (dataset, results) == before


def test_per_image_arrays_equal_the_same_records():
    dataset, results = random_coco(4)

    def arrays(records, keys):
        return [
            {
                name: np.array([each[key] for each in records if each["image_id"] == image])
                for name, key in ({"boxes": "bbox", "labels": "category_id"} | keys).items()
            }
            for image in sorted(image["id"] for image in dataset["images"])
        ]

    targets = arrays(dataset["annotations"], {"iscrowd": "iscrowd", "area": "area"})
    predictions = arrays(results, {"scores": "score"})
    result = detmap.evaluate(targets, predictions, gt_boxes="xywh", dt_boxes="xywh")
    np.testing.assert_array_equal(result.stats, run_pycocotools(dataset, results).stats)
