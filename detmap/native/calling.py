"""The `kernel` decorator, which runs a function as precompiled code, under Numba or in Python."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from detmap.native import interpreter, store
from detmap.native.arguments import pack, parameter_kinds
from detmap.native.registry import KERNELS
from detmap.native.settings import JIT, MODE, MODES, PYTHON
from detmap.utils.exceptions import InputError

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
    """A kernel's machine code. None for other functions, and in the other modes."""
    runner = _runner(_functions[kernel]) if kernel in _functions else None
    return runner if isinstance(runner, Precompiled) else None


@functools.cache
def _runner(function: Callable[..., Any]) -> Callable[[Sequence[Any]], int]:
    if MODE and MODE not in MODES:
        raise InputError(f"DETMAP_KERNELS must be one of {', '.join(MODES)}, not {MODE!r}")
    if MODE == PYTHON:
        return functools.partial(interpreter.run, function)
    if MODE == JIT or (library := store.load(function.__module__)) is None:
        from detmap.native import jit

        return functools.partial(jit.run, function)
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
