"""Score a model's own JSON Lines, against the converter that a peer needs first."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

from benchmarks.spec import Target, Tool, Workload
from benchmarks.workloads import COCO, write_coco


def make(folder: Path) -> None:
    """Write the detections of `coco` as a line per image, with lists as torchvision gives them."""
    write_coco(folder, COCO)
    records = json.loads((folder / "dt.json").read_bytes())
    with (folder / "dt.jsonl").open("w") as file:
        for image, group in itertools.groupby(records, lambda record: record["image_id"]):
            own = [*group]
            line = {
                "id": image,
                "boxes": [each["bbox"] for each in own],
                "labels": [each["category_id"] for each in own],
                "scores": [each["score"] for each in own],
            }
            print(json.dumps(line), file=file)
    (folder / "dt.json").unlink()


def load(folder: Path) -> tuple[str, str]:
    return str(folder / "gt.json"), str(folder / "dt.jsonl")


def with_detmap(gt: str, dt: str, *, threads: int) -> Any:
    import detmap

    return detmap.evaluate(gt, dt, dt_fields="image=id", dt_boxes="xywh", threads=threads).stats


def with_hotcoco(gt: str, dt: str, *, threads: int) -> Any:
    from hotcoco import COCO, COCOeval

    results = []
    with open(dt) as file:
        for line in map(json.loads, file):
            results += [
                {"image_id": line["id"], "category_id": label, "bbox": box, "score": score}
                for box, label, score in zip(
                    line["boxes"], line["labels"], line["scores"], strict=True
                )
            ]
    truth = COCO(gt)
    evaluation = COCOeval(truth, truth.load_res(results), "bbox")
    evaluation.run()
    return evaluation.stats


WORKLOADS = [
    Workload(
        "own-json",
        make,
        [Tool("detmap", with_detmap), Tool("hotcoco", with_hotcoco)],
        COCO.images * COCO.detections,
        [Target(faster=1.5)],
        load=load,
    )
]
