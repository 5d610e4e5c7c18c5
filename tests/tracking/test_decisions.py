"""Limits on one tracker, and the intervals and the gate for two."""

import math
import shutil

import numpy as np
import pytest

import detmap
from benchmarks import tracker_coverage
from tests.conftest import FIXTURES
from tests.support.format_writers import write
from tests.support.marks import heavy

GT, A, B = (FIXTURES / "tracking" / name for name in ("gt", "a", "b"))


@pytest.mark.parametrize(
    ("flag", "limit", "status"),
    [
        ("--fail-under", "HOTA=0.3", 0),
        ("--fail-under", "0.9", 1),
        ("--fail-under", "hota=0.3,pedestrian.IDF1=0.9", 1),
        ("--fail-under", "video=*.MOTA=0.01", 0),
        ("--fail-under", "market.MOTA=0.95", 1),
        ("--fail-under", "MT=2", 0),
        ("--fail-over", "IDSW=1000", 0),
        ("--fail-over", "IDSW=2", 1),
        ("--fail-under", "HOTA=60", 2),
        ("--fail-under", "AP=0.5", 2),
        ("--fail-if-drop", "0.01", 2),
        ("--max-dets", "10", 2),
    ],
)
def test_limits_set_the_exit_status(flag, limit, status, cli):
    run = cli("track", GT, A, flag, limit)
    assert run.status == status
    assert run.err.startswith("failed: ") == (status == 1)


def test_no_limit_is_met_without_objects(cli):
    run = cli("track", GT, A, "--ignore", "height>1", "--fail-over", "IDSW=1")
    assert (run.status, "[no-objects]" in run.err, "IDSW is undefined" in run.err) == (
        1,
        True,
        True,
    )


def test_the_command_takes_another_overlap(cli):
    expected = detmap.track(GT, A, iou=0.8).summary
    assert cli("track", GT, A, "--iou", "0.8", "--json").json["summary"] == expected
    assert expected["MOTA"] < detmap.track(GT, A).summary["MOTA"]


def test_the_interval_is_the_jackknifes_over_videos(tmp_path):
    from scipy import stats

    comparison = detmap.track(GT, A, B)
    names, moves = [*comparison.a.per_video], []
    for left_out in names:
        seqmap = write(tmp_path / "map.txt", "\n".join(name for name in names if name != left_out))
        moves.append(detmap.track(GT, A, B, seqmap=seqmap).difference.value)
    value, low, high = comparison.difference
    sizes = np.array([row["GT_Dets"] for row in comparison.a.per_video.values()])
    freedom = sizes.sum() ** 2 / (sizes**2).sum() - 1
    margin = stats.t.ppf(0.975, freedom) * math.sqrt(5 * np.var(moves) + (value / 6) ** 2)
    assert value == comparison.b.hota - comparison.a.hota
    assert (low, high) == pytest.approx((value - margin, value + margin), abs=1e-4)
    assert comparison.verdict == "better"


def test_more_switches_are_worse(tmp_path):
    for path in A.iterdir():
        rows = np.loadtxt(path, delimiter=",")
        rows[:, 1] = np.arange(len(rows))
        np.savetxt(tmp_path / path.name, rows, "%g", ",")
    comparison = detmap.track(GT, A, tmp_path, fail_if_drop={"IDSW": 3})
    assert comparison.figures["IDSW"].difference.low > 0
    assert (comparison.figures["IDSW"].verdict, comparison.gate.outcome) == ("worse", "failed")
    assert detmap.track(GT, tmp_path, A, fail_if_drop={"IDSW": 3}, prove=True).gate.passed


def test_the_gate_has_the_outcomes_of_compare(cli, tmp_path):
    def outcome(*words):
        run = cli("track", GT, *words, "--json")
        return run.status, run.json["gate"]["outcome"]

    few = ("--seqmap", write(tmp_path / "map.txt", "name\narcade\nmarket\nplaza\n"))
    assert outcome(A, B, "--fail-if-drop", "0") == (0, "passed")
    assert outcome(B, A, "--fail-if-drop", "0.01") == (1, "failed")
    assert outcome(B, A, "--fail-if-drop", "*.IDF1=0.9") == (0, "passed")
    assert outcome(B, A, "--fail-if-drop", "0.01", *few) == (3, "inconclusive")
    assert outcome(A, B, "--fail-if-drop", "0", "--prove", *few) == (3, "inconclusive")
    assert outcome(B, A, "--fail-if-drop", "0.01", *few, "--allow", "inconclusive")[0] == 0
    assert cli("track", GT, B, A, "--fail-under", "0.99").status == 1


def test_mot17s_three_copies_of_a_video_are_one_unit(tmp_path):
    for number, video in enumerate(sorted(GT.iterdir())):
        for name in (f"MOT17-{number:02d}-{detector}" for detector in ("DPM", "FRCNN", "SDP")):
            shutil.copytree(video, tmp_path / "gt" / name)
            for tracker in (A, B):
                write(
                    tmp_path / tracker.name / f"{name}.txt",
                    (tracker / f"{video.name}.txt").read_text(),
                )
    copied = detmap.track(*(tmp_path / name for name in ("gt", "a", "b")))
    assert copied.groups.count == 6
    assert copied.difference == pytest.approx(detmap.track(GT, A, B).difference)


def test_a_config_file_serves_track_and_passes_over_what_is_for_map(tmp_path, cli):
    text = (
        'min_score = 0.5\nmax_dets = [1, 10, 300]\nfail_if_drop = 0.01\nfail_under = "HOTA=0.99"\n'
    )
    config = write(tmp_path / "detmap.toml", text)
    expected = detmap.track(GT, A, min_score=0.5).summary
    assert detmap.track(GT, A, config=config).summary == expected
    run = cli("track", GT, A, "--config", config, "--json")
    assert (run.status, run.json["summary"]) == (1, expected)
    assert detmap.track(GT, B, A, config=config).gate.outcome != "passed"


@pytest.mark.parametrize("scene", heavy(*tracker_coverage.SCENES))
def test_the_intervals_cover_the_true_difference(scene):
    trials = 400
    least = 0.95 - 3 * math.sqrt(0.95 * 0.05 / trials)
    coverage = tracker_coverage.coverage(tracker_coverage.SCENES[scene], trials, population=120)
    assert min(coverage[name] for name in ("HOTA", "MOTA", "IDF1")) >= least, coverage
