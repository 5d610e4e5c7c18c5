"""Subclasses of `COCO` and `COCOeval` like those of real callers, on both libraries."""

import copy
import itertools
from collections import defaultdict

import numpy as np
import pytest

from tests.support.cocoapi_twins import evaluator, on_both, saved, scene, three_steps


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_subclass_that_replaces_evaluate_gets_its_records(iou_type):
    def code(api, truth, results):
        class Optimised(api.COCOeval):
            def evaluate(self):
                self._prepare()
                cells = itertools.product(self.params.imgIds, self.params.catIds)
                self.ious = {cell: self.computeIoU(*cell) for cell in cells}

        evaluation = evaluator(api, truth, results, iou_type, Optimised)
        evaluation.evaluate()
        return evaluation._gts, evaluation._dts, evaluation.ious, evaluation._gts["no", "such"]

    on_both(code, *scene(7, iou_type))


@pytest.mark.parametrize("use_classes", [0, 1])
def test_subclass_with_its_own_overlap_and_records(use_classes):
    def code(api, truth, results):
        class Generous(api.COCOeval):
            def _prepare(self):
                self._gts, self._dts = defaultdict(list), defaultdict(list)
                for cells, side in ((self._gts, self.cocoGt), (self._dts, self.cocoDt)):
                    for record in side.dataset["annotations"]:
                        record["ignore"] = record["id"] % 4 == 0
                        cells[record["image_id"], record["category_id"]].append(record)

            def computeIoU(self, image, label):  # noqa: N802
                return np.sqrt(super().computeIoU(image, label))

        evaluation = evaluator(api, truth, results, kind=Generous)
        evaluation.params.useCats = use_classes
        return three_steps(evaluation), evaluation.evalImgs

    on_both(code, *scene(8))


def test_subclass_that_evaluates_copies_of_itself_by_class():
    """MMDetection's COCOevalMP. A pool would pickle the evaluator; here it is deep-copied."""

    def code(api, truth, results):
        class ByClass(api.COCOeval):
            def evaluate(self):
                params = self.params
                self.evalImgs = [
                    entry for each in params.catIds for entry in copy.deepcopy(self).share(each)
                ]
                self._paramsEval = copy.deepcopy(params)

            def share(self, label):
                self._prepare()
                params, cap = self.params, self.params.maxDets[-1]
                for image in params.imgIds:
                    self.ious[image, label] = self.computeIoU(image, label)
                places = itertools.product(params.areaRng, params.imgIds)
                return [self.evaluateImg(image, label, size, cap) for size, image in places]

        return three_steps(evaluator(api, truth, results, kind=ByClass))

    assert on_both(code, *scene(17))[0][0] > 0


def test_subclass_that_replaces_summarize_reads_eval():
    def code(api, truth, results):
        class AnyCap(api.COCOeval):
            def summarize(self):
                self.stats = self.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))

        evaluation = evaluator(api, truth, results, kind=AnyCap)
        evaluation.params.maxDets = [1, 2, 3]
        return three_steps(evaluation)

    on_both(code, *scene(9))


@pytest.mark.parametrize("own_index", [False, True])
def test_subclass_of_coco(tmp_path, own_index):
    def code(api, gt_path, dt_path):
        class Aliased(api.COCO):
            def __init__(self, annotation_file=None):
                super().__init__(annotation_file=annotation_file)
                self.img_ann_map, self.cat_img_map = self.imgToAnns, self.catToImgs

        class Halved(Aliased):
            def createIndex(self):  # noqa: N802
                del self.dataset["annotations"][::2]
                super().createIndex()

        gt = (Halved if own_index else Aliased)(gt_path)
        index = copy.deepcopy((gt.img_ann_map, gt.cat_img_map, gt.getAnnIds([], [], [], 0)))
        return index, three_steps(api.COCOeval(gt, gt.loadRes(dt_path), "bbox"))

    on_both(code, *saved(tmp_path, *scene(10)))
