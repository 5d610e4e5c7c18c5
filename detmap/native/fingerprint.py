"""A checksum of everything that a module's machine code depends on, so that stale code is not run.

It is the same under every version of Python and NumPy, since one wheel serves them all.
"""

import functools
import os
import zlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from detmap.native.arguments import ArrayType, parameter_kinds
from detmap.native.registry import HELPERS, kernels_of
from detmap.native.settings import BOUNDS_CHECKED

CODE_GENERATORS = ("arguments.py", "codegen.py", "lowering.py", "vector_lowering.py")


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}{zlib.adler32(content):08x}"


@functools.cache
def fingerprint(module: str) -> str | None:
    """None where the source is absent, as in a frozen application."""
    functions: list[Any] = kernels_of(module)
    parts = [BOUNDS_CHECKED, *(_describe(parameter_kinds(each)) for each in functions)]
    for function in functions:  # the list grows by the helpers that each one calls
        description, helpers = _dependencies(function)
        parts.append(description)
        functions += [each for each in helpers if each not in functions]
    files = [os.path.join(os.path.dirname(__file__), name) for name in CODE_GENERATORS]
    files += dict.fromkeys(function.__globals__.get("__file__", "") for function in functions)
    try:
        return checksum(ascii([parts, [*map(_source_checksum, files)]]).encode())
    except OSError:
        return None


@functools.cache
def _source_checksum(path: str) -> str:
    with open(os.path.splitext(path)[0] + ".py", "rb") as source:
        return checksum(source.read())


@functools.cache
def _dependencies(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """The constants that a function reads, which Numba builds into it, and the helpers it calls."""
    names = sorted(set(_names(function.__code__)))
    values = list(_look_up(names, function.__globals__, set()))
    helpers = [value for value in values if isinstance(value, FunctionType) and value in HELPERS]
    return _describe([*values, function.__defaults__]), list(dict.fromkeys(helpers))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _look_up(names: list[str], namespace: dict[str, Any], seen: set[ModuleType]) -> Iterator[Any]:
    """The values of these names, also where one is written as an attribute of a module."""
    for value in [namespace[name] for name in names if name in namespace]:
        if not isinstance(value, ModuleType):
            yield value
        elif value not in seen and value is not np:
            seen.add(value)
            yield from _look_up(names, vars(value), seen)


def _describe(value: Any) -> str:
    if isinstance(value, int | float | bytes | str) and not isinstance(value, np.generic):
        return ascii(value)
    if isinstance(value, ArrayType):
        return f"{value.dtype.str} {value.ndim}"
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype.str} {value.shape} {checksum(value.tobytes())}"
    if isinstance(value, tuple | list):
        return f"{getattr(value, '_fields', '')}({', '.join(map(_describe, value))})"
    if isinstance(value, type) and hasattr(value, "_fields"):
        return f"{value._fields}{_describe(parameter_kinds(value))}"
    return getattr(value, "__name__", "")
