"""Compiling, caching, loading and falling back, tried on a kernel that compiles quickly."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import detmap
from detmap.native.calling import this_target
from detmap.native.compiler import linker_command

KERNEL = """
from detmap.native import Ints, kernel
from factors import FACTORS

@kernel
def pick(values: Ints, index: int) -> int:
    return values[index] * FACTORS[0]
"""
CALL = """
import sys, numpy, tiny
picked = tiny.pick(numpy.arange(30, dtype=numpy.int64), {index})
print(picked, *sorted({{"numba", "llvmlite"}} & set(sys.modules)))
"""
# Stands for a Numba without one of the private names that the precompiler uses.
CHANGED_NUMBA = """
import sys
if "detmap.native.compiler" in sys.orig_argv:
    from numba.np import arrayobj
    del arrayobj.populate_array
"""


def start(folder, index=21, before="", **environment):
    variables = {
        "DETMAP_CACHE": str(folder / "cache"),
        "DETMAP_BOUNDSCHECK": "1",
        "DETMAP_KERNELS": "",
        "NUMBA_CACHE_DIR": str(folder / "numba-cache"),
        "PYTHONPATH": os.pathsep.join([str(folder), str(Path(detmap.__file__).parents[1])]),
    }
    return subprocess.Popen(
        [sys.executable, "-B", "-c", before + CALL.format(index=index)],
        cwd=folder,
        env=os.environ | variables | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def call(folder, **options):
    out, err = start(folder, **options).communicate(timeout=300)
    return out.split(), err


def write(path, text):
    path.write_text(text, "utf-8")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A cache filled by two processes that started at once."""
    folder = tmp_path_factory.mktemp("native")
    write(folder / "tiny.py", KERNEL)
    write(folder / "factors.py", "FACTORS = (2, 5)")
    for process in [start(folder), start(folder, NUMBA_DISABLE_JIT="1")]:
        out, err = process.communicate(timeout=300)
        assert out.split()[:1] == ["42"], err
        assert len(err.splitlines()) <= 1
    return folder


@pytest.fixture
def folder(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "copy")


def test_a_cached_kernel_runs_quietly_without_numba(folder):
    assert call(folder) == (["42"] if linker_command() else ["42", "llvmlite"], "")


OPEN_EARLY = """
import tiny
from detmap.native import calling
calling.open_compiled_kernels()
print("tiny" in calling._loaded, flush=True)
import os; os._exit(0)
"""


def test_kernels_are_opened_early_only_if_they_are_compiled_already(folder):
    assert call(folder, before=OPEN_EARLY) == (["True"], "")
    shutil.rmtree(folder / "cache")
    assert call(folder, before=OPEN_EARLY) == (["False"], "")


def test_the_object_file_serves_where_there_is_no_linker(folder):
    for library in (folder / "cache").glob("*.so"):
        library.unlink()
    assert call(folder) == (["42", "llvmlite"], "")


@pytest.mark.skipif(this_target()[:2] != ("linux", "x86_64"), reason="reads x86 relocations")
def test_an_object_file_holds_no_32_bit_distance_between_sections():
    """LLVM's loader aborts the process if it has put two such sections over 2 GB apart."""
    import numpy as np

    from detmap.native import codegen

    def relocation_types(code):
        headers = np.frombuffer(code, "<u8", offset=int.from_bytes(code[40:48], "little"))
        tables = [row for row in headers.reshape(-1, 8).tolist() if row[0] >> 32 == 4]  # SHT_RELA
        entries = b"".join(code[row[3] : row[3] + row[4]] for row in tables)
        return set(np.frombuffer(entries, "<u4")[2::6].tolist())

    text = "define double @scale(double %x) nounwind { %y = fmul double %x, 1.5 ret double %y }"
    code, pc32 = codegen.optimize(codegen.llvm.parse_assembly(text), this_target()), 2
    assert pc32 in relocation_types(codegen.object_file(code, this_target(), for_linker=True))
    assert pc32 not in relocation_types(codegen.object_file(code, this_target(), for_linker=False))


def test_a_damaged_cache_is_rebuilt(folder):
    for path in (folder / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-200] + bytes(range(200)))
    out, err = call(folder)
    assert out[0] == "42"
    assert "compiling kernels for this machine, once" in err
    assert call(folder)[1] == ""


def test_a_changed_constant_is_compiled_again_even_if_nothing_can_be_cached(folder):
    write(folder / "factors.py", "FACTORS = (3, 5)")
    assert call(folder)[0][0] == "63"
    out, err = call(folder, DETMAP_CACHE=str(folder / "tiny.py" / "not a folder"))
    assert (out[0], "every run" in err, "once" in err) == ("63", True, False)


@pytest.mark.parametrize("mode", ["", "python"])
def test_bounds_checks_catch_a_stray_index(folder, mode):
    assert "IndexError" in call(folder, index=30, DETMAP_KERNELS=mode)[1]


@pytest.mark.heavy
def test_a_failed_precompiler_is_reported_once_and_numba_takes_over(folder):
    shutil.rmtree(folder / "cache")
    write(folder / "sitecustomize.py", CHANGED_NUMBA)
    assert "populate_array" in call(folder, DETMAP_KERNELS="precompiled")[1]
    out, err = call(folder)
    assert (out, err.count("numba.njit")) == (["42", "llvmlite", "numba"], 1)
    assert b"populate_array" in next((folder / "cache").glob("failed-*")).read_bytes()
    assert call(folder) == (out, "")


@pytest.mark.heavy
def test_jit_uses_numbas_cache_but_never_stale_code(folder):
    jit = {"DETMAP_KERNELS": "jit", "NUMBA_DEBUG_CACHE": "1"}
    first, second = (call(folder, **jit)[0] for _ in range(2))
    assert ("42" in first, "saved" in first) == (True, True)
    assert ("42" in second, "saved" in second, "loaded" in second) == (True, False, True)
    write(folder / "factors.py", "FACTORS = (3, 5)")
    assert "63" in call(folder, **jit)[0]
    assert "IndexError" in call(folder, index=30, **jit)[1]


def test_the_interpreter_needs_no_compiler(folder):
    shutil.rmtree(folder / "cache")
    assert call(folder, DETMAP_KERNELS="python") == (["42"], "")
    assert "must be one of precompiled, jit, python" in call(folder, DETMAP_KERNELS="numba")[1]


def test_without_sources_the_shipped_code_runs_or_else_numba(folder):
    compileall.compile_file(folder / "tiny.py", legacy=True, quiet=1)
    (folder / "tiny.py").unlink()
    shipped = "import pathlib, detmap.native.calling as s; s.PREBUILT = pathlib.Path('cache')"
    out, err = call(folder, before=shipped)
    assert (out[0], "numba" in out, err) == ("42", False, "")
    out, err = call(folder)
    assert (out[0], "numba" in out, "packaged without" in err) == ("42", True, True)


def test_numpys_private_names_may_go(folder):
    gone = """
import numpy._core._multiarray_umath as private
del private.__cpu_features__
"""
    out, err = call(folder, before=gone)
    assert (out[0], err) == ("42", "")  # and so the same processor was found


@pytest.mark.heavy
def test_a_setting_changed_after_the_import_does_not_reach_the_precompiler(compiled, tmp_path):
    before = "import os, tiny; os.environ['DETMAP_BOUNDSCHECK'] = '0'\n"
    out, err = call(compiled, before=before, DETMAP_CACHE=str(tmp_path))
    assert out == ["42"], err
