"""Whether one model is the best, allowing for both its seeds and the test images."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from detmap.analysis.intervals.estimates import Estimates, t_quantile

FEWEST_SEEDS = 2


def averaged(parts: Sequence[Estimates]) -> Estimates:
    """Give the estimates of the mean of several figures, each of which has one entry.

    Their deviations are added resample by resample. Runs on the same images had the same
    resamples, so their errors add up in full, and those on other images as independent ones do.
    The degrees of freedom are those of the figure that has the fewest.
    """
    rows = max(len(each.deviations) for each in parts)
    deviations = np.mean([np.resize(each.deviations, (rows, 1)) for each in parts], axis=0)
    value, bias, variance = np.mean([each[:3] for each in parts], axis=0)
    weakest = min(parts, key=lambda each: each.support.freedom[0])
    return weakest._replace(value=value, bias=bias, variance=variance, deviations=deviations)


def find_best(models: Mapping[str, Sequence[Estimates]], level: float) -> str | None:
    """Name the model that leads every other beyond chance, if one does. Each has a run per seed.

    The leader must pass every one of these tests, so they need no correction for their number.
    Each has half the error rate, which allows for the leader being chosen by the same figures.
    """
    if len(models) < 2 or min(map(len, models.values())) < FEWEST_SEEDS:
        return None
    rows = max(len(run.deviations) for runs in models.values() for run in runs)
    means = {name: averaged(runs) for name, runs in models.items()}
    means = {
        name: each._replace(deviations=np.resize(each.deviations, (rows, 1)))
        for name, each in means.items()
    }
    leader = max(means, key=lambda name: means[name].value[0])
    for name in models.keys() - {leader}:
        lead = means[leader].minus(means[name])
        of_images = lead.value[0] - lead.difference_bounds(level)[0][0]
        of_seeds = _seed_margin(models[leader], models[name], level)
        if not lead.value[0] > math.hypot(of_images, of_seeds):
            return None
    return leader


def _seed_margin(first: Sequence[Estimates], second: Sequence[Estimates], level: float) -> float:
    """Give half the width of the interval that the seeds allow a difference.

    Each model's error is weighted by Student's t for its own seeds, as by Banerjee. Welch's
    pooled degrees of freedom are too generous with two or three.
    """
    margins = (
        t_quantile((1 - level) / 2, np.array([len(runs) - 1.0]))[0]
        * np.std([run.value[0] for run in runs], ddof=1)
        / math.sqrt(len(runs))
        for runs in (first, second)
    )
    return math.hypot(*margins)
