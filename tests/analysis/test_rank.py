import csv
import gc
import json
import tracemalloc

import pytest

import detmap
from detmap.data import Dataset
from tests.support.oracles import random_coco


@pytest.fixture
def paths(sample, tmp_path):
    """The ground truth, and three models: the best is second, and the last is much the worst."""
    results = json.loads((sample / "dt.json").read_text())
    (tmp_path / "poor.json").write_text(json.dumps(results[::3]))
    return sample / "gt.json", sample / "dt.json", sample / "dt_b.json", tmp_path / "poor.json"


def test_two_models_rank_as_they_compare_and_more_widen_the_intervals(paths):
    gt, a, b, poor = paths
    comparison = detmap.compare(gt, b, a, resamples=40)
    best, second = detmap.rank(gt, {"a": a, "b": b}, resamples=40).models
    assert best[:4] == ("b", comparison.a.value, (0, 0, 0), "best")
    assert second.difference == pytest.approx(comparison.difference)
    many = detmap.rank(gt, [a, poor, b, b], resamples=40).models
    assert [each.name for each in many] == [f"{b} (3)", f"{b} (4)", str(a), str(poor)]
    assert (many[1].verdict, many[3].verdict) == ("unclear", "worse")
    assert (
        many[2].difference.low
        < second.difference.low
        < second.difference.high
        < many[2].difference.high
    )


def test_the_ground_truth_is_read_once(paths):
    class Counted(dict):
        reads = 0

        def get(self, key, *default):
            Counted.reads += key == "bbox"
            return super().get(key, *default)

    gt = json.loads(paths[0].read_text())
    gt["annotations"][0] = Counted(gt["annotations"][0])
    detmap.evaluate(gt, paths[1])
    for_one_model = Counted.reads
    detmap.rank(gt, paths[1:], resamples=4)
    assert Counted.reads == 2 * for_one_model > 0


@pytest.mark.heavy
def test_each_model_is_read_once_and_only_when_the_one_before_has_gone(paths):
    def count_datasets():
        gc.collect()
        return sum(type(each) is Dataset for each in gc.get_objects())

    class Watched(dict):
        def get(self, key, *default):
            if key == "bbox":
                held.append(count_datasets())
            return super().get(key, *default)

    models = {path.stem: json.loads(path.read_text()) for path in paths[1:]}
    for records in models.values():
        records[0] = Watched(records[0])
    held, before = [], count_datasets()
    detmap.rank(paths[0], models, resamples=4)
    assert held == [before] * 3


@pytest.mark.heavy
def test_memory_does_not_grow_with_the_number_of_models(tmp_path):
    gt, dt = random_coco(0, images=100, objects=500, detections=20_000)
    models = [tmp_path / f"{number}.json" for number in range(8)]
    for model in models:
        model.write_text(json.dumps(dt))

    def peak(count):
        tracemalloc.start()
        try:
            detmap.rank(gt, models[:count], resamples=4, threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # what is loaded or kept once
    one_model = 48 * len(dt)  # the bytes of its columns alone
    assert peak(8) < peak(2) + 2 * one_model


def test_the_command_and_its_outputs(cli, paths, tmp_path):
    table, plot = tmp_path / "table.csv", tmp_path / "plot.svg"
    rows = cli("rank", *paths, "--resamples=20", "--json", "--csv", table, "--plot", plot).json[
        "models"
    ]
    assert [row["name"] for row in rows] == [str(paths[index]) for index in (2, 1, 3)]
    assert rows[1]["difference"]["value"] == rows[1]["map"] - rows[0]["map"]
    written = list(csv.DictReader(table.read_text().splitlines()))
    assert [float(row["low"]) for row in written] == [row["difference"]["low"] for row in rows]
    assert f"{rows[2]['map']:.3f}" in plot.read_text()
    assert "| worse |" in cli("rank", *paths, "--resamples=20", "--markdown").out
    before = paths[3].read_bytes()
    assert cli("rank", *paths, "--csv", paths[3]).status == 2
    assert paths[3].read_bytes() == before
    assert "two or more" in cli("rank", *paths[:2]).err


def test_saved_results_rank_without_the_ground_truth_unless_theirs_differs(cli, paths, tmp_path):
    saved = [tmp_path / f"{index}.npz" for index in range(3)]
    for path, model, images in zip(saved, paths[1:], (None, None, [1, 2, 3]), strict=True):
        detmap.evaluate(paths[0], model, only_images=images).save(path)
    direct, stored = (
        cli("rank", *each, "--resamples=8", "--json").json for each in (paths[:3], saved[:2])
    )
    assert [row["difference"] for row in stored["models"]] == [
        row["difference"] for row in direct["models"]
    ]
    assert "different --only-images" in cli("rank", *saved).err


def test_a_lead_that_rare_classes_carry_is_pointed_out():
    box = [[0, 0, 9, 9]]
    gt = [{"boxes": box, "labels": ["rare" if image == 0 else "common"]} for image in range(20)]
    found = [each | {"scores": [0.5 + image / 50]} for image, each in enumerate(gt)]
    models = {"lucky": found[:15] + [{"labels": []}] * 5, "sound": [{"labels": []}, *found[1:]]}
    leaderboard = detmap.rank(gt, models, resamples=20)
    assert [each.verdict for each in leaderboard.models] == ["best", "unclear"]
    assert (
        "Without them, sound has the highest mAP, 1.000"
        in dict(leaderboard.warnings)["rare-classes"]
    )
