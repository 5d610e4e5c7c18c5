"""How often intervals, verdicts and thresholds hold: `python -m benchmarks.coverage`.

Simulated detectors run on a large population of images, whose figures are the truth. Each trial
draws a test set from it, and asks whether what detmap says about that set is true.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.populations import Detector, Population
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.compare import compare_scorings
from detmap.analysis.intervals import Bootstrap, find_intervals
from detmap.analysis.jackknife import estimate
from detmap.analysis.rank import rank_estimates
from detmap.analysis.thresholds import choose_thresholds
from detmap.analysis.tuning import Goal
from detmap.data.tables import Table

POPULATION = 50_000
RESAMPLES = 100  # more would narrow the intervals by about 1%
DROP = 0.04
# Ways to lose mAP, each with a first guess at how much of it costs what missing a fifth does.
MISTAKES: dict[str, tuple[Callable[[float], Detector], float]] = {
    "false alarms": (lambda share: Detector(false_alarms=share), 0.25),
    "false alarms in any class": (lambda x: Detector(false_alarms=x, in_any_class=True), 0.1),
    "noisy scores": (lambda noise: Detector(score_noise=noise), 2.0),
    "loose boxes": (lambda noise: Detector(box_noise=0.05 + noise), 0.02),
}
Rows = Iterator[Sequence[object]]


class Verdicts(NamedTuple):
    """Shares of the trials, and of the classes that had an interval."""

    worse: float
    parted: float
    classes_wrong: float  # the interval of a class's difference leaves out the true one


def map_coverage(
    population: Population, model: Table, images: int, trials: int
) -> tuple[float, float, float]:
    """How often the mAP's interval holds the mean of such sets, and each class's; and that mean."""
    found = [
        find_intervals(scoring, Bootstrap(RESAMPLES, seed=trial))
        for trial, (scoring,) in enumerate(population.test_sets([model], images, trials))
    ]
    means = np.array([each.map for each in found])
    classes = np.full((trials, population.classes, 3), np.nan)
    for trial, each in enumerate(found):
        classes[trial, list(map(int, each.per_class))] = list(each.per_class.values())
    classes = classes[:, (classes[..., 1] >= 0).any(axis=0)]
    return _covered(means), _covered(classes), means[:, 0].mean()


def _covered(intervals: np.ndarray) -> float:
    value, low, high = np.moveaxis(intervals, -1, 0)
    expected = np.nanmean(value, axis=0)
    return np.sum((low <= expected) & (expected <= high)) / max(np.sum(low >= 0), 1)


def verdicts(population: Population, a: Table, b: Table, images: int, trials: int) -> Verdicts:
    true_a, true_b = (population.truth(model).summary.class_ap for model in (a, b))
    overall, wrong = [], []
    for trial, scorings in enumerate(population.test_sets([a, b], images, trials)):
        comparison = compare_scorings(*scorings, Bootstrap(RESAMPLES, seed=trial))
        overall.append(comparison.overall.verdict)
        wrong += [
            not each.difference.low <= true_b[int(name)] - true_a[int(name)] <= each.difference.high
            for name, each in comparison.per_class.items()
            if each.reason is None
        ]
    worse, unclear = (overall.count(each) / trials for each in ("worse", "unclear"))
    return Verdicts(worse, 1 - unclear, sum(wrong) / max(len(wrong), 1))


def called_worse(
    population: Population, models: Sequence[Table], images: int, trials: int
) -> np.ndarray:
    """(trials, models): whether `rank` called the model worse than the best."""
    names, outcomes = [str(index) for index in range(len(models))], []
    for trial, scorings in enumerate(population.test_sets(models, images, trials)):
        every = np.ones(np.count_nonzero(scorings[0].ranking.objects[0]), bool)
        estimates = [estimate([each], [every] * 2, RESAMPLES, trial)[0] for each in scorings]
        ranked = rank_estimates(names, [each.means_only() for each in estimates], 0.95)
        outcomes.append(np.isin(names, [each.name for each in ranked if each.verdict == "worse"]))
    return np.array(outcomes)


def target_met(
    population: Population, model: Table, goal: Goal, images: int, trials: int
) -> tuple[float, float, float]:
    """Of the thresholds found: the share met on a new set, the chance stated, and the recall."""
    sets = (MatchesAtIou(each) for (each,) in population.test_sets([model], images, 2 * trials))
    outcomes = []
    for tuning, new in zip(sets, sets, strict=True):
        chosen = choose_thresholds(tuning, goal, folds=0, seed=0)
        if chosen.overall.reached:
            precision, recall, _ = (
                new.by_class(new.scores >= chosen.overall.threshold).total().rates()
            )
            is_met = precision[0] >= (goal.min_precision or 0) and recall[0] >= (
                goal.min_recall or 0
            )
            outcomes.append((is_met, chosen.chance, recall[0]))
    return tuple(np.mean(outcomes, axis=0))


def interval_rows(trials: int) -> Rows:
    yield "Classes", "Images", "mAP covered", "Classes covered", "Above the population's mAP"
    for classes in (5, 80):
        population = Population(POPULATION, classes)
        model = population.detect(Detector())
        for images in (50, 500, 5000):
            overall, per_class, mean = map_coverage(population, model, images, trials)
            bias = mean - population.truth(model).summary.map
            yield classes, images, overall, per_class, f"{bias:+.3f}"


def equal_rows(trials: int) -> Rows:
    sizes = (50, 500, 2000)
    yield "Classes", "A has", *(f"Parted, {images:,} images" for images in sizes), "Classes wrong"
    for classes in (5, 80):
        population = Population(POPULATION, classes)
        b = population.detect(Detector(missed=0.2))
        for name, (family, guess) in MISTAKES.items():
            a = population.with_map(population.truth(b).summary.map, family, guess)
            found = [verdicts(population, a, b, images, trials) for images in sizes]
            worst = max(each.classes_wrong for each in found)
            yield classes, name, *(each.parted for each in found), worst


def drop_rows(trials: int) -> Rows:
    sizes, population = (500, 2000), Population(POPULATION, 80)
    yield f"B loses {DROP} by", *(f"Found, {images:,} images" for images in sizes)
    a = population.detect(Detector())
    families = {
        "misses": (lambda share: Detector(missed=share), 0.2),
        "misses, with all other mistakes drawn anew": (lambda x: Detector(1, missed=x), 0.2),
    }
    for name, (family, guess) in (families | MISTAKES).items():
        b = population.with_map(population.truth(a).summary.map - DROP, family, guess / 2)
        yield name, *(verdicts(population, a, b, images, trials).worse for images in sizes)


def rank_rows(trials: int) -> Rows:
    yield "Classes", "Equal models", "Images", "Any called worse"
    for classes, count, images in ((5, 10, 50), (5, 10, 500), (80, 10, 500)):
        population = Population(POPULATION, classes)
        models = [population.detect(Detector(seed)) for seed in range(count)]
        worse = called_worse(population, models, images, trials)
        yield classes, count, images, worse.any(axis=1).mean()


def threshold_rows(trials: int) -> Rows:
    yield "Target", "Assurance", "Images", "Met on a new set", "Stated chance", "Recall"
    population = Population(POPULATION, 5)
    model = population.detect(Detector())
    for rate, target in (("precision", 0.9), ("recall", 0.6)):
        for assurance in (None, 0.95):
            goal = Goal(**{f"min_{rate}": target}, assurance=assurance)
            for images in (50, 500):
                met, stated, recall = target_met(population, model, goal, images, 5 * trials)
                yield f"{rate} {target}", str(assurance or "none"), images, met, stated, recall


TABLES = {
    "intervals": interval_rows,
    "equal": equal_rows,
    "drop": drop_rows,
    "rank": rank_rows,
    "thresholds": threshold_rows,
}


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--trials", type=int, default=200, metavar="N", help="default: 200")
    parser.add_argument("--only", choices=TABLES, action="append", help="this table; may repeat")
    args = parser.parse_args()
    for name in args.only or TABLES:
        rows = TABLES[name](args.trials)
        header = next(rows)
        print("|", " | ".join(map(_cell, header)), "|\n|" + " --: |" * len(header))
        for row in rows:
            print("|", " | ".join(map(_cell, row)), "|", flush=True)
        print()


if __name__ == "__main__":
    main()
