"""Rotated boxes in aerial scenes: COCO files against hotcoco, and DOTA files against shapely."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import scenes
from benchmarks.spec import Target, Tool, Workload

SHAPE = scenes.Shape(1000, 15, 70, 300, object_size=0.06, size_spread=0.5, evenness=8)
SIDE = 1024


def draw() -> tuple[scenes.Objects, scenes.Detections, np.ndarray, np.ndarray]:
    """Objects and detections, then each one's boxes as cx, cy, w, h and angle."""
    rng = np.random.default_rng(0)
    sizes = np.full((SHAPE.images, 2), SIDE)
    objects = scenes.draw_objects(rng, SHAPE, sizes)
    detections = scenes.draw_detections(rng, SHAPE, sizes, objects)

    def turned(side: Any, error: float) -> np.ndarray:
        box = side.box.astype(float)
        angle = side.form[:, 0] - np.pi + rng.normal(0, error, len(box))  # hits share their form
        return np.column_stack([box[:, :2] + box[:, 2:] / 2, box[:, 2:], angle]).round(4)

    return objects, detections, turned(objects, 0), turned(detections, 0.05)


def corners(boxes: np.ndarray) -> np.ndarray:
    x, y, width, height, angle = boxes.T[:, :, None]
    offsets = width * np.array([-1, 1, 1, -1]) + 1j * height * np.array([-1, -1, 1, 1])
    return (x + 1j * y + offsets / 2 * np.exp(1j * angle)).view(float)


def make_coco(folder: Path) -> None:
    objects, detections, object_boxes, detection_boxes = draw()

    def records(side: Any, boxes: np.ndarray, **more: np.ndarray) -> list[dict[str, Any]]:
        columns = {"image_id": side.image + 1, "category_id": side.label + 1, "obb": boxes, **more}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    ids, areas = np.arange(len(object_boxes)) + 1, object_boxes[:, 2:4].prod(axis=1)
    truth = {
        "images": [{"id": n + 1, "width": SIDE, "height": SIDE} for n in range(SHAPE.images)],
        "annotations": records(objects, object_boxes, id=ids, area=areas, iscrowd=ids * 0),
        "categories": [{"id": n + 1, "name": f"c{n}"} for n in range(SHAPE.classes)],
    }
    results = records(detections, detection_boxes, score=detections.score)
    (folder / "gt.json").write_text(json.dumps(truth))
    (folder / "dt.json").write_text(json.dumps(results))


def make_dota(folder: Path) -> None:
    objects, detections, object_boxes, detection_boxes = draw()
    labels, results = map(Path, dota_paths(folder))
    labels.mkdir()
    results.mkdir()
    for image in range(SHAPE.images):
        rows = np.flatnonzero(objects.image == image)
        table = np.c_[corners(object_boxes[rows]), objects.label[rows], rows % 16 == 0]
        np.savetxt(labels / f"P{image:04}.txt", table, "%.1f " * 8 + "c%d %d")
    for label in range(SHAPE.classes):
        rows = np.flatnonzero(detections.label == label)
        heads = detections.image[rows], detections.score[rows]
        table = np.column_stack([*heads, corners(detection_boxes[rows])])
        np.savetxt(results / f"Task1_c{label}.txt", table, "P%04d %.6f" + " %.2f" * 8)


def dota_paths(folder: Path) -> tuple[str, str]:
    return str(folder / "labelTxt"), str(folder / "results")


def with_detmap(gt: str, dt: str, *, threads: int, protocol: str = "coco") -> Any:
    import detmap

    return detmap.evaluate(gt, dt, protocol=protocol, iou_type="obb", threads=threads).stats


def with_hotcoco(gt: str, dt: str, *, threads: int) -> Any:
    from hotcoco import COCO, COCOeval

    truth = COCO(gt)
    evaluation = COCOeval(truth, truth.load_res(dt), "obb")
    evaluation.run()
    return evaluation.stats


def with_shapely(gt: str, dt: str, *, threads: int, protocol: str) -> list[float]:
    """DOTA's rules with no loop over boxes: a spatial index, array overlaps and array matching."""
    from concurrent.futures import ThreadPoolExecutor

    import shapely

    paths = sorted(Path(gt).iterdir())
    lines = [path.read_text().splitlines() for path in paths]
    layout = [("corners", float, (4, 2)), ("label", "U20"), ("difficult", int)]
    objects = np.loadtxt([line for each in lines for line in each], layout)
    object_image = np.arange(len(paths)).repeat([len(each) for each in lines])
    names = np.array([path.stem for path in paths])

    def polygons(points: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Images lie side by side, so that one index serves them all."""
        return shapely.polygons(points + image[:, None, None] * np.array([4 * SIDE, 0]))

    def average_precision(label: str) -> float:
        layout = [("image", "U20"), ("score", float), ("corners", float, (4, 2))]
        found = np.loadtxt(Path(dt, f"Task1_{label}.txt"), layout)
        found = found[np.argsort(-found["score"], kind="stable")]
        own = objects["label"] == label
        targets = polygons(objects["corners"][own], object_image[own])
        shapes = polygons(found["corners"], names.searchsorted(found["image"]))
        rows, near = shapely.STRtree(targets).query(shapes)
        shared = shapely.area(shapely.intersection(shapes[rows], targets[near]))
        iou = shared / (shapely.area(shapes)[rows] + shapely.area(targets)[near] - shared)

        order = np.lexsort((near, -iou, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        best = best[iou[best] > 0.5]
        is_difficult = objects["difficult"][own] != 0
        is_tp, is_judged = np.zeros(len(found), bool), np.ones(len(found), bool)
        is_tp[rows[best[np.unique(near[best], return_index=True)[1]]]] = True
        is_judged[rows[best]] = ~is_difficult[near[best]]
        hits = is_tp[is_judged].cumsum()
        precision, recall = hits / np.arange(1, len(hits) + 1), hits / np.sum(~is_difficult)
        return np.mean([precision[recall >= step * 0.1].max(initial=0) for step in range(11)])

    with ThreadPoolExecutor(threads) as pool:
        return [np.mean(list(pool.map(average_precision, np.unique(objects["label"]))))]


DETMAP = Tool("detmap", with_detmap)
COUNT = SHAPE.images * SHAPE.detections

WORKLOADS = [
    Workload(
        "rotated", make_coco, [DETMAP, Tool("hotcoco", with_hotcoco)], COUNT, [Target(faster=1.5)]
    ),
    Workload(
        "dota",
        make_dota,
        [DETMAP, Tool("shapely", with_shapely)],
        COUNT,
        [Target(faster=10)],
        load=dota_paths,
        options={"protocol": "dota"},
    ),
]
