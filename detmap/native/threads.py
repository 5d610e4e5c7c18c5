"""Run tasks on several threads.

Threads last only as long as the outermost `use_threads`, so a forked child inherits no pool.
"""

import contextlib
import contextvars
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from detmap.native.cores import available_cores
from detmap.native.pool import Job, Pool
from detmap.utils import progress
from detmap.utils.validation import whole_number

Task = TypeVar("Task")
Result = TypeVar("Result")

ROWS_PER_TASK = 1 << 16  # enough to hide the cost of a call, few enough to stay in cache

_pool: contextvars.ContextVar[Pool | None] = contextvars.ContextVar("pool", default=None)


@contextlib.contextmanager
def use_threads(count: int | None) -> Iterator[Pool]:
    """Limit the work started inside to `count` threads. None leaves the limit as it is."""
    size = thread_count() if count is None else whole_number(count, "threads")
    if (outer := _pool.get()) and outer.size == size:
        yield outer
        return
    token = _pool.set(pool := Pool(size))
    try:
        yield pool
    finally:
        _pool.reset(token)
        pool.close()


def thread_count() -> int:
    return pool.size if (pool := _pool.get()) else available_cores()


def chunk_ranges(starts: np.ndarray | int, size: int = ROWS_PER_TASK) -> list[tuple[int, int]]:
    """Cut work into (first, stop) tasks of about `size` rows.

    `starts` is a number of rows, or the offsets of groups that must stay whole. The tasks then
    count groups.
    """
    cuts = (
        [*range(0, starts, size), starts]
        if isinstance(starts, int)
        else chunk_cuts(starts, size).tolist()
    )
    return list(itertools.pairwise(cuts))


def chunk_cuts(starts: np.ndarray, size: int) -> np.ndarray:
    """The groups at which tasks of about `size` rows begin, and the number of groups."""
    inner = starts[:-1].searchsorted(np.arange(size, starts[-1], size))
    return np.array(sorted({0, *inner.tolist(), len(starts) - 1}), np.int64)


def parallel_map(
    work: Callable[[Task], Result], tasks: Sequence[Task], label: str | None = "working"
) -> list[Result]:
    """`[work(task) for task in tasks]` on all threads. The earliest task's error is raised.

    Tasks see the caller's context variables, and may call this function themselves. With no
    `label`, progress is left for those inner calls to show.
    """
    if len(tasks) < 2:
        return [work(task) for task in tasks]
    with (
        use_threads(None) as pool,
        progress.stage(label or "", len(tasks) if label else 1) as advance,
    ):

        def run(index: int) -> Result:
            result = work(tasks[index])
            advance()
            return result

        if pool.size == 1:
            return [run(index) for index in range(len(tasks))]
        return pool.run(Job(run, len(tasks)))


def parallel_map_in_order(
    produce: Callable[[int], Result],
    accept: Callable[[Result], bool],
    count: int,
    label: str,
    finish: Callable[[Result], None] = lambda _: None,
) -> None:
    """Take `count` items through three steps, of which only `accept` is one at a time, in order.

    No more are accepted once it returns False. To bound memory, at most two items for each
    thread wait for their turn.
    """
    most_waiting = 2 * thread_count()
    ready: dict[int, Result] = {}
    turn = threading.Condition()
    accepted, stopped = 0, False

    def step(index: int) -> None:
        nonlocal accepted, stopped
        try:
            with turn:
                turn.wait_for(lambda: index < accepted + most_waiting or stopped)
                if stopped:
                    return
            ready[index], items = produce(index), []
            with turn:
                while not stopped and accepted in ready:
                    items.append(ready.pop(accepted))
                    stopped = True  # as it must stay if `accept` raises
                    stopped = not accept(items[-1])
                    accepted += 1
                turn.notify_all()
            for item in items:
                finish(item)
        except BaseException:
            with turn:
                stopped = True
                turn.notify_all()
            raise

    parallel_map(step, range(count), label)
