"""Seeded workloads as COCO files, cached in a data folder.

`python -m benchmarks.workloads NAME...` writes NAME/gt.json and NAME/dt.json without timing them.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.random import Generator

from benchmarks import scenes
from benchmarks.scenes import Detections, Objects, Shape

Record = dict[str, Any]
Maker = Callable[[Path], None]

DEFAULT_DATA = Path(os.environ.get("DETMAP_BENCH_DATA", Path(__file__).parent / "data"))
IMAGES_PER_PIECE = 500  # bounds the generator's memory, whatever the workload's size
COMPACT = (",", ":")

COCO = Shape(images=5000, classes=80, objects=7.3, detections=100)
DENSE = Shape(1000, 1, 150, 300, object_size=0.05, size_spread=0.4, evenness=40)
LONGTAIL = Shape(5000, 1203, 12, 300)
SMALL = replace(COCO, images=300)
X10 = replace(COCO, images=50_000)


@dataclass(frozen=True)
class Piece:
    """Some images of a workload, as records and as the columns behind them."""

    rng: Generator
    images: list[Record]
    annotations: list[Record]
    results: list[Record]
    objects: Objects
    detections: Detections


def cached(name: str, make: Maker, data: Path) -> Path:
    """Return the folder `data/name`, which `make` fills on first use, wholly or not at all."""
    folder = data / name
    if not folder.exists():
        data.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=data, prefix=".") as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            make(draft)
            shutil.move(draft, folder)
    return folder


def write_coco(
    folder: Path,
    shape: Shape,
    *,
    seed: int = 0,
    edit: Callable[[Piece], None] | None = None,
    categories: list[Record] | None = None,
) -> None:
    """Write gt.json and dt.json. `edit` may change each piece's records before they are saved."""
    rng = np.random.default_rng(seed)
    categories = categories or make_categories(shape.classes)
    category_ids = np.array([category["id"] for category in categories])
    # As in COCO, ids are sparse and in no order.
    image_ids = 1 + rng.choice(116 * shape.images, shape.images, replace=False)
    images: list[Record] = []
    annotation_count = 0
    with (
        open(folder / "gt.json", "w") as gt,
        open(folder / "dt.json", "w") as dt,
        tempfile.TemporaryFile("w+", dir=folder) as annotations,
    ):
        dt.write("[")
        for start in range(0, shape.images, IMAGES_PER_PIECE):
            ids = image_ids[start : start + IMAGES_PER_PIECE]
            piece = _draw_piece(rng, shape, ids, category_ids, annotation_count + 1)
            if edit:
                edit(piece)
            images += piece.images
            _append(annotations, piece.annotations, annotation_count == 0, COMPACT)
            _append(dt, piece.results, start == 0, (", ", ": "))
            annotation_count += len(piece.annotations)
        dt.write("]")

        head = {
            "info": {"description": "Synthetic benchmark data", "version": "1.0"},
            "licenses": [{"url": "http://example.org/licenses/1", "id": 1, "name": "Synthetic"}],
            "images": images,
        }
        gt.write(json.dumps(head, separators=COMPACT).removesuffix("}") + ',"annotations":[')
        annotations.seek(0)
        shutil.copyfileobj(annotations, gt)
        gt.write(f'],"categories":{json.dumps(categories, separators=COMPACT)}}}')


