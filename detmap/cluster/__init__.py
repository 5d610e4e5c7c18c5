"""Score a folder of shards on a Dask cluster, with the figures of the one-process run.

`plan` is the client's share of the work, `tasks` the workers', and `graph` joins the two.
docs/cluster.md describes the method.
"""

import contextlib
import logging
import os
import pkgutil
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from detmap.api.result import BaseResult
from detmap.challenges import require_support
from detmap.cluster.plan import MEMORY_ADVICE
from detmap.formats import SHARD_SUFFIXES
from detmap.formats.recognition import recognise_path
from detmap.keywords import Keywords
from detmap.native.threads import thread_count
from detmap.options import Options, public_function
from detmap.parsing import is_folder
from detmap.pipeline import recorded_options, resolve_options
from detmap.run import current_run, option
from detmap.utils import InputError, import_extra, whole_number

if TYPE_CHECKING:
    from typing_extensions import Unpack


ROWS_PER_TASK = 1_000_000


@public_function(Keywords)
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
    rows_per_task, resolved = whole_number(rows_per_task, "rows_per_task"), resolve_options(options)
    require_support(resolved.protocol, "cluster", "evaluate_on_cluster")
    _require_shards(dt, resolved)
    if resolved.fixes is not None:
        raise InputError(
            f"{option('fixes')} is not applied on a cluster. Write the fixed labels with "
            "`detmap convert`, and score against those."
        )
    current_run().record(recorded_options(resolved))
    with running_on(client):
        from detmap.cluster.graph import run_on_cluster  # it needs Dask

        return run_on_cluster(gt, dt, resolved, client, rows_per_task)


def _require_shards(folder: Any, options: Options) -> None:
    name = options.dt_format
    if name is None and options.dt_fields is not None and isinstance(folder, str | os.PathLike):
        name = "shards" if is_folder(folder) else None  # their keys are not a tool's
    elif name is None and isinstance(folder, str | os.PathLike):
        name, _ = recognise_path(os.fspath(folder), "dt")
    if name != "shards":
        raise InputError(
            "on a cluster, the detections must be a folder of shards: files that end in "
            f"{', '.join(SHARD_SUFFIXES)}. For JSON Lines named .json, give "
            f"{option('dt_format', 'shards')}."
        )


# ---- Connecting ----------------------------------------------------------------------------------
#
# Reach a Dask cluster, and put its failures in plain words.

CONNECT_SECONDS = 10
LOOPBACK = "127.0.0.1"
VERSION_NAME = "detmap:__version__"


@contextlib.contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    """Connect to the scheduler at an address, or with "local" to a worker process per thread."""
    distributed = import_extra("distributed", "cluster")
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(local_cluster()) if scheduler == "local" else scheduler
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {scheduler!r} ({error}). "
                "Give its address as tcp://HOST:PORT, or give local."
            ) from error
        yield stack.enter_context(client)


@contextlib.contextmanager
def local_cluster(workers: int | None = None, memory_limit: str | int = "auto") -> Iterator[Any]:
    """Start workers that only this machine can reach.

    What they spill to disk is removed afterwards.
    """
    with (
        tempfile.TemporaryDirectory(prefix="detmap-", ignore_cleanup_errors=True) as scratch,
        import_extra("distributed", "cluster").LocalCluster(
            n_workers=workers or thread_count(),
            threads_per_worker=1,
            memory_limit=memory_limit,
            host=LOOPBACK,
            dashboard_address=None,
            # Dask serves health checks even without a dashboard, and would claim port 8787.
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
            local_directory=scratch,
            silence_logs=logging.CRITICAL,  # a task's error comes back, so it is reported once
        ) as cluster,
    ):
        yield cluster


@contextlib.contextmanager
def running_on(client: Any) -> Iterator[None]:
    distributed = import_extra("distributed", "cluster")
    if not isinstance(client, distributed.Client):
        raise InputError(f"client must be a distributed.Client, got {type(client).__name__}")
    try:
        _require_same_detmap(client)
        yield
    except distributed.KilledWorker as error:
        raise InputError(
            f"workers kept dying on the task {error.task}, most likely for lack of memory. "
            + MEMORY_ADVICE
        ) from error
    except (distributed.CancelledError, distributed.comm.CommClosedError) as error:
        raise InputError(f"the cluster dropped the work, or went away ({error})") from error


def _require_same_detmap(client: Any) -> None:
    # A function of the standard library, so that a process without detmap can run it too.
    question = (pkgutil.resolve_name, VERSION_NAME)
    wanted = pkgutil.resolve_name(VERSION_NAME)
    versions = client.run(*question, on_error="return")
    try:
        versions["the scheduler"] = client.run_on_scheduler(*question)
    except ImportError as error:
        versions["the scheduler"] = error
    for place, version in versions.items():
        # Any other error is a worker that has just died, whose tasks Dask runs elsewhere.
        if isinstance(version, str | ImportError) and version != wanted:
            state = f"detmap {version}" if isinstance(version, str) else "no detmap"
            raise InputError(
                f"{place} has {state}. Install detmap {wanted}, with its cluster "
                "extra, on the scheduler and on every worker."
            )
