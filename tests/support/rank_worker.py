"""One rank of a two-process group: `python -m tests.support.rank_worker RANK FOLDER`."""

import datetime
import sys
from pathlib import Path

import pytest
import torch.distributed as distributed

import detmap
from detmap.torch import MeanAveragePrecision
from tests.support.oracles import random_coco
from tests.support.per_image_data import assert_same_result, per_image

# The images of each rank: uneven, with repeats, and with either rank empty.
SHARDS = [([6, 0, 1, 2, 3], [4, 5, 6]), (range(7), []), ([], range(7))]


def main(rank, folder):
    store = (folder / "rendezvous").as_uri()
    patience = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", store, patience, world_size=2, rank=rank)
    ids, predictions, targets = per_image(*random_coco(4, images=7))
    expected = detmap.evaluate(targets, predictions, gt_boxes="xywh", dt_boxes="xywh")

    for shards in SHARDS:
        evaluator, metric = detmap.Evaluator(box_format="xywh"), MeanAveragePrecision("xywh")
        for image in shards[rank]:
            batch = [predictions[image]], [targets[image]]
            evaluator.update(*batch, image_ids=[ids[image]])
            metric(*batch, image_ids=[ids[image]])  # a call must not wait for the other rank
        assert_same_result(evaluator.gather().compute(), expected)
        assert float(metric.compute()["map"]) == pytest.approx(expected.map, abs=1e-7)

    # Without ids, ranks follow one another, and a second gathering counts nothing twice.
    evaluator, own = detmap.Evaluator(box_format="xywh"), [slice(2), slice(2, None)][rank]
    evaluator.update(predictions[own], targets[own])
    for _ in range(2):
        assert_same_result(evaluator.gather().compute(), expected)

    assert not detmap.Evaluator().gather().compute().per_class
    with pytest.raises(detmap.InputError, match="differ in iou_thresholds"):
        detmap.Evaluator(iou=[0.5, 0.75][rank]).gather()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
