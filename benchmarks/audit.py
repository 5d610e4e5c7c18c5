"""How well `detmap audit` and ObjectLab rank images by label errors: `python -m benchmarks.audit`.

Errors are planted in sound labels. Each tool's figure is the average precision of its ranking of
the images, against those that have a planted error. detmap's findings also get a precision and a
recall.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

import detmap
from benchmarks.label_noise import DETECTORS, NOISES, Boxes, Planted, Scene, plant, simulate

CLASSES = 20
REAL_TRIALS = 20  # the real set is small, so one planting says little
REAL_DETECTORS = {"voc-cartucho": "detection-results", "voc-cartucho, DETR": "detr-results"}
Ranker = Callable[[], np.ndarray]


def with_detmap(scene: Scene) -> Ranker:
    """Both tools start from arrays in their own layout, so detmap's time includes evaluating."""
    gt, dt = (side.per_image(len(scene.sizes)) for side in (scene.labels, scene.detections))
    return lambda: detmap.evaluate(gt, dt).audit().image_suspicion


def with_objectlab(scene: Scene) -> Ranker:
    from cleanlab.object_detection.rank import get_label_quality_scores

    gt, dt = (side.per_image(len(scene.sizes)) for side in (scene.labels, scene.detections))
    labels = [{"bboxes": each["boxes"], "labels": each["labels"]} for each in gt]
    predictions = [_by_class(each, scene.classes) for each in dt]
    return lambda: -get_label_quality_scores(labels, predictions, verbose=False)


def _by_class(detections: dict[str, Any], classes: int) -> np.ndarray:
    rows = np.column_stack([detections["boxes"], detections["scores"]])
    by_class = np.empty(classes, object)
    for label in range(classes):
        by_class[label] = rows[detections["labels"] == label]
    return by_class


def read_real(folder: Path, results: str) -> Scene:
    """Cartucho/mAP's text files. Detections of classes that are not labelled are left out."""
    from PIL import Image

    stems = sorted(path.stem for path in (folder / "ground-truth").glob("*.txt"))

    def lines(side: str) -> list[tuple[int, list[str]]]:
        paths = (folder / side / f"{stem}.txt" for stem in stems)
        texts = (path.read_text("utf-8") if path.exists() else "" for path in paths)
        return [(at, line.split()) for at, text in enumerate(texts) for line in text.splitlines()]

    names = sorted({words[0] for _, words in lines("ground-truth")})

    def boxes(side: str, with_scores: bool) -> Boxes:
        image, words = zip(*(each for each in lines(side) if each[1][0] in names), strict=True)
        numbers = np.array([each[1 : 5 + with_scores] for each in words], float)
        box = np.hstack([numbers[:, -4:-2], numbers[:, -2:] - numbers[:, -4:-2]])
        label = np.array([names.index(each[0]) for each in words])
        return Boxes(np.array(image), label, box, numbers[:, 0] if with_scores else None)

    sizes = np.array([Image.open(folder / "images" / f"{stem}.jpg").size for stem in stems])
    return Scene(sizes, len(names), boxes("ground-truth", False), boxes(results, True))


def race(scene: Scene, noise: str, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """Each tool's mean average precision, and its shortest processor time."""
    outcomes = []
    for trial in range(trials):
        planted = plant(np.random.default_rng(trial), scene, NOISES[noise])
        for tool in (with_detmap, with_objectlab):
            rank, start = tool(planted.scene), time.process_time()
            suspicion, seconds = rank(), time.process_time() - start
            outcomes.append((average_precision_score(planted.is_wrong, suspicion), seconds))
    precision, times = np.reshape(outcomes, (trials, 2, 2)).T
    return precision.mean(axis=1), times.min(axis=1)


def precision_and_recall(planted: Planted) -> tuple[float, float]:
    """Of all the audit's findings. One is right if its image has a planted error of its kind."""
    scene = planted.scene
    gt, dt = (side.per_image(len(scene.sizes)) for side in (scene.labels, scene.detections))
    findings = detmap.evaluate(gt, dt).audit().findings
    errors = Counter(zip(planted.images.tolist(), planted.kinds.tolist(), strict=True))
    right = (errors & Counter((each["image_id"], each["kind"]) for each in findings)).total()
    return right / max(len(findings), 1), right / errors.total()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("--images", type=int, default=2000, metavar="N", help="default: 2000")
    parser.add_argument("--trials", type=int, default=2, metavar="N", help="default: 2")
    parser.add_argument("--noise", action="append", choices=NOISES, help="default: all")
    parser.add_argument(
        "--real", type=Path, metavar="DIR", help="Cartucho/mAP's input folder, with images/"
    )
    detectors = [*DETECTORS, *REAL_DETECTORS]
    parser.add_argument("--detector", action="append", choices=detectors, help="default: all")
    args = parser.parse_args()
    sets = {
        name: (simulate(np.random.default_rng(0), detector, args.images, CLASSES), args.trials)
        for name, detector in DETECTORS.items()
    }
    for name, results in REAL_DETECTORS.items():
        if args.real and (args.real / results).is_dir():
            sets[name] = read_real(args.real, results), REAL_TRIALS
    print(
        "| Detector | Planted errors | detmap | ObjectLab | Ratio | Speed-up | Precision | Recall |"
    )
    print("| --- | --- | --: | --: | --: | --: | --: | --: |")
    for name in filter((args.detector or detectors).__contains__, sets):
        scene, trials = sets[name]
        for noise in args.noise or NOISES:
            (ours, theirs), (our_time, their_time) = race(scene, noise, trials)
            plantings = (
                plant(np.random.default_rng(trial), scene, NOISES[noise]) for trial in range(trials)
            )
            precision, recall = np.mean([*map(precision_and_recall, plantings)], axis=0)
            figures = (
                f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} | {their_time / our_time:.0f} | "
                f"{precision:.2f} | {recall:.2f}"
            )
            print(f"| {name} | {noise} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
