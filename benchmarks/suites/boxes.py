"""COCO boxes: the headline race, scaling with size and threads, and untidy files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.coco_tools import DETMAP, RUST_PEERS, SLOW_PEERS, TOOLS, with_detmap
from benchmarks.scenes import Shape
from benchmarks.spec import Target, Tool, Workload
from benchmarks.workloads import COCO, DENSE, LONGTAIL, MAKERS, SMALL, X10

ONE_THREAD = Tool("detmap, 1 thread", with_detmap, threads=1)
TWO_THREADS = Tool("detmap, 2 threads", with_detmap, threads=2)
WITH_THREADS = [DETMAP, ONE_THREAD, TWO_THREADS, *RUST_PEERS, *SLOW_PEERS]
# Where detmap races only itself, one run of each peer is enough to check the figures.
AGAINST_ITSELF = [DETMAP, *(replace(peer, once=True) for peer in RUST_PEERS), *SLOW_PEERS]
SLOW = [peer.name for peer in SLOW_PEERS]

LEAN = Target("peak", at_most=0.5)
HEADLINE = [Target("process", faster=3.2), Target("warm", faster=100, rival="pycocotools")]
SCALES = Target(faster=1.6, tool=TWO_THREADS.name, rival=ONE_THREAD.name)
NEAR_PLAIN = Target(at_most=1.5, baseline="coco", per_byte=True)
LINEAR = [Target("warm", at_most=11, baseline="coco"), Target("peak", at_most=10, baseline="coco")]


def _boxes(
    name: str,
    shape: Shape,
    tools: list[Tool],
    targets: list[Target],
    on_request: Sequence[str] = (),
) -> Workload:
    count = shape.images * shape.detections
    return Workload(name, MAKERS[name], tools, count, targets, on_request=on_request)


WORKLOADS = [
    _boxes("coco", COCO, WITH_THREADS, [Target(faster=9), LEAN, *HEADLINE, SCALES]),
    _boxes("rounded", COCO, TOOLS, [Target("warm", faster=3)], SLOW),
    _boxes("dense", DENSE, WITH_THREADS, [Target(faster=8), LEAN, SCALES], ["pycocotools"]),
    _boxes("longtail", LONGTAIL, TOOLS, [Target(faster=11), LEAN], SLOW),
    _boxes("by-class", COCO, TOOLS, [Target(faster=6)], SLOW),
    _boxes("small", SMALL, TOOLS, [Target("process", faster=1.15)]),
    _boxes("x10", X10, AGAINST_ITSELF, LINEAR, [*SLOW, "vernier"]),
    _boxes("shuffled", COCO, AGAINST_ITSELF, [NEAR_PLAIN], SLOW),
    _boxes("pretty", COCO, AGAINST_ITSELF, [NEAR_PLAIN], SLOW),
    _boxes("reordered", COCO, AGAINST_ITSELF, [NEAR_PLAIN], SLOW),
]
