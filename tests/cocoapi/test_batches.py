"""Scoring batch by batch and merging across ranks, as training scripts do, on both libraries."""

import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

from detmap import cocoapi
from tests.conftest import ROOT
from tests.support.cocoapi_batches import score_batches, with_evaluate
from tests.support.cocoapi_twins import (
    every_type,
    finish,
    indexed,
    on_both,
    saved,
    scene,
    three_steps,
)
from tests.support.oracles import run_pycocotools


def without_evaluate(evaluation):
    """DETR's way."""
    params = evaluation.params
    params.imgIds, params.catIds = list(np.unique(params.imgIds)), list(np.unique(params.catIds))
    evaluation._prepare()
    measure = evaluation.computeOks if params.iouType == "keypoints" else evaluation.computeIoU
    cells = itertools.product(params.imgIds, params.catIds)
    evaluation.ious = {cell: measure(*cell) for cell in cells}
    places = itertools.product(params.catIds, params.areaRng, params.imgIds)
    cap = params.maxDets[-1]
    return [evaluation.evaluateImg(image, label, size, cap) for label, size, image in places]


def merge(api, gt, messages, iou_type):
    image_ids, grids = zip(*map(pickle.loads, messages), strict=True)
    image_ids, firsts = np.unique(np.concatenate(image_ids), return_index=True)
    evaluation = api.COCOeval(gt, iouType=iou_type)
    evaluation.evalImgs = list(np.concatenate(grids, axis=2)[..., firsts].flatten())
    evaluation.params.imgIds = list(image_ids)
    evaluation._paramsEval = copy.deepcopy(evaluation.params)
    return finish(evaluation), evaluation.evalImgs


@every_type
@pytest.mark.parametrize("step", [with_evaluate, without_evaluate])
def test_batches_merge_across_ranks_with_repeats_and_an_empty_batch(tmp_path, iou_type, step):
    def code(api, gt_path, results):
        gt = api.COCO(gt_path)
        images = gt.getImgIds()
        results = [record for record in results if record["image_id"] != images[2]]
        shares = [[images[:2], images[2:3]], [images[3:], images[:1]]]
        messages = [score_batches(api, gt, results, each, iou_type, step) for each in shares]
        return merge(api, gt, messages, iou_type)

    truth, results = scene(5, iou_type)
    (stats, _), _ = on_both(code, saved(tmp_path, truth, [])[0], results)
    assert stats[0] > 0


RANK = """
import json, sys
from tests.support import cocoapi_twins
from tests.support.cocoapi_batches import score_batches, with_evaluate
library, gt_path, dt_path, mailbox = sys.argv[1:]
api = getattr(cocoapi_twins, library)
gt, results = api.COCO(gt_path), json.load(open(dt_path))
batches = [gt.getImgIds()[3:]]
with open(mailbox, "wb") as file:
    file.write(score_batches(api, gt, results, batches, "bbox", with_evaluate))
"""


@pytest.mark.heavy
def test_entries_from_another_process_merge(tmp_path):
    def code(api, gt_path, dt_path, results):
        library = "cocoapi" if api is cocoapi else "PYCOCOTOOLS"
        mailbox = tmp_path / library
        command = [sys.executable, "-c", RANK, library, gt_path, dt_path, mailbox]
        subprocess.run(command, cwd=ROOT, check=True)
        gt = api.COCO(gt_path)
        own = score_batches(api, gt, results, [gt.getImgIds()[:4]], "bbox", with_evaluate)
        return merge(api, gt, [own, mailbox.read_bytes()], "bbox")

    truth, results = scene(5)
    (stats, _), _ = on_both(code, *saved(tmp_path, truth, results), results)
    np.testing.assert_array_equal(stats, run_pycocotools(truth, results).stats)


def test_a_bare_coco_is_no_detections():
    def code(api, truth):
        evaluation = api.COCOeval(indexed(api, truth), api.COCO(), "bbox")
        return three_steps(evaluation), evaluation.evalImgs, evaluation.ious

    assert on_both(code, scene(6)[0])[0][0][0] == 0


USES = {
    "read": lambda entry: (dict(entry), {**entry}, len(entry), [*entry], entry.copy(), {} | entry),
    "ask": lambda entry: ("dtIds" in entry, entry.get("dtIds"), entry.get("other"), bool(entry)),
    "copy": lambda entry: (copy.copy(entry), copy.deepcopy(entry)),
    "assign": lambda entry: entry.__setitem__("dtScores", [s / 2 for s in entry["dtScores"]]),
    "update": lambda entry: entry.update(gtIgnore=np.zeros(3)),
    "write": lambda entry: entry["dtIgnore"].fill(True),
}


@pytest.mark.parametrize("use", USES)
def test_entries_are_dicts_from_their_first_use_and_edits_count(use):
    def code(api, truth, results):
        gt = indexed(api, truth)
        evaluation = api.COCOeval(gt, gt.loadRes(results), "bbox")
        entries = [entry for entry in with_evaluate(evaluation) if entry is not None]
        seen = [USES[use](entry) for entry in entries[::3]]
        evaluation.evalImgs = pickle.loads(pickle.dumps(evaluation.evalImgs))
        return seen, finish(evaluation)

    on_both(code, *scene(5))


def test_a_deep_copy_shares_no_record_and_keeps_its_own_links():
    gt = indexed(cocoapi, scene(5)[0])
    gt.alias, gt.hook = gt.imgToAnns, lambda: None
    twin = copy.deepcopy(gt)
    record = twin.dataset["annotations"][0]
    assert twin.dataset == gt.dataset and record is not gt.dataset["annotations"][0]
    assert twin.anns[record["id"]] is record and twin.alias is twin.imgToAnns
    gt.dataset["info"] = {"made_by": gt.hook}  # which pickle refuses
    assert copy.deepcopy(gt).dataset == gt.dataset
