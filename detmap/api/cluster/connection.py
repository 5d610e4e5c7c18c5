"""Reach a Dask cluster, and put its failures in plain words."""

import contextlib
import logging
import pkgutil
import tempfile
from collections.abc import Iterator
from typing import Any

from detmap.native.threads import thread_count, use_threads
from detmap.utils import InputError, import_extra

CONNECT_SECONDS = 10
LOOPBACK = "127.0.0.1"
VERSION_NAME = "detmap:__version__"


@contextlib.contextmanager
def connect(scheduler: str, threads: int | None = None) -> Iterator[Any]:
    """A client of the scheduler at an address, or with "local" of a worker process per thread."""
    distributed = import_extra("distributed", "cluster")
    with use_threads(threads), contextlib.ExitStack() as stack:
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
    """Workers that only this machine can reach. What they spill to disk is removed afterwards."""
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
            f"workers kept dying on the task {error.task}, most likely for lack of memory. Give "
            "them more, write smaller shards, or from Python lower rows_per_task."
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
