"""How often intervals, verdicts and thresholds hold: `python -m benchmarks.coverage`.

Simulated detectors run on a large population of images, whose figures are the truth. Each trial
draws a test set from it, and asks whether what detmap says about that set is true.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.populations import Detector, Population
from benchmarks.videos import Footage
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.compare import Comparison, compare_scorings
from detmap.analysis.compare.pair import RateCounter
from detmap.analysis.compare.rank import rank_estimates
from detmap.analysis.intervals import Resampling, find_intervals
from detmap.analysis.intervals.jackknife import estimate
from detmap.analysis.thresholds import choose_thresholds
from detmap.analysis.thresholds.goal import Goal
from detmap.analysis.units import Units, find_units
from detmap.data import Table
from detmap.engine import Scoring

POPULATION = 50_000
RESAMPLES = 200  # the usual 1,000 would narrow the intervals by under 1%
DROP = 0.04
# Ways to lose mAP, each with a first guess at how much of it costs what missing a fifth does.
MISTAKES: dict[str, tuple[Callable[[float], Detector], float]] = {
    "false alarms": (lambda share: Detector(false_alarms=share), 0.25),
    "false alarms in any class": (lambda x: Detector(false_alarms=x, in_any_class=True), 0.1),
    "noisy scores": (lambda noise: Detector(score_noise=noise), 2.0),
    "loose boxes": (lambda noise: Detector(box_noise=0.05 + noise), 0.02),
}
FOOTAGE = {
    "12 videos of 40 frames": Footage(),
    "The same, numbered straight through": Footage(names="serial"),
    "The same, with fast objects": Footage(speed=0.4, lifetime=10),
    "7 videos of uneven length": Footage(videos=7, frames=100, uneven=0.8),
    "60 videos of 10 frames": Footage(videos=60, frames=10, classes=10),
    "One video of 1,500 frames": Footage(videos=1, frames=1500, video_skill=0),
    "480 unrelated photos": Footage(videos=480, frames=1, lifetime=1, names="serial"),
}
Rows = Iterator[Sequence[object]]


class Verdicts(NamedTuple):
    """Shares of the trials, and of the classes that had an interval."""

    worse: float
    parted: float
    classes_wrong: float  # the interval of a class's difference leaves out the true one
    any_class_parted: float


class OnFootage(NamedTuple):
    """Shares of the trials, for two equal models."""

    units: float  # their mean number
    parted: float
    any_class_parted: float
    recall_parted: float  # at one confidence
    covered: float  # A's interval holds the mean mAP of such sets


def default_units(scoring: Scoring) -> Units:
    """Those that detmap finds when it is given no option."""
    return find_units(scoring.dataset).within(scoring.dataset)


def map_coverage(
    population: Population, model: Table, images: int, trials: int
) -> tuple[float, float, float]:
    """How often the mAP's interval holds the mean of such sets, and each class's; and that mean."""
    found = [
        find_intervals(scoring, default_units(scoring), Resampling(RESAMPLES, seed=trial))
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
    overall, wrong, any_class = [], [], []
    for trial, scorings in enumerate(population.test_sets([a, b], images, trials)):
        units = default_units(scorings[0])
        comparison = compare_scorings(*scorings, units, Resampling(RESAMPLES, seed=trial))
        any_class.append(_is_any_class_parted(comparison))
        overall.append(comparison.overall.verdict)
        wrong += [
            not each.difference.low <= true_b[int(name)] - true_a[int(name)] <= each.difference.high
            for name, each in comparison.per_class.items()
            if each.reason is None
        ]
    worse, unclear = (overall.count(each) / trials for each in ("worse", "unclear"))
    return Verdicts(worse, 1 - unclear, sum(wrong) / max(len(wrong), 1), np.mean(any_class))


def _is_any_class_parted(comparison: Comparison) -> bool:
    return any(each.verdict != "unclear" for each in comparison.per_class.values())


def on_footage(
    footage: Footage, trials: int, find: Callable[[Scoring], Units] = default_units
) -> OnFootage:
    rng, rows, intervals = np.random.default_rng(0), [], []
    for trial in range(trials):
        a, b = footage.draw(rng)
        units = find(a)
        found = compare_scorings(a, b, units, Resampling(RESAMPLES, seed=trial))
        recall = RateCounter(MatchesAtIou(a), MatchesAtIou(b), units).changes(0.5, 0.95)["recall"]
        parted = [each.verdict != "unclear" for each in (found.overall, recall)]
        rows.append((found.groups.count, parted[0], _is_any_class_parted(found), parted[1]))
        intervals.append(found.a)
    return OnFootage(*np.mean(rows, axis=0), _covered(np.array(intervals)))


def called_worse(
    population: Population, models: Sequence[Table], images: int, trials: int
) -> np.ndarray:
    """(trials, models): whether `rank` called the model worse than the best."""
    names, outcomes = [str(index) for index in range(len(models))], []
    for trial, scorings in enumerate(population.test_sets(models, images, trials)):
        every = np.ones(np.count_nonzero(scorings[0].ranking.objects[0]), bool)
        units = default_units(scorings[0])
        estimates = [estimate([each], [every] * 2, units, RESAMPLES, trial)[0] for each in scorings]
        ranked = rank_estimates(names, [each.means_only() for each in estimates], 0.95)
        outcomes.append(np.isin(names, [each.name for each in ranked if each.verdict == "worse"]))
    return np.array(outcomes)


def target_met(sets: Iterable[Sequence[Scoring]], goal: Goal) -> tuple[float, float, float, float]:
    """Tune on every other set, and try each threshold on the next.

    Returns the share of thresholds that are met, the chance stated, the recall, and the share of
    the sets that gave a threshold.
    """
    matches, outcomes, tried = (MatchesAtIou(each[0]) for each in sets), [], 0
    for tuning, new in zip(matches, matches, strict=True):
        chosen = choose_thresholds(tuning, goal, default_units(tuning.scoring), folds=0, seed=0)
        tried += 1
        if chosen.overall.reached:
            counts = new.by_class(new.scores >= chosen.overall.threshold).total()
            precision, recall, _ = (rate[0] for rate in counts.rates())
            is_met = precision >= (goal.min_precision or 0) and recall >= (goal.min_recall or 0)
            is_met &= goal.max_fppi is None or counts.fp[0] <= goal.max_fppi * new.image_count
            outcomes.append((is_met, chosen.chance, recall))
    return *np.mean(outcomes or [[np.nan] * 3], axis=0), len(outcomes) / tried


def footage_sets(footage: Footage, count: int) -> Iterator[list[Scoring]]:
    rng = np.random.default_rng(0)
    return (footage.draw(rng, skills=[0]) for _ in range(count))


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


def class_rows(trials: int) -> Rows:
    yield "Classes", "Images", "Equal models parted", "Some class parted"
    for classes in (20, 80):
        population = Population(POPULATION, classes)
        found = verdicts(population, *(population.detect(Detector(n)) for n in (0, 1)), 500, trials)
        yield classes, 500, found.parted, found.any_class_parted


def video_rows(trials: int) -> Rows:
    header = "Equal models parted", "Some class parted", "Recall parted", "mAP covered"
    yield "Test set", "Units found", *header, "Parted, by image", "Covered, by image"
    for name, footage in FOOTAGE.items():
        units, *shares = on_footage(footage, trials)
        by_image = on_footage(footage, trials, lambda scoring: Units())
        yield name, f"{units:.1f}", *shares, by_image.parted, by_image.covered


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
    yield "Target", "Assurance", "Test set", "Met on a new set", "Stated chance", "Recall", "Found"
    population = Population(POPULATION, 5)
    model, count = population.detect(Detector()), 2 * trials
    sets = {
        "50 images": lambda: population.test_sets([model], 50, count),
        "500 images": lambda: population.test_sets([model], 500, count),
        "12 videos": lambda: footage_sets(Footage(), count),
    }
    for limit in ({"min_precision": 0.8}, {"min_recall": 0.6}, {"max_fppi": 0.5}):
        for assurance in (0.5, None):
            goal = Goal(**limit, assurance=assurance)
            for name, draw in sets.items():
                yield goal.describe_limits(), f"{goal.assurance:g}", name, *target_met(draw(), goal)


TABLES = {
    "intervals": interval_rows,
    "equal": equal_rows,
    "classes": class_rows,
    "videos": video_rows,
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
