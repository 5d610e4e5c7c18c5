"""The benchmark's workloads, measurement and arithmetic, and the sample."""

import json
import os
import runpy
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import coco_tools, display, workloads
from benchmarks.__main__ import choose_tools, main
from benchmarks.measure import Row, race, run_process
from benchmarks.spec import Target, Tool, Workload, coco_paths
from benchmarks.suites import find_workloads, keypoints, masks
from benchmarks.summary import judge, summarise

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the benchmark needs wait4")

FIXTURES = Path(__file__).parents[2] / "fixtures"
TINY = replace(workloads.COCO, images=24, classes=4, detections=30)
make_tiny = partial(workloads.write_coco, shape=TINY)


def read(folder):
    return [json.loads(Path(path).read_text()) for path in coco_paths(folder)]


def test_the_seed_decides_the_files(tmp_path):
    first, again, other = (
        read(workloads.cached(name, partial(make_tiny, seed=seed), tmp_path))
        for name, seed in [("first", 0), ("again", 0), ("other", 1)]
    )
    assert first == again != other


def test_pieces_join_into_one_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "IMAGES_PER_PIECE", 5)
    make_tiny(tmp_path)
    gt, dt = read(tmp_path)
    ids = [image["id"] for image in gt["images"]]
    assert len(set(ids)) == TINY.images
    assert ids != sorted(ids)
    assert [a["id"] for a in gt["annotations"]] == list(range(1, len(gt["annotations"]) + 1))
    assert [d["image_id"] for d in dt] == np.repeat(ids, TINY.detections).tolist()
    assert (np.diff(np.reshape([d["score"] for d in dt], (TINY.images, -1))) <= 0).all()


@pytest.mark.parametrize(
    ("iou_type", "options"),
    [
        ("bbox", {}),
        ("segm", {"edit": masks.add_masks}),
        ("keypoints", {"edit": keypoints.add_keypoints, "categories": [keypoints.PERSON]}),
    ],
)
def test_the_simulated_detector_is_neither_useless_nor_perfect(tmp_path, iou_type, options):
    workloads.write_coco(tmp_path, replace(TINY, classes=1), **options)
    stats = coco_tools.with_pycocotools(*coco_paths(tmp_path), threads=1, iou_type=iou_type)
    assert 0.2 < stats[0] < 0.7


@pytest.mark.parametrize("variant", ["shuffled", "pretty", "reordered"])
def test_layout_variants_change_the_bytes_but_not_the_records(tmp_path, monkeypatch, variant):
    def records(folder):
        gt, dt = read(folder)
        return sorted(json.dumps(r, sort_keys=True) for r in gt["images"] + gt["annotations"] + dt)

    monkeypatch.setattr(workloads, "COCO", TINY)
    plain = workloads.cached("plain", make_tiny, tmp_path)
    changed = workloads.cached(variant, workloads.MAKERS[variant], tmp_path)
    assert records(changed) == records(plain)
    for name in ("gt.json", "dt.json"):
        assert (changed / name).read_bytes() != (plain / name).read_bytes()


def test_an_interrupted_maker_caches_nothing(tmp_path):
    def interrupted(folder):
        (folder / "gt.json").write_text("{")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workloads.cached("half", interrupted, tmp_path)
    assert not list(tmp_path.iterdir())


def test_peak_memory_is_the_commands_own():
    ballast = b"x" * 150_000_000
    _, _, idle = run_process([sys.executable, "-c", "pass"], 1)
    _, _, busy = run_process([sys.executable, "-c", "b'x' * 80_000_000"], 1)
    assert idle < 50e6 < 80e6 < busy < len(ballast)


def right(gt, dt, *, threads):
    return [0.5, float("nan"), threads]


def wrong(gt, dt, *, threads):
    return [0.75, -1, threads]


def crashes(gt, dt, *, threads):
    os._exit(3)


