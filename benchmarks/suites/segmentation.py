"""Panoptic quality and mean IoU of 640 x 480 label maps, from PNG files and from arrays."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scenes import Shape, draw_objects, outlines
from benchmarks.spec import Target, Tool, Workload

IMAGES, WIDTH, HEIGHT = 300, 640, 480
SHAPE = Shape(images=1, classes=133, objects=12, detections=0, object_size=0.3)
THINGS, IGNORED = 80, 255
SIDES = ("gt", "dt")


def _draw_scene(rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each side, a map that numbers its segments from 1, and each segment's class."""
    from PIL import Image, ImageDraw

    objects = draw_objects(rng, SHAPE, np.array([[WIDTH, HEIGHT]]))
    count = len(objects.box) + 2  # two regions, such as sky and road, lie behind the objects
    labels, sides = rng.integers(SHAPE.classes, size=count), []
    for error in (0, 0.1):
        picture = Image.new("L", (WIDTH, HEIGHT))
        draw = ImageDraw.Draw(picture)
        horizon = HEIGHT * rng.normal(0.5, 0.02, 2)
        draw.polygon([(0, 0), (WIDTH, 0), (WIDTH, horizon[0]), (0, horizon[1])], 1)
        draw.polygon([(0, HEIGHT), (WIDTH, HEIGHT), (WIDTH, horizon[0] + 9), (0, horizon[1])], 2)
        boxes = objects.box + np.tile(objects.box[:, 2:], 2) * rng.normal(0, error, (count - 2, 4))
        for number, outline in enumerate(outlines(boxes, objects.form), 3):
            draw.polygon(outline.ravel().tolist(), number)
        guesses = rng.integers(SHAPE.classes, size=count)
        sides.append((np.asarray(picture), np.where(rng.random(count) < error, guesses, labels)))
    return sides


def make_panoptic(folder: Path) -> None:
    from PIL import Image

    rng = np.random.default_rng(0)
    annotations: dict[str, list[Any]] = {side: [] for side in SIDES}
    for side in SIDES:
        (folder / side).mkdir()
    for image in range(IMAGES):
        for side, (numbers, labels) in zip(SIDES, _draw_scene(rng), strict=True):
            ids = np.r_[0, 1 + rng.choice(2**24 - 1, len(labels), replace=False)].astype("<u4")
            colours = ids.view(np.uint8).reshape(-1, 4)[:, :3]
            Image.fromarray(colours.take(numbers, axis=0)).save(folder / side / f"{image}.png")
            areas = np.bincount(numbers.ravel(), minlength=len(ids))[1:]
            segments = [
                {"id": int(key), "category_id": int(label) + 1, "area": int(area), "iscrowd": 0}
                for key, label, area in zip(ids[1:], labels, areas, strict=True)
                if area
            ]
            annotations[side].append(
                {"image_id": image, "file_name": f"{image}.png", "segments_info": segments}
            )
    shared = {
        "images": [
            {"id": image, "file_name": f"{image}.jpg", "width": WIDTH, "height": HEIGHT}
            for image in range(IMAGES)
        ],
        "categories": [
            {"id": label + 1, "name": f"class {label}", "isthing": int(label < THINGS)}
            for label in range(SHAPE.classes)
        ],
    }
    for side in SIDES:
        (folder / f"{side}.json").write_text(
            json.dumps(shared | {"annotations": annotations[side]})
        )


