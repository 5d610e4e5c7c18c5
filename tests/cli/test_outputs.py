"""No output destroys a file, and "-" is standard input or output."""

import os
import shutil
import subprocess
import sys

import pytest

import detmap
from detmap.display.rows import csv_text
from tests.conftest import ROOT

DETMAP = [sys.executable, "-m", "detmap"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs /dev/stdout or signals")


@pytest.fixture
def copies(sample, tmp_path):
    return [shutil.copy(sample / name, tmp_path) for name in ("gt.json", "dt.json")]


@pytest.mark.parametrize(
    ("command", "flag"),
    [("thresholds", "-o"), ("eval", "--csv"), ("eval", "--save"), ("report", "-o")],
)
def test_an_input_is_never_replaced(cli, sample, copies, tmp_path, command, flag):
    os.link(copies[1], tmp_path / "link.json")
    (names := tmp_path / "list.txt").write_text("scene_01\n")
    for output in (
        *copies,
        tmp_path / "link.json",
        tmp_path / ".." / tmp_path.name / "dt.json",
        names,
    ):
        run = cli(command, *copies, "--only-images", f"@{names}", flag, output)
        assert (run.status, "one of the inputs" in run.err) == (2, True)
    assert (tmp_path / "dt.json").read_bytes() == (sample / "dt.json").read_bytes()


def test_a_file_inside_an_input_folder_is_never_replaced(cli, tmp_path):
    for side, line in (("gt", "0 .5 .5 .2 .2"), ("dt", "0 .5 .5 .2 .2 .9")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "a.txt").write_text(line)
    run = cli("eval", tmp_path / "gt", tmp_path / "dt", "--csv", tmp_path / "gt" / "a.txt")
    assert (run.status, (tmp_path / "gt" / "a.txt").read_text()) == (2, "0 .5 .5 .2 .2")


def test_a_result_does_not_replace_its_own_inputs(copies):
    result = detmap.evaluate(*copies)
    for write in (result.save, result.report):
        with pytest.raises(detmap.InputError, match="one of the inputs"):
            write(copies[1])


def test_two_outputs_cannot_share_a_place(cli, copies, tmp_path):
    assert cli("eval", *copies, "--csv", tmp_path / "a", "--save", tmp_path / "a").status == 2
    assert "standard output" in cli("eval", *copies, "--csv", "-", "--json").err


def test_a_dash_is_standard_output_and_holds_nothing_else(cli, copies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("eval", *copies, "--csv", "table.csv")
    assert cli("eval", *copies, "--csv", "-").out.encode() == (tmp_path / "table.csv").read_bytes()
    assert cli("thresholds", *copies, "-o", "-").json["format_version"] >= 1
    assert not (tmp_path / "-").exists()


@posix_only
@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_log_behind_dev_stdout_keeps_everything(copies, tmp_path, mode):
    with (tmp_path / "log").open(mode) as log:
        print("earlier", file=log, flush=True)
        subprocess.run([*DETMAP, "eval", *copies, "--csv", "/dev/stdout"], stdout=log, cwd=ROOT)
    text = (tmp_path / "log").read_text()
    assert text.startswith("earlier\nname,objects")
    assert "AR100" in text


@pytest.mark.parametrize("rest", [["eval", "--verify"], ["compare", "--resamples=2"], ["explain"]])
@pytest.mark.heavy
def test_piped_ground_truth_can_be_read_again(cli, sample, rest):
    gt, dt = sample / "gt.json", sample / "dt.json"
    models = [dt, dt] if rest[0] == "compare" else [dt]
    command = [*DETMAP, rest[0], "-", *models, *rest[1:]]
    done = subprocess.run(command, input=gt.read_bytes(), capture_output=True, cwd=ROOT)
    assert (done.returncode, b"0.551" in done.stdout) == (0, True), done.stderr


@posix_only
@pytest.mark.parametrize(
    ("fault", "status"),
    [("signal.raise_signal(signal.SIGINT)", 130), ("raise RuntimeError", 70)],
)
def test_only_a_gate_exits_with_one(fault, status):
    script = f"""
import signal
from detmap import cli
def main():
    try:
        {fault}
    except KeyboardInterrupt:  # as NumPy's import does
        raise ImportError from None
signal.signal(signal.SIGINT, signal.default_int_handler)
cli.main = main
cli.run()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=ROOT)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, status == 70)


def test_terminal_escapes_are_spelled_out_in_csv():
    assert csv_text(["\x1b[2J\x9b\u202e", "é\u00a0x"], []) == "\\x1b[2J\\x9b\\u202e,é\u00a0x\r\n"
