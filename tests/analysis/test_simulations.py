"""Seeded simulations against a known truth. `python -m benchmarks.coverage` runs larger ones."""

import functools

import numpy as np
import pytest

import detmap
from benchmarks import coverage, videos
from benchmarks.populations import Detector, Population
from benchmarks.videos import Footage
from detmap.analysis.compare import compare_scorings
from detmap.analysis.intervals import Resampling
from detmap.analysis.thresholds.goal import Goal
from detmap.analysis.units import Units
from detmap.native import use_threads
from detmap.protocols import PROTOCOLS
from tests.support.marks import heavy


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    monkeypatch.setattr(coverage, "RESAMPLES", 24)
    with use_threads(1):
        yield


@functools.cache
def population(classes):
    return Population(10_000, classes)


def most_parted(trials):
    """The stated 5% and two standard errors of so many trials, and never above 10%."""
    return min(0.05 + 2 * np.sqrt(0.05 * 0.95 / trials), 0.1)


def equal_models(classes, mistake):
    """A makes the named mistake, and B misses a fifth of the objects."""
    world = population(classes)
    b = world.detect(Detector(missed=0.2))
    return world.with_map(world.truth(b).summary.map, *coverage.MISTAKES[mistake]), b


@pytest.mark.parametrize(
    ("classes", "images", "trials"), [(80, 50, 100), *heavy((5, 50, 200), (80, 500, 200))]
)
def test_intervals_cover_the_mean_of_sets_of_that_size(classes, images, trials):
    world = population(classes)
    overall, per_class, _ = coverage.map_coverage(world, world.detect(Detector()), images, trials)
    assert overall >= 0.92 and per_class >= 0.92


@pytest.mark.parametrize(
    ("classes", "mistake", "images", "trials"),
    [
        (80, "false alarms in any class", 50, 40),  # for the bias of rare classes
        (80, "false alarms", 500, 20),  # and of the others
        *heavy(
            (80, "false alarms in any class", 50, 600),
            (80, "noisy scores", 200, 300),
            (5, "false alarms", 50, 1000),
        ),
    ],
)
def test_equal_models_with_different_mistakes_are_seldom_parted(classes, mistake, images, trials):
    found = coverage.verdicts(population(classes), *equal_models(classes, mistake), images, trials)
    assert found.parted <= most_parted(trials) and found.classes_wrong <= 0.05


@pytest.mark.parametrize(("seed", "trials"), [(0, 5), *heavy((1, 40))])
def test_a_true_drop_is_found(seed, trials):
    world = population(80)
    a = world.detect(Detector())
    target = world.truth(a).summary.map - coverage.DROP
    b = world.with_map(target, lambda share: Detector(seed, missed=share), 0.1)
    assert coverage.verdicts(world, a, b, 2000, trials).worse >= 0.9


@pytest.mark.heavy
def test_a_drop_is_mostly_found_on_500_images_and_equal_models_classes_stay_together(monkeypatch):
    monkeypatch.setattr(coverage, "RESAMPLES", 200)
    world = population(20)
    a = world.detect(Detector())
    target = world.truth(a).summary.map - coverage.DROP
    b = world.with_map(target, lambda share: Detector(1, missed=share), 0.1)
    assert coverage.verdicts(world, a, b, 500, 150).worse >= 0.6
    assert coverage.verdicts(world, a, world.detect(Detector(1)), 500, 100).any_class_parted <= 0.05


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        *heavy(
            ("12 videos of 40 frames", 300),
            ("The same, numbered straight through", 150),
            ("7 videos of uneven length", 150),
            ("One video of 1,500 frames", 100),
        ),
    ],
)
def test_intervals_and_verdicts_hold_on_videos(name, trials):
    found = coverage.on_footage(coverage.FOOTAGE[name], trials)
    assert max(found.parted, found.any_class_parted, found.recall_parted) <= most_parted(trials)
    assert found.covered >= 0.9


