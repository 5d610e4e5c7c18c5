"""The `kernel` decorator, which runs a function as precompiled code, under Numba or in Python."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from detmap.native import interpreter, store
from detmap.native.arguments import pack
from detmap.native.registry import KERNELS
from detmap.native.settings import JIT, MODE, MODES, PYTHON
from detmap.utils.exceptions import InputError

Arguments = ParamSpec("Arguments")


def kernel(function: Callable[Arguments, int | None]) -> Callable[Arguments, int]:
    """Run `function` as machine code, without the GIL."""
    KERNELS.append(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        return _runner(function)(arguments)

    return call  # type: ignore[return-value]


@functools.cache
def _runner(function: Callable[..., Any]) -> Callable[[Sequence[Any]], int]:
    if MODE and MODE not in MODES:
        raise InputError(f"DETMAP_KERNELS must be one of {', '.join(MODES)}, not {MODE!r}")
    if MODE == PYTHON:
        return functools.partial(interpreter.run, function)
    if MODE == JIT or (library := store.load(function.__module__)) is None:
        from detmap.native import jit

        return functools.partial(jit.run, function)
    return functools.partial(_run_precompiled, function, getattr(library, function.__name__))


def _run_precompiled(function: Callable[..., Any], entry: Any, arguments: Sequence[Any]) -> int:
    slots: list[int] = []
    pack(function, arguments, slots)
    packed = struct.pack(f"{len(slots)}q", *slots)
    result, exception = ctypes.c_int64(), ctypes.c_void_p()
    # Numba's own calling convention: a status comes back, and the result by reference.
    if entry(ctypes.byref(result), ctypes.byref(exception), packed):
        raise IndexError(f"the kernel {function.__name__} used an index outside an array")
    return result.value
