"""How often `detmap table` marks a best model, where the truth is known.

`python -m benchmarks.best_marks` prints the table in docs/table.md. Each model is a simulated
detector with mistakes of its own, and each of its seeds loses a random share of the detections.
Unless a scene gives the first model a lead, all are equally good, and any mark is wrong.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import ttest_ind

from benchmarks.populations import PROTOCOL, Detector, Population
from detmap.analysis.intervals.jackknife import estimate
from detmap.analysis.runs import Measurement, ResultsTable
from detmap.analysis.runs.patterns import RunKey
from detmap.analysis.units import Units
from detmap.pipeline import score

USUAL_LOSS = 0.2  # of the detections, so that a seed can do better than usual as well as worse
RESAMPLES = 40


class Scene(NamedTuple):
    spreads: tuple[float, ...]  # for each model, the deviation of a seed's loss
    seeds: int = 3
    images: int = 100
    sets: int = 1
    share_images: bool = False  # as corrupted copies of one set do
    lead: float = 0.0  # how much less the first model loses


SCENES = {
    "Steady seeds": Scene((0.002, 0.002)),
    "Steady seeds, 20 images": Scene((0.002, 0.002), images=20),
    "Unsteady seeds, 1,000 images": Scene((0.05, 0.05), images=1000),
    "Two seeds, one model unsteady, 1,000 images": Scene((0.06, 0.002), seeds=2, images=1000),
    "Five models": Scene((0.01,) * 5),
    "Eight sets": Scene((0.002, 0.002), images=40, sets=8),
    "Eight sets of the same images": Scene((0.002, 0.002), sets=8, share_images=True),
    "One model leads by 0.05, eight sets": Scene((0.01, 0.01), sets=8, lead=0.1),
}


class Rates(NamedTuple):
    mean: float  # of trials with a mark on the mean over sets
    any_set: float
    seeds_alone: float  # of trials in which Welch's test of the seeds parts the two best


def mark_rates(scene: Scene, trials: int) -> Rates:
    people, rng = Population(30_000, classes=5), np.random.default_rng(1)
    models = [people.detect(Detector(seed)) for seed in range(len(scene.spreads))]
    drawn = people.test_sets(models, scene.images, trials * scene.sets)
    outcomes = []
    for _ in range(trials):
        sets = [next(drawn) for _ in range(scene.sets)]
        runs = {}
        for model, spread in enumerate(scene.spreads):
            losses = rng.normal(USUAL_LOSS - scene.lead * (model == 0), spread, scene.seeds)
            for name in range(scene.sets):
                dataset = sets[0 if scene.share_images else name][model].dataset
                for seed, loss in enumerate(losses):
                    runs[RunKey(str(model), str(seed), str(name))] = _measured(dataset, loss)
        rows = ResultsTable({"mAP": runs}, [], PROTOCOL, 0.95, percent=False).models
        second, first = (
            [*row.seeds.values()] for row in sorted(rows, key=lambda row: row.mean)[-2:]
        )
        outcomes.append(
            (
                any(row.best for row in rows),
                any(cell.best for row in rows for cell in row.sets.values()),
                ttest_ind(first, second, equal_var=False).pvalue < 0.05,
            )
        )
    return Rates(*np.mean(outcomes, axis=0).tolist())


def _measured(dataset, loss):
    """Score a run. Its score's last digits decide whether a detection is lost, in every seed."""
    kept = np.flatnonzero(dataset.scores * 1e6 % 1 >= loss)
    scoring = score(replace(dataset, detections=dataset.detections.take(kept)), PROTOCOL)
    every = np.ones(np.count_nonzero(scoring.ranking.objects[0]), bool)
    (found,) = estimate([scoring], [every], Units(), RESAMPLES, seed=0)
    return Measurement(scoring.summary.map, found.means_only())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Precision loss")  # of SciPy's test, on equal seeds
    print("| Scene | The mean | Any one set | A t-test of seeds |\n|---|--:|--:|--:|")
    for title, own in SCENES.items():
        print(
            f"| {title} | {' | '.join(f'{each:.1%}' for each in mark_rates(own, 400))} |",
            flush=True,
        )
