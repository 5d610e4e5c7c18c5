"""A parallel `for` over kernels, with no Python between one task and the next.

Each thread draws the number of a task from a shared counter, and takes that task through a chain
of kernels, so what one of them wrote is in cache for the next. A thread leaves when no task is
left, and waits, if it must, in the pool and not on a core.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detmap.native import memory
from detmap.native.arguments import Bytes, Ints, Scratch, pack
from detmap.native.calling import kernel, precompiled
from detmap.native.intrinsics import (
    address_of,
    call_function,
    fetch_add,
    load_shared,
    store_shared,
    words_at,
)
from detmap.native.pool import Job
from detmap.native.registry import helper
from detmap.native.threads import thread_count, use_threads
from detmap.utils import progress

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
    spaces = memory.empty((threads, chain.space_bytes), np.uint8)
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
        job = Job(work, threads)
        errors = job.errors  # where the pool also puts a Ctrl-C that reached another job
        with use_threads(None) as pool:
            pool.run(job)


def parallel_for_rows(count: int, *steps: Step) -> None:
    """`parallel_for` over so many rows, in steps that find their own with `rows_of_task`."""
    parallel_for(task_count(count), *steps, tasks_per_thread=ROW_TASKS_PER_THREAD)


def task_count(rows: int) -> int:
    return -(-rows // TASK_ROWS)


@helper
def rows_of_task(task: int, count: int) -> tuple[int, int]:
    """The first and the stop of one task's share of `count` rows."""
    return task * TASK_ROWS, min((task + 1) * TASK_ROWS, count)


class _Chain:
    """The steps of a loop, and the space that each thread needs to run them."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self._steps = steps  # which keep their arrays alive
        self.space_bytes = 0
        self._offsets: dict[Scratch, int] = {}

    def _reserve(self, size: int) -> int:
        # A spare line keeps arrays whose sizes are powers of two in different cache sets.
        offset, lines = self.space_bytes, size // memory.CACHE_LINE + 2
        self.space_bytes += lines * memory.CACHE_LINE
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
    """A copy of nested tuples and partial functions, with something else for each `Scratch`."""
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
