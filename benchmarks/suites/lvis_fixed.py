"""LVIS fixed AP at its real size: 10,000 detections of each of 1,203 classes, on 19,809 images.

No peer has the cap per class, so the results are cut already, and the peers' cap per image is off.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.coco_tools import DETMAP, minimal_script
from benchmarks.spec import Target, Tool, Workload
from benchmarks.suites.lvis import CATEGORIES, CATEGORY_IDS, add_federated_labels
from benchmarks.workloads import LONGTAIL, Piece, write_coco

SHAPE, CAP = replace(LONGTAIL, images=19_809, detections=612), 10_000


def write(folder: Path) -> None:
    done = 0

    def share_out(piece: Piece) -> None:
        """Give each class its share of the cap: its best detections, and then others' worst."""
        nonlocal done
        before, done = done, done + len(piece.images)
        share = CAP * done // SHAPE.images - CAP * before // SHAPE.images
        label = piece.detections.label
        order = np.lexsort((-piece.detections.score, label))
        surplus = order[np.arange(len(order)) - label[order].searchsorted(label[order]) >= share]
        lacking = (share - np.bincount(label, minlength=SHAPE.classes)).clip(0)
        moved, dropped = np.split(piece.rng.permutation(surplus), [lacking.sum()])
        label[moved] = np.arange(SHAPE.classes).repeat(lacking)
        for result, category in zip(piece.results, CATEGORY_IDS[label].tolist(), strict=True):
            result["category_id"] = category
        piece.results[:] = [piece.results[row] for row in np.delete(range(len(label)), dropped)]
        add_federated_labels(piece)

    write_coco(folder, SHAPE, edit=share_out, categories=CATEGORIES)


def with_vernier(gt: str, dt: str, *, threads: int, protocol: str) -> Any:
    from pathlib import Path

    from vernier import instance

    dataset = instance.CocoDataset.from_lvis_json(Path(gt).read_bytes())
    grid = instance.evaluate_bbox_grid(
        dataset,
        Path(dt).read_bytes(),
        parity_mode="strict",
        max_dets_per_image=10_000,
        use_cats=True,
        num_threads=threads,
    )
    return grid.accumulate([10_000]).summarize_lvis(dataset).stats


def with_hotcoco(gt: str, dt: str, *, threads: int, protocol: str) -> Any:
    from hotcoco import LVIS, LVISeval, LVISResults

    truth = LVIS(gt)
    evaluation = LVISeval(truth, LVISResults(truth, dt, max_dets=-1), "bbox")
    evaluation.run()
    return evaluation.stats


def with_ultrafast(gt: str, dt: str, *, threads: int, protocol: str) -> Any:
    from ultrafast_pycocotools import COCO, COCOeval

    truth = COCO(gt, verbose=False)
    evaluation = COCOeval(truth, truth.loadRes(dt), "bbox", lvis_style=True)
    evaluation.params.maxDets = [10_000]
    evaluation.run()
    return evaluation.stats


PEERS = {"vernier": with_vernier, "hotcoco": with_hotcoco, "ultrafast-pycocotools": with_ultrafast}
WORKLOADS = [
    Workload(
        "lvis-fixed",
        write,
        [
            DETMAP,
            *(Tool(name, run, command=minimal_script, once=True) for name, run in PEERS.items()),
        ],
        count=SHAPE.classes * CAP,
        targets=[Target(faster=6), Target("process", faster=6)],
        options={"protocol": "lvis-fixed"},
    )
]
