"""Run tasks on several threads: Python's with `parallel_map`, and kernels with `parallel_for`."""

import contextlib
import contextvars
import functools
import itertools
import math
import os
import struct
import threading
from _queue import SimpleQueue  # `queue` would import more
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from detmap.native.arguments import CACHE_LINE, Bytes, Ints, Scratch, empty, helper, pack
from detmap.native.calling import kernel, precompiled
from detmap.native.intrinsics import (
    address_of,
    call_function,
    fetch_add,
    load_shared,
    store_shared,
    words_at,
)
from detmap.utils import progress, whole_number

# ---- How many cores this process may use ---------------------------------------------------------

OWN_CGROUPS, CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"


def available_cores() -> int:
    """Count the cores to use.

    A container sees all the host's, but is paused once it has used up its CPU quota.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota(OWN_CGROUPS, CGROUP_ROOT)))


@functools.cache
def cpu_quota(own_cgroups: str, root: str) -> float:
    """Give the lowest quota, in cores, of this process's cgroup and those above it; inf if none.

    A container may see its own cgroup at the root under a path that is the host's, so folders
    that do not exist are passed over.
    """
    quotas = [math.inf]
    for line in _read(own_cgroups).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        parts = [part for part in path.split("/") if part]
        for folder in ("/".join(parts[:depth]) for depth in range(len(parts) + 1)):
            if not controllers:  # cgroup v2
                quotas.append(_ratio(*_read(f"{root}/{folder}/cpu.max").partition(" ")[::2]))
            elif "cpu" in controllers.split(","):
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
                quotas.append(_ratio(*(_read(f"{root}/cpu/{folder}/{name}") for name in names)))
    return min(quotas)


def _ratio(quota: str, period: str) -> float:
    """Give a quota in cores, or infinity for none, which is written as "max" or as -1."""
    is_set = quota.isdecimal() and period.isdecimal() and int(quota) * int(period) > 0
    return int(quota) / int(period) if is_set else math.inf


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""


# ---- The pool ------------------------------------------------------------------------------------
#
# The thread that asks for a job works on it too. Others are woken, or started, one by one as long
# as tasks are waiting, so a short job does not pay for every core of a large machine. A task may
# ask for a job of its own, which idle threads then share.

INTERRUPTED = -1  # the index under which an interrupt is kept, so that it is raised first

_enclosing: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("jobs", default=())
# Freeing a thread runs a callback, which in the main thread could swallow Ctrl-C. So a later
# worker frees them.
_ended_workers: list[threading.Thread] = []


class Job:
    """The tasks `work(0)` to `work(count - 1)`, which start in that order.

    With `one_suffices` they share their work, so that no more start once any has ended.
    """

    def __init__(self, work: Callable[[int], Any], count: int, one_suffices: bool = False) -> None:
        self.results: list[Any] = [None] * count
        self.errors: dict[int, BaseException] = {}
        self.started = self.running = 0
        self._one_suffices, self._needs_more = one_suffices, True
        self.key = object()  # the job itself in its own context would be a reference cycle
        self.enclosing = _enclosing.get()  # the keys of the jobs in whose tasks this one was made
        self._work, self._context = work, contextvars.copy_context()
        self._context.run(_enclosing.set, (*self.enclosing, self.key))

    @property
    def has_tasks(self) -> bool:
        return self._needs_more and self.started < len(self.results) and not self.errors

    def run_task(self, index: int) -> None:
        try:
            self.results[index] = self._context.copy().run(self._work, index)
            self._needs_more = not self._one_suffices
        except Exception as error:
            self.errors[index] = error


class Pool:
    """Up to `size` threads, counting the one that calls `run`."""

    def __init__(self, size: int) -> None:
        self.size, self.interrupts = size, 0
        self._jobs: list[Job] = []
        self._workers: list[threading.Thread] = []
        self._idle_workers, self._is_closed = 0, False
        self._lock = threading.RLock()
        # Threads sleep on queues, whose steps Ctrl-C cannot cut in two as it can a `Condition`'s.
        self._worker_signals: SimpleQueue[None] = SimpleQueue()
        self._caller_signals: list[SimpleQueue[None]] = []

    def run(self, job: Job) -> list[Any]:
        """Run a job, and give its results.

        While its last tasks run, the caller helps with jobs inside them.
        """
        with self._lock:
            self._jobs.append(job)
            self._wake_callers()
        try:
            while task := self._task_within(job):
                self._run_task(*task)
        except BaseException as interrupt:
            self._interrupt(interrupt)
            raise
        finally:
            with self._lock:
                self._jobs.remove(job)
        if job.errors:
            raise job.errors[min(job.errors)]
        return job.results

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._worker_signals.put(None)
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.join()
        _ended_workers.extend(workers)

    def _task_within(self, job: Job) -> tuple[Job, int] | None:
        while True:
            with self._lock:
                if job.has_tasks:
                    return self._start_task(job)
                if not job.running or INTERRUPTED in job.errors:
                    return None
                for other in self._jobs:
                    if other.has_tasks and job.key in other.enclosing:
                        return self._start_task(other)
                signals: SimpleQueue[None] = SimpleQueue()
                self._caller_signals.append(signals)
            signals.get()

    def _wake_callers(self) -> None:
        for signals in self._caller_signals:
            signals.put(None)
        self._caller_signals.clear()

    def _any_task(self) -> tuple[Job, int] | None:
        while True:
            with self._lock:
                if self._is_closed:
                    self._worker_signals.put(None)  # for the next worker
                    return None
                if job := next((job for job in self._jobs if job.has_tasks), None):
                    return self._start_task(job)
                self._idle_workers += 1
            self._worker_signals.get()

    def _start_task(self, job: Job) -> tuple[Job, int]:
        job.started += 1
        job.running += 1
        if job.has_tasks or any(other.has_tasks for other in self._jobs):
            self._call_for_help()
        return job, job.started - 1

    def _call_for_help(self) -> None:
        if self._idle_workers:
            self._idle_workers -= 1
            self._worker_signals.put(None)
        elif len(self._workers) + 1 < self.size and not self._is_closed:
            worker = threading.Thread(target=self._work, name="detmap", daemon=True)
            with contextlib.suppress(RuntimeError):  # at a limit on threads, the rest must do
                worker.start()
                self._workers.append(worker)

    def _work(self) -> None:
        _ended_workers.clear()
        while task := self._any_task():
            with contextlib.suppress(BaseException):  # the job's caller raises it
                self._run_task(*task)
            del task  # or an idle thread would keep the job's arrays alive

    def _run_task(self, job: Job, index: int) -> None:
        try:
            job.run_task(index)
        except BaseException as interrupt:
            self._interrupt(interrupt)
            raise
        finally:
            with self._lock:
                job.running -= 1
                if not job.running and not job.has_tasks:
                    self._wake_callers()

    def _interrupt(self, interrupt: BaseException) -> None:
        """Stop the jobs of all threads, since Ctrl-C reaches only one.

        It may come between the start of a task and its first step, so nobody waits for tasks now.
        """
        with self._lock:
            self.interrupts += 1
            for job in self._jobs:
                job.errors[INTERRUPTED] = interrupt
            self._wake_callers()


# ---- Python's tasks ------------------------------------------------------------------------------
#
# Threads last only as long as the outermost `use_threads`, so a forked child inherits no pool.

Task = TypeVar("Task")
Result = TypeVar("Result")

ROWS_PER_TASK = 1 << 16  # enough to hide the cost of a call, few enough to stay in cache
SECONDS_PER_WAIT = 0.1

_pool: contextvars.ContextVar[Pool | None] = contextvars.ContextVar("pool", default=None)


@contextlib.contextmanager
def use_threads(count: int | None) -> Iterator[Pool]:
    """Limit the work started inside to `count` threads. None leaves the limit as it is."""
    size = thread_count() if count is None else whole_number(count, "threads")
    if (outer := _pool.get()) and outer.size == size:
        yield outer
        return
    pool = Pool(size)
    try:
        _pool.set(pool)
        yield pool
    finally:
        _pool.set(outer)
        pool.close()


def thread_count() -> int:
    return pool.size if (pool := _pool.get()) else available_cores()


def chunk_ranges(starts: np.ndarray | int, size: int | None = None) -> list[tuple[int, int]]:
    """Cut work into (first, stop) tasks of about `size` rows, by default `ROWS_PER_TASK`.

    `starts` is a number of rows, or the offsets of groups that must stay whole. The tasks then
    count groups.
    """
    size = size or ROWS_PER_TASK
    cuts = (
        [*range(0, starts, size), starts]
        if isinstance(starts, int)
        else chunk_cuts(starts, size).tolist()
    )
    return list(itertools.pairwise(cuts))


def chunk_cuts(starts: np.ndarray, size: int) -> np.ndarray:
    """Give the groups at which tasks of about `size` rows begin, and the number of groups."""
    inner = starts[:-1].searchsorted(np.arange(size, starts[-1], size))
    return np.array(sorted({0, *inner.tolist(), len(starts) - 1}), np.int64)


def parallel_map(
    work: Callable[[Task], Result], tasks: Sequence[Task], label: str | None = "working"
) -> list[Result]:
    """Give `[work(task) for task in tasks]` on all threads. The earliest task's error is raised.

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


