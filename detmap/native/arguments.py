"""The types of a kernel's parameters, and how Python's values become arguments of those types."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int


def array_of(dtype: type, ndim: int = 1) -> ArrayType:
    """Describe a C-contiguous array parameter: `Annotated[np.ndarray, array_of(np.uint32)]`."""
    return ArrayType(np.dtype(dtype), ndim)


Bytes: TypeAlias = Annotated[np.ndarray, array_of(np.uint8)]
Flags: TypeAlias = Annotated[np.ndarray, array_of(np.bool_)]
Indices: TypeAlias = Annotated[np.ndarray, array_of(np.int32)]
Ints: TypeAlias = Annotated[np.ndarray, array_of(np.int64)]
Floats: TypeAlias = Annotated[np.ndarray, array_of(np.float64)]
IntGrid: TypeAlias = Annotated[np.ndarray, array_of(np.int64, 2)]
FloatGrid: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 2)]


@functools.cache
def parameter_kinds(annotated: Any) -> list[Any]:
    """The annotations of a kernel's parameters, or of a NamedTuple's fields."""
    return [
        getattr(annotation, "__metadata__", [annotation])[0]
        for name, annotation in annotated.__annotations__.items()
        if name != "return"
    ]


def pack(annotated: Any, values: Iterable[Any], slots: list[int]) -> None:
    """Append the 64-bit slots that machine code takes, which `codegen` unpacks.

    A number has one slot. An array has its address, followed by its shape.
    """
    for kind, value in zip(parameter_kinds(annotated), values, strict=True):
        if type(kind) is ArrayType:
            _require_array(kind, value)
            slots.append(_address(value))
            slots += value.shape
        elif kind is float:
            slots += struct.unpack("q", struct.pack("d", value))
        elif kind is int or kind is bool:
            slots.append(int(value))
        else:
            pack(kind, value, slots)


def convert(
    annotated: Any, values: Iterable[Any], makers: Mapping[type, Callable[[Any], Any]]
) -> list[Any]:
    """The values as exactly their declared types, for kernels that run inside this process.

    `makers` gives the stand-in for each of `int`, `float`, `bool` and `np.ndarray`.
    """
    converted = []
    for kind, value in zip(parameter_kinds(annotated), values, strict=True):
        if type(kind) is ArrayType:
            _require_array(kind, value)
            converted.append(makers[np.ndarray](_writable_view(value)))
        elif kind in makers:
            converted.append(makers[kind](value))
        else:
            converted.append(kind(*convert(kind, value, makers)))
    return converted


def _require_array(kind: ArrayType, value: np.ndarray) -> None:
    if (value.dtype, value.ndim) != kind or not value.flags.c_contiguous:
        raise TypeError(f"expected a contiguous {kind}, got {value.dtype} {value.shape}")


def _address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # several times the quicker way
    except (TypeError, ValueError):  # it is read-only or empty
        return array.ctypes.data


def _writable_view(array: np.ndarray) -> np.ndarray:
    """To Numba a read-only array is another type, for which it would compile a kernel again."""
    interface = array.__array_interface__ | {"data": (_address(array), False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
