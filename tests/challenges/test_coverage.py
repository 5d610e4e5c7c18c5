"""Intervals under the benchmarks' own scoring, on test sets drawn from a large population."""

from dataclasses import replace

import numpy as np
import pytest

import detmap
from benchmarks.coverage import default_units
from benchmarks.streets import write_kitti
from detmap.analysis.intervals.jackknife import estimate
from detmap.api.result import evaluation_of
from detmap.pipeline import score, select
from tests.support.crowds import write_crowdhuman, write_visdrone

POPULATION, TRIALS, RESAMPLES, LEVEL = 1000, 100, 24, 0.9
SETS = {
    "kitti": (lambda folder: write_kitti(folder, POPULATION, 7, 12), "label_2", "results"),
    "crowdhuman": (lambda folder: write_crowdhuman(folder, POPULATION), "gt.odgt", "dt.odgt"),
    "visdrone": (lambda folder: write_visdrone(folder, POPULATION), "annotations", "results"),
}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "images"), [("kitti", 30), ("kitti", 120), ("crowdhuman", 30), ("visdrone", 30)]
)
def test_intervals_hold_the_expected_figure_and_equal_models_are_not_told_apart(
    name, images, tmp_path
):
    write, *sides = SETS[name]
    write(tmp_path)
    whole = evaluation_of(
        detmap.evaluate(*(tmp_path / each for each in sides), protocol=name)
    ).scoring
    rng, values, bounds, differences = np.random.default_rng(0), [], [], []

    def model(dataset):
        """Models that differ only by chance: each loses a random fifth of the detections."""
        rows = np.flatnonzero(rng.random(len(dataset.detections)) < 0.8)
        return score(replace(dataset, detections=dataset.detections.take(rows)), whole.protocol)

    for trial in range(TRIALS):
        dataset = select(whole.dataset, whole.protocol, rng.permutation(POPULATION) < images)
        pair = model(dataset), model(dataset)
        every_class = np.ones(np.count_nonzero(pair[0].ranking.objects[0]), bool)
        units = default_units(pair[0])
        first, _, difference = estimate(pair, [every_class], units, RESAMPLES, trial)
        values.append(first.value[0])
        bounds.append([each[0] for each in first.ap_bounds(LEVEL)])
        differences.append([each[0] for each in difference.difference_bounds(LEVEL)])

    def coverage(intervals, truth):
        return np.mean([low <= truth <= high for low, high in intervals])

    least = LEVEL - 2 * np.sqrt(LEVEL * (1 - LEVEL) / TRIALS)
    assert coverage(bounds, np.mean(values)) >= least
    assert coverage(differences, 0) >= least
    assert np.diff(bounds).mean() < 4.5 * np.std(values)  # 3.3 if the variance were known
