"""Find, load and call a kernel's machine code.

It lies in the installed package or in the user's cache, or is compiled now. A file's name holds its
target, a fingerprint of the source and a checksum of its content, so a foreign, stale or damaged
one is never loaded.
"""

import contextlib
import ctypes
import functools
import importlib
import os
import struct
import sys
import threading
import zlib
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from detmap.native.arguments import (
    BOUNDS_CHECKED,
    HELPERS,
    KERNELS,
    ArrayType,
    kernels_of,
    pack,
    parameter_kinds,
)
from detmap.native.intrinsics import interpret
from detmap.utils import InputError

# ---- Settings ------------------------------------------------------------------------------------

PRECOMPILED, JIT, PYTHON = MODES = ("precompiled", "jit", "python")
MODE = os.environ.get("DETMAP_KERNELS", "")  # unset: precompiled, or jit if that fails


def cache_folder() -> str:
    if chosen := os.environ.get("DETMAP_CACHE"):
        return chosen
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # A container's user may have no home, and code must not come from the working folder.
    return os.path.join(caches if os.path.isabs(caches) else os.devnull, "detmap")


# ---- The system and the processor that code is for -----------------------------------------------

AVX2, GENERIC = "x86-64-v3", "generic"  # LLVM's names for broad instruction sets
OLDEST_MACOS = {"arm64": "11.0", "x86_64": "10.15"}


class Target(NamedTuple):
    system: str  # as `sys.platform`
    machine: str  # as `uname -m`
    cpu: str = GENERIC

    def __str__(self) -> str:
        return "-".join(self)

    def variants(self) -> list["Target"]:
        """List this target, and then the others that a wheel for its platform must serve."""
        cpus = [self.cpu, AVX2, GENERIC] if self.machine == "x86_64" else [self.cpu]
        return [self._replace(cpu=cpu) for cpu in dict.fromkeys(cpus)]


@functools.cache
def this_target() -> Target:
    if sys.platform == "win32":  # the `platform` module would ask WMI, which is slow
        machine = "arm64" if "(ARM64)" in sys.version else "x86_64"
    else:
        machine = os.uname().machine
    return Target(sys.platform, machine, AVX2 if machine == "x86_64" and _has_avx2() else GENERIC)


def _has_avx2() -> bool:
    """Ask NumPy, under a private name, whether the processor has AVX2.

    Starting LLVM takes much longer.
    """
    try:
        from numpy._core._multiarray_umath import __cpu_features__ as features

        return features["AVX2"] and features["FMA3"]
    except (ImportError, KeyError):
        from llvmlite.binding import get_host_cpu_features

        host = get_host_cpu_features()
        return bool(host.get("avx2") and host.get("fma"))


# ---- The fingerprint -----------------------------------------------------------------------------
#
# It is a checksum of all that a module's machine code depends on. It is the same under every
# version of Python and NumPy, since one wheel serves them all.

CODE_GENERATORS = ("arguments.py", "codegen.py", "lowering.py", "vector_lowering.py")


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}{zlib.adler32(content):08x}"


@functools.cache
def fingerprint(module: str) -> str | None:
    """Hash all that a module's kernels depend on.

    None where the source is absent, as in a frozen application.
    """
    functions: list[Any] = kernels_of(module)
    signatures = [_describe(parameter_kinds(each)) for each in functions]
    unread = set(HELPERS)  # functions are not looked at twice, and nor is a name in a file
    seen: dict[str, set[str]] = {}
    values: list[Any] = []
    for function in functions:  # the list grows by the helpers that each one calls
        names, namespace = _names(function.__code__), function.__globals__
        known = seen.setdefault(namespace.get("__file__", ""), set())
        if new_names := sorted(namespace.keys() & names - known):
            found = _look_up(new_names, namespace, names, set())
            known.update(name for name in new_names if not isinstance(namespace[name], ModuleType))
            values += found
            functions += (
                helpers := [each for each in found if type(each) is FunctionType and each in unread]
            )
            unread.difference_update(helpers)
        values += function.__defaults__ or ()
    files = [*(os.path.join(os.path.dirname(__file__), name) for name in CODE_GENERATORS), *seen]
    try:
        parts = BOUNDS_CHECKED, signatures, _describe(values), [*map(_source_checksum, files)]
    except OSError:
        return None
    return checksum(ascii(parts).encode())


@functools.cache
def _source_checksum(path: str) -> str:
    return checksum(_content(os.path.splitext(path)[0] + ".py"))


