"""The report on 500,000 detections: its size, its time beside `detmap eval`, and its clicks.

Run `python -m benchmarks.report`. The clicks need Selenium, Chromium and its driver.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.browser import start
from benchmarks.workloads import COCO, DEFAULT_DATA, cached, write_coco

RUNS = 3
# Each is one click from the one before. "any" keeps all 500,000 detections.
STATES = (
    "panel=classes&class=c1",
    "panel=classes&outcome=fp",
    "panel=classes&outcome=fp&size=small",
    "panel=errors&outcome=fp&size=small",
    "panel=errors&outcome=loc",
    "panel=confusion&outcome=loc",
    "panel=confusion&outcome=cell&detail=0_-1",
    "panel=confidence",
    "panel=slices",
    "panel=labels&outcome=audit",
    "panel=errors&outcome=bkg&confidenceA=any",
    "panel=classes&outcome=bkg&confidenceA=any",
    "panel=classes&confidenceA=any",
    "panel=confusion&confidenceA=any",
    "panel=slices&confidenceA=any",
    "panel=slices&confidenceA=any&view=images",
    "panel=slices&confidenceA=any&view=images&open=i0",
)


def timed(*words: object) -> tuple[float, float]:
    """The least wall time and CPU time of a command, in seconds."""
    runs = []
    for _ in range(RUNS):
        before, started = os.times(), time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "detmap", *map(str, words)], check=True, capture_output=True
        )
        wall, after = time.perf_counter() - started, os.times()
        runs.append((wall, sum(after[2:4]) - sum(before[2:4])))
    return min(wall for wall, _ in runs), min(cpu for _, cpu in runs)


def click_times(path: Path) -> dict[str, float]:
    """The CPU time of the page's thread for each change of state, up to its paint, in ms."""
    page, times = start("chromium", path.parent), {}

    def busy() -> float:
        metrics = page.driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return 1000 * next(each["value"] for each in metrics if each["name"] == "ThreadTime")

    with page.driver:
        page.resize(1400, 900)
        page.open(path)
        page.driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        for state in STATES:
            before = busy()
            page.go(state)
            times[state] = busy() - before
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    folder = cached("coco", lambda draft: write_coco(draft, COCO), parser.parse_args().data)
    inputs = folder / "gt.json", folder / "dt.json"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "report.html")
        plain, report = timed("eval", *inputs), timed("report", *inputs, "-o", path)
        print(f"page: {path.stat().st_size / 1e6:.1f} MB")
        for clock, base, own in zip(("wall", "CPU"), plain, report, strict=True):
            print(f"{clock} time: eval {base:.2f} s, report {own:.2f} s, {own / base:.1f} times")
        times = click_times(path)
    for state, milliseconds in times.items():
        print(f"{milliseconds:5.0f} ms  {state}")
    print(f"median {statistics.median(times.values()):.0f} ms, most {max(times.values()):.0f} ms")


if __name__ == "__main__":
    main()
