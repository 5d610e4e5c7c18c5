"""Turn callers' lists, arrays and tensors into NumPy arrays, without importing torch."""

from typing import Any

import numpy as np

from detmap.utils.exceptions import InputError


def as_array(value: Any, what: str) -> np.ndarray:
    """A numeric array that may share memory with `value`. `what` names it in an error."""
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
