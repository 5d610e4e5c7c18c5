"""The `detmap` command, as a user's shell meets it."""

import csv
import json
import os
import signal
import subprocess
import sys

import pytest

import detmap
from detmap.analysis.plots import PLOTS
from detmap.geometry import GEOMETRIES
from detmap.keywords import IouType, PlotKind, ProtocolName, choices_of
from tests.conftest import ROOT

COMMAND = [sys.executable, "-m", "detmap"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and devices")


@pytest.fixture
def pair(sample):
    return sample / "gt.json", sample / "dt.json"


def renamed(pair, folder, *names):
    truth = json.loads(pair[0].read_text())
    for category, name in zip(truth["categories"], names, strict=False):
        category["name"] = name
    (folder / "gt.json").write_text(json.dumps(truth))
    return folder / "gt.json", pair[1]


def test_json_is_the_whole_of_standard_output(cli, pair):
    run, result = cli("eval", *pair, "--json"), detmap.evaluate(*pair)
    assert (run.status, run.err) == (0, "")
    assert run.json == {
        "format_version": 1,
        "protocol": "coco",
        "iou_type": "bbox",
        "map": result.map,
        "summary": result.summary,
        "per_class": [{"name": name, **row} for name, row in result.per_class.items()],
        "warnings": [],
    }
    assert list(run.json["summary"].values()) == result.stats.tolist()


def test_undefined_is_null_in_json_and_a_dash_on_screen(cli, pair):
    assert cli("eval", *pair, "--iou", "0.5", "--json").json["summary"]["AP75"] is None
    lines = cli("eval", *pair, "--iou", "0.5").out.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("AP75")] == ["-"]


def test_names_fit_80_columns_and_cannot_steer_the_terminal(cli, pair, tmp_path):
    out = cli("eval", *renamed(pair, tmp_path, "long " * 60, "\x1b[2Jclear\nnext")).out
    assert max(map(len, out.splitlines())) <= 80
    assert "\x1b" not in out
    assert r"\x1b[2Jclear\nnext" in out


def test_names_stay_text_in_errors_and_warnings(cli, pair, tmp_path):
    name = "\x1b[2J\nnext"
    (tmp_path / name).write_text("[]")
    for words in ([tmp_path / f"no{name}"], [tmp_path / name], [tmp_path / name, "--strict"]):
        (line,) = cli("eval", pair[0], *words).err.splitlines()
        assert r"\x1b[2J\nnext" in line
    assert r"arguments: \x1b[2J\nnext" in cli("eval", *pair, name).err


@posix_only
def test_a_replaced_file_keeps_its_permissions(cli, pair, tmp_path):
    (target := tmp_path / "out.csv").touch(0o600)
    assert cli("eval", *pair, "--csv", target).status == 0
    assert target.stat().st_mode & 0o777 == 0o600


def test_csv_has_full_figures_and_inert_names(cli, pair, tmp_path):
    files = renamed(pair, tmp_path, "=1+1", 'a, "b"', "树")
    assert cli("eval", *files, "--csv", tmp_path / "out.csv").status == 0
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows[:3]] == ["'=1+1", 'a, "b"', "树"]
    expected = [row["AP"] for row in detmap.evaluate(*files).per_class.values()]
    assert [float(row["AP"]) for row in rows] == expected


@pytest.mark.parametrize(
    ("gate", "status"),
    [("AP=0.4", 0), ("AP=0.9", 1), ("AP50=0.5,AP75=0.99", 1), ("AP=40", 2), ("XY=0.1", 2)],
)
def test_fail_under(cli, pair, gate, status):
    assert cli("eval", *pair, "--fail-under", gate).status == status


def test_an_undefined_figure_fails_its_gate(cli, pair):
    run = cli("eval", *pair, "--iou", "0.5", "--fail-under", "AP75=0")
    assert run.status == 1
    assert "AP75 is undefined" in run.err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b'[{"image_id": 1, "bbox": [1, 2', "truncated"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "dt.json"),
    ],
)
def test_a_bad_file_gets_one_line(cli, pair, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "dt.json").write_bytes(content)
    run = cli("eval", pair[0], tmp_path / "dt.json", "--json")
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert cause in run.err


@pytest.mark.parametrize(
    "option",
    ["--iou=1.5", "--iou=x", "--max-dets=0", "--threads=0", "--protocol=x", "--iou-type=x"],
)
def test_a_bad_option_gets_one_line(cli, pair, option):
    run = cli("eval", *pair, option)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)