def side_by_side(
    first: Callable[[], Task], second: Callable[[], Result], rows: int
) -> tuple[Task, Result]:
    """Call both, at once if `rows` are many: each then runs Python beside the other's kernels."""
    if rows < ROWS_PER_TASK:
        return first(), second()
    calls: list[Callable[[], Any]] = [first, second]
    results = parallel_map(lambda call: call(), calls, None)
    return results[0], results[1]


def parallel_map_in_order(
    produce: Callable[[int], Result], accept: Callable[[Result], bool], count: int, label: str
) -> None:
    """Produce `count` items on all threads, and `accept` them one at a time, in order.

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
                while index >= accepted + most_waiting and not stopped:
                    turn.wait(SECONDS_PER_WAIT)
                    stopped |= pool.interrupts > earlier_interrupts  # an item may never come
                if stopped:
                    return
            ready[index] = produce(index)
            with turn:
                while not stopped and accepted in ready:
                    stopped = True  # as it must stay if `accept` raises
                    stopped = not accept(ready.pop(accepted))
                    accepted += 1
                turn.notify_all()
        except BaseException:
            with turn:
                stopped = True
                turn.notify_all()
            raise

    with use_threads(None) as pool:
        earlier_interrupts = pool.interrupts
        parallel_map(step, range(count), label)


# ---- Kernels' tasks, with no Python between one and the next -------------------------------------
#
# Each thread draws the number of a task from a shared counter, and takes that task through a chain
# of kernels, so what one of them wrote is in cache for the next. A thread leaves when no task is
# left, and waits, if it must, in the pool and not on a core.

TASK_ROWS = 1 << 14  # for a simple pass over a column
ROW_TASKS_PER_THREAD = 4  # fewer take less time than waking a thread does
# After so many tasks a thread returns to Python, which then sees Ctrl-C and shows progress.
TASKS_PER_TURN = 256
# A giant task may need scratch that the others do not. Fewer threads run, to keep within this.
MOST_SCRATCH_BYTES = 256 << 20

# The words of a loop's board. Any value of the first but `RUNNING` halts the loop.
STATE, NEXT_TASK, BOARD_WORDS = range(3)
RUNNING, HALTED = range(2)
FAILED = -1
STATUS_BITS = (1 << 32) - 1  # a kernel's entry point returns a C `int`
# A chain is a row of words. For each step it has these, and then the slots of the arguments.
ENTRY, LENGTH, RESULT, EXCEPTION, ARGUMENTS = range(5)

Step = Callable[[int], Any]


def new_board() -> Ints:
    return np.zeros(BOARD_WORDS, np.int64)


def parallel_for(
    count: int,
    *steps: Step,
    label: str = "working",
    tasks_per_thread: int = 1,
    board: Ints | None = None,
    owner: Any = None,
) -> None:
    """Call each step with each task from 0 to `count`, on all threads. Tasks start in order.

    A step is a `functools.partial` of a kernel, with every argument but the last, which is the
    task. Any of its arrays may be a `Scratch`. A step that is not a kernel works too, but takes
    the GIL for each task.

    A step that is given the `board` may halt the loop, as an error does. `owner` holds any arrays
    that steps reach by address, so that after Ctrl-C they outlive the last task.
    """
    if not count:
        return
    codes = [precompiled(step.func) if type(step) is functools.partial else None for step in steps]
    chain = _NativeChain(steps, codes) if all(codes) else _PythonChain(steps)
    threads = min(count // tasks_per_thread, MOST_SCRATCH_BYTES // (chain.space_bytes + 1))
    threads = min(threads, thread_count()) if threads > 1 else 1
    spaces = empty((threads, chain.space_bytes), np.uint8)
    board = new_board() if board is None else board

    def work(thread: int, _owner: Any = owner) -> None:
        try:
            while board[NEXT_TASK] < count and board[STATE] == RUNNING and not errors:
                advance(chain.run_tasks(count, board, spaces[thread]))
        except BaseException:
            board[STATE] = HALTED
            raise

    errors: dict[int, BaseException] = {}
    with progress.stage(label, count) as advance:
        if threads == 1:
            work(0)
            return
        job = Job(work, threads, one_suffices=True)
        errors = job.errors  # where the pool also puts a Ctrl-C that reached another job
        with use_threads(None) as pool:
            pool.run(job)


def parallel_for_rows(count: int, *steps: Step) -> None:
    """Run `parallel_for` over so many rows, in steps that find their own with `rows_of_task`."""
    parallel_for(task_count(count), *steps, tasks_per_thread=ROW_TASKS_PER_THREAD)


def task_count(rows: int) -> int:
    return -(-rows // TASK_ROWS)


@helper
def rows_of_task(task: int, count: int) -> tuple[int, int]:
    """Give the first and the stop of one task's share of `count` rows."""
    return task * TASK_ROWS, min((task + 1) * TASK_ROWS, count)