@pytest.mark.heavy
def test_the_steps_of_an_eleven_point_ap_do_not_swamp_an_interval(monkeypatch):
    monkeypatch.setattr(videos, "PROTOCOL", PROTOCOLS["voc07"])
    rng, footage, found = np.random.default_rng(0), Footage(videos=30, frames=10), []
    for trial in range(100):
        a, b = footage.draw(rng)
        found.append(
            compare_scorings(
                a, b, coverage.default_units(a), Resampling(200, seed=trial)
            ).difference
        )
    value, low, high = np.transpose(found)
    assert np.mean((low > 0) | (high < 0)) <= most_parted(100)
    assert np.median(high - low) < 1.5 * 2 * 1.96 * value.std()


@pytest.mark.heavy
def test_those_videos_do_break_intervals_over_images():
    found = coverage.on_footage(Footage(), 40, lambda scoring: Units())
    assert found.parted > 0.4 and found.covered < 0.5


@pytest.mark.heavy
@pytest.mark.parametrize("target", [{"min_precision": 0.8}, {"max_fppi": 0.5}])
def test_an_assured_threshold_holds_on_new_videos(target):
    met, _, _, found = coverage.target_met(coverage.footage_sets(Footage(), 200), Goal(**target))
    assert met >= 0.9 and found >= 0.9


@pytest.mark.parametrize("trials", [12, *heavy(100)])
def test_ranking_allows_for_having_picked_the_best_of_many(trials):
    world = population(5)
    models = [world.detect(Detector(seed)) for seed in range(12)]
    worse = coverage.called_worse(world, [*models, world.detect(Detector(missed=0.5))], 100, trials)
    assert worse[:, :-1].any(axis=1).mean() <= 0.05
    assert worse[:, -1].mean() >= 0.9


@pytest.mark.parametrize(
    "target", [{"min_precision": 0.9}, *heavy({"min_recall": 0.6}, {"max_fppi": 0.3})]
)
def test_an_assured_threshold_is_met_that_often_and_a_plain_one_as_stated(target):
    world = population(5)
    model = world.detect(Detector(score_noise=1))
    met, stated, *_ = coverage.target_met(
        world.test_sets([model], 200, 100), Goal(**target, assurance=0.5)
    )
    assert met == pytest.approx(stated, abs=0.15) and met < 0.85
    met, stated, *_ = coverage.target_met(world.test_sets([model], 200, 160), Goal(**target))
    assert met >= 0.9 and stated >= 0.95


@pytest.mark.parametrize("best_precision", [0.9, *heavy(0.88, 0.92, 0.94)])
def test_a_flat_curve_near_the_target_seldom_gives_a_threshold_that_fails(best_precision):
    """Here a threshold is offered mostly by luck, so what must be rare is offering a bad one."""
    rng, failures = np.random.default_rng(0), 0
    boxes = np.array([[20.0 * place, 0, 10, 10] for place in range(4)])
    objects = [
        {"id": 1 + row, "image_id": row // 4, "category_id": 1, "bbox": boxes[row % 4].tolist()}
        for row in range(400)
    ]
    gt = {"images": [{"id": each} for each in range(100)], "annotations": objects}
    for _ in range(150):
        scores = rng.random((2, 400))
        is_tp = rng.random((2, 400)) < best_precision * np.minimum(1, scores / 0.3)
        dt = [
            each | {"score": score} | ({} if is_true else {"bbox": [0, 50, 10, 10]})
            for each, score, is_true in zip(objects, scores[0], is_tp[0], strict=True)
        ]
        chosen = detmap.evaluate(gt, dt, iou=0.5).thresholds(
            min_precision=0.9, assurance=0.95, folds=0, group_by="image"
        )
        threshold = chosen.overall.threshold
        failures += not np.isnan(threshold) and is_tp[1, scores[1] >= threshold].mean() < 0.9
    assert failures <= 0.05 * 150
