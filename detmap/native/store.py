"""Find a module's machine code: in the installed package, in the user's cache, or by compiling it.

A file's name holds its target, a fingerprint of the source and a checksum of its content, so a
foreign, stale or damaged one is never loaded.
"""

import contextlib
import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any

from detmap.native.fingerprint import fingerprint
from detmap.native.loader import open_code
from detmap.native.settings import BOUNDS_CHECKED, MODE, PRECOMPILED, cache_folder
from detmap.native.target import Target, this_target
from detmap.utils.exceptions import InputError

PREBUILT = Path(__file__).with_name("prebuilt")
EXCEPTION_STATUS = 1  # Python's exit status after an error, unlike an interrupt or a kill

_loaded: dict[str, Any] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # its holder may not exist in the child


def load(module: str) -> Any:
    """An object whose attributes are the module's kernels, or None if they cannot be compiled."""
    if module not in _loaded:
        with _lock:
            if module not in _loaded:
                _loaded[module] = _find(module)
    return _loaded[module]


def file_stem(module: str, target: Target) -> str:
    """Without sources there is no fingerprint, and the stem fits whatever code was shipped."""
    return f"{module}-{target}-{fingerprint(module) or ''}"


def _find(module: str) -> Any:
    stem, has_source = file_stem(module, this_target()), fingerprint(module) is not None
    if library := open_code(PREBUILT, stem) or (has_source and open_code(cache_folder(), stem)):
        return library
    if None in _loaded.values():  # the precompiler has failed already
        return None
    if not has_source or getattr(sys, "frozen", False):
        return _fall_back(f"this application was packaged without {PREBUILT}")
    return _compile(module, stem)


def _compile(module: str, stem: str) -> Any:
    import tempfile
    from importlib.metadata import distributions

    # A failure is remembered until the source or Numba changes, so that it is reported once.
    version = "".join(each.version for each in distributions(name="numba"))
    failure = cache_folder() / f"failed-{stem}-numba-{version}.log"
    if MODE != PRECOMPILED and os.path.exists(failure):
        return None
    _announce_compiling()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            status, log = _run_compiler(module, Path(scratch))
            if library := open_code(Path(scratch), stem):
                for built in Path(scratch).glob(f"{stem}*"):
                    _save(cache_folder() / built.name, built.read_bytes())
                return library
    except OSError as error:
        return _fall_back(f"the precompiler could not be started ({error})")
    if status == EXCEPTION_STATUS and MODE != PRECOMPILED and _save(failure, log):
        return _fall_back(f"the precompiler failed (see {failure})")
    return _fall_back(f"the precompiler failed with status {status}", log.decode(errors="replace"))


def _run_compiler(module: str, folder: Path) -> tuple[int, bytes]:
    """Its exit status and its output. It runs in `folder`, since `-m` imports from there first."""
    import subprocess

    command = [sys.executable or "", "-m", "detmap.native.compiler", str(folder), module]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "DETMAP_BOUNDSCHECK": str(int(BOUNDS_CHECKED)),  # as it was when detmap was imported
    }
    with (folder / "log").open("wb") as log:  # a process forked meanwhile would hold a pipe open
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    return done.returncode, (folder / "log").read_bytes()


def _save(path: Path, content: bytes) -> bool:
    from detmap.utils.output import write_atomically

    with contextlib.suppress(OSError, InputError):  # a read-only cache costs only time
        write_atomically(path, content)
        return True
    return False


@functools.cache
def _announce_compiling() -> None:
    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    if os.path.isdir(cache_folder()) and os.access(cache_folder(), os.W_OK):
        _say("compiling kernels for this machine, once")
    else:
        _say(
            f"compiling kernels, as every run will while {cache_folder()} cannot be written. "
            "Set DETMAP_CACHE to a folder that can."
        )


def _fall_back(cause: str, log: str = "") -> None:
    if MODE == PRECOMPILED:
        raise RuntimeError(f"{cause}\n{log}")
    _say(f"{cause}, so kernels run on numba.njit. That gives the same figures, more slowly.")


def _say(message: str) -> None:
    import logging

    logging.getLogger("detmap").warning("detmap: %s", message)
