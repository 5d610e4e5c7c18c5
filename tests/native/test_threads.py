"""The thread pool, and the count of cores."""

import contextvars
import itertools
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest

from detmap.data import columns
from detmap.native import (
    arguments,
    parallel_for,
    parallel_map,
    parallel_map_in_order,
    scratch,
    threads,
    use_threads,
)
from detmap.native.threads import thread_count

PATIENCE = 20  # seconds; only a broken pool waits so long


def fail_from_five(task):
    if task >= 5:
        raise ValueError(task)


def test_the_earliest_error_is_raised_and_no_thread_is_left():
    before = threading.active_count()
    with use_threads(4):
        with pytest.raises(ValueError, match=r"^5$"):
            parallel_map(fail_from_five, range(100))
        for failing in range(2):
            steps = [lambda index: index, lambda _: True]
            steps[failing] = lambda index: fail_from_five(index) or index or True
            with pytest.raises(ValueError):
                parallel_map_in_order(*steps, 100, "")
    assert threading.active_count() <= before


def test_nested_jobs_share_the_threads_and_stay_within_the_limit():
    everyone, seen = threading.Barrier(4, timeout=PATIENCE), set()

    def inner(task):
        seen.add(threading.get_ident())
        everyone.wait()
        return task

    with use_threads(4):
        results = parallel_map(lambda count: parallel_map(inner, range(count)), [0, 12])
    assert results == [[], list(range(12))]
    assert len(seen) == 4


def test_tasks_see_the_callers_context_and_cannot_change_it():
    variable = contextvars.ContextVar("variable")
    variable.set("caller's")

    def work(_):
        seen = variable.get(), thread_count()
        variable.set("task's")
        time.sleep(0.001)
        return seen

    with use_threads(3):
        assert parallel_map(work, range(9)) == [("caller's", 3)] * 9
    assert variable.get() == "caller's"


def test_an_interrupt_stops_the_jobs_of_other_threads():
    is_busy, done = threading.Event(), []

    def slow(task):
        is_busy.set()
        time.sleep(0.01)
        done.append(task)

    def side(name):
        if name == "slow":
            return parallel_map(slow, range(1000))
        is_busy.wait(PATIENCE)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), use_threads(2):
        parallel_map(side, ["interrupted", "slow"])
    assert len(done) < 500


def nested_jobs():
    parallel_map(lambda _: parallel_map(time.sleep, [0.0005] * 4), range(2))


def items_in_order():
    parallel_map_in_order(lambda _: time.sleep(0.0002), lambda _: True, 12, "")


@pytest.mark.parametrize("work", [nested_jobs, items_in_order])
def test_an_interrupt_at_the_start_of_any_call_leaves_no_thread_waiting(work):
    """Python delivers Ctrl-C as a function begins, among other places."""
    outcomes = []

    def run_interrupted(at_call):
        calls = itertools.count()

        def interrupt(frame, _event, _argument):
            code = frame.f_code
            is_ours = code.co_filename == threads.__file__ and code.co_name != "<genexpr>"
            if is_ours and next(calls) == at_call:
                raise KeyboardInterrupt

        try:
            with use_threads(3):
                sys.settrace(interrupt)
                try:
                    work()
                finally:
                    sys.settrace(None)
            outcomes.append("finished")
        except KeyboardInterrupt:
            outcomes.append("interrupted")

    for at_call in range(80):
        caller = threading.Thread(target=run_interrupted, args=[at_call], daemon=True)
        caller.start()
        caller.join(PATIENCE)
        assert len(outcomes) == at_call + 1
    assert outcomes[:10] == ["interrupted"] * 10


def test_work_goes_on_when_no_more_threads_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with use_threads(4):
        assert parallel_map(abs, range(-3, 3)) == [3, 2, 1, 0, 1, 2]


def test_items_are_accepted_in_order_until_told_to_stop():
    accepted = []

    def produce(index):
        time.sleep(index * 7 % 3 / 1000)  # so that items are ready out of turn
        return index

    with use_threads(4):
        parallel_map_in_order(produce, lambda index: accepted.append(index) or index < 50, 100, "")
    assert accepted == list(range(51))


def looking_up(codes, table, found):
    return partial(columns._look_up, codes, table, found)


@pytest.mark.parametrize("count", [1, 2, 40])
def test_each_task_goes_through_the_chain_of_kernels_in_turn(count, monkeypatch):
    columns.renumber(*np.zeros((2, 1), np.int32))  # kernels are found by their constants
    monkeypatch.setattr(threads, "TASKS_PER_TURN", 2)
    rng = np.random.default_rng(count)
    codes = rng.integers(100, size=9 * threads.TASK_ROWS + 5, dtype=np.int32)
    table, (once, twice) = rng.permutation(100).astype(np.int32), np.zeros((2, len(codes)), "i4")
    with use_threads(count):
        parallel_for(10, looking_up(codes, table, once), looking_up(once, table, twice))
    np.testing.assert_array_equal(twice, table[table[codes]])


@pytest.mark.skipif(not arguments.BOUNDS_CHECKED, reason="needs checked indices")
def test_a_stray_index_in_one_task_is_raised():
    codes = np.zeros(9 * threads.TASK_ROWS, np.int32)
    with pytest.raises(IndexError), use_threads(3):
        parallel_for(9, looking_up(codes, codes, codes[:-1].copy()))


def test_each_thread_has_scratch_of_its_own():
    everyone, seen = threading.Barrier(3, timeout=PATIENCE), []

    def fill(room, task):
        room[:] = task
        everyone.wait()

    def read(room, task):
        seen.append(room.tolist())

    room = scratch(20, np.int64)
    with use_threads(3):
        parallel_for(6, partial(fill, room), partial(read, room))
    assert sorted(seen) == [[task] * 20 for task in range(6)]


def test_no_further_share_of_a_job_starts_once_one_has_ended():
    started = []
    with use_threads(1) as pool:
        pool.run(threads.Job(started.append, 16, one_suffices=True))
    assert started == [0]


def v1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "99000000 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, 4),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "100000 50000"}, 2),
        ("0::/pod/job", {"other/cpu.max": "100000 100000"}, 64),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/", v1(".", "200000"), 2),
        ("4:cpuacct,cpu:/slurm/job:7", v1(".", "-1") | v1("slurm", "800000"), 8),
        ("4:cpu:/", v1(".", "-1"), 64),
        ("0::/", {"cpu.max": "100000 0"}, 64),
        (None, {}, 64),
    ],
)
def test_the_default_count_respects_a_cpu_quota(own, files, expected, tmp_path, monkeypatch):
    for name, text in (files | ({"own": own} if own else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(threads, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(threads, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert thread_count() == expected
    with use_threads(100):
        assert thread_count() == 100
