"""Populations of images with simulated detectors, whose true figures are known.

Test sets are drawn from a population as tables, with no files and no checks, so that thousands of
trials are cheap. `benchmarks.coverage` and the tests use them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks import scenes
from detmap.data import Classes, Dataset, Images, Table
from detmap.engine import Scoring
from detmap.pipeline import score
from detmap.protocols import COCO

PROTOCOL = COCO.derive(
    "coco", size_ranges=COCO.size_ranges[:1], max_dets=(100,), summary=(COCO.headline,)
)
NOWHERE = (900.0, 900.0, 20.0, 20.0)  # a box outside every image


@dataclass(frozen=True)
class Detector:
    """Detectors with the same `seed` differ only in the mistakes that their other fields add."""

    seed: int = 0
    missed: float = 0.0  # a further share of the objects
    false_alarms: float = 0.0  # further ones per object, as confident as true detections
    in_any_class: bool = False  # those fall evenly on the classes, and not as objects do
    score_noise: float = 0.0
    box_noise: float = 0.05  # per side of the box


class Population:
    """Uneven classes of uneven difficulty, in images that are themselves easy or hard."""

    def __init__(
        self, images: int, classes: int, objects: float = 5.0, mistakes: float = 1.0, seed: int = 0
    ) -> None:
        """`objects` is per image, and `mistakes` scales every detector's misses and clutter."""
        rng = np.random.default_rng(seed)
        self.images, self.classes, self._mistakes = images, classes, mistakes
        shape = scenes.Shape(images, classes, objects, detections=0)
        drawn = scenes.draw_objects(rng, shape, scenes.draw_image_sizes(rng, images))
        self.objects = by_image(drawn.image, drawn.label, drawn.box)
        of_class, of_image = rng.lognormal(0, 0.4, classes), rng.lognormal(0, 0.5, images)
        self._difficulty = of_class[drawn.label] * of_image[drawn.image]
        self._clutter_shares = of_image**2 / np.sum(of_image**2)

    def detect(self, detector: Detector) -> Table:
        objects, count = self.objects, len(self.objects)
        rng = np.random.default_rng([detector.seed, 1])
        is_found = rng.random(count) > 0.1 * self._mistakes * self._difficulty
        is_found &= rng.random(count) >= detector.missed
        error = detector.box_noise * np.sqrt(self._difficulty)[:, None]
        boxes = objects.boxes + rng.normal(size=(count, 4)) * error * objects.boxes[:, [2, 3, 2, 3]]
        logits, shares = rng.normal(1, 1, count), scenes.class_shares(self.classes)
        parts = [[each[is_found] for each in (objects.image, objects.label, abs(boxes), logits)]]
        for per_object, logit, class_shares in [
            (0.5 * self._mistakes, -1.5, shares),
            (detector.false_alarms, 1.0, None if detector.in_any_class else shares),
        ]:
            alarms = int(per_object * count)
            image = rng.choice(self.images, alarms, p=self._clutter_shares)
            label = rng.choice(self.classes, alarms, p=class_shares)
            parts.append(
                [image, label, np.tile(NOWHERE, (alarms, 1)), rng.normal(logit, 1, alarms)]
            )
        image, label, boxes, logits = map(np.concatenate, zip(*parts, strict=True))
        logits += detector.score_noise * rng.normal(size=len(logits))
        return by_image(image, label, boxes, 1 / (1 + np.exp(-logits)))

    def truth(self, detections: Table) -> Scoring:
        return self._score(self.objects, detections, self.images)

    def with_map(self, target: float, family: Callable[[float], Detector], guess: float) -> Table:
        """The detections of the family's member that has this true mAP, by the secant method."""
        tried = [(0.0, self.truth(self.detect(family(0.0))).summary.map - target)]
        for _ in range(10):
            detections = self.detect(family(guess))
            (last, last_gap), gap = tried[-1], self.truth(detections).summary.map - target
            if abs(gap) < 0.001:
                break
            tried.append((guess, gap))
            guess = max(guess - gap * (guess - last) / (gap - last_gap), guess / 4)
        return detections

    def test_sets(
        self, models: Sequence[Table], images: int, trials: int
    ) -> Iterator[list[Scoring]]:
        """Each model's scoring, on each of `trials` sets of images drawn with replacement."""
        rng, tables = np.random.default_rng(0), [self.objects, *models]
        starts = [table.image.searchsorted(np.arange(self.images + 1)) for table in tables]
        for _ in range(trials):
            drawn = rng.integers(self.images, size=images)
            objects, *detections = (
                _take(*each, drawn) for each in zip(tables, starts, strict=True)
            )
            yield [self._score(objects, each, images) for each in detections]

    def _score(self, objects: Table, detections: Table, images: int) -> Scoring:
        numbers = Images(list(range(images))), Classes(list(range(self.classes)))
        return score(Dataset(*numbers, objects, detections), PROTOCOL)


def by_image(
    image: np.ndarray, label: np.ndarray, boxes: np.ndarray, scores: np.ndarray | None = None
) -> Table:
    table = Table(image.astype(np.int32), label.astype(np.int32), boxes, "xywh", scores)
    return table.take(image.argsort(kind="stable"))


def _take(table: Table, starts: np.ndarray, images: np.ndarray) -> Table:
    counts = starts[images + 1] - starts[images]
    rows = np.repeat(starts[images] - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    image = np.repeat(np.arange(len(images), dtype=np.int32), counts)
    return replace(table.take(rows), image=image, position=None)
