"""Run one piece of code on pycocotools and on detmap.cocoapi, and compare all that it gives."""

import contextlib
import copy
import io
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools import coco, cocoeval, mask

from detmap import cocoapi
from tests.support.oracles import random_coco

PYCOCOTOOLS = SimpleNamespace(COCO=coco.COCO, COCOeval=cocoeval.COCOeval, Params=cocoeval.Params)
IOU_TYPES = ["bbox", "segm", "keypoints"]

every_type = pytest.mark.parametrize("iou_type", IOU_TYPES)


def scene(seed, iou_type="bbox", **sizes):
    """`random_coco`, with the shapes that `iou_type` needs."""
    truth, results = random_coco(seed, **sizes)
    rng = np.random.default_rng(seed)
    pose = rng.random((17, 2))
    for record in truth["annotations"] + results:
        x, y, width, height = record["bbox"]
        is_result = "score" in record
        if iou_type == "segm":
            ring = [[x, y, x + width, y + height / 4, x + width, y + height, x, y + height]]
            rle = mask.frPyObjects(ring, 200, 200)[0]
            rle["counts"] = rle["counts"].decode()
            record["segmentation"] = rle if is_result or record["iscrowd"] else ring
        if iou_type == "keypoints":
            visible = (rng.random(17) < 0.7) * (rng.random() < 0.85) * 2
            points = pose * [width, height] + [x, y] + rng.normal(0, 1, (17, 2))
            record["keypoints"] = np.column_stack([points, visible]).ravel().tolist()
            if not is_result:
                record["num_keypoints"] = int(np.count_nonzero(visible))
    return truth, results


def saved(folder, truth, results):
    paths = folder / "gt.json", folder / "dt.json"
    for path, content in zip(paths, (truth, results), strict=True):
        path.write_text(json.dumps(content))
    return [str(path) for path in paths]


def indexed(api, dataset):
    made = api.COCO()
    made.dataset = dataset
    made.createIndex()
    return made


def evaluator(api, truth, results, iou_type="bbox", kind=None):
    gt = indexed(api, truth)
    return (kind or api.COCOeval)(gt, gt.loadRes(results), iou_type)


def as_dataset(truth, results):
    records = [
        record | {"id": 900 - index, "area": 700.0 * (index % 17)}
        for index, record in enumerate(results)
    ]
    return copy.deepcopy(truth) | {"annotations": records}


def finish(evaluation):
    """The last two steps, and what they leave."""
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats, {key: value for key, value in evaluation.eval.items() if key != "date"}


def three_steps(evaluation):
    evaluation.evaluate()
    return copy.deepcopy(finish(evaluation))


def on_both(code, *inputs):
    """Call `code(api, *inputs)` with each library, on copies. Returns what detmap's call gave."""
    outcomes = []
    for api in (cocoapi, PYCOCOTOOLS):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            value = code(api, *copy.deepcopy(inputs))
        outcomes.append((value, re.sub(r"t=\d+\.\d\ds", "t=", printed.getvalue())))
    assert_same(*outcomes)
    return outcomes[0][0]


def assert_same(ours, theirs, where="result"):
    if type(theirs).__name__ == "Params":
        assert_same(vars(ours), vars(theirs), where)
    elif isinstance(theirs, dict):
        assert isinstance(ours, dict), where
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs)), where
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert np.array_equal(ours, theirs), where
    else:
        assert ours == theirs, where
