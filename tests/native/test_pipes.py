"""The command in a pipe, where Windows has its own encoding and its own errors."""

import json
import os
import subprocess
import sys

from tests.conftest import ROOT

DETMAP = [sys.executable, "-m", "detmap"]


def test_names_reach_a_pipe_as_utf_8(sample, tmp_path):
    gt = json.loads((sample / "gt.json").read_bytes())
    gt["categories"][0]["name"] = "树"
    (tmp_path / "gt.json").write_text(json.dumps(gt), "utf-8")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONIOENCODING"}
    command = [*DETMAP, "eval", tmp_path / "gt.json", sample / "dt.json"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True)
    assert "树".encode() in done.stdout


def test_a_pipe_that_nobody_reads_ends_the_command_quietly(sample):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*DETMAP, "eval", sample / "gt.json", sample / "dt.json"]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
