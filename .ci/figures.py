"""Run the tour's command lines (tests/support/tour.py) with the installed detmap.

`record` keeps what they print. `same` requires the same text. `close` is for another platform or
other versions: figures that come from counts must be the same, and the rest agree to nine digits,
since NumPy's sums, `exp` and `cos` vary in the last bit.
"""

import argparse
import contextlib
import io
import itertools
import json
import math
import operator
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np

import detmap
import detmap.cli

NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")


def output_of(command):
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
        status = detmap.cli.main(command.split())
    out.flush()
    text = out.buffer.getvalue().decode()
    return f"status {status}\n{text}".replace("\\\\", "/")  # Windows' paths, within JSON


def figures_of_bitmaps():
    """Arrays are the one input that no command line takes."""
    rows, columns = np.indices((20, 70))
    masks = np.array([abs(rows - 9) + abs(columns - 9 - 14 * at) < 5 + at for at in range(4)])
    gt = {"labels": [0] * 4, "masks": masks}
    dt = gt | {"masks": np.roll(masks, 1, axis=2), "scores": [0.6, 0.9, 0.7, 0.8]}
    return repr([*map(float, detmap.evaluate([gt], [dt], iou_type="segm").stats)])


def is_from_counts(command):
    """The driving and crowd benchmarks also average distances, angles and logarithms."""
    return command.startswith("eval ") and "fixtures/driving" not in command


def are_close(expected, actual):
    expected, actual = NUMBER.split(expected), NUMBER.split(actual)
    return expected[::2] == actual[::2] and all(
        math.isclose(float(one), float(other), rel_tol=1e-9, abs_tol=1e-12)
        for one, other in zip(expected[1::2], actual[1::2], strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "same", "close"])
    parser.add_argument("folder")
    args = parser.parse_args()
    os.chdir(args.folder)
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    commands = Path("commands.txt").read_text("utf-8").splitlines()
    outputs = {command: output_of(command) for command in commands}
    outputs["eval of bitmaps"] = figures_of_bitmaps()
    if args.action == "record":
        Path("expected.json").write_text(json.dumps(outputs), "utf-8")
        return
    identical = failed = 0
    for command, expected in json.loads(Path("expected.json").read_text("utf-8")).items():
        actual, may_vary = outputs[command], args.action == "close" and not is_from_counts(command)
        identical += actual == expected
        if actual != expected and not (may_vary and are_close(expected, actual)):
            failed += 1
            alike = itertools.takewhile(bool, map(operator.eq, expected, actual))
            start = max(sum(alike) - 60, 0)
            print(f"detmap {command}")
            print(f"  expected {expected[start:][:160]!a}\n  got      {actual[start:][:160]!a}")
    print(f"{len(outputs)} commands: {identical} identical, {failed} wrong")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