def _names(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names |= _names(constant)
    return names


def _look_up(
    wanted: list[str], namespace: dict[str, Any], names: set[str], seen: set[ModuleType]
) -> list[Any]:
    """Give the values of some names, and of all `names` as attributes of the modules among those.

    Numba builds the constants that a function reads into its code.
    """
    values = []
    for value in map(namespace.__getitem__, wanted):
        if not isinstance(value, ModuleType):
            values.append(value)
        elif value not in seen and value is not np:
            seen.add(value)
            values += _look_up(sorted(vars(value).keys() & names), vars(value), names, seen)
    return values


def _describe(value: Any) -> str:
    """Describe a value for the fingerprint. The most frequent kinds come first."""
    if type(value) is int:
        return str(value)
    if type(value) is FunctionType:
        return value.__name__
    if type(value) is ArrayType:
        return f"{value.dtype.kind}{value.dtype.itemsize} {value.ndim}"
    if isinstance(value, type):
        return _describe_record(value) if hasattr(value, "_fields") else value.__name__
    if isinstance(value, int | float | bytes | str) and not isinstance(value, np.generic):
        return ascii(value)
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype.str} {value.shape} {checksum(value.tobytes())}"
    if isinstance(value, tuple | list):
        return f"{getattr(value, '_fields', '')}({', '.join(map(_describe, value))})"
    return getattr(value, "__name__", "")


@functools.cache
def _describe_record(kind: Any) -> str:
    return f"{kind._fields}{_describe(parameter_kinds(kind))}"


# ---- Loading -------------------------------------------------------------------------------------
#
# An object file loads anywhere, through llvmlite. A shared library needs a linker to make it, but
# loads without the cost of starting LLVM.

SHARED_LIBRARY, OBJECT_FILE = ".so", ".o"
# The C functions whose last bit depends on the library that supplies them.
ROUNDING_FUNCTIONS = ("strtod", "exp", "log", "pow", "sin", "cos", "tan", "atan2")


def file_name(stem: str, content: bytes, suffix: str) -> str:
    return f"{stem}-{checksum(content)}{suffix}"


def open_code(folder: str, stem: str) -> Any:
    """Open an undamaged file with this stem, as an object of kernels, or give None."""
    for name in sorted(_files_in(folder, stem), key=lambda name: not name.endswith(SHARED_LIBRARY)):
        path, suffix = os.path.abspath(os.path.join(folder, name)), os.path.splitext(name)[1]
        try:
            code = _content(path)
            if name.endswith(checksum(code) + suffix):
                return ctypes.CDLL(path) if suffix == SHARED_LIBRARY else _ObjectFile(code)
        except OSError:
            continue  # such as a library on a file system that forbids execution
    return None


def _files_in(folder: str, stem: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(stem)]
    except OSError:
        return []


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


@functools.cache
def use_pythons_c_library() -> None:
    """Point LLVM at Python's C library.

    On Windows it would find the old msvcrt first, whose `strtod` may misround.
    """
    if sys.platform == "win32":
        from llvmlite.binding import add_symbol

        library = ctypes.CDLL("ucrtbase")
        for name in ROUNDING_FUNCTIONS:
            add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)


class _ObjectFile:
    def __init__(self, code: bytes) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        use_pythons_c_library()
        machine = llvm.Target.from_default_triple().create_target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def __getattr__(self, name: str) -> Any:
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
        setattr(self, name, signature(self._engine.get_function_address(name)))
        return getattr(self, name)


# ---- Finding or compiling ------------------------------------------------------------------------

PREBUILT = os.path.join(os.path.dirname(__file__), "prebuilt")
EXCEPTION_STATUS = 1  # Python's exit status after an error, unlike an interrupt or a kill

_loaded: dict[str, Any] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # its holder may not exist in the child


def load(module: str) -> Any:
    """Load a module's kernels as an object, or give None if they cannot be compiled."""
    if module not in _loaded:
        with _lock:
            if module not in _loaded:
                _loaded[module] = _find(module)
    return _loaded[module]


def open_compiled_kernels() -> None:
    """Load the kernels of the modules imported so far, as far as they need no compiling."""
    if MODE in (JIT, PYTHON):
        return
    for module in {function.__module__ for function in KERNELS} - _loaded.keys():
        importlib.import_module(module)  # which waits, if another thread is halfway through it
        with _lock:
            if module not in _loaded and (library := _open_compiled(module)):
                _loaded[module] = library


def file_stem(module: str, target: Target) -> str:
    """Name a module's compiled file.

    Without sources there is no fingerprint, and the stem fits whatever code was shipped.
    """
    return f"{module}-{target}-{fingerprint(module) or ''}"