@pytest.mark.heavy
def test_a_race_survives_bad_peers_and_catches_wrong_figures(tmp_path):
    tools = [
        Tool("detmap", wrong, module="json"),
        Tool("absent", right),
        Tool("crasher", crashes, module="json"),
        Tool("steady", right, module="json", command=coco_tools.minimal_script),
        Tool("slow", right, module="json", command=coco_tools.minimal_script, once=True),
    ]
    workload = Workload("toy", make_tiny, tools, count=10)
    record = summarise(workload, race(workload, tmp_path, tools, repeats=2, threads=3), size=1)
    ours, absent, crasher, steady, slow = record["tools"].values()
    assert record["reference"] == "slow"
    assert (ours["agrees"], ours["difference"]) == (False, 0.25)
    assert absent["problem"] == "not installed"
    assert crasher["problem"].startswith("failed")
    assert (steady["agrees"], steady["figures"]) == (True, [0.5, -1, 3])
    for measure in ("warm", "process", "peak"):
        assert (len(steady[measure]["samples"]), len(slow[measure]["samples"])) == (2, 1)
    assert "OFF BY" in display.workload_table("toy", record)


def invented(size, **costs):
    rows = [
        Row(Tool(name, right), {"warm": warm, "process": [], "peak": [peak]}, [np.zeros(1)])
        for name, (warm, peak) in costs.items()
    ]
    return summarise(Workload("toy", make_tiny, [], count=10), rows, size)


@pytest.mark.parametrize(
    ("target", "against", "measured", "met"),
    [
        (Target(faster=3), "quick", 4, True),
        (Target(faster=5), "quick", 4, False),
        (Target(faster=5, rival="lean"), "lean", 10, True),
        (Target("peak", at_most=1), "lean", 2, False),
        (Target(at_most=1.5, baseline="plain"), "plain", 2, False),
        (Target(at_most=1.5, baseline="plain", per_byte=True), "plain", 0.5, True),
        (Target(at_most=1.5, baseline="skipped"), "skipped", None, None),
        (Target("process", faster=2), "the best peer", None, None),
    ],
)
def test_targets(target, against, measured, met):
    records = {
        "plain": invented(100, detmap=([1], 1)),
        "large": invented(400, detmap=([1, 2, 9], 60), quick=([8], 90), lean=([20], 30)),
    }
    verdict = judge(target, "large", records)
    assert (verdict["against"], verdict["measured"], verdict["met"]) == (against, measured, met)


def test_every_target_names_things_that_exist():
    known = find_workloads()
    for workload in known.values():
        names = {tool.name for tool in workload.tools}
        assert set(workload.on_request) <= names
        for target in workload.targets:
            assert (target.faster is None) != (target.at_most is None)
            assert {target.tool, target.rival} <= {*names, None}
            assert target.baseline in {*known, None}


def test_naming_a_slow_tool_brings_it_back():
    x10 = find_workloads()["x10"]
    assert "pycocotools" not in [tool.name for tool in choose_tools(x10, None)]
    assert [tool.name for tool in choose_tools(x10, ["pycocotools"])] == ["pycocotools"]
    assert choose_tools(x10, ["all"]) == x10.tools


@pytest.mark.heavy
def test_the_command_on_a_users_files(tmp_path, capsys):
    gt, dt = coco_paths(FIXTURES / "sample")
    assert main(["--gt", gt, "--dt", dt, "--tools", "pycocotools", "--out", str(tmp_path)]) == 0
    record = json.loads((tmp_path / "results.json").read_text())["workloads"]["your files"]
    assert (tmp_path / "results.md").read_text().strip() == capsys.readouterr().out.strip()
    assert record["count"] == len(read(FIXTURES / "sample")[1])
    expected = coco_tools.with_pycocotools(gt, dt, threads=1)
    assert record["tools"]["pycocotools"]["figures"] == expected.tolist()
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "argv", [["cocoa"], ["--tools", "hot"], ["--gt", __file__], ["--repeats", "0"]]
)
def test_bad_usage_exits_with_2(argv):
    with pytest.raises(SystemExit, match="2"):
        main(argv)


@pytest.mark.heavy
def test_the_sample_is_what_its_script_draws(tmp_path):
    runpy.run_path(str(FIXTURES / "make_sample.py"))["make_sample"](tmp_path)
    for name in ("gt.json", "dt.json", "dt_b.json"):
        assert (tmp_path / name).read_text() == (FIXTURES / "sample" / name).read_text()
    assert sorted(os.listdir(tmp_path / "images")) == sorted(os.listdir(FIXTURES / "sample/images"))
