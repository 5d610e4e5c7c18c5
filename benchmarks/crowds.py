"""Simulated people who walk through a video, and a tracker that follows them, as MOT's rows."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

WIDTH, HEIGHT = 1920, 1080
FRAME, ID, BOX, FLAG, CLASS, VISIBILITY = 0, 1, slice(2, 6), 6, 7, 8
PEDESTRIAN = 1
OTHER_CLASSES = (3, 6, 7, 11)  # a car, a pram, a static person, an occluder
OTHER_SHARE = 0.1


class Tracker(NamedTuple):
    """How often a tracker goes wrong, per box."""

    loses: float = 0.02  # it loses the person, for ten frames on average
    forgets: float = 0.15  # of those times, it comes back under a new id
    invents: float = 0.03
    jitter: float = 0.05  # as a share of the box's size


def draw_people(rng: Generator, frames: int, per_frame: float, stay: float = 500) -> np.ndarray:
    """Draw a video's ground truth, by person and then by frame, as the benchmark's files are."""
    count = max(round(per_frame * (frames + stay) / stay), 1)
    stays = rng.gamma(3, stay / 3, count).astype(int) + 1
    middles = rng.uniform(-stay / 2, frames + stay / 2, count).astype(int)
    middles[0] = frames // 2 + 1  # so that no video is empty
    firsts = (middles - stays // 2).clip(1, frames + 1)
    lengths = ((middles + (stays + 1) // 2).clip(1, frames + 1) - firsts).clip(0)
    person = np.arange(count).repeat(lengths)
    age = np.arange(len(person)) - (lengths.cumsum() - lengths)[person]
    start, end = rng.uniform(0, (WIDTH, HEIGHT), (2, count, 2))
    centre = start[person] + (end - start)[person] * (age / stays[person])[:, None]
    height = rng.lognormal(0, 0.15, count)[person] * (100 + 80 * centre[:, 1] / HEIGHT)
    size = np.column_stack([0.42 * height, height])
    classes = np.where(rng.random(count) < OTHER_SHARE, rng.choice(OTHER_CLASSES, count), 1)
    classes[0] = PEDESTRIAN
    box, own_class = np.hstack([centre - size / 2, size]).round(), classes[person]
    flag, visibility = own_class == PEDESTRIAN, rng.random(len(person))
    return np.column_stack([firsts[person] + age, person + 1, box, flag, own_class, visibility])


def follow(rng: Generator, people: np.ndarray, tracker: Tracker) -> np.ndarray:
    """Draw a tracker's rows, by frame."""
    count = len(people)
    is_new = np.diff(people[:, ID], prepend=0) != 0
    losses = np.flatnonzero(rng.random(count) < tracker.loses)
    hidden_until = np.zeros(count, int)
    hidden_until[losses] = losses + rng.geometric(0.1, len(losses))
    is_seen = np.maximum.accumulate(hidden_until) <= np.arange(count)
    is_new[losses[rng.random(len(losses)) < tracker.forgets]] = True
    rows = np.column_stack([people[:, FRAME], is_new.cumsum(), people[:, BOX]])
    # A false track runs beside a person, and lasts for a dozen frames.
    stretch = np.arange(count) // 12
    is_false = (rng.random(stretch[-1] + 1) < tracker.invents)[stretch]
    false = rows[is_false]
    false[:, ID] = rows[-1, ID] + (is_new | (np.arange(count) % 12 == 0))[is_false].cumsum()
    false[:, 2] += 0.7 * false[:, 4]
    rows = np.vstack([rows[is_seen], false])
    rows[:, BOX] += rng.normal(0, tracker.jitter, (len(rows), 4)) * np.tile(rows[:, 4:6], 2)
    rows = np.column_stack([rows, rng.uniform(0.3, 1, len(rows))]).round(2)
    return rows[rows[:, FRAME].argsort(kind="stable")]


def write_truth(folder: Path, name: str, people: np.ndarray, frames: int) -> None:
    """Write one video's ground truth in MOTChallenge's layout."""
    (folder / name / "gt").mkdir(parents=True)
    np.savetxt(folder / name / "gt" / "gt.txt", people, "%d,%d,%g,%g,%g,%g,%d,%d,%.5g")
    (folder / name / "seqinfo.ini").write_text(f"[Sequence]\nname={name}\nseqLength={frames}\n")


def write_tracks(folder: Path, name: str, rows: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / f"{name}.txt", rows, "%d,%d,%.2f,%.2f,%.2f,%.2f,%.2f,-1,-1,-1")
