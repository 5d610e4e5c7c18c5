"""Score a tracker on four crowded videos with the lengths and densities of MOT20's training set."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import crowds
from benchmarks.coco_tools import minimal_script
from benchmarks.spec import Target, Tool, Workload

# Frames, and labelled boxes in each.
VIDEOS = {
    "MOT20-01": (429, 62),
    "MOT20-02": (2782, 73),
    "MOT20-03": (2405, 148),
    "MOT20-05": (3315, 227),
}
FIGURES = ("HOTA", "MOTA", "IDF1", "IDSW")


def make(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name, (frames, per_frame) in VIDEOS.items():
        people = crowds.draw_people(rng, frames, per_frame)
        crowds.write_truth(folder / "gt", name, people, frames)
        crowds.write_tracks(folder / "tracks", name, crowds.follow(rng, people, crowds.Tracker()))


def load(folder: Path) -> tuple[str, str]:
    return str(folder / "gt"), str(folder / "tracks")


def with_detmap(gt: str, tracks: str, *, threads: int) -> Any:
    import detmap

    return detmap.track(gt, tracks, threads=threads).summary


def detmap_command(tool: Tool, gt: str, tracks: str, *, threads: int) -> list[str]:
    return [sys.executable, "-m", "detmap", "track", gt, tracks, "--json", f"--threads={threads}"]


def with_motrics(gt: str, tracks: str, *, threads: int) -> Any:
    import os

    import motrics
    import numpy as np

    hota, counts = [], []
    for name in sorted(os.listdir(gt)):
        truth = motrics.load_motchallenge_gt(f"{gt}/{name}/gt/gt.txt")
        found = motrics.load_motchallenge(f"{tracks}/{name}.txt")
        sides = motrics.preprocess_motchallenge(truth, found, benchmark="MOT20")
        del truth, found
        result = motrics.evaluate(motrics.Frames(*sides[:2]), motrics.Frames(*sides[2:]))
        del sides
        own, clear, ids = result.hota, result.clear, result.identity
        tp = np.array(own.hota_tp_alphas)
        hota.append([tp * own.assa_alphas, tp + own.hota_fn_alphas + own.hota_fp_alphas])
        right = clear.num_matches - clear.num_false_positives - clear.num_switches
        counts.append([right, ids.num_gt, ids.num_pred, ids.idtp, clear.num_switches])
    right, objects, boxes, idtp, switches = np.sum(counts, axis=0)
    mean = np.sqrt(np.divide(*np.sum(hota, axis=0))).mean()
    return mean, right / objects, 2 * idtp / (objects + boxes), switches


def with_trackers(gt: str, tracks: str, *, threads: int) -> Any:
    from trackers.eval import evaluate_mot_sequences

    total = evaluate_mot_sequences(gt, tracks, metrics=["HOTA", "CLEAR", "Identity"]).aggregate
    return total.HOTA.HOTA, total.CLEAR.MOTA, total.Identity.IDF1, total.CLEAR.IDSW


def with_trackeval(gt: str, tracks: str, *, threads: int) -> Any:
    import os

    import trackeval

    data = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": gt,
            "TRACKERS_FOLDER": os.path.dirname(tracks),
            "TRACKERS_TO_EVAL": [os.path.basename(tracks)],
            "TRACKER_SUB_FOLDER": "",
            "BENCHMARK": "MOT20",
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": dict.fromkeys(sorted(os.listdir(gt))),
        }
    )
    quiet = ("PRINT_RESULTS", "OUTPUT_SUMMARY", "OUTPUT_DETAILED", "PLOT_CURVES", "LOG_ON_ERROR")
    metrics = [trackeval.metrics.HOTA(), trackeval.metrics.CLEAR(), trackeval.metrics.Identity()]
    results = trackeval.Evaluator(dict.fromkeys(quiet)).evaluate([data], metrics)[0]
    total = results["MotChallenge2DBox"][os.path.basename(tracks)]["COMBINED_SEQ"]["pedestrian"]
    clear = total["CLEAR"]
    return total["HOTA"]["HOTA"].mean(), clear["MOTA"], total["Identity"]["IDF1"], clear["IDSW"]


WORKLOADS = [
    Workload(
        "tracking",
        make,
        [
            Tool("detmap", with_detmap, command=detmap_command),
            Tool("motrics", with_motrics, command=minimal_script, once=True),
            Tool("trackers", with_trackers, command=minimal_script, once=True),
            Tool("trackeval", with_trackeval, command=minimal_script, once=True),
        ],
        2_400_000,
        [Target("process", faster=12), Target("peak", at_most=0.333)],
        load=load,
        tolerance=1e-9,
        figures=FIGURES,
    )
]
