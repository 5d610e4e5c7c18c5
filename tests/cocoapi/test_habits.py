"""What real callers do to pycocotools, done to both libraries."""

import contextlib
import copy
import importlib.metadata
import importlib.util
import io
import pickle
import subprocess
import sys

import pytest
from pycocotools import mask

from detmap import cocoapi
from tests.conftest import ROOT
from tests.support.cocoapi_twins import (
    as_dataset,
    evaluator,
    every_type,
    finish,
    indexed,
    on_both,
    saved,
    scene,
    three_steps,
)


def test_assigned_datasets_keep_their_ids_and_areas():
    def code(api, truth, results):
        truth["images"] = [{"id": image["id"]} for image in truth["images"]]
        truth["categories"] = [{"id": each["id"]} for each in truth["categories"]]
        found = indexed(api, as_dataset(truth, results))
        evaluation = api.COCOeval(indexed(api, truth), found, iouType="bbox")
        return three_steps(evaluation), evaluation.evalImgs

    on_both(code, *scene(1))


def test_edits_after_indexing_count(tmp_path):
    def code(api, gt_path, dt_path):
        gt = api.COCO(gt_path)
        dt = gt.loadRes(dt_path)
        evaluation = api.COCOeval(gt, dt, "bbox")
        before = three_steps(evaluation)
        for record in dt.dataset["annotations"]:
            record["area"] *= 4
        gt.dataset["categories"].reverse()
        gt.cats = dict(reversed(gt.cats.items()))
        for record in list(gt.anns.values())[::2]:
            record["bbox"][0] += 3
            record["category_id"] = gt.getCatIds()[0]
        return before, three_steps(evaluation), gt.getCatIds()

    before, after, _ = on_both(code, *saved(tmp_path, *scene(2)))
    assert before[0].tolist() != after[0].tolist()


@every_type
def test_one_evaluator_serves_each_class_in_turn(tmp_path, iou_type):
    def code(api, gt_path, dt_path):
        gt = api.COCO(gt_path)
        evaluation = api.COCOeval(gt, gt.loadRes(dt_path), iou_type)
        figures = []
        for class_id in [*gt.getCatIds(), 999]:
            evaluation.params.catIds = [class_id]
            figures.append((three_steps(evaluation), evaluation.evalImgs))
        return figures

    on_both(code, *saved(tmp_path, *scene(3, iou_type, detections=50)))


def test_a_batch_reads_only_its_own_records():
    class Watched(dict):
        def __getitem__(self, key):
            seen.add(dict.__getitem__(self, "image_id"))
            return dict.__getitem__(self, key)

    seen = set()
    truth, results = scene(4)
    truth["annotations"] = [Watched(record) for record in truth["annotations"]]
    evaluation = evaluator(cocoapi, truth, [Watched(record) for record in results])
    evaluation.params.imgIds = [results[0]["image_id"]]
    seen.clear()
    evaluation.evaluate()
    assert seen == {results[0]["image_id"]}


@every_type
def test_copies_and_pickles_at_every_stage(tmp_path, iou_type):
    def code(api, gt_path, dt_path):
        def sent(value):
            return pickle.loads(pickle.dumps(value))

        gt = api.COCO(gt_path)
        edited = copy.deepcopy(gt)
        edited.dataset["annotations"].clear()
        evaluation = sent(api.COCOeval(sent(gt), gt.loadRes(dt_path), iou_type))
        evaluation.evaluate()
        evaluation = sent(copy.deepcopy(evaluation))
        return sent(finish(evaluation)), sent(evaluation).evalImgs, len(gt.anns)

    on_both(code, *saved(tmp_path, *scene(11, iou_type)))


def test_version_probes_see_pycocotools():
    import pycocotools

    def probes():
        from pycocotools.cocoeval import COCOeval

        return (
            getattr(pycocotools, "__version__", None),
            importlib.metadata.version("pycocotools"),
            importlib.util.find_spec("pycocotools.coco").origin,
            hasattr(COCOeval(iouType="keypoints").params, "kpt_oks_sigmas"),
        )

    before = probes()
    cocoapi.install()
    try:
        assert probes() == before
    finally:
        cocoapi.uninstall()


