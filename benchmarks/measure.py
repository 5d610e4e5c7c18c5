"""Race a workload's tools, each in its own process, and keep every sample."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.spec import MEASURES, Measure, Tool, Workload

LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py"))]
UNDEFINED = -1.0  # pycocotools' spelling; None and NaN are compared as this


@dataclass
class Row:
    """What one tool did on one workload."""

    tool: Tool
    samples: dict[Measure, list[float]] = field(default_factory=lambda: {m: [] for m in MEASURES})
    figures: list[np.ndarray] = field(default_factory=list)  # of every run
    problem: str | None = None

    def median(self, measure: Measure) -> float | None:
        samples = self.samples[measure]
        return statistics.median(samples) if samples and not self.problem else None


def run_process(argv: Sequence[str], threads: int) -> tuple[str, float, int]:
    """Return a command's standard output, seconds and peak bytes."""
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    environment = os.environ | _thread_limits(threads) | {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run([*LAUNCHER, *argv], capture_output=True, text=True, env=environment)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        raise RuntimeError(lines[-1] if lines else f"exit status {done.returncode}")
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    seconds, peak = usage.split()
    return output, float(seconds), int(peak)


def race(
    workload: Workload, folder: Path, tools: Sequence[Tool], *, repeats: int, threads: int
) -> list[Row]:
    """Measure the tools in turns. One that fails gets a `problem` and drops out."""
    runners = [_Runner(workload, folder, Row(tool), tool.threads or threads) for tool in tools]
    for runner in runners:
        if importlib.util.find_spec(runner.tool.import_name.partition(".")[0]) is None:
            runner.row.problem = "not installed"
    repeated = [runner for runner in runners if not runner.tool.once]
    try:
        _take_turns(repeated, _Runner.warm_up, 1)
        _take_turns(repeated, _Runner.time_call, repeats)
    finally:
        for runner in repeated:
            runner.close()
    # Peak memory is steady, so whole processes are repeated only where their time is at stake.
    measures = {target.measure for target in workload.targets} or MEASURES
    commands = [runner for runner in repeated if runner.tool.command]
    _take_turns(commands, _Runner.time_process, repeats if "process" in measures else 1)
    _take_turns([runner for runner in runners if runner.tool.once], _Runner.time_once, 1)
    return [runner.row for runner in runners]


def _take_turns(runners: list[_Runner], step: Callable[[_Runner], None], rounds: int) -> None:
    for first in range(rounds):
        for turn in range(len(runners)):
            runner = runners[(first + turn) % len(runners)]
            if not runner.row.problem:
                try:
                    step(runner)
                except Exception as error:  # whatever a tool does, the others go on
                    runner.row.problem = f"failed: {error or type(error).__name__}".splitlines()[0]


@dataclass
class _Runner:
    """Drives one tool's processes, and records into its row."""

    workload: Workload
    folder: Path
    row: Row
    threads: int
    worker: ProcessPoolExecutor | None = None

    @property
    def tool(self) -> Tool:
        return self.row.tool

    def warm_up(self) -> None:
        self._call()

    def time_call(self) -> None:
        self.row.samples["warm"].append(self._call())

    def time_process(self) -> None:
        assert self.tool.command
        inputs = self.workload.load(self.folder)
        argv = self.tool.command(self.tool, *inputs, threads=self.threads, **self.workload.options)
        output, seconds, peak = run_process(argv, self.threads)
        report = json.loads(output)
        self._keep_figures(report["summary"])
        self.row.samples["process"].append(seconds)
        self.row.samples["peak"].append(peak)
        if self.tool.once and "seconds" in report:
            self.row.samples["warm"].append(report["seconds"])

    def time_once(self) -> None:
        try:
            self.time_process() if self.tool.command else self.time_call()
        finally:
            self.close()

    def close(self) -> None:
        if self.worker:
            self.worker.shutdown()

    def _call(self) -> float:
        if not self.worker:
            self.worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            setup = (self.tool.import_name, self.workload.load, self.folder, self.threads)
            self.worker.submit(_set_up_worker, *setup).result()
        options = {"threads": self.threads, **self.workload.options}
        figures, seconds = self.worker.submit(_timed_call, self.tool.run, options).result()
        self._keep_figures(figures)
        return seconds

    def _keep_figures(self, figures: Any) -> None:
        values = figures
        if isinstance(figures, dict):
            values = [figures[name] for name in self.workload.figures or figures]
        self.row.figures.append(np.nan_to_num(np.array(values, float).ravel(), nan=UNDEFINED))


def _thread_limits(threads: int) -> dict[str, str]:
    return {"RAYON_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}


_worker_inputs: list[Any] = []


def _set_up_worker(
    module: str, load: Callable[[Path], tuple[Any, ...]], folder: Path, threads: int
) -> None:
    os.environ.update(_thread_limits(threads))
    # At the descriptor, because compiled peers print past sys.stdout.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    importlib.import_module(module)
    _worker_inputs[:] = load(folder)


def _timed_call(run: Callable[..., Any], options: dict[str, Any]) -> tuple[Any, float]:
    gc.collect()
    start = time.perf_counter()
    figures = run(*_worker_inputs, **options)
    return figures, time.perf_counter() - start
