"""Run tasks on several threads.

Threads live for one call. With no pool to inherit, a forked child cannot hang on one.
"""

import contextlib
import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from detmap.utils import progress
from detmap.utils.validation import whole_number

Task = TypeVar("Task")
Result = TypeVar("Result")

ROWS_PER_TASK = 1 << 16  # enough to hide the cost of a call, few enough to stay in cache

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


@contextlib.contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Limit the work started inside to `count` threads. None leaves the limit as it is."""
    token = _limit.set(_limit.get() if count is None else whole_number(count, "threads"))
    try:
        yield
    finally:
        _limit.reset(token)


def thread_count() -> int:
    if limit := _limit.get():
        return limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def chunk_ranges(starts: np.ndarray | int, size: int = ROWS_PER_TASK) -> list[tuple[int, int]]:
    """Cut work into (first, stop) tasks of about `size` rows.

    `starts` is a number of rows, or the offsets of groups that must stay whole. The tasks then
    count groups.
    """
    if isinstance(starts, int):
        cuts = [*range(0, starts, size), starts]
    else:
        groups = len(starts) - 1
        inner = np.searchsorted(starts[:-1], np.arange(size, starts[-1], size))
        cuts = sorted({0, *inner.tolist(), groups})
    return list(itertools.pairwise(cuts))


def parallel_map(
    work: Callable[[Task], Result], tasks: Sequence[Task], label: str = "working"
) -> list[Result]:
    """`[work(task) for task in tasks]` on all threads. The earliest task's error is raised."""
    results: list[Any] = [None] * len(tasks)
    errors: dict[int, BaseException] = {}
    next_index = itertools.count()

    def take_tasks() -> None:
        while not errors and (index := next(next_index)) < len(tasks):
            try:
                results[index] = work(tasks[index])
                advance()
            except BaseException as error:
                errors[index if isinstance(error, Exception) else -1] = error

    def run_worker() -> None:
        with use_threads(1):
            take_tasks()

    with progress.stage(label, len(tasks)) as advance:
        extra = min(thread_count(), len(tasks)) - 1
        workers = [threading.Thread(target=run_worker, daemon=True) for _ in range(extra)]
        for worker in workers:
            worker.start()
        with use_threads(1 if workers else None):  # nested calls stay on their thread
            take_tasks()
        for worker in workers:
            worker.join()
    if errors:
        raise errors[min(errors)]
    return results


def parallel_map_in_order(
    produce: Callable[[int, int], Result],
    consume: Callable[[Result], bool],
    count: int,
    label: str,
) -> None:
    """Produce items on all threads, and consume them in order until `consume` returns False.

    `produce` gets an item's index and a slot. No other item has that slot until this one has been
    consumed, so each slot may keep buffers. A spare one lets a quick thread go on without waiting.
    """
    slots = thread_count() + (thread_count() > 1)
    ready: dict[int, Result] = {}
    turn = threading.Condition()
    consumed, stopped = 0, False

    def take_if_next(index: int) -> list[Result]:
        with turn:
            return [ready.pop(index)] if index == consumed and index in ready else []

    def step(index: int) -> None:
        nonlocal consumed, stopped
        try:
            with turn:
                turn.wait_for(lambda: index < consumed + slots or stopped)
            if not stopped:
                ready[index] = produce(index, index % slots)
            while not stopped and (items := take_if_next(index)):
                carry_on = consume(*items)
                with turn:
                    consumed = index = index + 1
                    stopped |= not carry_on
                    turn.notify_all()
        except BaseException:
            with turn:
                stopped = True
                turn.notify_all()
            raise

    parallel_map(step, range(count), label)
