"""A validation pass as training scripts make it, for this process or another to run."""

import copy
import pickle

import numpy as np


def with_evaluate(evaluation):
    evaluation.evaluate()
    return evaluation.evalImgs


def score_batches(api, gt, results, batches, iou_type, step):
    """One rank's share of a validation pass, pickled as `all_gather` would send it."""
    evaluation = api.COCOeval(copy.deepcopy(gt), iouType=iou_type)
    grids = []
    for batch in batches:
        found = [dict(record) for record in results if record["image_id"] in batch]
        evaluation.cocoDt = api.COCO.loadRes(evaluation.cocoGt, found) if found else api.COCO()
        evaluation.params.imgIds = list(batch)
        shape = (-1, len(evaluation.params.areaRng), len(batch))
        grids.append(np.asarray(step(evaluation)).reshape(shape))
    image_ids = [image for batch in batches for image in sorted(batch)]
    return pickle.dumps((image_ids, np.concatenate(grids, axis=2)))
