"""Score a folder of shards on a Dask cluster, with the figures of the one-process run.

survey     workers list each shard's images and classes, and the client joins them to the labels
plan       the client cuts the images into blocks, and the ranking into portions
tasks      workers deal shards into blocks, match each block, and rank each portion
bands      a class too large for one portion is ranked in bands of scores
graph      how those tasks depend on each other
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from detmap.api.base_result import Figures
from detmap.api.cluster.connection import running_on
from detmap.api.cluster.inventory import survey_shards
from detmap.api.cluster.plan import make_plan
from detmap.data.options import Options
from detmap.native import use_threads
from detmap.protocols import Protocol, resolve_protocol
from detmap.utils.exceptions import InputError, refuse_warnings

ROWS_PER_TASK = 1_000_000


def evaluate_on_cluster(
    gt: Any,
    dt: Any,
    client: Any,
    *,
    protocol: str | Protocol = "coco",
    iou_type: str | None = None,
    iou: float | Sequence[float] | str | None = None,
    max_dets: int | Sequence[int | None] | str | None = None,
    only_images: Iterable[int | str] | None = None,
    only_classes: Iterable[int | str] | None = None,
    class_agnostic: bool = False,
    strict: bool = False,
    threads: int | None = None,
    rows_per_task: int = ROWS_PER_TASK,
    **reading: Any,
) -> Figures:
    """Score detections that no one process could hold, bit for bit as `detmap.evaluate` would.

    Parameters
    ----------
    gt
        Any ground truth that `detmap.evaluate` takes. This process reads and holds it.
    dt
        A folder of Parquet or JSON Lines shards, which every worker sees at the same path.
        An image's detections may lie in any number of them.
    client
        A `distributed.Client`.
    rows_per_task
        About how many detections a task matches or ranks. The figures do not depend on it.
    threads
        For the work of this process. Each task takes one thread of its worker.

    The other parameters are those of `detmap.evaluate`.

    Returns
    -------
    Figures
        A `Result` without the analyses, which would need every detection.
    """
    if not isinstance(rows_per_task, int | np.integer) or rows_per_task < 1:
        raise InputError(f"rows_per_task must be a whole number from 1, got {rows_per_task!r}")
    options = Options(resolve_protocol(protocol, iou_type, iou, max_dets), **reading).validated()
    with use_threads(threads), running_on(client):
        from detmap.api.cluster.graph import run_graph

        survey = survey_shards(gt, dt, options, client, rows_per_task)
        plan = make_plan(survey, only_images, only_classes, class_agnostic, rows_per_task)
        figures = run_graph(survey, plan, client)
    if strict:
        refuse_warnings(figures.warnings)
    return figures
