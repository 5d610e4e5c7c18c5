"""What a suite states: workloads, tools and targets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Measure = Literal["warm", "process", "peak"]
MEASURES: dict[Measure, str] = {
    "warm": "warm time",
    "process": "whole-process time",
    "peak": "peak memory",
}


@dataclass(frozen=True)
class Tool:
    """One contestant. Those whose name starts with "detmap" are ours, and the rest are peers."""

    name: str
    # Called as run(*inputs, threads=..., **options). Returns a flat sequence of figures.
    run: Callable[..., Any]
    # The module to import, where it is not the name with underscores.
    module: str = ""
    # Takes the tool and run's arguments, and returns the argv of a whole process. That prints one
    # JSON object with the figures under "summary" and, optionally, run's time under "seconds".
    command: Callable[..., list[str]] | None = None
    # Too slow to repeat: its one cold run gives every measure.
    once: bool = False
    # Overrides the benchmark's thread count.
    threads: int | None = None

    @property
    def ours(self) -> bool:
        return self.name.startswith("detmap")

    @property
    def import_name(self) -> str:
        return self.module or ("detmap" if self.ours else self.name.replace("-", "_"))


@dataclass(frozen=True)
class Target:
    """A bound on `tool` against the best peer on that measure. Give `faster` or `at_most`."""

    measure: Measure = "warm"
    faster: float | None = None  # the rival's figure over ours is at least this
    at_most: float | None = None  # our figure over the rival's is at most this
    tool: str = "detmap"
    rival: str | None = None  # this tool, instead of the best peer
    baseline: str | None = None  # the same tool on this workload, instead of the best peer
    per_byte: bool = False  # divide each side by the size of its files


def coco_paths(folder: Path) -> tuple[str, str]:
    return str(folder / "gt.json"), str(folder / "dt.json")


@dataclass(frozen=True)
class Workload:
    """One set of inputs, and the tools that race on it."""

    name: str
    make: Callable[[Path], None]  # fills an empty folder
    tools: Sequence[Tool]  # the last peer that gives figures is the reference
    count: int  # detections, or whatever the rate should count
    targets: Sequence[Target] = ()
    load: Callable[[Path], tuple[Any, ...]] = coco_paths  # untimed, in each tool's process
    options: Mapping[str, Any] = field(default_factory=dict)  # keywords for every tool
    tolerance: float = 1e-12  # the largest difference in a figure that counts as agreement
    figures: Sequence[str] = ()  # those to compare, where a tool gives more by name
    on_request: Collection[str] = ()  # tools that take minutes here, so run only when named
