"""One rank of a two-process group: `python -m tests.support.rank_worker RANK FOLDER`."""

import datetime
import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch.distributed as distributed
from torch.utils.data import DistributedSampler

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

    # The sampler pads seven images to eight, and the repeat is known without an id.
    order = [0, 2, 4, 6, 1, 3, 5]
    expected_without_ids = at_once(*([side[i] for i in order] for side in (predictions, targets)))
    evaluator = detmap.Evaluator(box_format="xywh")
    for image in DistributedSampler(ids, shuffle=False):
        evaluator.update([predictions[image]], [targets[image]])
    assert_same_result(evaluator.gather().compute(), expected_without_ids)

    assert not detmap.Evaluator().gather().compute().per_class
    with pytest.raises(detmap.InputError, match="differ in iou_thresholds"):
        detmap.Evaluator(iou=[0.5, 0.75][rank]).gather()
    if importlib.util.find_spec("lightning"):
        with_lightning(rank, folder, predictions, targets, expected, expected_without_ids)
    distributed.destroy_process_group()


def with_lightning(rank, folder, predictions, targets, expected, expected_without_ids):
    """Lightning's sampler pads seven images to eight. The repeat counts once, even without ids."""
    from tests.support.lightning_module import Replay, loader, quiet_trainer

    os.environ["LOCAL_RANK"] = str(rank)  # so that Lightning joins this group and starts nothing
    model = Replay(predictions, targets)
    trainer = quiet_trainer(folder, strategy="ddp", devices=2)
    (logged,) = trainer.validate(model, loader(7), verbose=False)
    assert model.images_per_epoch == [7]
    assert logged["map"] == pytest.approx(expected.map, abs=1e-7)
    assert logged["val_map"] == pytest.approx(expected_without_ids.map, abs=1e-7)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
