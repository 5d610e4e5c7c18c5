"""One rank of a two-process group: `python -m tests.support.rank_worker RANK FOLDER`."""

import datetime
import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch.distributed as distributed

import detmap
from detmap.torch import MeanAveragePrecision
from tests.support.oracles import random_coco
from tests.support.per_image_data import assert_same_result, per_image
from tests.support.streaming import at_once

# The images of each rank: uneven, with repeats, and with either rank empty.
SHARDS = [([6, 0, 1, 2, 3], [4, 5, 6]), (range(7), []), ([], range(7))]


def main(rank, folder):
    store = (folder / "rendezvous").as_uri()
    patience = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", store, patience, world_size=2, rank=rank)
    ids, predictions, targets = per_image(*random_coco(4, images=7))
    expected = at_once(predictions, targets, ids)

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
        assert_same_result(evaluator.gather().compute(), at_once(predictions, targets))

    assert not detmap.Evaluator().gather().compute().per_class
    with pytest.raises(detmap.InputError, match="differ in iou_thresholds"):
        detmap.Evaluator(iou=[0.5, 0.75][rank]).gather()
    if importlib.util.find_spec("lightning"):
        with_lightning(rank, folder, predictions, targets, expected)
    distributed.destroy_process_group()


def with_lightning(rank, folder, predictions, targets, expected):
    """Lightning's sampler pads seven images to eight. Only with ids does the repeat count once."""
    from tests.support.lightning_module import Replay, loader, quiet_trainer

    os.environ["LOCAL_RANK"] = str(rank)  # so that Lightning joins this group and starts nothing
    model = Replay(predictions, targets)
    trainer = quiet_trainer(folder, strategy="ddp", devices=2)
    (logged,) = trainer.validate(model, loader(7), verbose=False)
    assert model.images_per_epoch == [8]
    assert logged["map"] == pytest.approx(expected.map, abs=1e-7)
    assert logged["val_map"] != pytest.approx(expected.map, abs=1e-7)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
