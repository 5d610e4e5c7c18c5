"""`install` under code that imports faster-coco-eval, against that library alone."""

import copy
import pickle
import sys

import numpy as np
import pytest

from detmap import cocoapi
from tests.support.cocoapi_twins import every_type, scene
from tests.support.per_image_data import per_image

pytestmark = pytest.mark.heavy


@pytest.fixture
def faster():
    yield pytest.importorskip("faster_coco_eval")
    cocoapi.uninstall()


def before_and_after(code, monkeypatch=None):
    """With `monkeypatch`, the second run fails if faster-coco-eval does the matching."""
    expected = code()
    cocoapi.install()
    if monkeypatch:
        monkeypatch.setattr("faster_coco_eval.core.faster_eval_api._C", None)
    return code(), expected


def evaluated(faster, truth, results, iou_type="bbox", kind=None, **options):
    gt = faster.COCO(copy.deepcopy(truth))
    kind = kind or faster.COCOeval_faster
    evaluation = kind(gt, gt.loadRes(copy.deepcopy(results)), iou_type, **options)
    if iou_type != "keypoints":
        evaluation.params.maxDets = [1, 3, 500]
    evaluation.run()
    return evaluation


@every_type
@pytest.mark.parametrize("separate_eval", [False, True])
def test_its_evaluator_gives_its_figures(faster, monkeypatch, iou_type, separate_eval):
    options = {"separate_eval": separate_eval, "kind": faster.cocoeval.COCOeval}
    ours, theirs = before_and_after(
        lambda: evaluated(faster, *scene(5, iou_type), iou_type, **options), monkeypatch
    )
    assert theirs.stats[0] > 0
    assert ours.stats_as_dict == pytest.approx(theirs.stats_as_dict, abs=1e-12)
    saved = pickle.loads(pickle.dumps(ours.eval))
    for key in ("precision", "recall"):
        np.testing.assert_allclose(saved[key], theirs.eval[key], rtol=0, atol=1e-12)
    assert ours.ious.keys() == theirs.ious.keys()
    for cell, overlaps in theirs.ious.items():
        np.testing.assert_allclose(ours.ious[cell], overlaps, rtol=0, atol=1e-12)


def test_what_pycocotools_lacks_is_left_to_it(faster):
    class Strict(faster.COCOeval_faster):
        def computeIoU(self, image, label):  # noqa: N802
            return np.square(super().computeIoU(image, label))

    def code():
        plain = evaluated(faster, *scene(5))
        others = [evaluated(faster, *scene(5), **each) for each in options]
        return (
            plain.extended_metrics["precision"],
            plain.compute_mIoU(),
            *(figure for each in others for figure in each.all_stats),
        )

    options = [{"extra_calc": True}, {"kind": Strict}]
    ours, theirs = before_and_after(code)
    assert ours == theirs


def test_its_evaluator_for_training_loops(faster, monkeypatch):
    """RT-DETR's."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("torchvision")
    from faster_coco_eval.utils.pytorch import FasterCocoEvaluator

    truth, results = scene(5)
    ids, predictions, _ = per_image(truth, results)
    for record in predictions:
        record["boxes"][:, 2:] += record["boxes"][:, :2]
    tensors = [{key: torch.tensor(each[key]) for key in each} for each in predictions]
    tensors[2] = {}

    def code():
        evaluator = FasterCocoEvaluator(faster.COCO(copy.deepcopy(truth)), ["bbox"])
        for batch in ([1, 0], [2], range(3, len(ids)), [0]):
            evaluator.update({ids[index]: tensors[index] for index in batch})
        evaluator.synchronize_between_processes()
        evaluator.accumulate()
        evaluator.summarize()
        return evaluator.stats_as_dict["bbox"]

    ours, theirs = before_and_after(code, monkeypatch)
    assert theirs["AP_all"] > 0
    assert ours == pytest.approx(theirs, abs=1e-12)


def test_its_classes_are_kept_where_it_stands_for_pycocotools(faster, monkeypatch):
    members, dataset = dict(vars(faster.COCOeval_faster)), faster.coco.COCO
    monkeypatch.setitem(sys.modules, "pycocotools.coco", faster.coco)
    cocoapi.install()
    cocoapi.install()
    assert faster.coco.COCO is dataset
    cocoapi.uninstall()
    assert dict(vars(faster.COCOeval_faster)) == members
