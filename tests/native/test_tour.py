"""CI compares kernel modes and platforms on the tour, so the tour must reach everything."""

import importlib
import sys

import pytest

from detmap.cli import COMMANDS
from detmap.formats import READERS
from detmap.native import arguments, calling
from detmap.native.compiler import kernel_modules
from tests.support.tour import write_tour

# Only a cluster, or an input too large to interpret, runs these.
OUT_OF_REACH = {"_tally", "_integrate", "_merge_tasks", "_renumber_task"}


@pytest.mark.heavy
def test_the_tour_reaches_every_command_reader_and_kernel(tmp_path, cli, monkeypatch):
    commands, called, reached = write_tour(tmp_path), set(), set()
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)

    def spy(module, name, note):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: note(*given) or real(*given))

    spy(calling, "_runner", lambda kernel: called.add(kernel.__name__))
    readers = {f"detmap.{reader.module}" for reader in READERS.values()}
    for name in [*kernel_modules(), *readers]:
        importlib.import_module(name)
    for name in readers:
        spy(sys.modules[name], "read", lambda *_, name=name: called.add(name))
    for command in commands:
        called.clear()
        run = cli(*command.split())
        assert run.status == 0 or " formats/" in command, (command, run.err)
        if run.status == 0:
            reached |= {command.split()[0], *called}
    wanted = {*COMMANDS, *readers, *(kernel.__name__ for kernel in arguments.KERNELS)}
    # .ci/figures.py runs these itself.
    for_arrays = {"detmap.formats.arrays", "find_bounds", "encode", "measure"}
    assert wanted - reached - OUT_OF_REACH == for_arrays