def make_categories(count: int) -> list[Record]:
    """Return category records whose ids have gaps, as COCO's do."""
    return [
        {"supercategory": f"group {index // 8}", "id": 1 + index + index // 8, "name": f"c{index}"}
        for index in range(count)
    ]


def _append(file: TextIO, records: list[Record], first: bool, separators: tuple[str, str]) -> None:
    if records:
        file.write("" if first else separators[0])
        file.write(json.dumps(records, separators=separators)[1:-1])


def _draw_piece(
    rng: Generator, shape: Shape, image_ids: np.ndarray, category_ids: np.ndarray, first_id: int
) -> Piece:
    sizes = scenes.draw_image_sizes(rng, len(image_ids))
    objects = scenes.draw_objects(rng, shape, sizes)
    detections = scenes.draw_detections(rng, shape, sizes, objects)
    images = [_image(*row) for row in zip(image_ids.tolist(), *sizes.T.tolist(), strict=True)]
    annotations = [
        {
            **(_crowd_region(box, images[image]) if crowd else _polygon_region(outline)),
            "iscrowd": int(crowd),
            "image_id": images[image]["id"],
            "bbox": box,
            "category_id": category_id,
            "id": first_id + row,
        }
        for row, (image, category_id, box, crowd, outline) in enumerate(
            zip(
                objects.image.tolist(),
                category_ids[objects.label].tolist(),
                objects.box.tolist(),
                objects.crowd.tolist(),
                scenes.outlines(objects.box, objects.form),
                strict=True,
            )
        )
    ]
    results = [
        {"image_id": image_id, "category_id": category_id, "bbox": box, "score": score}
        for image_id, category_id, box, score in zip(
            image_ids[detections.image].tolist(),
            category_ids[detections.label].tolist(),
            detections.box.tolist(),
            detections.score.tolist(),
            strict=True,
        )
    ]
    return Piece(rng, images, annotations, results, objects, detections)


def _image(image_id: int, width: int, height: int) -> Record:
    name = f"{image_id:012d}.jpg"
    return {
        "license": 1,
        "file_name": name,
        "coco_url": f"http://images.example.org/val2017/{name}",
        "height": height,
        "width": width,
        "date_captured": f"2013-11-{14 + image_id % 10} 17:02:{image_id % 60:02d}",
        "flickr_url": f"http://farm7.example.org/{image_id % 9973}/{image_id * 7919}_z.jpg",
        "id": image_id,
    }


def _polygon_region(outline: np.ndarray) -> Record:
    x, y = outline.T
    area = abs(x[:-1] @ y[1:] - y[:-1] @ x[1:] + x[-1] * y[0] - y[-1] * x[0]) / 2
    return {"segmentation": [outline.ravel().tolist()], "area": float(area)}


def _crowd_region(box: list[float], image: Record) -> Record:
    """Return the box as uncompressed column-major run lengths, the form of COCO's crowds."""
    left, top, width, height = map(int, box)
    rows, columns = image["height"], image["width"]
    counts = [left * rows + top, *[height, rows - height] * width][:-1]
    counts.append(rows * columns - sum(counts))
    return {"segmentation": {"counts": counts, "size": [rows, columns]}, "area": width * height}


def write_variant(
    folder: Path, change: Callable[[Record, list[Record]], None], **dump: Any
) -> None:
    """Write the coco workload again, after `change`, with the given `json.dumps` options."""
    write_coco(folder, COCO)
    gt, dt = (json.loads((folder / name).read_bytes()) for name in ("gt.json", "dt.json"))
    change(gt, dt)
    (folder / "gt.json").write_text(json.dumps(gt, **(dump or {"separators": COMPACT})))
    (folder / "dt.json").write_text(json.dumps(dt, **dump))


def round_numbers(gt: Record, dt: list[Record]) -> None:
    """Keep three decimals, which also makes many scores tie."""
    for result in dt:
        result["bbox"] = [round(value, 3) for value in result["bbox"]]
        result["score"] = round(result["score"], 3)


def shuffle_records(gt: Record, dt: list[Record]) -> None:
    """Leave no list grouped or sorted."""
    for records in (gt["images"], gt["annotations"], dt):
        random.Random(0).shuffle(records)


def sort_by_class(gt: Record, dt: list[Record]) -> None:
    """Order the results as a script does that saves one class after another."""
    dt.sort(key=lambda result: result["category_id"])


def reorder_keys(gt: Record, dt: list[Record]) -> None:
    """Reverse the keys of every record, and of the ground truth's top level."""
    for record in [*gt["images"], *gt["annotations"], *gt["categories"], *dt, gt]:
        for key in reversed(list(record)):
            record[key] = record.pop(key)


MAKERS: dict[str, Maker] = {
    "coco": partial(write_coco, shape=COCO),
    "dense": partial(write_coco, shape=DENSE),
    "longtail": partial(write_coco, shape=LONGTAIL),
    "small": partial(write_coco, shape=SMALL),
    "x10": partial(write_coco, shape=X10),
    "rounded": partial(write_variant, change=round_numbers),
    "shuffled": partial(write_variant, change=shuffle_records),
    "by-class": partial(write_variant, change=sort_by_class),
    "pretty": partial(write_variant, change=lambda gt, dt: None, indent=2),
    "reordered": partial(write_variant, change=reorder_keys),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads", description=__doc__)
    parser.add_argument("names", nargs="+", choices=MAKERS)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, metavar="DIR")
    options = parser.parse_args()
    for workload in options.names:
        print(cached(workload, MAKERS[workload], options.data))
