import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

# Tests run kernels with every index checked. DETMAP_BOUNDSCHECK=0 tests the code that ships.
os.environ.setdefault("DETMAP_BOUNDSCHECK", "1")
# A kernel that the precompiler refuses must fail its tests, not fall back to `numba.njit`.
os.environ.setdefault("DETMAP_KERNELS", "precompiled")

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
WITHOUT_CASES = shutil.ignore_patterns("cases", "files")  # for a quick copy of the fixtures
SHARED = ROOT.parent / "shared"


def pytest_sessionstart(session):
    """Compile the kernels once, before parallel workers would each do it for themselves."""
    from detmap.native.calling import cache_folder

    if session.config.getoption("numprocesses", None):
        command = [sys.executable, "-m", "detmap.native.compiler", cache_folder()]
        subprocess.run(command, cwd=ROOT, check=True)


def pytest_collection_finish():
    """Hide the modules and the tests from the garbage collector, which is slow to walk them."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def only_known_codes():
    """Fail any test in which a run reports a warning that the table of codes lacks."""
    from detmap.codes import CODES
    from detmap.run import Run

    def screen(run, warnings, original=Run.screen):
        warnings = list(warnings)
        assert {code for code, _ in warnings} <= CODES.keys()
        return original(run, warnings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "screen", screen)
        yield


@pytest.fixture
def shared():
    """The folder of public data that may lie beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("there is no shared folder beside the checkout")
    return SHARED


@pytest.fixture
def sample():
    return FIXTURES / "sample"


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""
    from detmap.cli import main

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Cut even a small set into many tasks, bins and batches, so that threads really share it."""
    sizes = {
        "parsing.scanner": {"CHUNK_BYTES": 1500},
        "native.threads": {"ROWS_PER_TASK": 16},
        "geometry": {"PAIRS_PER_BATCH": 4},
        "formats.mot": {"BYTES_PER_PIECE": 300},
        "tracking.frames": {"BOXES_PER_CHUNK": 16},
        "engine.matching": {"ROWS_PER_TASK": 16, "ROWS_PER_CLASS": 1, "PAIRS_AT_ONCE": 4},
        "engine.ranking": {
            "ROWS_PER_TASK": 16,
            "ROWS_PER_BIN": 1,
            "OBJECTS_PER_BIN": 2,
            "SAMPLES_AT_ONCE": 2500,
            "TASK_COST": 1,
        },
    }
    for module, constants in sizes.items():
        for name, size in constants.items():
            monkeypatch.setattr(f"detmap.{module}.{name}", size)
