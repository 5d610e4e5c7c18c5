"""Check the numbers, lists and arrays that callers pass. Each error names the argument."""

import contextlib
import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from detmap.utils.exceptions import InputError


def _as_float(value: Any) -> float:
    """Any single number, such as a tensor's maximum. NaN for anything else."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not isinstance(value, bool | str | bytes):
            return float(value)
    return math.nan


def finite_number(value: Any, name: str) -> float:
    if not math.isfinite(number := _as_float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r:.80}")
    return number


def positive_number(value: Any, name: str, below: float = math.inf) -> float:
    if not 0 < (number := _as_float(value)) < below:
        limit = f" below {below:g}" if below < math.inf else ""
        raise InputError(f"{name} must be a positive number{limit}, not {value!r:.80}")
    return number


def fraction(value: Any, name: str) -> float:
    if not 0 <= (number := _as_float(value)) <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value!r:.80}")
    return number


def whole_number(value: Any, name: str, lowest: int = 1, highest: float = math.inf) -> int:
    if not (isinstance(value, Integral) and lowest <= int(value) <= highest):
        limit = f" to {highest:,}" if highest < math.inf else ""
        raise InputError(f"{name} must be a whole number from {lowest}{limit}, not {value!r:.80}")
    return int(value)


def first_few(values: Iterable[Any], most: int = 4) -> str:
    """The first few values, for a message."""
    shown = [f"{value!r:.60}" for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def as_list(values: Any) -> list[Any]:
    """An option's values, given as one value, several, or text with commas."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, Iterable) else [values]


def as_array(value: Any, what: str) -> np.ndarray:
    """A numeric array from a list, an array or a tensor. It may share memory with `value`."""
    if hasattr(value, "detach"):
        try:
            return value.numpy(force=True)
        except TypeError:  # NumPy has no bfloat16 or float8; float32 holds them exactly
            return value.detach().float().cpu().numpy()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [as_array(row, what) for row in value]
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what}: expected a regular array of numbers ({error})") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what}: expected numbers, got {value!r:.60}")
    return array