class _Chain:
    """The steps of a loop, and the space that each thread needs to run them."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self._steps = steps  # which keep their arrays alive
        self.space_bytes = 0
        self._offsets: dict[Scratch, int] = {}

    def _reserve(self, size: int) -> int:
        # A spare line keeps arrays whose sizes are powers of two in different cache sets.
        offset, lines = self.space_bytes, size // CACHE_LINE + 2
        self.space_bytes += lines * CACHE_LINE
        return offset

    def _offset_of(self, scratch: Scratch) -> int:
        if scratch not in self._offsets:
            self._offsets[scratch] = self._reserve(scratch.nbytes)
        return self._offsets[scratch]


class _NativeChain(_Chain):
    def __init__(self, steps: Sequence[Any], codes: Sequence[Any]) -> None:
        super().__init__(steps)
        slots: list[Any] = []
        for step, code in zip(steps, codes, strict=True):
            first = len(slots)
            slots += code.address, 0, 0, 0
            pack(code.kinds, (*step.args, 0), slots)
            slots[first + LENGTH] = len(slots) - first
        self._length = len(slots)
        self._reserve(8 * len(slots))
        in_space = [index for index, slot in enumerate(slots) if type(slot) is Scratch]
        for index in in_space:
            slots[index] = self._offset_of(slots[index])
        words = struct.pack(f"{len(slots) + len(in_space)}q", *slots, *in_space)
        self._words = np.frombuffer(words, np.int64)

    def run_tasks(self, count: int, board: Ints, space: Bytes) -> int:
        if (done := _run_tasks(self._words, self._length, count, board, space)) == FAILED:
            names = " or ".join(dict.fromkeys(step.func.__name__ for step in self._steps))
            raise IndexError(f"the kernel {names} used an index outside an array")
        return done


class _PythonChain(_Chain):
    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__(steps)
        _replace_scratch(tuple(steps), self._offset_of)
        self._own_steps: dict[int, Any] = {}  # by the address of each thread's space

    def run_tasks(self, count: int, board: Ints, space: Bytes) -> int:
        def as_array(scratch: Scratch) -> np.ndarray:
            own = space[self._offset_of(scratch) :][: scratch.nbytes]
            return own.view(scratch.dtype).reshape(scratch.shape)

        if (task := _draw_task(board)) >= count:
            return 0
        if (address := address_of(space)) not in self._own_steps:
            self._own_steps[address] = _replace_scratch(tuple(self._steps), as_array)
        for step in self._own_steps[address]:
            step(task)
        return 1


def _replace_scratch(value: Any, replace: Callable[[Scratch], Any]) -> Any:
    """Copy nested tuples and partial functions, with something else for each `Scratch`."""
    if isinstance(value, functools.partial):
        return functools.partial(value.func, *_replace_scratch(value.args, replace))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_replace_scratch(each, replace) for each in value])
    return replace(value) if isinstance(value, Scratch) else value


@kernel
def _draw_task(board: Ints) -> int:
    return fetch_add(board, NEXT_TASK, 1)


@kernel
def _run_tasks(words: Ints, length: int, count: int, board: Ints, space: Bytes) -> int:
    """Run up to `TASKS_PER_TURN` tasks. Gives how many, or `FAILED`.

    `words` has the chain, of this length, and then the places in it that are offsets into a
    thread's space. The thread's own copy of the chain lies at the start of that space.
    """
    chain, done = words_at(address_of(space), length), 0
    for index in range(length):
        chain[index] = words[index]
    for index in words[length:]:
        chain[index] += address_of(space)
    while done < TASKS_PER_TURN and load_shared(board, STATE) == RUNNING:
        task = fetch_add(board, NEXT_TASK, 1)
        if task >= count:
            break
        step = chain
        while len(step):
            step[step[LENGTH] - 1] = task
            result, exception = address_of(step[RESULT:]), address_of(step[EXCEPTION:])
            arguments = address_of(step[ARGUMENTS:])
            if call_function(step[ENTRY], result, exception, arguments, 0, 0) & STATUS_BITS:
                store_shared(board, STATE, HALTED)
                return FAILED
            step = step[step[LENGTH] :]
        done += 1
    return done
