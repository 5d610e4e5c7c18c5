"""One of a Trainer's two processes: `python -m tests.support.trainer_worker RANK FOLDER`."""

import datetime
import os
import sys
from pathlib import Path

import pytest
import torch.distributed as distributed
import transformers

from detmap.torch import TrainerMetrics
from tests.support.trainer_data import SHAPES, Scripted, coco_figures, trainer_for


def main(rank, folder):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "MASTER_ADDR": "127.0.0.1"}
    os.environ |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    store, patience = (folder / "rendezvous").as_uri(), datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", store, patience, world_size=2, rank=rank)
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 90, "longest_edge": 150})
    model, metrics = Scripted(on_canvas=True), TrainerMetrics(processor)
    expected = coco_figures(model.objects, model.detections)
    # Of the last round's batches, the second is partly repeats, or is nothing else.
    for batch_size, as_objects in ((2, False), (3, True)):
        collate, options = (
            model.collator(metrics.preprocess),
            {"eval_use_gather_object": as_objects},
        )
        trainer = trainer_for(model, metrics, folder, collate, batch_size, **options)
        assert trainer.accelerator.num_processes == 2
        for _ in range(3):
            logged = trainer.evaluate(range(len(SHAPES)))
            assert {key: logged[key] for key in expected} == pytest.approx(expected)
            assert "repeated-images-differ" not in dict(metrics.result.warnings)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
