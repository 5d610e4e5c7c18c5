"""What a whole evaluation must survive, and what it leaves behind."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import detmap
from detmap.native import arguments, empty
from detmap.parsing import scanner
from tests.conftest import ROOT
from tests.support.scenes import scene

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two pairs of files, with enough rows for many tasks and for columns in reused memory."""
    folder, pairs = tmp_path_factory.mktemp("safety"), []
    for seed in range(2):
        gt, dt = scene(images=150, junk=130, seed=seed)
        pairs.append([folder / f"{side}{seed}.json" for side in ("gt", "dt")])
        for path, content in zip(pairs[-1], (gt, dt), strict=True):
            path.write_text(json.dumps(content))
    return pairs


def arrays_of(result):
    return [result.stats, result.precision, result.recall, result.scores]


def assert_same(result, expected):
    for ours, theirs in zip(arrays_of(result), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_any_number_of_threads_gives_the_same_bits_and_none_stays(files):
    before, expected = threading.active_count(), arrays_of(detmap.evaluate(*files[0], threads=1))
    for count in (2, 7, 64):
        assert_same(detmap.evaluate(*files[0], threads=count), expected)
    assert threading.active_count() <= before


def test_a_result_stays_as_it_is_while_other_threads_evaluate(files):
    expected = [[*map(np.copy, arrays_of(detmap.evaluate(*pair)))] for pair in files]
    kept = {}

    def work(number):
        kept[number] = detmap.evaluate(*files[number % 2], threads=3)
        for _ in range(2):
            detmap.evaluate(*files[1 - number % 2], threads=3)

    callers = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    for number in range(4):
        assert_same(kept[number], expected[number % 2])


def test_no_figure_depends_on_what_reused_memory_holds(files):
    expected = [*map(np.copy, arrays_of(detmap.evaluate(*files[0])))]
    gc.collect()
    for filling in (0xFF, 0x01):
        free = [loan.block for loan in arguments._loans.values() if loan.array() is None]
        assert free
        for block in free:
            block[:] = filling
        assert_same(detmap.evaluate(*files[0]), expected)


def test_a_block_is_reused_only_after_its_last_view_has_gone(monkeypatch):
    monkeypatch.setattr(arguments, "_loans", {})
    monkeypatch.setattr(arguments, "_ended", {})
    view = empty((100, 1000))[3].view(np.uint8)
    other = empty((100, 1000))
    assert not np.shares_memory(view, other)
    address = view.ctypes.data
    del view
    assert empty((100, 1000))[3].ctypes.data == address


def test_kept_memory_has_a_bound(monkeypatch):
    monkeypatch.setattr(arguments, "_loans", {})
    monkeypatch.setattr(arguments, "_ended", {})
    arrays = [empty(megabytes << 20, np.uint8) for megabytes in (1, 7, 50, 50, 60, 100, 200)]
    arrays.clear()
    assert 0 < arguments.kept_bytes() <= (176 << 20) - arguments.SHARED_BYTES


def test_blocks_that_are_no_longer_used_give_way(monkeypatch):
    monkeypatch.setattr(arguments, "_loans", {})
    monkeypatch.setattr(arguments, "_ended", {})
    empty(arguments.MOST_KEPT_BYTES, np.uint8)
    for _ in range(arguments.RECENT_LOANS + 1):
        empty(arguments.HUGE_PAGE, np.uint8)
    assert arguments.kept_bytes() == arguments.HUGE_PAGE


def test_freeing_an_array_runs_no_python_that_could_swallow_ctrl_c():
    array, calls = empty(1 << 20), []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del array
    sys.setprofile(None)
    assert "call" not in calls


@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_that_shrinks_while_it_is_read_is_named(files, tmp_path, monkeypatch, threads):
    gt, dt, read_chunks = files[0][0], tmp_path / "dt.json", scanner._read_chunks
    dt.write_bytes(files[0][1].read_bytes())
    size = dt.stat().st_size

    def shrink_first(stream, *others):
        if stream.size == size:
            os.truncate(dt, size // 2)
        read_chunks(stream, *others)

    monkeypatch.setattr(scanner, "_read_chunks", shrink_first)
    with pytest.raises(detmap.InputError, match=r"dt\.json shrank while it was read"):
        detmap.evaluate(gt, dt, threads=threads)


def start(program, *words):
    command = [sys.executable, "-c", program, *map(str, words)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


FIRST_CALLS_AT_ONCE = """
import sys
from concurrent.futures import ThreadPoolExecutor
import detmap
evaluate = detmap.evaluate
print("detmap.engine" in sys.modules)
with ThreadPoolExecutor(3) as pool:
    print(*pool.map(lambda count: evaluate(*sys.argv[1:], threads=count).map, (1, 2, 8)))
"""


def test_first_calls_may_import_the_later_stages_while_others_read(files):
    was_imported, *figures = (
        start(FIRST_CALLS_AT_ONCE, *files[0]).communicate(timeout=300)[0].split()
    )
    assert was_imported == "False"
    assert [*map(float, figures)] == [detmap.evaluate(*files[0]).map] * 3


UNDER_A_LIMIT = """
import resource, sys
import detmap.api
detmap.evaluate(*sys.argv[1:], threads=1)
with open("/proc/self/statm") as sizes:
    limit = int(sizes.read().split()[0]) * resource.getpagesize() + (300 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
print(*(detmap.evaluate(*sys.argv[1:], threads=count).map for count in (1, 4)))
"""


@on_linux
def test_a_limit_on_addresses_is_no_obstacle(files):
    expected = detmap.evaluate(*files[0]).map
    out = start(UNDER_A_LIMIT, *files[0]).communicate(timeout=300)[0]
    assert [*map(float, out.split())] == [expected] * 2


INTERRUPTED = """
import signal, sys, threading, detmap
signal.signal(signal.SIGINT, signal.default_int_handler)
expected = detmap.evaluate(*sys.argv[1:]).map
for _ in range(5):
    try:
        print("running", flush=True)
        while True:
            detmap.evaluate(*sys.argv[1:], threads=4)
    except KeyboardInterrupt:
        print(detmap.evaluate(*sys.argv[1:], threads=4).map == expected, flush=True)
"""


@on_linux
def test_after_ctrl_c_the_next_evaluation_is_sound(files):
    with start(INTERRUPTED, *files[0]) as child:
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        try:
            for attempt in range(5):
                assert child.stdout.readline() == "running\n"
                time.sleep(0.01 + 0.003 * attempt)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "True\n"
            assert child.wait() == 0
        finally:
            watchdog.cancel()
            child.kill()
