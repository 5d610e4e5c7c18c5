"""A real Dask cluster on loopback, against the one-process run."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import detmap
from detmap.protocols import GENERAL_PRESETS
from tests.conftest import ROOT
from tests.support.oracles import random_coco
from tests.support.sharding import assert_same_figures, write_shards

pytestmark = pytest.mark.heavy
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    from detmap.cluster import local_cluster

    with local_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def check(client, gt, folder, rows_per_task, **options):
    found = detmap.evaluate_on_cluster(gt, folder, client, rows_per_task=rows_per_task, **options)
    expected = detmap.evaluate(gt, folder, **options)
    assert_same_figures(found, expected)
    return found, expected


def busy_set(seed, levels=7):
    """Few distinct scores, so that runs of ties cross shards, blocks and bands."""
    gt, dt = random_coco(seed, images=12, classes=4, objects=150, detections=2000)
    dt = [record | {"score": round(record["score"] * levels) / levels} for record in dt]
    rare = [category["id"] for category in gt["categories"][1:3]]
    return gt, [
        each for row, each in enumerate(dt) if each["category_id"] not in rare or row % 5 < 1
    ]


OPTIONS = [
    *({"protocol": name} for name in GENERAL_PRESETS),
    {"class_agnostic": True},
    {"class_agnostic": True, "protocol": "voc12"},
    {"max_dets": (2, 5)},
    {"nms": 0.4, "min_score": 0.2, "sizes": "tiny=0:20"},
    {"nms": 0.4, "protocol": "voc12"},
    {"iou": np.linspace(0.1, 0.9, 17), "max_dets": "all"},
]


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_every_protocol(client, tmp_path, seed, options):
    gt, dt = busy_set(seed, levels=[1, 7, 1000][seed % 3])
    folder = write_shards(tmp_path / "dt", dt, suffix=[".jsonl", ".parquet"][seed % 2])
    found, _ = check(client, gt, folder, len(dt) // 4, **options)
    assert found.map > 0


@pytest.mark.parametrize(
    ("levels", "options"),
    [
        (1, {}),
        (7, {}),
        (1000, {"max_dets": 30}),
        (7, {"nms": 0.3, "min_score": 0.2}),
        (7, {"class_agnostic": True}),
        (7, {"class_map": {"a": "b", "c": None}}),
        (7, {"only_images": "every other", "only_classes": ["b", "d"]}),
    ],
    ids=str,
)
def test_a_cap_per_class_cuts_across_the_blocks(client, tmp_path, levels, options):
    gt, dt = busy_set(24, levels)
    for category, name in zip(gt["categories"], "abcd", strict=True):
        category["name"] = name
    options = {"protocol": "lvis-fixed", "max_dets": 8} | options
    if "only_images" in options:
        options["only_images"] = [each["id"] for each in gt["images"][::2]]
    folder = write_shards(tmp_path / "dt", dt)
    found, expected = check(client, gt, folder, len(dt) // 4, **options)
    assert found.map != detmap.evaluate(gt, folder, **options | {"max_dets": len(dt)}).map
    under_cap = [dict(each.warnings).get("classes-under-cap") for each in (found, expected)]
    assert under_cap[0] == under_cap[1]
    added = dict(found.warnings).keys() - dict(expected.warnings).keys()
    assert not any(code.startswith(("class-ids-", "scores-")) for code in added)
    if options["max_dets"] == 30:  # more than the two rare classes have
        assert under_cap[0].startswith("2 of 4 classes")


@pytest.mark.parametrize("protocol", ["coco", "lvis"])
def test_chosen_images_and_classes(client, tmp_path, protocol):
    gt, dt = busy_set(20)
    images, classes = (sorted(each["id"] for each in gt[key]) for key in ("images", "categories"))
    rules = detmap.PROTOCOLS[protocol].derive("capped", max_per_image=15)
    options = {"protocol": rules, "only_images": images[5::2], "only_classes": classes[1:]}
    check(client, gt, write_shards(tmp_path / "dt", dt), len(dt) // 4, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"class_map": {"a": "b", "c": None}},
        {"class_map": {"a": None, "b": None, "c": None}, "protocol": "voc12"},
        {"shared_classes": True},
        {"shared_classes": True, "min_score": 0.5, "class_map": {"b": "a"}},
        {"ignore": ["height<25", "hidden=true"]},
        {"ignore": "area>900", "protocol": "ultralytics-8.0"},
        {"ignore_regions": "a"},
        {"ignore_regions": "a", "protocol": "lvis", "max_dets": 15, "nms": 0.5},
        {"ignore_regions": "a,b", "class_agnostic": True, "shared_classes": True},
    ],
    ids=str,
)
def test_options_that_edit_the_data(client, tmp_path, options):
    gt, dt = busy_set(22, levels=1000)
    for category, name in zip(gt["categories"], "abcd", strict=True):
        category["name"] = name
    ids, early = [each["id"] for each in gt["categories"]], gt["images"][0]["id"]
    # Class a has objects in one block alone, d is never detected, and e is never labelled.
    gt["annotations"] = [
        each | {"hidden": each["id"] % 3 == 0}
        for each in gt["annotations"]
        if each["category_id"] != ids[0] or each["image_id"] == early
    ]
    gt["categories"].append({"id": 777, "name": "e"})
    dt = [each for each in dt if each["category_id"] != ids[3]]
    dt.append(dt[0] | {"category_id": 777, "score": 0.1})
    folder = write_shards(tmp_path / "dt", dt)
    found, expected = check(client, gt, folder, len(dt) // 4, **options)
    assert found.options == expected.options
    assert found.map != detmap.evaluate(gt, folder, protocol=found.protocol).map


def test_shared_classes_silence_the_warning_of_unknown_ones(client, tmp_path):
    gt, dt = busy_set(22)
    folder = write_shards(tmp_path / "dt", [*dt, dt[0] | {"category_id": 777}])
    for shared in (False, True):
        for result in check(client, gt, folder, len(dt) // 4, shared_classes=shared):
            assert ("unknown-classes" in dict(result.warnings)) != shared


def test_more_size_ranges_than_the_engine_ranks_at_once(client, tmp_path):
    gt, dt = busy_set(23)
    sizes = {f"from{low}": (low, low + 20) for low in range(0, 80, 10)}
    check(client, gt, write_shards(tmp_path / "dt", dt), len(dt) // 6, sizes=sizes)


class Scales(distributed.SchedulerPlugin):
    """Record the bytes that each task which ranks is given."""

    def __init__(self, tasks):
        self.tasks, self.sizes = tasks, []

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "processing" and key.startswith("rank_portion"):
            self.sizes.append(sum(each.nbytes for each in self.tasks[key].dependencies))


def test_a_large_class_is_never_whole_in_one_task(client, tmp_path):
    gt, dt = random_coco(3, images=200, classes=1, objects=400, detections=8000)
    folder = write_shards(tmp_path / "dt", [each | {"score": 0.5} for each in dt])
    scheduler = client.cluster.scheduler
    scales = Scales(scheduler.tasks)
    scheduler.add_plugin(scales, name="scales")
    check(client, gt, folder, len(dt) // 5, protocol="voc12")
    scheduler.remove_plugin("scales")
    sizes = scales.sizes
    assert (len(sizes) >= 5, max(sizes) < sum(sizes) / 3) == (True, True)


def test_names_fractions_and_empty_shards(client, tmp_path):
    gt, dt = busy_set(21)
    for image in gt["images"]:
        image["file_name"] = f"frame {1000 - image['id']}.jpg"
    records = [
        {"file": f"frame {1000 - each['image_id']}", "class": f"class {each['category_id']}"}
        | dict(zip(["xmin", "ymin", "w", "h"], np.divide(each["bbox"], 200), strict=True))
        | {"score": each["score"]}
        for each in [*dt, dt[0] | {"category_id": 777}]
    ]
    folder = write_shards(tmp_path / "dt", records, suffix=".parquet")
    (folder / "empty.jsonl").touch()
    found, _ = check(client, gt, folder, len(dt) // 3)
    assert found.map > 0
    assert dict(found.warnings)["unknown-classes"].startswith("Among the images ")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize(("units", "scale"), [("thousandths", 5), ("longer-side:400", 2)])
def test_described_shards_with_another_splits_images(client, tmp_path, suffix, units, scale):
    gt, dt = busy_set(22)
    images = [
        each | {"file_name": f"p{each['id']}.jpg", "width": 200, "height": 200}
        for each in gt["images"]
    ]
    chosen = {each["id"] for each in images[:8]}
    (tmp_path / "gt").mkdir()
    for split, is_chosen in (("val", True), ("train", False)):
        own = {
            "images": [each for each in images if (each["id"] in chosen) == is_chosen],
            "annotations": [
                each for each in gt["annotations"] if (each["image_id"] in chosen) == is_chosen
            ],
        }
        (tmp_path / f"gt/{split}.json").write_text(json.dumps(gt | own))
    records = [
        {"pic": f"p{each['image_id']}.jpg", "k": each["category_id"], "p": each["score"]}
        | {"at": [number * scale for number in each["bbox"]]}
        for each in dt
    ]
    folder = write_shards(tmp_path / "dt", records, suffix=suffix)
    options = {"dt_fields": "image=pic,class=k,score=p,box=at", "dt_boxes": "xywh", "split": "val"}
    found, _ = check(client, tmp_path / "gt", folder, len(dt) // 3, dt_units=units, **options)
    plain = detmap.evaluate(
        tmp_path / "gt/val.json", [each for each in dt if each["image_id"] in chosen]
    )
    assert found.map == pytest.approx(plain.map, abs=0.01) and found.map > 0


@pytest.mark.parametrize("protocol", ["coco", "lvis-fixed"])
@pytest.mark.parametrize("emptied", ["detections", "objects", "both"])
def test_nothing_to_score(client, tmp_path, emptied, protocol):
    gt, dt = random_coco(0)
    gt = {"objects": gt | {"annotations": []}, "both": {"annotations": []}}.get(emptied, gt)
    folder = write_shards(tmp_path / "dt", dt if emptied == "objects" else [])
    found, expected = check(client, gt, folder, 1000, protocol=protocol)
    assert found.warnings == expected.warnings != []


@pytest.mark.parametrize(
    ("gt", "dt", "options"),
    [
        ("coco-segm/gt.json", "coco-segm/dt.json", {"iou_type": "segm"}),
        ("coco-segm/gt.json", "coco-segm/dt.json", {"iou_type": "polygon", "iou": 0.5}),
        ("lvis/gt.json", "lvis/dt_bbox.json", {"protocol": "lvis"}),
        ("lvis/gt.json", "lvis/dt_bbox.json", {"protocol": "lvis-fixed", "max_dets": 5}),
        (
            "coco-segm/gt.json",
            "coco-segm/dt.json",
            {"protocol": "lvis-fixed", "max_dets": 5, "iou_type": "segm"},
        ),
        (
            "coco-keypoints/four-images/gt.json",
            "coco-keypoints/four-images/dt.json",
            {"iou_type": "keypoints"},
        ),
    ],
)
def test_real_sets(client, shared, tmp_path, gt, dt, options):
    results = json.loads((shared / "data" / dt).read_text())
    folder = write_shards(tmp_path / "dt", results)
    check(client, shared / "data" / gt, folder, len(results) // 2, **options)


def test_open_images_with_its_side_files(client, shared, tmp_path):
    data = shared / "data" / "open-images"
    records = list(csv.DictReader((data / "predictions.csv").read_text().splitlines()))
    folder = write_shards(tmp_path / "dt", records, suffix=".parquet")
    sides = {"image_labels": data / "labels.csv", "hierarchy": data / "hierarchy.json"}
    check(client, data / "boxes.csv", folder, len(records) // 3, protocol="openimages", **sides)


@pytest.mark.parametrize(
    "change",
    [{"image_id": 5000}, {"score": float("nan")}, {"bbox": [1, 2, float("inf"), 4]}],
    ids=str,
)
def test_bad_records_give_the_errors_of_one_process(client, tmp_path, change):
    gt, dt = busy_set(0)
    dt[-3] |= change
    folder = write_shards(tmp_path / "dt", dt)
    with pytest.raises(detmap.InputError, match=r"part-003\.jsonl, record") as expected:
        detmap.evaluate(gt, folder)
    with pytest.raises(detmap.InputError) as found:
        detmap.evaluate_on_cluster(gt, folder, client, rows_per_task=300)
    assert str(found.value) == str(expected.value)


def test_wrong_arguments(client, sample, tmp_path, monkeypatch):
    gt, dt = random_coco(0)
    folder = write_shards(tmp_path / "dt", [dt[0] | {"category_id": 777}])
    for arguments, keywords, message in [
        ((sample / "dt.json", client), {}, "must be a folder of shards"),
        ((folder, "local"), {}, "distributed.Client"),
        ((folder, client), {"rows_per_task": 0}, "rows_per_task"),
        ((folder, client), {"strict": True}, "unknown-classes"),
    ]:
        with pytest.raises(detmap.InputError, match=message):
            detmap.evaluate_on_cluster(gt, *arguments, **keywords)
    monkeypatch.setattr(detmap, "__version__", "99")
    with pytest.raises(detmap.InputError, match="Install detmap 99"):
        detmap.evaluate_on_cluster(gt, folder, client)


class Killer(distributed.SchedulerPlugin):
    """Kill the first worker that finishes a task of one kind, and with it the task's result."""

    def __init__(self, kind, pids):
        self.kind, self.pids, self.finished = kind, pids, []

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if (start, finish) == ("processing", "memory") and key.startswith(self.kind):
            if not self.finished:
                os.kill(self.pids[worker], signal.SIGKILL)
            self.finished.append(key)


