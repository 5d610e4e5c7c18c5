"""Score a folder of shards on a Dask cluster, with the figures of the one-process run.

inventory  workers list each shard's images and classes, and the client joins them to the labels
plan       the client cuts the images into blocks, and the ranked detections into portions
tasks      workers split shards by block, match each block, and rank each portion
bands      a class too large for one portion is ranked in bands, each a range of scores
graph      how those tasks depend on each other
"""

from typing import TYPE_CHECKING, Any

from detmap.api import public, record_applied, recorded_options, spell_warnings
from detmap.api.cluster.connection import running_on
from detmap.api.cluster.inventory import take_inventory
from detmap.api.cluster.plan import make_plan
from detmap.api.result import BaseResult
from detmap.data.options import Options
from detmap.keywords import Keywords, flag_of
from detmap.native import use_threads
from detmap.protocols import require_support
from detmap.utils import InputError, whole_number

if TYPE_CHECKING:
    from typing_extensions import Unpack

ROWS_PER_TASK = 1_000_000
ONE_PROCESS_OPTIONS = ("class_map", "shared_classes", "ignore", "ignore_regions")


@public(Keywords)
def evaluate_on_cluster(
    gt: Any,
    dt: Any,
    client: Any,
    *,
    rows_per_task: int = ROWS_PER_TASK,
    **options: "Unpack[Keywords]",
) -> BaseResult:
    """Score detections that no one process could hold, bit for bit as `detmap.evaluate` would.

    `threads` is for the work of this process. Each task takes one thread of its worker.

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
    **options
        Those of `detmap.evaluate`.

    Returns
    -------
    BaseResult
        A `Result` without the analyses, which would need every detection.
    """
    rows_per_task, resolved = whole_number(rows_per_task, "rows_per_task"), Options.of(options)
    require_support(resolved.protocol, "--scheduler")
    applied = recorded_options(resolved)
    if refused := [name for name in ONE_PROCESS_OPTIONS if name in applied]:
        raise InputError(f"{flag_of(refused[0])} does not work on a cluster, only in one process")
    with use_threads(resolved.threads), running_on(client):
        from detmap.api.cluster.graph import run_graph  # it needs Dask

        inventory = take_inventory(gt, dt, resolved, client, rows_per_task)
        result = run_graph(inventory, make_plan(inventory, resolved, rows_per_task), client)
    result.warnings, result.options = resolved.screen(spell_warnings(result.warnings)), applied
    record_applied(applied)
    return result
