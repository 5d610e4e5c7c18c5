"""A validation loop: the coco workload in batches of 16, then the figures.

Each tool gets its batches ready made, in the form that it takes fastest. detmap runs twice: on
NumPy arrays, as hotcoco does, and on torchmetrics' tensors. torchmetrics needs torchvision too.

`streaming-masks` is such a loop over 640 by 480 bitmaps, each the ellipse in its box.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.spec import Target, Tool, Workload
from benchmarks.workloads import COCO, MAKERS, write_coco

BATCH_SIZE = 16
BITMAPS = replace(COCO, images=64, detections=50)  # about 1 GB of them
HEIGHT, WIDTH = 480, 640
PREDICTION_KEYS = {"boxes": "bbox", "scores": "score", "labels": "category_id"}
TARGET_KEYS = {"boxes": "bbox", "labels": "category_id", "iscrowd": "iscrowd", "area": "area"}


class Epoch:
    """The same batches in each tool's form."""

    def __init__(self, folder: Path) -> None:
        truth = json.loads((folder / "gt.json").read_bytes())
        objects = _by_image(truth["annotations"])
        detections = _by_image(json.loads((folder / "dt.json").read_bytes()))
        images = sorted(truth["images"], key=lambda image: image["id"])
        self.categories = truth["categories"]
        self.records, self.arrays = [], []
        for start in range(0, len(images), BATCH_SIZE):
            batch = images[start : start + BATCH_SIZE]
            ids = [image["id"] for image in batch]
            annotations = [
                {key: record[key] for key in ("id", "image_id", *TARGET_KEYS.values())}
                for image in ids
                for record in objects[image]
            ]
            rows = [
                [image, *record["bbox"], record["score"], record["category_id"]]
                for image in ids
                for record in detections[image]
            ]
            self.records.append((batch, annotations, np.array(rows)))
            predictions = [_columns(detections[image], PREDICTION_KEYS) for image in ids]
            targets = [_columns(objects[image], TARGET_KEYS) for image in ids]
            self.arrays.append((predictions, targets))

    @cached_property
    def tensors(self) -> list[Any]:
        """Made on first use, so that the other tools' processes never import torch."""
        import torch

        def convert(image: dict[str, np.ndarray]) -> dict[str, Any]:
            return {key: torch.from_numpy(values) for key, values in image.items()}

        return [[[*map(convert, side)] for side in batch] for batch in self.arrays]


def _by_image(records: list[dict[str, Any]]) -> dict[int, list[dict[str, Any]]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record["image_id"]].append(record)
    return grouped


def _columns(records: list[dict[str, Any]], keys: dict[str, str]) -> dict[str, np.ndarray]:
    columns = {name: np.array([record[key] for record in records]) for name, key in keys.items()}
    return columns | {"boxes": columns["boxes"].reshape(-1, 4)}


def load(folder: Path) -> tuple[Epoch]:
    return (Epoch(folder),)


def load_bitmaps(folder: Path) -> tuple[Epoch]:
    epoch = Epoch(folder)
    for (images, _, _), batch in zip(epoch.records, epoch.arrays, strict=True):
        for side in batch:
            for image, record in zip(images, side, strict=True):
                scale = [WIDTH / image["width"], HEIGHT / image["height"]] * 2
                record["masks"] = _ellipses(record.pop("boxes") * scale)
                record.pop("area", None)
        # torchmetrics leaves out an image with no target mask, which would change its figures.
        kept = [index for index, target in enumerate(batch[1]) if len(target["labels"])]
        for side in batch:
            side[:] = [side[index] for index in kept]
    return (epoch,)


def _ellipses(boxes: np.ndarray) -> np.ndarray:
    left, top, width, height = boxes.T[:, :, None, None]
    across = np.square((np.arange(WIDTH) - left) / np.maximum(width / 2, 1) - 1)
    down = np.square((np.arange(HEIGHT)[:, None] - top) / np.maximum(height / 2, 1) - 1)
    return across <= 1 - down


def with_detmap(epoch: Epoch, *, threads: int, **options: Any) -> Any:
    import detmap

    evaluator = detmap.Evaluator(box_format="xywh", threads=threads, **options)
    for predictions, targets in epoch.arrays:
        evaluator.update(predictions, targets)
    return evaluator.compute().stats


def with_hotcoco(epoch: Epoch, *, threads: int) -> Any:
    from hotcoco import StreamingEval

    evaluator = StreamingEval(epoch.categories)
    for batch in epoch.records:
        evaluator.update(*batch)
    evaluation = evaluator.finalize()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def _with_metric(make: Callable[..., Any], epoch: Epoch, **options: Any) -> list[float]:
    # pycocotools' grids, from which torchmetrics' own differ, so that the figures can be compared.
    metric = make(
        box_format="xywh",
        iou_thresholds=np.linspace(0.5, 0.95, 10).tolist(),
        rec_thresholds=np.linspace(0, 1, 101).tolist(),
        **options,
    )
    for predictions, targets in epoch.tensors:
        metric.update(predictions, targets)
    return [float(figure) for figure in list(metric.compute().values())[:12]]


def with_detmap_torch(epoch: Epoch, *, threads: int, **options: Any) -> list[float]:
    from detmap.native import use_threads
    from detmap.torch import MeanAveragePrecision

    with use_threads(threads):
        return _with_metric(MeanAveragePrecision, epoch, **options)


def with_torchmetrics(epoch: Epoch, *, threads: int, **options: Any) -> list[float]:
    from torchmetrics.detection import MeanAveragePrecision

    return _with_metric(MeanAveragePrecision, epoch, **options)


TOOLS = [
    Tool("detmap", with_detmap),
    Tool("detmap.torch", with_detmap_torch, module="torch"),
    Tool("hotcoco", with_hotcoco),
    Tool("torchmetrics", with_torchmetrics, module="torchvision", once=True),
]
TARGETS = [
    Target(faster=5, rival="hotcoco"),
    Target(faster=50, rival="torchmetrics"),
    Target(faster=50, rival="torchmetrics", tool="detmap.torch"),
]
WORKLOADS = [
    Workload(
        "streaming",
        MAKERS["coco"],
        TOOLS,
        count=COCO.images * COCO.detections,
        targets=TARGETS,
        load=load,
        tolerance=1e-7,  # torchmetrics' figures are float32
    ),
    Workload(
        "streaming-masks",
        partial(write_coco, shape=BITMAPS),
        [*TOOLS[:2], replace(TOOLS[-1], once=False)],
        count=BITMAPS.images * BITMAPS.detections,
        targets=[Target(faster=8), Target(faster=8, tool="detmap.torch")],
        load=load_bitmaps,
        options={"iou_type": "segm"},
        tolerance=1e-7,
    ),
]
