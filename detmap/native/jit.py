"""Run kernels on plain `numba.njit`, with Numba's own cache. It uses none of Numba's internals."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np

from detmap.native import lowering, vector_lowering  # noqa: F401
from detmap.native.arguments import convert
from detmap.native.intrinsics import interpret

MAKERS: dict[type, Any] = {int: np.int64, float: float, bool: bool, np.ndarray: np.asarray}

_dispatchers: dict[Callable[..., Any], Any] = {}


def run(function: Callable[..., Any], version: str | None, arguments: Sequence[Any]) -> int:
    """Call a kernel through `numba.njit`. `version` is the fingerprint of the function's module."""
    if numba.config.DISABLE_JIT:  # `njit` would hand back Python, whose integers do not wrap
        return interpret(function, arguments)
    if function not in _dispatchers:
        # Several threads may get here at once, and all must use the same dispatcher.
        _dispatchers.setdefault(function, _dispatcher(function, version))
    return int(_dispatchers[function](*convert(function, arguments, MAKERS)) or 0)


def _dispatcher(function: Callable[..., Any], version: str | None) -> Any:
    lowering.register_helpers(lowering.OPTIONS)
    njit = functools.partial(numba.njit, nogil=True, **lowering.OPTIONS)
    if version is None:
        return njit(function)
    # Numba's cache would miss a change to a helper or a constant in another file. It goes by the
    # function's name, so put the fingerprint there.
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ = f"{function.__name__}_{version}"
    try:
        return njit(renamed, cache=True)
    except RuntimeError:  # no folder for the cache can be written
        return njit(function)
