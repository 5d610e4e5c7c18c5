"""KITTI at the size of its training set, and nuScenes at that of its validation set.

If nuscenes-devkit is in another environment, set NUSCENES_PYTHON to that one's interpreter.
KITTI's devkit is C++ that no package holds, so its workloads have no peer.
"""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks import nuscenes_devkit, streets
from benchmarks.coco_tools import DETMAP
from benchmarks.spec import Target, Tool, Workload

FRAMES, DETECTIONS_PER_FRAME = 7500, 16
SCENES, SAMPLES_PER_SCENE, DETECTIONS_PER_SAMPLE = 150, 40, 500
DEVKIT_PYTHON = os.environ.get("NUSCENES_PYTHON")


def kitti_paths(folder: Path) -> tuple[str, str]:
    return str(folder / "label_2"), str(folder / "results")


def nuscenes_paths(folder: Path) -> tuple[str, str]:
    return str(folder / streets.NUSCENES_RELEASE), str(folder / "results.json")


def with_devkit(gt: str, dt: str, **_options: Any) -> list[float]:
    return nuscenes_devkit.figures(gt, dt, streets.NUSCENES_SPLIT)


def devkit_command(_tool: Tool, gt: str, dt: str, **_options: Any) -> list[str]:
    python = DEVKIT_PYTHON or sys.executable
    return [python, nuscenes_devkit.__file__, gt, dt, streets.NUSCENES_SPLIT]


DEVKIT = Tool(
    "nuscenes-devkit",
    with_devkit,
    module=nuscenes_devkit.__name__ if DEVKIT_PYTHON else "nuscenes",
    command=devkit_command,
    once=True,
)

WORKLOADS = [
    *(
        Workload(
            f"kitti-{iou_type}",
            functools.partial(
                streets.write_kitti, frames=FRAMES, objects=7, detections=DETECTIONS_PER_FRAME
            ),
            [DETMAP],
            FRAMES * DETECTIONS_PER_FRAME,
            load=kitti_paths,
            options={"protocol": "kitti", "iou_type": iou_type},
        )
        for iou_type in ("bbox", "3d")
    ),
    Workload(
        "nuscenes",
        functools.partial(
            streets.write_nuscenes,
            scenes=SCENES,
            samples=SAMPLES_PER_SCENE,
            objects=44,
            detections=DETECTIONS_PER_SAMPLE,
        ),
        [DETMAP, DEVKIT],
        SCENES * SAMPLES_PER_SCENE * DETECTIONS_PER_SAMPLE,
        [Target(faster=30), Target("peak", at_most=0.25)],
        load=nuscenes_paths,
        options={"protocol": "nuscenes"},
        tolerance=1e-9,
    ),
]
