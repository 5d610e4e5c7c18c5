"""`scalars` gives keys that MLflow's stores take, and a key of its own to each class."""

import re
from pathlib import PurePosixPath

import pytest

import detmap
from detmap.protocols import COCO, GENERAL_PRESETS, MetricSpec
from tests.conftest import ROOT

PLAIN = ["dog", "traffic light", "t-shirt", "no. 5", "bow_weapon", "tv", "C", "猫", "café"]
AWKWARD = [
    *("bow_(weapon)", "bow (weapon)", "bow_[weapon]", "tv/monitor", "tv/", "/tv", "C+", "C#"),
    *(".", "..", "../up", "a\\b", "a:b", "etc.", "50%", "line\nbreak", "🐈", "🐕", "बिल्ली"),
    *("x" * 300, "x" * 301, "猫" * 100, "C--3631f779"),
]
NAMES = PLAIN + AWKWARD
BENCHMARKS = {
    "kitti": ("kitti/label_2", "kitti/results"),
    "nuscenes": ("nuscenes/v1.0-trainval", "nuscenes/results.json"),
    "crowdhuman": ("crowdhuman/gt.odgt", "crowdhuman/dt.odgt"),
    "visdrone": ("visdrone/annotations", "visdrone/results"),
}


def scored(names=NAMES, **options):
    """The nth class is found after n false alarms, so that no two classes have the same AP."""
    box, elsewhere = [0, 0, 10, 10], [50, 50, 60, 60]
    gt = [{"boxes": [box], "labels": [name]} for name in names]
    dt = [
        {"boxes": [elsewhere] * n + [box], "labels": [name] * (n + 1), "scores": [0.9] * n + [0.5]}
        for n, name in enumerate(names)
    ]
    return detmap.evaluate(gt, dt, **options)


def result_under(protocol):
    if protocol in BENCHMARKS:
        paths = [ROOT / "fixtures" / "driving" / each for each in BENCHMARKS[protocol]]
        return detmap.evaluate(*paths, protocol=protocol)
    return scored(protocol=protocol, iou_type="bbox", sizes={"tiny (far)": (0, 20)})


def class_keys(result):
    return {value: key for key, value in result.scalars().items() if key.startswith("AP/")}


def test_each_class_has_its_own_key_and_plain_names_stay():
    scalars = scored().scalars(prefix="val/")
    values = [value for key, value in scalars.items() if key.startswith("val/AP/")]
    expected = [1 / (n + 1) for n in range(len(NAMES))]
    assert sorted(values, reverse=True) == pytest.approx(expected)
    assert [scalars[f"val/AP/{name}"] for name in PLAIN] == pytest.approx(expected[: len(PLAIN)])
    mean = sum(expected) / len(NAMES)
    assert [scalars["val/mAP"], scalars["val/AP50"]] == pytest.approx([mean, mean])
    assert scalars["val/AP50_per_class/traffic light"] == pytest.approx(0.5)


def test_a_class_keeps_its_key_whichever_others_occur():
    together = class_keys(scored(["bow_(weapon)", "bow (weapon)"]))
    assert together[max(together)] == "AP/bow_weapon--aba1e3d6"
    assert [*class_keys(scored(["bow (weapon)"])).values()] == [together[min(together)]]


@pytest.mark.parametrize("protocol", [*GENERAL_PRESETS, *BENCHMARKS])
def test_keys_are_paths_that_can_lie_side_by_side(protocol):
    result = result_under(protocol)
    keys = result.scalars().keys()
    assert result.scalars(per_class=False).keys() < keys
    for key in keys:
        assert re.fullmatch(r"[\w. -]*[\w-](/[\w. -]*[\w-])?", key) and len(key.encode()) < 250
        assert str(PurePosixPath(key).parent) not in keys


def test_a_figure_called_ap_that_is_not_the_map_is_kept():
    protocol = COCO.derive("own", summary=(MetricSpec("mean"), MetricSpec("AP", iou=0.5)))
    gt = [{"boxes": [[10, 10, 50, 50]], "labels": ["cat"]}]
    dt = [{"boxes": [[10, 10, 50, 42]], "labels": ["cat"], "scores": [0.9]}]
    scalars = detmap.evaluate(gt, dt, protocol=protocol).scalars(per_class=False)
    assert scalars == pytest.approx({"mAP": 0.7, "mean": 0.7, "AP_overall": 1})


@pytest.fixture(params=["file", "sql"])
def client(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    stores = {"file": (tmp_path / "runs").as_uri(), "sql": f"sqlite:///{tmp_path / 'runs.db'}"}
    return pytest.importorskip("mlflow").MlflowClient(stores[request.param])


@pytest.mark.heavy
def test_mlflow_gives_back_what_was_logged(client):
    from mlflow.entities import Metric

    experiment = client.create_experiment("detection")
    for protocol in ("coco", "lvis", "voc12", "ultralytics-8.0", *BENCHMARKS):
        result, run = result_under(protocol), client.create_run(experiment).info.run_id
        for step, per_class in enumerate((False, True)):
            scalars = result.scalars("val/", per_class=per_class)
            client.log_batch(run, [Metric(*each, step, step) for each in scalars.items()])
        assert client.get_run(run).data.metrics == scalars
