"""pycocotools' five calls, unchanged, on each library that offers them.

`drop-in-batches` is the loop of torchvision's and DETR's training scripts: `loadRes` and `evaluate`
for each batch, then one `accumulate` over the merged `evalImgs`. `drop-in-cells` is the same with
the copy of `evaluate` that DETR carries, which calls `computeIoU` and `evaluateImg` itself.

The Rust peers cannot run these two. hotcoco's `COCO` cannot be copied nor its `evalImgs` assigned,
vernier refuses a subset of images, and ultrafast-pycocotools accumulates only the last batch.
"""

from __future__ import annotations

import copy
import itertools
import json
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from benchmarks.spec import Target, Tool, Workload
from benchmarks.workloads import COCO, MAKERS, write_coco

BATCH_SIZE = 2  # DETR's default for each device; torchvision's is 1
EPOCH = replace(COCO, images=1000)


def five_calls(dataset: str, evaluator: str, gt: str, dt: str, *, threads: int) -> Any:
    """The Rust peers take their thread count from RAYON_NUM_THREADS."""
    truth = resolve_name(dataset)(gt)
    evaluation = resolve_name(evaluator)(truth, truth.loadRes(dt), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:12]


def load_batches(folder: Path) -> tuple[str, list[dict[int, list[tuple[Any, ...]]]]]:
    """Each batch's detections by image, as the lists that a script makes of its tensors."""
    found = defaultdict(list)
    for record in json.loads((folder / "dt.json").read_bytes()):
        found[record["image_id"]].append((record["category_id"], record["bbox"], record["score"]))
    images = sorted(found)
    chunks = (images[start : start + BATCH_SIZE] for start in range(0, len(images), BATCH_SIZE))
    return str(folder / "gt.json"), [{image: found[image] for image in chunk} for chunk in chunks]


def by_batch(
    dataset: str,
    evaluator: str,
    gt: str,
    batches: list[Any],
    *,
    threads: int,
    by_cell: bool = False,
) -> Any:
    truth = resolve_name(dataset)(gt)
    assert truth.imgs  # a data loader has read the records by now, which ends any lazy loading
    truth = copy.deepcopy(truth)
    # faster-coco-eval keeps its entries only on request, and under another name, as RT-DETR knows.
    is_faster = dataset.startswith("faster_coco_eval")
    options, entries_name = (
        ({"separate_eval": True}, "_evalImgs_cpp") if is_faster else ({}, "evalImgs")
    )
    evaluation = resolve_name(evaluator)(truth, iouType="bbox", **options)
    image_ids, grids = [], []
    for batch in batches:
        results = [
            {"image_id": image, "category_id": label, "bbox": box, "score": score}
            for image, rows in batch.items()
            for label, box, score in rows
        ]
        evaluation.cocoDt = truth.loadRes(results)
        evaluation.params.imgIds = list(np.unique(list(batch)))
        _evaluate_cells(evaluation) if by_cell else evaluation.evaluate()
        entries = getattr(evaluation, entries_name)
        grids.append(np.asarray(entries).reshape(-1, len(evaluation.params.areaRng), len(batch)))
        image_ids += evaluation.params.imgIds
    merged_ids, firsts = np.unique(image_ids, return_index=True)
    setattr(evaluation, entries_name, list(np.concatenate(grids, axis=2)[..., firsts].flatten()))
    evaluation.params.imgIds = list(merged_ids)
    evaluation._paramsEval = copy.deepcopy(evaluation.params)
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:12]


def _evaluate_cells(evaluation: Any) -> None:
    params = evaluation.params
    params.catIds = list(np.unique(params.catIds))
    evaluation._prepare()
    cells = itertools.product(params.imgIds, params.catIds)
    evaluation.ious = {cell: evaluation.computeIoU(*cell) for cell in cells}
    places = itertools.product(params.catIds, params.areaRng, params.imgIds)
    cap = params.maxDets[-1]
    evaluation.evalImgs = [
        evaluation.evaluateImg(image, label, size, cap) for label, size, image in places
    ]
    evaluation._paramsEval = copy.deepcopy(params)


def with_detmap(calls: Any, *inputs: Any, threads: int, **options: Any) -> Any:
    from detmap.native import use_threads

    with use_threads(threads):
        classes = "detmap.cocoapi:COCO", "detmap.cocoapi:COCOeval"
        return calls(*classes, *inputs, threads=threads, **options)


PEERS = {
    "hotcoco": ("hotcoco:COCO", "hotcoco:COCOeval"),
    "ultrafast-pycocotools": ("ultrafast_pycocotools:COCO", "ultrafast_pycocotools:COCOeval"),
    "vernier": ("pycocotools.coco:COCO", "vernier:COCOeval"),  # it has no COCO
    "faster-coco-eval": ("faster_coco_eval:COCO", "faster_coco_eval:COCOeval_faster"),
    "pycocotools": ("pycocotools.coco:COCO", "pycocotools.cocoeval:COCOeval"),
}
SLOW = ("vernier", "faster-coco-eval", "pycocotools")


def _tools(calls: Any, names: Iterable[str], once: Container[str] = ()) -> list[Tool]:
    peers = [Tool(name, partial(calls, *PEERS[name]), once=name in once) for name in names]
    return [Tool("detmap", partial(with_detmap, calls)), *peers]


WORKLOADS = [
    Workload(
        "drop-in",
        MAKERS["coco"],
        _tools(five_calls, PEERS, once=SLOW),
        count=COCO.images * COCO.detections,
        targets=[Target(faster=6)],
        on_request=["faster-coco-eval", "pycocotools"],
    ),
    *(
        Workload(
            name,
            partial(write_coco, shape=EPOCH),
            _tools(by_batch, peers, once=["pycocotools"]),
            count=EPOCH.images * EPOCH.detections,
            targets=[Target(faster=1.5)],
            load=load_batches,
            options={"by_cell": name == "drop-in-cells"},
        )
        for name, peers in {
            "drop-in-batches": ["faster-coco-eval", "pycocotools"],
            "drop-in-cells": ["pycocotools"],
        }.items()
    ),
]
