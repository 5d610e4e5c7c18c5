"""Simulated detectors, and label errors planted in ground truth, for `benchmarks.audit`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from benchmarks import scenes

KINDS = ("missing", "wrong-class", "misplaced", "spurious", "duplicate")


@dataclass(frozen=True)
class Boxes:
    """Labels, or with scores detections."""

    image: np.ndarray
    label: np.ndarray
    box: np.ndarray  # (n, 4) xywh
    score: np.ndarray | None = None

    def __add__(self, other: Boxes) -> Boxes:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Boxes(*(None if each[0] is None else np.concatenate(each) for each in columns))

    def per_image(self, images: int) -> list[dict[str, np.ndarray]]:
        """As `detmap.evaluate` takes them."""
        order = np.argsort(self.image, kind="stable")
        corners = np.hstack([self.box[:, :2], self.box[:, :2] + self.box[:, 2:]])
        columns = {"boxes": corners, "labels": self.label}
        if self.score is not None:
            columns["scores"] = self.score
        cuts = self.image[order].searchsorted(np.arange(1, images))
        pieces = zip(*(np.split(each[order], cuts) for each in columns.values()), strict=True)
        return [dict(zip(columns, piece, strict=True)) for piece in pieces]


@dataclass(frozen=True)
class Scene:
    sizes: np.ndarray  # (images, 2)
    classes: int
    labels: Boxes
    detections: Boxes


@dataclass(frozen=True)
class Detector:
    """A detector after suppression of overlapping boxes."""

    recall: float
    jitter: float  # of each edge, as a share of the box's side
    confusion: float  # the share of its boxes with a wrong class
    clutter: float  # false alarms per image
    separation: float  # of true and false logits, in standard deviations
    sharpness: float = 1.0  # above 1, scores crowd towards 0 and 1
    uneven: float = 0.0  # how much all of that depends on the class and the size
    habit: float = 0.0  # further false alarms per image, all of one class and very confident


def simulate(rng: Generator, detector: Detector | None, images: int, classes: int) -> Scene:
    """With no `detector`, that of the speed benchmarks, which keeps 100 raw boxes an image."""
    shape = scenes.Shape(images, classes, objects=7.3, detections=100)
    sizes = scenes.draw_image_sizes(rng, images)
    objects = scenes.draw_objects(rng, shape, sizes)
    labels = Boxes(objects.image, objects.label, objects.box)
    if detector is None:
        raw = scenes.draw_detections(rng, shape, sizes, objects)
        return Scene(sizes, classes, labels, Boxes(raw.image, raw.label, raw.box, raw.score))
    found = _detect(rng, detector, labels, sizes, classes)
    if detector.habit:
        found += _habit(rng, round(detector.habit * images), found, sizes)
    return Scene(sizes, classes, labels, found)


def _habit(rng: Generator, count: int, found: Boxes, sizes: np.ndarray) -> Boxes:
    """False alarms of one class, with scores like the highest tenth of the detector's."""
    images = rng.integers(len(sizes), size=count)
    boxes = _anywhere(rng, rng.choice(found.box, count), sizes[images])
    scores = rng.choice(found.score[found.score >= np.quantile(found.score, 0.9)], count)
    return Boxes(images, np.full(count, rng.choice(found.label)), boxes, scores)


def _detect(
    rng: Generator, detector: Detector, labels: Boxes, sizes: np.ndarray, classes: int
) -> Boxes:
    skill, boldness = detector.uneven * rng.normal(size=(2, classes))
    log_side = np.log(labels.box[:, 2:].prod(axis=1)) / 2
    ease = skill[labels.label] + detector.uneven * (log_side - log_side.mean())
    odds = detector.recall / (1 - detector.recall) * np.exp(ease)
    found = np.flatnonzero(rng.random(len(odds)) < odds / (1 + odds))
    error = detector.jitter * rng.lognormal(-0.3 * ease[found], 0.35)
    is_confused = rng.random(len(found)) < detector.confusion
    label = labels.label[found]
    similar = (label + rng.integers(1, min(classes, 3), len(found))) % classes
    logit = rng.normal(detector.separation * np.where(is_confused, 0.5, 1), 1)

    clutter = np.repeat(np.arange(len(sizes)), rng.poisson(detector.clutter, len(sizes)))
    models = rng.integers(len(labels.label), size=len(clutter))
    label = np.concatenate([np.where(is_confused, similar, label), labels.label[models]])
    logit = np.concatenate([logit, rng.normal(size=len(clutter))]) + boldness[label]
    false_boxes = _anywhere(rng, labels.box[models], sizes[clutter])
    return Boxes(
        np.concatenate([labels.image[found], clutter]),
        label,
        np.vstack([_jitter(rng, labels.box[found], error), false_boxes]),
        1 / (1 + np.exp(detector.sharpness * (detector.separation / 2 - logit))),
    )


