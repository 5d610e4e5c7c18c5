"""How often the intervals for two trackers hold the true difference.

`python -m benchmarks.tracker_coverage` prints the table in docs/tracking.md. Each scene is a
population of simulated videos, whose own difference is the truth. A trial draws a test set from it.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import detmap
from benchmarks import crowds
from detmap.tracking import figures
from detmap.tracking.compare import difference_interval
from detmap.tracking.result import counts_by_video

FIGURES = ("HOTA", "MOTA", "IDF1", "IDSW")


class Scene(NamedTuple):
    videos: int  # in a test set
    unevenness: float = 0.3  # the deviation of the log of a video's length, and of its crowd
    gain: float = 0.0  # how much less often B loses a person, as a log
    disagreement: float = 0.3  # the deviation of that gain between videos


SCENES = {
    "5 videos, equal trackers": Scene(5),
    "7 videos, B better": Scene(7, gain=0.5),
    "7 very uneven videos": Scene(7, unevenness=0.7, gain=0.5),
    "7 videos, each suiting one tracker": Scene(7, disagreement=1.0),
    "25 very uneven videos": Scene(25, unevenness=0.7, gain=0.3, disagreement=0.6),
}


def population_counts(scene: Scene, population: int) -> list[figures.Counts]:
    """Give each tracker's counts in each video of a population."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for video in map(str, range(population)):
            frames, crowd = np.multiply((60, 5), rng.lognormal(0, scene.unevenness, 2))
            people = crowds.draw_people(rng, int(frames) + 5, crowd, stay=80)
            crowds.write_truth(folder / "gt", video, people, int(frames) + 5)
            loses = 0.02 * rng.lognormal(0, 0.5)
            rates = loses * np.exp(
                np.array([0.5, -0.5]) * rng.normal(scene.gain, scene.disagreement)
            )
            for tracker, rate in zip("ab", rates, strict=True):
                rows = crowds.follow(rng, people, crowds.Tracker(loses=rate, forgets=0.5))
                crowds.write_tracks(folder / tracker, video, rows)
        results = (detmap.track(folder / "gt", folder / each, protocol="mot17") for each in "ab")
        return [counts_by_video(each, None)[1] for each in results]


def coverage(scene: Scene, trials: int, population: int) -> dict[str, float]:
    """Give the share of trials in which each figure's 95% interval holds the population's value."""
    counts, rng = population_counts(scene, population), np.random.default_rng(1)
    a, b = (figures.figures(figures.total(each)) for each in counts)
    truth = {name: float(b[name][0] - a[name][0]) for name in FIGURES}
    truth["IDSW"] *= scene.videos / population
    held = dict.fromkeys(FIGURES, 0)
    for chosen in rng.integers(population, size=(trials, scene.videos)):
        drawn = [{key: column[chosen] for key, column in each.items()} for each in counts]
        for name in FIGURES:
            _, low, high = difference_interval(drawn[0], drawn[1], name, 0.95)
            held[name] += low <= truth[name] <= high
    return {name: count / trials for name, count in held.items()}


if __name__ == "__main__":
    print(f"| Test set | {' | '.join(FIGURES)} |\n|---|{'--:|' * len(FIGURES)}")
    for title, own in SCENES.items():
        shares = coverage(own, trials=2000, population=400).values()
        print(f"| {title} | {' | '.join(f'{share:.1%}' for share in shares)} |")