def _open_compiled(module: str) -> Any:
    stem, has_source = file_stem(module, this_target()), fingerprint(module) is not None
    return open_code(PREBUILT, stem) or (has_source and open_code(cache_folder(), stem))


def _find(module: str) -> Any:
    if library := _open_compiled(module):
        return library
    if None in _loaded.values():  # the precompiler has failed already
        return None
    if fingerprint(module) is None or getattr(sys, "frozen", False):
        return _fall_back(f"this application was packaged without {PREBUILT}")
    return _compile(module, file_stem(module, this_target()))


def _compile(module: str, stem: str) -> Any:
    import tempfile
    from importlib.metadata import distributions

    # A failure is remembered until the source or Numba changes, so that it is reported once.
    version = "".join(each.version for each in distributions(name="numba"))
    failure = os.path.join(cache_folder(), f"failed-{stem}-numba-{version}.log")
    if MODE != PRECOMPILED and os.path.exists(failure):
        return None
    _announce_compiling()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            status, log = _run_compiler(module, scratch)
            if library := open_code(scratch, stem):
                for name in _files_in(scratch, stem):
                    _save(os.path.join(cache_folder(), name), _content(os.path.join(scratch, name)))
                return library
    except OSError as error:
        return _fall_back(f"the precompiler could not be started ({error})")
    if status == EXCEPTION_STATUS and MODE != PRECOMPILED and _save(failure, log):
        return _fall_back(f"the precompiler failed (see {failure})")
    return _fall_back(f"the precompiler failed with status {status}", log.decode(errors="replace"))


def _run_compiler(module: str, folder: str) -> tuple[int, bytes]:
    """Run the compiler, and give its exit status and output.

    It runs in `folder`, since `-m` imports from there first.
    """
    import subprocess

    command = [sys.executable or "", "-m", "detmap.native.compiler", folder, module]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "DETMAP_BOUNDSCHECK": str(int(BOUNDS_CHECKED)),  # as it was when detmap was imported
    }
    log_path = os.path.join(folder, "log")
    with open(log_path, "wb") as log:  # a process forked meanwhile would hold a pipe open
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    return done.returncode, _content(log_path)


def _save(path: str, content: bytes) -> bool:
    from detmap.utils.paths import replace_file

    with contextlib.suppress(OSError):  # a read-only cache costs only time
        replace_file(path, content)
        return True
    return False


@functools.cache
def _announce_compiling() -> None:
    with contextlib.suppress(OSError):
        os.makedirs(cache_folder(), exist_ok=True)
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


# ---- Calling -------------------------------------------------------------------------------------

Arguments = ParamSpec("Arguments")

_functions: dict[Callable[..., Any], Callable[..., Any]] = {}  # by the kernel that wraps each


def kernel(function: Callable[Arguments, int | None]) -> Callable[Arguments, int]:
    """Run `function` as machine code, without the GIL."""
    KERNELS.append(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        return _runner(function)(arguments)

    _functions[call] = function
    return call  # type: ignore[return-value]


def precompiled(kernel: Callable[..., Any]) -> "Precompiled | None":
    """Give a kernel's machine code. None for other functions, and in the other modes."""
    runner = _runner(_functions[kernel]) if kernel in _functions else None
    return runner if isinstance(runner, Precompiled) else None


@functools.cache
def _runner(function: Callable[..., Any]) -> Callable[[Sequence[Any]], int]:
    if MODE and MODE not in MODES:
        raise InputError(f"DETMAP_KERNELS must be one of {', '.join(MODES)}, not {MODE!r}")
    if MODE == PYTHON:
        return functools.partial(interpret, function)
    if MODE == JIT or (library := load(function.__module__)) is None:
        from detmap.native import jit

        use_pythons_c_library()
        return functools.partial(jit.run, function, fingerprint(function.__module__))
    return Precompiled(function, getattr(library, function.__name__))


class Precompiled:
    def __init__(self, function: Callable[..., Any], entry: Any) -> None:
        self.name, self.kinds, self._entry = function.__name__, parameter_kinds(function), entry
        self.address = ctypes.cast(entry, ctypes.c_void_p).value

    def __call__(self, arguments: Sequence[Any]) -> int:
        slots: list[int] = []
        pack(self.kinds, arguments, slots)
        return self.run_packed(struct.pack(f"{len(slots)}q", *slots))

    def run_packed(self, packed: bytes) -> int:
        result, exception = ctypes.c_int64(), ctypes.c_void_p()
        # Numba's own calling convention: a status comes back, and the result by reference.
        if self._entry(ctypes.byref(result), ctypes.byref(exception), packed):
            raise IndexError(f"the kernel {self.name} used an index outside an array")
        return result.value