@posix_only
def test_a_closed_pipe_is_quiet(pair):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "eval", *pair], stdout=writer, stderr=subprocess.PIPE, cwd=ROOT
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_a_full_standard_output_gets_one_line(pair):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, "eval", *pair], stdout=full, stderr=subprocess.PIPE, cwd=ROOT
        )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
@pytest.mark.parametrize(
    ("line", "status", "error_lines"),
    [
        ("--help > /dev/full", 2, 1),
        ("eval no such 2> /dev/full", 2, 0),
        ("eval no such 2>&-", 2, 0),
        ("check fixtures/sample/gt.json >&-", 0, 0),
    ],
)
@pytest.mark.heavy
def test_a_stream_that_is_full_or_closed_keeps_the_status_true(line, status, error_lines):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {line}', "sh", *COMMAND],
        capture_output=True,
        cwd=ROOT,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (status, error_lines)


@posix_only
def test_ctrl_c_does_not_wait_for_work_that_ignores_it():
    script = """if True:
        import contextlib, signal, time
        from detmap import cli

        def stubborn():
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            time.sleep(60)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        cli.main, cli.SECONDS_TO_TIDY_UP = stubborn, 0
        cli.run()
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 130


@posix_only
def test_a_write_that_fails_halfway_leaves_the_old_file(pair, tmp_path):
    import resource

    (target := tmp_path / "out.csv").write_text("old")
    done = subprocess.run(
        [*COMMAND, "eval", *pair, "--csv", target],
        capture_output=True,
        cwd=ROOT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix_only
def test_long_work_shows_progress_and_ctrl_c_stops_it(pair):
    screen, terminal = os.openpty()
    script = "from detmap import cli; cli.progress.QUIET_SECONDS = 0; cli.run()"
    process = subprocess.Popen(
        [sys.executable, "-c", script, "eval", *pair, "--ci", "--resamples", "100000"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        cwd=ROOT,
        env=os.environ | {"TQDM_NCOLS": "60", "TQDM_NROWS": "20"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    while b"resampling" not in shown:
        shown += os.read(screen, 1 << 16)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[0] == b""
    assert process.returncode == 130
    os.close(screen)


@pytest.mark.parametrize("option", ["--ci", "--verify", "--plots=out", "--thresholds=cuts.json"])
def test_what_a_cluster_cannot_give_is_refused_before_it_starts(cli, pair, option):
    done = cli("eval", *pair, "--scheduler", "local", option)
    assert done.status == 2
    assert f"{option.partition('=')[0]} needs every detection in one process" in done.err


def test_an_analysis_warns_in_the_json_and_fails_under_strict(cli, pair, tmp_path):
    cuts, tags, output = tmp_path / "cuts.json", tmp_path / "tags.json", tmp_path / "output"
    saved = {"overall": {"threshold": 0.4}, "per_class": [{"name": "car", "threshold": 0.6}]}
    cuts.write_text(json.dumps({"format_version": 1, **saved}))
    tags.write_text('{"scene_01": "rain", "elsewhere": "sun"}')
    for code, (command, *options) in {
        "thresholds-missing-classes": ("eval", "--thresholds", cuts, "--csv", output),
        "target-unreachable": ("thresholds", "--min-recall", 1, "-o", output),
        "tags-unknown-images": ("errors", "--tags", tags),
    }.items():
        output.unlink(missing_ok=True)
        refused = cli(command, *pair, *options, "--strict")
        assert (refused.status, refused.out, output.exists()) == (2, "", False)
        assert code in refused.err
        assert cli(command, *pair, *options, "--json").json["warnings"][0]["code"] == code


@pytest.mark.parametrize(
    "words", [("eval", "--csv"), ("eval", "--thresholds"), ("thresholds", "-o")], ids=" ".join
)
def test_an_empty_file_name_is_not_taken_for_no_option(cli, pair, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli(words[0], *pair, words[1], "").status == 2


def test_a_missing_command_lists_the_choices(cli):
    run = cli("metrics")
    assert run.status == 2 and "perplexity" in run.err


def test_options_cannot_be_abbreviated(cli, pair):
    for words in (("eval", *pair), ("metrics", "fid", "a.npy", "b.npy")):
        run = cli(*words, "--js")
        assert run.status == 2 and "there is no option --js here" in run.err


def test_the_declared_choices_are_the_librarys():
    """They are spelled out for type checkers, and so that `--help` need not import the library."""
    assert set(choices_of(ProtocolName)) == set(detmap.PROTOCOLS)
    assert set(choices_of(IouType)) == set(GEOMETRIES)
    assert set(choices_of(PlotKind)) == set(PLOTS)
