"""Calling kernels: argument types, start-up, threads and forks."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import detmap
from detmap.data import columns
from detmap.native import arguments, calling, parallel_map, use_threads
from tests.support.oracles import random_coco

ROOT = Path(__file__).parents[2]


def test_an_array_of_the_wrong_kind_never_reaches_a_kernel():
    for keys in (np.zeros(4, np.int64), np.zeros(8, np.int32)[::2]):
        with pytest.raises(TypeError, match="contiguous"):
            columns.group_by(keys, 1)


def modules_loaded(code):
    program = f"import sys\ntry: {code}\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_start_up_loads_nothing_heavy():
    from detmap.cli import COMMANDS

    main = "import detmap.cli; sys.exit(detmap.cli.main({}))".format
    assert "numpy" not in modules_loaded("import detmap")
    for command in ([], *([name] for name in COMMANDS)):
        assert "numpy" not in modules_loaded(main([*command, "--help"])), command
    loaded = modules_loaded(main(["eval", "fixtures/sample/gt.json", "fixtures/sample/dt.json"]))
    assert not loaded & {"numba", "shapely", "matplotlib", "jinja2", "yaml", "PIL", "pycocotools"}


def test_calls_from_several_threads_agree():
    sets = [random_coco(seed) for seed in range(4)]
    expected = [detmap.evaluate(*data).map for data in sets]
    with use_threads(4):
        assert (
            parallel_map(lambda data: detmap.evaluate(*data, threads=2).map, sets * 5)
            == expected * 5
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_evaluate_even_if_a_lock_was_held():
    import signal

    data = random_coco(0)
    expected = detmap.evaluate(*data).map
    with calling._lock:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                calling._loaded.clear()
                calling._runner.cache_clear()
                os._exit(detmap.evaluate(*data, threads=2).map != expected)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_no_kernel_counts_from_the_end():
    """Compiled code would read before the array, where Python reads its last item."""
    for path in (ROOT / "detmap").rglob("*.py"):
        if "\n@kernel" in path.read_text("utf-8"):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    counts_back = re.compile(r"\w\[([^]:]*, )?-\d+[],]")
    assert counts_back.search("starts[-1]") and counts_back.search("grid[row, -2]")
    compiled = arguments.KERNELS + arguments.HELPERS
    assert [each for each in compiled if counts_back.search(inspect.getsource(each))] == []


def test_a_plain_evaluation_imports_few_of_our_modules():
    """Each costs a fifth of a millisecond before it runs a line."""
    command = ["eval", "fixtures/sample/gt.json", "fixtures/sample/dt.json"]
    loaded = modules_loaded(f"import detmap.cli; sys.exit(detmap.cli.main({command}))")
    assert 30 < sum(name.partition(".")[0] == "detmap" for name in loaded) < 45
