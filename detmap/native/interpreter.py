"""Run kernels as Python, for a debugger or for coverage, with the arithmetic of compiled code.

Numba widens every integer to 64 bits and lets it wrap around there. Python's integers never
wrap, and NumPy's keep their array's width, so both are replaced by `Int64`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detmap.native.arguments import convert

SIGN_BIT, ALL_BITS = 1 << 63, (1 << 64) - 1
WRAPPING_OPERATORS = (
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)


class Int64(int):
    """A signed integer that keeps its low 64 bits."""

    def __new__(cls, value: Any) -> "Int64":
        return super().__new__(cls, (int(value) + SIGN_BIT & ALL_BITS) - SIGN_BIT)

    def __invert__(self) -> "Int64":
        return Int64(~int(self))

    def __neg__(self) -> "Int64":
        return Int64(-int(self))

    def __truediv__(self, other: Any) -> Any:
        return np.float64(self) / other  # which may be zero

    def __rtruediv__(self, other: Any) -> Any:
        return other / np.float64(self)


def _wrapping(operation: Callable[[Any, Any], Any], is_reflected: bool) -> Any:
    def method(self: Int64, other: Any) -> Any:
        is_integer = isinstance(other, int | np.integer | np.bool_)
        operands = (int(self), int(other) if is_integer else other)
        result = operation(*operands[::-1]) if is_reflected else operation(*operands)
        return Int64(result) if is_integer else result

    return method


for _name in WRAPPING_OPERATORS:
    setattr(Int64, f"__{_name}__", _wrapping(getattr(operator, f"__{_name}__"), False))
    setattr(Int64, f"__r{_name}__", _wrapping(getattr(operator, f"__{_name}__"), True))


class KernelArray(np.ndarray):
    """An array whose integers are read as `Int64`, and cut to the array's width when written."""

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(_not_negative(index))
        if isinstance(value, np.integer):
            return Int64(value)
        return bool(value) if isinstance(value, np.bool_) else value

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, int | np.integer):
            value = np.int64(Int64(value)).astype(self.dtype)
        super().__setitem__(_not_negative(index), value)


def _not_negative(index: Any) -> Any:
    """Compiled code would read before the array, where Python counts from its end."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, int | np.integer) and part < 0 for part in parts):
        raise IndexError(f"a kernel used the negative index {index}")
    return index


MAKERS: dict[type, Any] = {
    int: Int64,
    float: np.float64,
    bool: bool,
    np.ndarray: lambda array: array.view(KernelArray),
}


def run(function: Callable[..., Any], arguments: Sequence[Any]) -> int:
    with np.errstate(all="ignore"):
        return int(function(*convert(function, arguments, MAKERS)) or 0)
