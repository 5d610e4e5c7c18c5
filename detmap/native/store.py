"""Find, build and load the machine code of a module's kernels.

Code is looked for in the installed package, then in the user's cache. A file's name holds a
fingerprint of the source and a checksum of the content, so a stale or damaged one is never loaded.

The compiler always writes an object file, which llvmlite can load anywhere. Where the system has
a linker it also writes a shared library, which loads without the cost of starting LLVM.
"""

import ctypes
import functools
import os
import sys
import threading
import zlib
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

PREBUILT = Path(__file__).with_name("prebuilt")
SHARED_LIBRARY, OBJECT_FILE = ".so", ".o"
BOUNDS_CHECKED = os.environ.get("DETMAP_BOUNDSCHECK") == "1"

_loaded: dict[str, Any] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # its holder may not exist in the child


def load(module: str) -> Any:
    """An object whose attributes are the module's kernels, as ctypes functions."""
    if module not in _loaded:
        with _lock:
            if module not in _loaded:
                stem = file_stem(module)
                found = _open(PREBUILT, stem) or _open(cache_folder(), stem)
                _loaded[module] = found or _compile_and_open(module, stem)
    return _loaded[module]


def cache_folder() -> Path:
    if chosen := os.environ.get("DETMAP_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "detmap")


@functools.cache
def processor() -> str:
    """LLVM's name for the instruction set to use: a broad one, so that wheels can travel."""
    has = __cpu_features__.get
    return "x86-64-v3" if has("AVX2") and has("FMA3") else "generic"


def file_stem(module: str) -> str:
    """The start of a file name that changes with anything that the code depends on."""
    machine = os.uname().machine if hasattr(os, "uname") else sys.version
    target = f"{sys.platform} {machine} {processor()} {BOUNDS_CHECKED}"
    sources = [_fingerprint(used) for used in _modules_used(sys.modules[module])]
    return f"{module}-{checksum(f'{target} {_toolchain()} {sources}'.encode())}"


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}{zlib.adler32(content):08x}"


@functools.cache
def _toolchain() -> list[str]:
    names = ("calling.py", "compiler.py", "lowering.py")
    return [checksum(Path(__file__).with_name(name).read_bytes()) for name in names]


def _modules_used(module: ModuleType) -> list[ModuleType]:
    """The module, and every module whose helpers it imports, directly or not."""
    from detmap.native.calling import HELPERS

    helpers, modules = set(HELPERS), [module]
    for user in modules:
        for value in vars(user).values():
            if isinstance(value, FunctionType) and value in helpers:
                owner = sys.modules[value.__module__]
                if owner not in modules:
                    modules.append(owner)
    return modules


@functools.cache
def _fingerprint(module: ModuleType) -> str:
    """Covers the source, and the constants and tuple layouts that it may have imported."""
    from detmap.native.calling import HELPERS, KERNELS

    compiled = [each for each in HELPERS + KERNELS if each.__module__ == module.__name__]
    names_read = {name for function in compiled for name in function.__code__.co_names}
    parts = [Path(str(module.__file__)).read_bytes()]
    for name, value in vars(module).items():
        if name in names_read and isinstance(value, int | float | np.ndarray):
            parts.append(np.asarray(value).tobytes())
        elif isinstance(value, type) and issubclass(value, tuple):
            parts.append(_layout(value).encode())
    return checksum(b"".join(parts))


def _layout(kind: Any) -> str:
    if hasattr(kind, "__metadata__"):
        return repr(kind.__metadata__)
    if hasattr(kind, "_fields"):
        return str([(name, _layout(field)) for name, field in kind.__annotations__.items()])
    return kind.__name__ if kind in (int, float, bool) else ""


def _open(folder: Path, stem: str) -> Any:
    try:
        names = [name for name in os.listdir(folder) if name.startswith(stem)]
    except OSError:
        return None
    for name in sorted(names, key=lambda name: not name.endswith(SHARED_LIBRARY)):
        path = folder / name
        try:
            code = path.read_bytes()
            if path.stem == f"{stem}-{checksum(code)}":
                is_linked = path.suffix == SHARED_LIBRARY
                return ctypes.CDLL(str(path.absolute())) if is_linked else _ObjectFile(code)
        except OSError:
            continue  # such as a library on a file system that forbids execution
    return None


class _ObjectFile:
    def __init__(self, code: bytes) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def __getattr__(self, name: str) -> Any:
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
        setattr(self, name, signature(self._engine.get_function_address(name)))
        return getattr(self, name)


@functools.cache
def _announce() -> None:
    import logging

    logging.getLogger("detmap").warning("detmap: compiling kernels for this machine, once")


def _compile_and_open(module: str, stem: str) -> Any:
    import contextlib
    import subprocess
    import tempfile

    from detmap.utils.exceptions import InputError
    from detmap.utils.output import write_atomically

    _announce()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Not a pipe: a process forked meanwhile would hold it open.
        with Path(scratch, "log").open("w+") as log:
            command = [sys.executable, "-P", "-m", "detmap.native.compiler", scratch, module]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            subprocess.run(command, env=environment, stdout=log, stderr=log, check=False)
            if not (library := _open(Path(scratch), stem)):
                log.seek(0)
                raise RuntimeError(f"could not compile {module}:\n{log.read()}")
        with contextlib.suppress(OSError, InputError):  # a read-only cache costs only time
            cache_folder().mkdir(parents=True, exist_ok=True)
            for built in Path(scratch).glob(f"{stem}*"):
                write_atomically(cache_folder() / built.name, built.read_bytes())
    return library
