"""The share of an evaluation that cannot use more cores: `python -m benchmarks.serial [NAME...]`.

The work is cut up as for `--threads` threads, but all of it runs on one, which times each part.
Only kernels in a job for four or more threads count as parallel. All other
time counts as serial: whatever holds the GIL, inside tasks too, and every other NumPy call.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import detmap
from benchmarks.spec import coco_paths
from benchmarks.workloads import DEFAULT_DATA, MAKERS, cached
from detmap.native import calling, threads

FEWEST_TASKS = 4


@dataclass
class Times:
    """Seconds of one thread's processor time."""

    total: float = 0.0
    parallel: float = 0.0
    lone_kernels: float = 0.0  # without the GIL, but not split into enough tasks

    @property
    def python(self) -> float:
        return self.total - self.parallel - self.lone_kernels


class Stopwatch:
    def __init__(self) -> None:
        self.times, self._is_split = Times(), False

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that releases the GIL."""

        def call(*arguments: Any) -> Any:
            start = time.thread_time()
            try:
                return function(*arguments)
            finally:
                seconds = time.thread_time() - start
                self.times.parallel += seconds * self._is_split
                self.times.lone_kernels += seconds * (not self._is_split)

        return call

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        run_job, call_code = threads.Pool.run, calling.Precompiled.run_packed

        def run(pool: threads.Pool, job: threads.Job) -> list[Any]:
            was_split = self._is_split
            self._is_split = was_split or len(job.results) >= FEWEST_TASKS
            try:
                return run_job(pool, job)
            finally:
                self._is_split = was_split

        with (
            mock.patch.object(threads.Pool, "_call_for_help", lambda _: None),
            mock.patch.object(threads.Pool, "run", run),
            mock.patch.object(calling.Precompiled, "run_packed", self.timed(call_code)),
        ):
            yield

    def measure(self, gt: str, dt: str, **options: Any) -> Times:
        gc.collect()
        self.times, start = Times(), time.thread_time()
        detmap.evaluate(gt, dt, **options)
        self.times.total = time.thread_time() - start
        return self.times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serial", description=__doc__)
    parser.add_argument("names", nargs="*", default=["coco"], metavar="NAME")
    parser.add_argument("--threads", type=int, default=16, metavar="N", help="default: 16")
    parser.add_argument("--repeats", type=int, default=7, metavar="N", help="default: 7")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, metavar="DIR")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MAKERS):
        parser.error(f"no workload is named {min(unknown)!r}; choose from {', '.join(MAKERS)}")
    print("| Workload | Total | Parallel | GIL | Kernels on one thread | Serial share |")
    print("|---|--:|--:|--:|--:|--:|")
    stopwatch = Stopwatch()
    with stopwatch.attached():
        for name in options.names:
            paths = coco_paths(cached(name, MAKERS[name], options.data))
            _, *runs = (
                stopwatch.measure(*paths, threads=options.threads)
                for _ in range(options.repeats + 1)
            )
            parts = [(run.total, run.parallel, run.python, run.lone_kernels) for run in runs]
            cells = " | ".join(f"{seconds * 1000:.1f} ms" for seconds in np.median(parts, axis=0))
            share = statistics.median(1 - run.parallel / run.total for run in runs)
            print(f"| {name} | {cells} | {share:.1%} |")


if __name__ == "__main__":
    main()