def make_semantic(folder: Path) -> None:
    """Every class is labelled somewhere, so that the tools average over the same ones."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for side in SIDES:
        (folder / side).mkdir()
    for image in range(IMAGES):
        for side, (numbers, labels) in zip(SIDES, _draw_scene(rng), strict=True):
            classes = np.r_[IGNORED if side == "gt" else 0, labels].astype(np.uint8)
            Image.fromarray(classes.take(numbers)).save(folder / side / f"{image}.png")


def _decode(folder: Path) -> list[np.ndarray]:
    from PIL import Image

    return [np.array(Image.open(folder / f"{image}.png")) for image in range(IMAGES)]


def folders(folder: Path) -> tuple[Path, ...]:
    return tuple(folder / side for side in SIDES)


def class_maps(folder: Path) -> tuple[np.ndarray, ...]:
    return tuple(np.array(_decode(each)) for each in folders(folder))


def segment_maps(folder: Path) -> tuple[list[Any], list[Any]]:
    """The categories, and for each image the true map and segments, then the predicted."""
    columns = []
    for side in SIDES:
        document = json.loads((folder / f"{side}.json").read_text())
        weights = np.array([1, 1 << 8, 1 << 16], np.uint32)
        columns.append([colours @ weights for colours in _decode(folder / side)])
        columns.append([each["segments_info"] for each in document["annotations"]])
    return document["categories"], list(zip(*columns, strict=True))


def pq_files_with_detmap(gt: str, dt: str, *, threads: int) -> list[float]:
    from detmap import metrics
    from detmap.native import use_threads

    with use_threads(threads):
        figures = metrics.panoptic_quality(gt, dt)
    return [figures[name] for name in ("pq", "sq", "rq")]


def pq_files_with_hotcoco(gt: str, dt: str, *, threads: int) -> list[float]:
    from hotcoco.panoptic import PanopticEval

    evaluation = PanopticEval(gt, dt)
    evaluation.run()
    return evaluation.stats[:3]


def pq_files_with_vernier(gt: str, dt: str, *, threads: int) -> list[float]:
    from vernier.panoptic import Evaluator

    documents = [json.loads(Path(path).read_bytes()) for path in (gt, dt)]
    categories = json.dumps(documents[0]["categories"]).encode()
    with Evaluator().background(categories, worker_nice=0, num_threads=threads) as evaluator:
        for records in zip(*(each["annotations"] for each in documents), strict=True):
            parts = []
            for path, record in zip((gt, dt), records, strict=True):
                parts.append((Path(path).with_suffix("") / record["file_name"]).read_bytes())
                parts.append(json.dumps(record["segments_info"]).encode())
            evaluator.submit_png(records[0]["image_id"], *parts)
        summary = evaluator.finalize()
    return [summary.pq, summary.sq, summary.rq]


def pq_arrays_with_detmap(categories: list[Any], images: list[Any], *, threads: int) -> list[float]:
    from detmap import metrics

    metric = metrics.PanopticQuality(categories)
    for image in images:
        metric.update(*image)
    figures = metric.compute()
    return [figures[name] for name in ("pq", "sq", "rq")]


def pq_arrays_with_vernier(
    categories: list[Any], images: list[Any], *, threads: int
) -> list[float]:
    from vernier.panoptic import Evaluator

    listed = json.dumps(categories).encode()
    with Evaluator().background(listed, worker_nice=0, num_threads=threads) as evaluator:
        for image, (gt, gt_segments, dt, dt_segments) in enumerate(images):
            texts = json.dumps(gt_segments).encode(), json.dumps(dt_segments).encode()
            evaluator.submit(image, gt, texts[0], dt, texts[1])
        summary = evaluator.finalize()
    return [summary.pq, summary.sq, summary.rq]


def miou_with_detmap(gt: Any, dt: Any, *, threads: int) -> list[float]:
    from detmap import metrics
    from detmap.native import use_threads

    with use_threads(threads):
        figures = metrics.MeanIoU(IGNORED).update(gt, dt).compute()
    return [figures["miou"], figures["pixel_accuracy"]]


def miou_with_hotcoco(gt: Any, dt: Any, *, threads: int) -> list[float]:
    from hotcoco.semantic import SemanticEval

    evaluation = SemanticEval(SHAPE.classes, ignore_index=IGNORED)
    (evaluation.update_folders if isinstance(gt, Path) else evaluation.update)(gt, dt)
    return [evaluation.stats[0], evaluation.stats[3]]


def miou_with_vernier(gt: Any, dt: Any, *, threads: int) -> list[float]:
    from vernier.semantic import Dataset, Evaluator, Predictions

    if isinstance(gt, Path):
        paths = [{int(path.stem): path for path in side.iterdir()} for side in (gt, dt)]
        summary = Evaluator().evaluate_from_pngs(
            *paths, n_classes=SHAPE.classes, ignore_label=IGNORED, num_threads=threads
        )
    else:
        summary = Evaluator().evaluate(
            Dataset.from_arrays(dict(enumerate(gt)), SHAPE.classes, IGNORED),
            Predictions.from_arrays(dict(enumerate(dt))),
            num_threads=threads,
        )
    return [summary.miou, summary.pixel_accuracy]


PQ_FILES = [
    Tool("detmap", pq_files_with_detmap),
    Tool("vernier", pq_files_with_vernier),
    Tool("hotcoco", pq_files_with_hotcoco),
]
# hotcoco takes no panoptic label maps as arrays.
PQ_ARRAYS = [Tool("detmap", pq_arrays_with_detmap), Tool("vernier", pq_arrays_with_vernier)]
MIOU = [
    Tool("detmap", miou_with_detmap),
    Tool("vernier", miou_with_vernier),
    Tool("hotcoco", miou_with_hotcoco),
]
AHEAD = [Target(faster=1.2)]

WORKLOADS = [
    Workload("panoptic-files", make_panoptic, PQ_FILES, IMAGES, AHEAD),
    Workload("panoptic-arrays", make_panoptic, PQ_ARRAYS, IMAGES, AHEAD, segment_maps),
    Workload("miou-files", make_semantic, MIOU, IMAGES, AHEAD, folders),
    Workload("miou-arrays", make_semantic, MIOU, IMAGES, AHEAD, class_maps),
]
