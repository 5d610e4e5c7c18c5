"""Simulated videos, on which a detector's skill lasts, for `benchmarks.coverage` and the tests.

Objects drift through the frames. A detector finds each with a skill of its own for that object and
that video, and its false alarms stay in place for a while. Nothing states the videos but the
images' names and the boxes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.populations import PROTOCOL, by_image
from detmap.data import Classes, Dataset, Images, Table
from detmap.engine import Scoring
from detmap.pipeline import score

FRAME = np.array([1280.0, 720.0])
NAMES: dict[str, Callable[[int, int, int], str]] = {
    "clips": lambda video, frame, serial: f"clip{video:02d}_{frame:06d}.jpg",
    "serial": lambda video, frame, serial: f"IMG_{serial:05d}.jpg",
}


class Tracks(NamedTuple):
    """A row per track and frame."""

    track: np.ndarray
    video: np.ndarray
    image: np.ndarray
    label: np.ndarray
    boxes: np.ndarray


@dataclass(frozen=True)
class Footage:
    """A kind of test set. With a `lifetime` of 1, its frames are unrelated photos."""

    videos: int = 12
    frames: int = 40
    uneven: float = 0.0  # the spread of the logarithm of the videos' lengths
    classes: int = 3
    objects: float = 4.0  # per frame
    lifetime: int = 40  # frames
    speed: float = 0.03  # of an object's size, per frame
    video_skill: float = 0.5  # the spread between videos of difficulty, and of a detector's skill
    names: str = "clips"

    def draw(self, rng: np.random.Generator, skills: Sequence[float] = (0, 0)) -> list[Scoring]:
        """Score a detector of each skill on one new test set."""
        spread = rng.lognormal(-(self.uneven**2) / 2, self.uneven, self.videos)
        lengths = np.maximum(np.rint(self.frames * spread), 1).astype(int)
        truth = self._tracks(rng, lengths, self.objects)
        difficulty = rng.normal(0, self.video_skill, self.videos)[truth.video]
        difficulty += _per_track(rng, truth)
        places = [(video, at) for video, length in enumerate(lengths) for at in range(length)]
        names = [NAMES[self.names](*place, serial) for serial, place in enumerate(places)]
        listing = Images(list(range(len(names))), names), Classes(list(range(self.classes)))
        objects = by_image(truth.image, truth.label, truth.boxes)
        models = [self._detect(rng, truth, skill - difficulty, lengths) for skill in skills]
        return [score(Dataset(*listing, objects, each), PROTOCOL) for each in models]

    def _tracks(self, rng: np.random.Generator, lengths: np.ndarray, per_frame: float) -> Tracks:
        counts = rng.poisson(per_frame * (lengths + self.lifetime - 1) / self.lifetime)
        video = np.arange(self.videos).repeat(counts)
        birth = rng.integers(1 - self.lifetime, lengths[video])
        size = rng.lognormal(4.2, 0.4, (len(video), 1)) * rng.lognormal(0, 0.25, (len(video), 2))
        corner = rng.random((len(video), 2)) * (FRAME - size)
        velocity = rng.normal(0, self.speed, (len(video), 2)) * size
        track, age = np.divmod(np.arange(len(video) * self.lifetime), self.lifetime)
        frame = birth[track] + age
        is_seen = (frame >= 0) & (frame < lengths[video[track]])
        track, age, frame = track[is_seen], age[is_seen], frame[is_seen]
        boxes = np.hstack([corner[track] + velocity[track] * age[:, None], size[track]])
        boxes += rng.normal(0, 0.01, boxes.shape) * boxes[:, [2, 3, 2, 3]]  # a labeller's hand
        image = (lengths.cumsum() - lengths)[video[track]] + frame
        label = rng.integers(self.classes, size=len(video))[track]
        return Tracks(track, video[track], image, label, boxes)

    def _detect(
        self, rng: np.random.Generator, truth: Tracks, skill: np.ndarray, lengths: np.ndarray
    ) -> Table:
        skill = skill + rng.normal(0, self.video_skill, self.videos)[truth.video]
        logits = 1.5 + skill + _per_track(rng, truth) + rng.normal(0, 0.3, len(skill))
        error = 0.05 * (_per_track(rng, truth, 4) + rng.normal(0, 0.3, truth.boxes.shape))
        boxes = truth.boxes + error * truth.boxes[:, [2, 3, 2, 3]]
        found = [each[logits > -0.5] for each in (truth.image, truth.label, boxes, logits)]
        alarms = self._tracks(rng, lengths, self.objects / 2)
        clutter = rng.normal(0, self.video_skill, self.videos)[alarms.video]
        logits = clutter + _per_track(rng, alarms) + rng.normal(-0.5, 0.3, len(clutter))
        parts = zip(found, (alarms.image, alarms.label, alarms.boxes, logits), strict=True)
        image, label, boxes, logits = map(np.concatenate, parts)
        return by_image(image, label, boxes, 1 / (1 + np.exp(-logits)))


def _per_track(rng: np.random.Generator, rows: Tracks, *shape: int) -> np.ndarray:
    return rng.normal(size=(rows.track.max(initial=0) + 1, *shape))[rows.track]
