"""Score more detections than a worker has memory for: `python -m benchmarks.cluster`.

The detections are those of the coco workload, on more images, as Parquet shards of a million rows.
Each goes to a random shard, so that every image spans most shards: the hardest layout. The time
runs from the files to the figures, on a local cluster that is already up and has its kernels.
The same folder is then scored in one process. The exit status is 1 if a bit of the two differs.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
import os
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from benchmarks import scenes
from benchmarks.workloads import COCO, DEFAULT_DATA, cached

ROWS_PER_SHARD = 1_000_000
IMAGES_PER_PIECE = 10_000
BYTES_PER_DETECTION = 48  # in detmap's columns: two int32 and five float64
WARM_UP_DETECTIONS = 20_000


def write_workload(detections: int, classes: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    shape = replace(COCO, images=detections // COCO.detections, classes=classes)
    shard_count = math.ceil(detections / ROWS_PER_SHARD)
    (folder / "dt").mkdir()
    with contextlib.ExitStack() as stack:
        writers = {}

        def append(name: str, table: pyarrow.Table) -> None:
            if name not in writers:
                writer = pyarrow.parquet.ParquetWriter(folder / name, table.schema)
                writers[name] = stack.enter_context(writer)
            writers[name].write_table(table)

        for first in range(0, shape.images, IMAGES_PER_PIECE):
            sizes = scenes.draw_image_sizes(rng, min(IMAGES_PER_PIECE, shape.images - first))
            objects = scenes.draw_objects(rng, shape, sizes)
            found = scenes.draw_detections(rng, shape, sizes, objects)
            append("gt.parquet", _table(objects, first, iscrowd=objects.crowd.astype(np.int8)))
            table = _table(found, first, score=found.score)
            for shard, rows in enumerate(np.array_split(rng.permutation(len(table)), shard_count)):
                append(f"dt/part-{shard:05}.parquet", table.take(np.sort(rows)))


def _table(
    rows: scenes.Objects | scenes.Detections, first_image: int, **extra: np.ndarray
) -> pyarrow.Table:
    box = dict(zip(("x", "y", "w", "h"), rows.box.T, strict=True))
    ids = {"image_id": first_image + rows.image, "category_id": rows.label}
    return pyarrow.table(ids | box | extra)


def workload(detections: int, classes: int, data: Path) -> tuple[Path, Path]:
    make = functools.partial(write_workload, detections, classes)
    folder = cached(f"cluster-{detections}-{classes}", make, data)
    return folder / "gt.parquet", folder / "dt"


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--detections", type=int, default=50_000_000)
    parser.add_argument("--classes", type=int, default=COCO.classes)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory-limit", default="1GB", help="of each worker")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="where workloads are kept")
    parser.add_argument(
        "--cluster-only", action="store_true", help="skip the one-process run, and its memory"
    )
    args = parser.parse_args(argv)
    from concurrent.futures import ProcessPoolExecutor

    from distributed import Client

    import detmap
    from detmap.cluster import local_cluster

    with ProcessPoolExecutor(1) as writer:  # so that this process's peak is the evaluation's
        gt, dt = writer.submit(workload, args.detections, args.classes, args.data).result()
    small = workload(WARM_UP_DETECTIONS, args.classes, args.data)
    on_disk = sum(path.stat().st_size for path in dt.iterdir())
    print(
        f"{args.detections:,} detections in {len(os.listdir(dt))} shards: {on_disk / 1e6:,.0f} MB "
        f"on disk, {args.detections * BYTES_PER_DETECTION / 1e6:,.0f} MB as columns",
        flush=True,
    )
    with local_cluster(args.workers, args.memory_limit) as cluster, Client(cluster) as client:
        detmap.evaluate_on_cluster(*small, client, rows_per_task=WARM_UP_DETECTIONS // 8)
        workers, start = set(client.run(os.getpid).values()), time.perf_counter()
        figures = detmap.evaluate_on_cluster(gt, dt, client)
        seconds = time.perf_counter() - start
        restarted = len(workers - set(client.run(os.getpid).values()))
        worker_peak = max(client.run(peak_megabytes).values())
    print(
        f"{args.workers} workers of {args.memory_limit}: {seconds:.1f} s, AP {figures.map!r}, "
        f"peak {worker_peak:,.0f} MB in a worker and {peak_megabytes():,.0f} MB in the client with "
        f"its scheduler, {restarted} restarted for memory",
        flush=True,
    )
    if args.cluster_only:
        return 0

    start = time.perf_counter()
    result = detmap.evaluate(gt, dt)
    seconds = time.perf_counter() - start
    print(f"one process: {seconds:.1f} s, AP {result.map!r}, peak {peak_megabytes():,.0f} MB")
    is_same = all(
        np.array_equal(getattr(figures, name), getattr(result, name), equal_nan=True)
        for name in ("stats", "precision", "recall", "scores")
    )
    print(f"summary, precision, recall and scores: {'the same bits' if is_same else 'DIFFERENT'}")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
