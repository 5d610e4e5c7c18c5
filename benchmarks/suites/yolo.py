"""Read a folder of YOLO predictions, against globox. Nothing is scored."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from benchmarks import scenes
from benchmarks.spec import Target, Tool, Workload
from benchmarks.workloads import COCO


def make(folder: Path) -> None:
    """Lines as Ultralytics saves them: `class cx cy w h score`, with six significant digits."""
    rng = np.random.default_rng(0)
    sizes = scenes.draw_image_sizes(rng, COCO.images)
    found = scenes.draw_detections(rng, COCO, sizes, scenes.draw_objects(rng, COCO, sizes))
    corner, extent, size = found.box[:, :2], found.box[:, 2:], sizes[found.image]
    rows = np.column_stack([found.label, (corner + extent / 2) / size, extent / size, found.score])
    names = [f"{image:012d}" for image in range(COCO.images)]
    (folder / "labels").mkdir()
    for name, own in zip(names, np.split(rows, COCO.images), strict=True):
        np.savetxt(folder / "labels" / f"{name}.txt", own, "%g")
    (folder / "sizes.json").write_text(json.dumps(dict(zip(names, sizes.tolist(), strict=True))))


def load(folder: Path) -> tuple[Path, dict[str, list[int]]]:
    """Both tools are given the sizes, so that neither opens an image."""
    return folder / "labels", json.loads((folder / "sizes.json").read_text())


def with_detmap(labels: Path, sizes: dict[str, list[int]], *, threads: int) -> list[float]:
    """The figures are the count, the mean score and the mean area in pixels."""
    from detmap.native import use_threads
    from detmap.options import Options
    from detmap.pipeline import read_side

    with use_threads(threads):
        found = read_side(labels, "dt", Options())
    table, scale = found.table, np.array([sizes[image] for image in found.images.ids])
    boxes = table.boxes * np.tile(scale, 2)[table.image]
    return [len(table), table.scores.mean(), (boxes[:, 2] * boxes[:, 3]).mean()]


def with_globox(labels: Path, sizes: dict[str, list[int]], *, threads: int) -> list[float]:
    from globox import Annotation, AnnotationSet

    found = AnnotationSet.from_folder(
        labels,
        extension=".txt",
        parser=lambda path: Annotation.from_yolo_v5(path, image_size=sizes[path.stem]),
    )
    boxes = list(found.all_boxes)
    scores, areas = [box.confidence for box in boxes], [box.area for box in boxes]
    return [len(boxes), np.mean(scores), np.mean(areas)]


WORKLOADS = [
    Workload(
        "yolo",
        make,
        [Tool("detmap", with_detmap), Tool("globox", with_globox)],
        COCO.images * COCO.detections,
        [Target(faster=5)],
        load=load,
        tolerance=1e-9,  # globox takes areas from corners, and they are in the thousands
    )
]