@dataclass(frozen=True)
class Noise:
    kinds: Sequence[str] = KINDS[:3]
    per_object: float | None = None  # this share of objects, or else one in a fifth of the images
    shift: tuple[float, float] = (0.25, 0.5)  # of a misplaced box, as a share of its size
    similar_classes: bool = False  # a wrong class is one that the detector confuses too


@dataclass(frozen=True)
class Planted:
    scene: Scene
    images: np.ndarray  # of each error
    kinds: np.ndarray

    @property
    def is_wrong(self) -> np.ndarray:
        return np.bincount(self.images, minlength=len(self.scene.sizes)) > 0


def plant(rng: Generator, scene: Scene, noise: Noise) -> Planted:
    labels, sizes = scene.labels, scene.sizes
    shuffled = rng.permutation(len(labels.image))
    if noise.per_object is None:
        one_each = shuffled[np.unique(labels.image[shuffled], return_index=True)[1]]
        rows = rng.choice(one_each, min(len(sizes) // 5, len(one_each)), replace=False)
    else:
        rows = shuffled[: round(noise.per_object * len(shuffled))]
    kinds = rng.choice(list(noise.kinds), len(rows))
    missing, swapped, moved, spurious, repeated = (rows[kinds == kind] for kind in KINDS)

    label, box = labels.label.copy(), labels.box.astype(float)
    others = min(scene.classes, 3) if noise.similar_classes else scene.classes
    label[swapped] = (label[swapped] - rng.integers(1, others, len(swapped))) % scene.classes
    angle = rng.uniform(0, 2 * np.pi, len(moved))
    direction = np.column_stack([np.cos(angle), np.sin(angle)])
    box[moved, :2] += rng.uniform(*noise.shift, (len(moved), 1)) * direction * box[moved, 2:]
    models = rng.integers(len(label), size=len(spurious))
    invented = _anywhere(rng, box[models], sizes[labels.image[spurious]])
    copies = _jitter(rng, box[repeated], np.full(len(repeated), 0.04))
    kept = np.delete(np.arange(len(label)), missing)
    noisy = Boxes(
        labels.image[np.concatenate([kept, spurious, repeated])],
        label[np.concatenate([kept, models, repeated])],
        np.vstack([box[kept], invented, copies]),
    )
    return Planted(replace(scene, labels=noisy), labels.image[rows], kinds)


def _jitter(rng: Generator, box: np.ndarray, error: np.ndarray) -> np.ndarray:
    low, high = rng.normal(size=(2, len(box), 2)) * error[:, None] * box[:, 2:]
    return np.hstack([box[:, :2] + low, np.maximum(box[:, 2:] + high - low, 1)])


def _anywhere(rng: Generator, box: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    extent = np.minimum(box[:, 2:], sizes - 1)
    return np.hstack([rng.random(extent.shape) * (sizes - extent), extent])


DETECTORS: dict[str, Detector | None] = {
    "strong": Detector(
        recall=0.9, jitter=0.05, confusion=0.04, clutter=4, separation=3, sharpness=2.5
    ),
    "weak": Detector(
        recall=0.65, jitter=0.1, confusion=0.15, clutter=10, separation=1.7, sharpness=2
    ),
    "uneven": Detector(recall=0.8, jitter=0.07, confusion=0.1, clutter=8, separation=2.5, uneven=1),
    "raw": None,
    "habit": Detector(
        recall=0.9, jitter=0.05, confusion=0.04, clutter=4, separation=3, sharpness=2.5, habit=1
    ),
}
NOISES = {
    "three kinds": Noise(),
    "five kinds": Noise(KINDS),
    "subtle": Noise(shift=(0.12, 0.25), similar_classes=True),
    "3% of objects": Noise(KINDS, per_object=0.03),
    **{f"only {kind}": Noise([kind]) for kind in KINDS},
}