@pytest.mark.parametrize("kind", ["match_block", "rank_portion"])
def test_a_worker_killed_in_mid_run(client, tmp_path, kind):
    gt, dt = busy_set(5)
    client.wait_for_workers(2)
    killer, scheduler = Killer(kind, client.run(os.getpid)), client.cluster.scheduler
    scheduler.add_plugin(killer, name=kind)
    check(client, gt, write_shards(tmp_path / "dt", dt), len(dt) // 4)
    scheduler.remove_plugin(kind)
    assert killer.finished.count(killer.finished[0]) > 1  # the lost work was done again


def test_a_worker_that_is_paused_for_memory_gives_an_error(client, tmp_path, monkeypatch):
    def pause_at(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share
        dask_worker.status = distributed.Status.paused  # until it next measures its memory

    monkeypatch.setattr("detmap.cluster.graph.PATIENCE_SECONDS", 0.2)
    gt, dt = random_coco(0)
    client.wait_for_workers(2)  # one that was killed may still be starting
    client.run(pause_at, 1e-9)
    try:
        with pytest.raises(detmap.InputError, match="run out of memory"):
            detmap.evaluate_on_cluster(gt, write_shards(tmp_path / "dt", dt), client)
    finally:
        client.run(pause_at, 0.8)


def test_the_command_with_an_address(client, cli, sample, tmp_path):
    folder = write_shards(tmp_path / "dt", json.loads((sample / "dt.json").read_text()))
    words = ["eval", sample / "gt.json", folder, "--fail-under", "AP=0.99"]
    assert cli(*words, "--scheduler", client.scheduler.address) == cli(*words)
    assert "leave out --scheduler" in cli(*words, "--scheduler", "local", "--verify").err


def test_the_command_with_a_local_cluster(cli, sample, tmp_path):
    folder = write_shards(tmp_path / "dt", json.loads((sample / "dt.json").read_text()))
    words = ["eval", str(sample / "gt.json"), str(folder), "--json", "--threads", "1"]
    command = [sys.executable, "-m", "detmap", *words, "--scheduler", "local"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout, run.stderr) == cli(*words)


def test_a_local_cluster_listens_only_on_loopback(client):
    import psutil

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_an_absent_scheduler(cli, sample, monkeypatch):
    monkeypatch.setattr("detmap.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as held:  # ours, and not listening
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        run = cli("eval", sample / "gt.json", sample, "--scheduler", address)
    assert (run.status, "cannot reach a Dask scheduler" in run.err) == (2, True)
