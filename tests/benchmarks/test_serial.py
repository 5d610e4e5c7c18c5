"""The measure of the serial share tells split work from work on one thread."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.scenes import Shape
from benchmarks.workloads import write_coco

SCRIPT = """
import sys
from benchmarks.serial import Stopwatch
from detmap.parsing import scanner
stopwatch = Stopwatch()
with stopwatch.attached():
    for scanner.CHUNK_BYTES in (10**7, 10**4):
        times = stopwatch.measure(*sys.argv[1:], protocol="voc12", threads=4)
        print(times.parallel > 0, times.lone_kernels > 0, times.python > 0)
"""


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="the benchmarks need Linux or macOS")
def test_only_split_work_counts_as_parallel(tmp_path):
    write_coco(tmp_path, Shape(images=10, classes=2, objects=3, detections=50))
    command = [sys.executable, "-c", SCRIPT, tmp_path / "gt.json", tmp_path / "dt.json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.stdout.splitlines() == ["False True True", "True True True"], done.stderr
