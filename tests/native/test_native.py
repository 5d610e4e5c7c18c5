"""Compiling, caching, loading and threading, tried on a kernel that compiles quickly."""

import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import detmap
from detmap.data import columns
from detmap.native import calling, parallel_map, registry, store, use_threads
from tests.support.oracles import random_coco

ROOT = Path(__file__).parents[2]
KERNEL = """
from detmap.native import Ints, kernel

@kernel
def pick(values: Ints, index: int) -> int:
    return values[index] * 2
"""
CALL = """
import sys, numpy, tiny
picked = tiny.pick(numpy.arange(30), int(sys.argv[1]))
print(picked, *sorted({"numba", "llvmlite"} & set(sys.modules)))
"""


def start(folder, index=21, **environment):
    variables = {"DETMAP_CACHE": str(folder / "cache"), "DETMAP_BOUNDSCHECK": "1"}
    variables["PYTHONPATH"] = os.pathsep.join([str(Path(detmap.__file__).parents[1]), str(folder)])
    return subprocess.Popen(
        [sys.executable, "-B", "-c", CALL, str(index)],
        env=os.environ | variables | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def call(folder, **options):
    out, err = start(folder, **options).communicate(timeout=120)
    return out.split(), err


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A cache filled by two processes that started at once."""
    folder = tmp_path_factory.mktemp("native")
    (folder / "tiny.py").write_text(KERNEL)
    for process in [start(folder), start(folder, NUMBA_DISABLE_JIT="1")]:
        out, err = process.communicate(timeout=120)
        assert out.split()[:1] == ["42"], err
        assert len(err.splitlines()) <= 1
    return folder


@pytest.fixture
def folder(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "copy")


def test_a_cached_kernel_runs_quietly_without_numba(folder):
    out, err = call(folder)
    assert (out[0], err) == ("42", "")
    assert "numba" not in out


def test_the_object_file_serves_where_there_is_no_linker(folder):
    for library in (folder / "cache").glob("*.so"):
        library.unlink()
    assert call(folder) == (["42", "llvmlite"], "")


def test_a_damaged_cache_is_rebuilt(folder):
    for path in (folder / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-200] + bytes(200))
    out, err = call(folder)
    assert out[0] == "42"
    assert "compiling" in err
    assert call(folder)[1] == ""


def test_changed_source_is_compiled_again_even_if_nothing_can_be_cached(folder):
    (folder / "tiny.py").write_text(KERNEL.replace("* 2", "* 3"))
    assert call(folder)[0][0] == "63"
    assert call(folder, DETMAP_CACHE=str(folder / "tiny.py" / "not a folder"))[0][0] == "63"


def test_bounds_checks_catch_a_stray_index(folder):
    assert "IndexError" in call(folder, index=30)[1]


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
    with store._lock:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                store._loaded.clear()
                calling._runner.cache_clear()
                os._exit(detmap.evaluate(*data, threads=2).map != expected)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("were_huge", [True, False])
def test_numpys_choice_of_pages_is_given_back(were_huge, monkeypatch):
    from numpy._core.multiarray import _set_madvise_hugepage

    monkeypatch.delenv("NUMPY_MADVISE_HUGEPAGE", raising=False)
    original = _set_madvise_hugepage(were_huge)
    with pytest.raises(detmap.InputError):
        detmap.evaluate("absent.json", "absent.json")
    assert _set_madvise_hugepage(original) == were_huge


def test_no_kernel_counts_from_the_end():
    """Compiled code would read before the array, where Python reads its last item."""
    for path in (ROOT / "detmap").rglob("*.py"):
        if "\n@kernel" in path.read_text():
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    counts_back = re.compile(r"\w\[([^]:]*, )?-\d+[],]")
    assert counts_back.search("starts[-1]") and counts_back.search("grid[row, -2]")
    compiled = registry.KERNELS + registry.HELPERS
    assert [each for each in compiled if counts_back.search(inspect.getsource(each))] == []