def test_printing_follows_redirection(capsys):
    def code(api, truth, results):
        evaluation = evaluator(api, truth, results)
        with contextlib.redirect_stdout(io.StringIO()):
            three_steps(evaluation)
        with contextlib.redirect_stdout(io.StringIO()) as log:
            evaluation.summarize()
        return log.getvalue()

    log = on_both(code, *scene(12))
    assert log.startswith(" Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ]")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("caps", [[100, 300, 1000], [5, 1, 2], [2, 2, 100], [1, 2, 3, 100]])
def test_unusual_caps(caps):
    def code(api, truth, results):
        evaluation = evaluator(api, truth, results)
        evaluation.params.maxDets = caps
        return three_steps(evaluation), evaluation.evalImgs, evaluation.ious

    on_both(code, *scene(13, images=1, classes=1, detections=250))


@pytest.mark.parametrize("iou_type", ["segm", "keypoints"])
@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("with_boxes", [False, True])
def test_areas_go_by_boxes_unless_those_are_deleted(tmp_path, iou_type, from_file, with_boxes):
    def code(api, gt_path, results):
        gt = api.COCO(gt_path)
        dt = gt.loadRes(results)
        figures = [three_steps(api.COCOeval(gt, dt, each)) for each in (iou_type, "bbox")]
        return figures, [(record["area"], record["bbox"]) for record in dt.anns.values()]

    truth, results = scene(14, iou_type)
    for record in [] if with_boxes else results:
        del record["bbox"]
    gt_path, dt_path = saved(tmp_path, truth, results)
    on_both(code, gt_path, dt_path if from_file else results)


def test_side_effects_on_params_and_results():
    def code(api, truth, results):
        evaluation = evaluator(api, truth, results)
        params = evaluation.params
        params.imgIds, params.catIds = params.imgIds[::-1] * 2, params.catIds[::-1]
        params.maxDets = (100, 1, 10)
        evaluation.evaluate()
        return params, evaluation._paramsEval, type(params.imgIds[0]), results

    on_both(code, *scene(15))


def test_polygons_are_rle_in_the_prepared_records():
    def code(api, truth, results):
        evaluation = evaluator(api, truth, results, "segm")
        evaluation.evaluate()
        prepared = [record for cell in evaluation._gts.values() for record in cell]
        areas = {record["id"]: mask.area(record["segmentation"]) for record in prepared}
        return areas, [record["segmentation"] for record in truth["annotations"]]

    on_both(code, *scene(16, "segm"))


TORCHMETRICS = """
import torch
from torchmetrics.detection import MeanAveragePrecision
from detmap import cocoapi

def image(count):
    corner = torch.randint(0, 30, (count, 2))
    boxes = torch.cat([corner, corner + torch.randint(25, 50, (count, 2))], 1)
    masks = torch.zeros(count, 80, 80, dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes):
        mask[top:bottom, left + 2:right] = True
    return dict(boxes=boxes.float(), masks=masks, labels=torch.randint(0, 3, (count,)))

torch.manual_seed(0)
targets = [image(count) | dict(iscrowd=(torch.rand(count) < 0.2).long()) for count in (4, 0, 9, 6)]
found = [image(count) | dict(scores=torch.rand(count)) for count in (20, 3, 30, 0)]

def compute(**options):
    metric = MeanAveragePrecision(class_metrics=True, extended_summary=True, **options)
    metric.update(found, targets)
    figures = metric.compute()
    for key in [key for key in figures if key.endswith("ious")]:
        figures |= {(key, cell): torch.as_tensor(each) for cell, each in figures.pop(key).items()}
    return metric._coco_backend.cocoeval, figures

for options in (
    dict(iou_type=("bbox", "segm")),
    dict(iou_type="segm", average="micro"),
    dict(iou_thresholds=[0.3, 0.5], max_detection_thresholds=[1, 5, 8]),
):
    cocoapi.uninstall()
    real, theirs = compute(**options)
    cocoapi.install()
    used, ours = compute(**options)
    assert used is cocoapi.COCOeval is not real
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
"""


@pytest.mark.heavy
def test_torchmetrics_runs_unchanged_on_top():
    for package in ("torchmetrics", "torchvision"):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    subprocess.run([sys.executable, "-c", TORCHMETRICS], cwd=ROOT, check=True)
