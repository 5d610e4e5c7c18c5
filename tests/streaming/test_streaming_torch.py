import importlib.util
import re
import subprocess
import sys

import numpy as np
import pytest

import detmap
from tests.conftest import ROOT
from tests.support.oracles import random_coco, run_pycocotools
from tests.support.per_image_data import assert_same_result, per_image, with_masks
from tests.support.streaming import run_two_ranks

pytestmark = pytest.mark.heavy

COCO_GRIDS = {
    "iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(),
    "rec_thresholds": np.linspace(0, 1, 101).tolist(),
}
FOUND = {"boxes": [[10.0, 10, 50, 42]], "labels": [1], "scores": [0.9]}
TRUTH = {"boxes": [[10.0, 10, 50, 50]], "labels": [1]}


@pytest.fixture
def ours(torch):
    return detmap.torch.MeanAveragePrecision


@pytest.fixture
def theirs():
    pytest.importorskip("torchvision")
    return pytest.importorskip("torchmetrics.detection").MeanAveragePrecision


def tensors(records):
    import torch

    return [{key: torch.as_tensor(values) for key, values in each.items()} for each in records]


def figures(make, predictions, targets, **options):
    metric = make(**options)
    metric.update(tensors(predictions[:2]), tensors(targets[:2]))
    metric.update(tensors(predictions[2:]), tensors(targets[2:]))
    return metric.compute()


@pytest.mark.parametrize("seed", [1, 4, 7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_metrics": True, "extended_summary": True},
        {"average": "micro", "extended_summary": True},
        {"box_format": "cxcywh", "max_detection_thresholds": [100, 2, 5], "class_metrics": True},
        {"iou_thresholds": [0.3, 0.75], "rec_thresholds": [0, 0.5, 1]},
        {"iou_type": "segm", "class_metrics": True, "extended_summary": True},
        {"iou_type": ("bbox", "segm"), "class_metrics": True},
    ],
)
def test_keys_types_shapes_and_figures_are_torchmetrics(torch, ours, theirs, options, seed):
    _, predictions, targets = per_image(*random_coco(seed, images=4))
    for target in targets[::2]:
        del target["area"]
    if "iou_type" in options:
        kept = [index for index, target in enumerate(targets) if len(target["labels"])]
        predictions, targets = (with_masks([s[i] for i in kept]) for s in (predictions, targets))
    options = {"box_format": "xywh", **COCO_GRIDS, **options}
    found, expected = (figures(make, predictions, targets, **options) for make in (ours, theirs))
    assert list(found) == list(expected)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-7)


def test_default_figures_are_pycocotools_where_torchmetrics_grids_depart(ours, theirs):
    # An overlap of exactly 0.6 passes pycocotools' threshold, and fails float32's 0.60000002.
    found = FOUND | {"boxes": [[10.0, 10, 50, 34]]}
    assert figures(ours, [found], [TRUTH])["map"] == pytest.approx(0.3)
    assert figures(theirs, [found], [TRUTH])["map"] == pytest.approx(0.2)
    truth, results = random_coco(2)
    result = figures(ours, *per_image(truth, results)[1:], box_format="xywh")
    stats = run_pycocotools(truth, results).stats.astype(np.float32)
    np.testing.assert_array_equal(list(result.values())[:12], stats)


def test_the_other_documented_departures(ours, theirs):
    caps = {"max_detection_thresholds": [1, 10, 300]}
    assert figures(theirs, [FOUND], [TRUTH], **caps)["map"] == -1
    assert figures(ours, [FOUND], [TRUTH], **caps)["map"] == pytest.approx(0.7)

    mask = {"masks": np.ones((1, 4, 4), bool), "labels": [1]}
    nothing = {"masks": np.ones((0, 4, 4), bool), "labels": np.empty(0, int)}
    batch = [mask | {"scores": [0.5]}, mask | {"scores": [0.9]}], [mask, nothing]
    assert figures(theirs, *batch, iou_type="segm")["map"] == pytest.approx(1)
    assert figures(ours, *batch, iou_type="segm")["map"] == pytest.approx(0.5)


def test_corners_become_sides_in_float64(torch, ours, theirs):
    """In float16 the width of 2,049 rounds to 2,048, which makes the overlap exactly a half."""
    batch = [
        [record | {"boxes": torch.tensor([box], dtype=torch.float16)}]
        for record, box in ((FOUND, [1, 0, 2050, 1]), (TRUTH, [1, 0, 1025, 1]))
    ]
    assert figures(theirs, *batch)["map_50"] == pytest.approx(1)
    assert figures(ours, *batch)["map_50"] == 0


def test_it_lives_in_a_module(torch, ours):
    model = torch.nn.Sequential()
    model.metric = ours()
    model.to("cpu", torch.float16).eval()
    assert model.metric.compute()["map"] == -1
    assert model.metric([FOUND], [TRUTH])["map"] == pytest.approx(0.7)
    clone = model.metric.clone()
    assert model.metric([{"labels": []}], [TRUTH])["map"] == 0
    assert model.metric.compute()["mar_100"] == pytest.approx(0.35)
    assert model.metric.result().per_class["1"]["objects"] == 2
    model.metric.reset()
    assert model.metric.compute()["classes"].shape == (0,)
    assert clone.compute()["map"] == pytest.approx(0.7)
    assert not model.state_dict()


def test_a_batch_that_one_geometry_rejects_is_kept_by_neither(ours):
    metric, mask = ours(iou_type=("bbox", "segm")), {"masks": np.ones((1, 4, 4), bool)}
    with pytest.raises(detmap.InputError, match="finite"):
        metric.update([FOUND | mask | {"boxes": [[0, 0, 1, np.nan]]}], [TRUTH | mask])
    assert metric.compute()["segm_map"] == -1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors_of_any_float_type_with_gradients(torch, dtype):
    _, predictions, targets = per_image(*random_coco(1))
    given, exact = tensors(predictions), [dict(each) for each in predictions]
    for record, plain in zip(given, exact, strict=True):
        for key in ("boxes", "scores"):
            record[key] = record[key].to(getattr(torch, dtype)).requires_grad_()
            plain[key] = record[key].tolist()
    evaluator = detmap.Evaluator(box_format="xywh")
    evaluator.update(given, tensors(targets), image_ids=torch.arange(len(given)))
    expected = detmap.evaluate(targets, exact, gt_boxes="xywh", dt_boxes="xywh")
    assert_same_result(evaluator.compute(), expected)


def test_two_gloo_ranks(torch, tmp_path):
    run_two_ranks("tests.support.rank_worker", tmp_path)


def test_the_detr_example(sample, tmp_path):
    for package in ("torch", "torchvision", "timm", "transformers"):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    (tmp_path / "scene_01.txt").write_text("kite 10 10 50 50\ncar 100 150 180 190\n")
    command = [sys.executable, "-m", "examples.detr", sample / "images", tmp_path]
    options = ["--limit", "2", "--batch-size", "1"]
    report = subprocess.check_output([*command, *options], cwd=ROOT, text=True)
    assert re.match(r"coco, bbox: 2 images, \d+ classes, 2 objects, 200 detections", report)
