"""What kernels are made of: the types of their parameters, their helpers, and memory for arrays."""

import contextlib
import ctypes
import functools
import itertools
import math
import os
import struct
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

# ---- Types, and Python's values as arguments -----------------------------------------------------

# In NumPy's C interface, an array's first field after the object's header points to its data.
DATA_POINTER = object.__basicsize__
_POINTER_AT = ctypes.c_void_p.from_address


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
Singles: TypeAlias = Annotated[np.ndarray, array_of(np.float32)]
SingleGrid: TypeAlias = Annotated[np.ndarray, array_of(np.float32, 2)]
ByteGrid: TypeAlias = Annotated[np.ndarray, array_of(np.uint8, 2)]
FlagGrid: TypeAlias = Annotated[np.ndarray, array_of(np.bool_, 2)]
IndexGrid: TypeAlias = Annotated[np.ndarray, array_of(np.int32, 2)]
IntGrid: TypeAlias = Annotated[np.ndarray, array_of(np.int64, 2)]
FloatGrid: TypeAlias = Annotated[np.ndarray, array_of(np.float64, 2)]


class Scratch:
    """Stands for an uninitialised array in a step of `parallel_for`. Each thread has its own."""

    __slots__ = ("dtype", "nbytes", "ndim", "shape")

    def __init__(self, shape: int | tuple[int, ...], dtype: type = np.float64) -> None:
        self.shape = shape if isinstance(shape, tuple) else (shape,)
        self.ndim, self.dtype = len(self.shape), np.dtype(dtype)
        self.nbytes = int(math.prod(self.shape)) * self.dtype.itemsize


scratch: Callable[..., Any] = Scratch  # under this name it passes for an array with mypy


@functools.cache
def parameter_kinds(annotated: Any) -> list[Any]:
    """Give the annotations of a kernel's parameters, or of a NamedTuple's fields."""
    return [
        getattr(annotation, "__metadata__", [annotation])[0]
        for name, annotation in annotated.__annotations__.items()
        if name != "return"
    ]


def pack(kinds: list[Any], values: Iterable[Any], slots: list[Any]) -> None:
    """Append the 64-bit slots that machine code takes, which `codegen` unpacks.

    A number has one slot. An array has its address, followed by its shape. A `Scratch` has no
    address yet, and stands in that slot itself.
    """
    for kind, value in zip(kinds, values, strict=True):
        if type(kind) is ArrayType:
            is_array = isinstance(value, np.ndarray) and value.flags.c_contiguous
            if not (is_array or type(value) is Scratch) or (value.dtype, value.ndim) != kind:
                raise _wrong_array(kind, value)
            slots.append(_POINTER_AT(id(value) + DATA_POINTER).value or 0 if is_array else value)
            slots += value.shape
        elif kind is int or kind is bool:
            slots.append(int(value))
        elif kind is float:
            slots += struct.unpack("q", struct.pack("d", value))
        else:
            pack(parameter_kinds(kind), value, slots)


def convert(
    annotated: Any, values: Iterable[Any], makers: Mapping[type, Callable[[Any], Any]]
) -> list[Any]:
    """Convert values to exactly their declared types, for kernels that run inside this process.

    `makers` gives the stand-in for each of `int`, `float`, `bool` and `np.ndarray`.
    """
    converted = []
    for kind, value in zip(parameter_kinds(annotated), values, strict=True):
        if type(kind) is ArrayType:
            if (value.dtype, value.ndim) != kind or not value.flags.c_contiguous:
                raise _wrong_array(kind, value)
            converted.append(makers[np.ndarray](_writable_view(value)))
        elif kind in makers:
            converted.append(makers[kind](value))
        else:
            converted.append(kind(*convert(kind, value, makers)))
    return converted


def _wrong_array(kind: ArrayType, value: Any) -> TypeError:
    return TypeError(f"expected a contiguous {kind}, got {value.dtype} {value.shape}")


def array_address(array: np.ndarray) -> int:
    """Give `array.ctypes.data`, in a tenth of the time."""
    return _POINTER_AT(id(array) + DATA_POINTER).value or 0


def _writable_view(array: np.ndarray) -> np.ndarray:
    """View a read-only array as writable.

    To Numba it is another type, for which it would compile a kernel again.
    """
    interface = array.__array_interface__ | {"data": (array_address(array), False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


# ---- Kernels and their helpers -------------------------------------------------------------------

Function = TypeVar("Function", bound=Callable[..., Any])

BOUNDS_CHECKED = os.environ.get("DETMAP_BOUNDSCHECK") == "1"

KERNELS: list[Callable[..., Any]] = []
HELPERS: list[Callable[..., Any]] = []
RARE_HELPERS: list[Callable[..., Any]] = []


def helper(function: Function) -> Function:
    """Mark a function that kernels call. It is inlined there, and stays plain Python here."""
    HELPERS.append(function)
    return function


def rare_helper(function: Function) -> Function:
    """Mark a helper as not inlined, so it takes no registers from a loop that seldom runs it."""
    RARE_HELPERS.append(function)
    return helper(function)


def kernels_of(module: str) -> list[Callable[..., Any]]:
    return [function for function in KERNELS if function.__module__ == module]


# ---- Memory that is used again -------------------------------------------------------------------
#
# The system takes longer to supply a fresh page than kernels take to fill it. So a freed array
# leaves its block here, and the next evaluation finds its pages ready. No Python runs when an array
# is freed, since a Ctrl-C that came during such a callback would be lost.

MOST_KEPT_BYTES = 160 << 20  # in blocks that are free or in use. Any others go with their arrays.
RECENT_LOANS = 256  # a few evaluations' worth. A block unused for longer gives way to a new one.
SMALLEST_BLOCK = 1 << 17  # the C library reuses smaller ones by itself
SIZE_BITS = 5  # the sizes of blocks have so many leading bits, so that like arrays share them
LARGER_SIZES = 8  # that an array may take, where none of its own is free
CACHE_LINE, HUGE_PAGE, LARGE_BLOCK = 64, 2 << 20, 8 << 20
SHARED_BYTES = 16 << 20  # from which small blocks are cut. They may stay, beside those kept.


class _Loan(NamedTuple):
    """The latest use of a block."""

    array: weakref.ref[Any]  # every view of the array refers to it
    block: np.ndarray
    number: int


# Each step on these is one operation on a dict or a list. So they need no lock, which a forked
# child might inherit held.
_loans: dict[int, _Loan] = {}  # oldest first, by the id of the reference
_ended: dict[int, list[weakref.ref[Any]]] = {}  # the references to freed arrays, by size of block
_loan_numbers = itertools.count()


def empty(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Allocate as `np.empty` does.

    A block is reused only after the array and every view of it have gone.
    """
    count, dtype = int(math.prod(shape) if isinstance(shape, tuple) else shape), np.dtype(dtype)
    size = count * dtype.itemsize
    if not SMALLEST_BLOCK <= size <= MOST_KEPT_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    ended = _ended_loan(size)
    block = ended.block if ended else _new_block(_block_size(size))
    array = np.frombuffer(block.data, dtype, count)
    reference = weakref.ref(array, _ended.setdefault(len(block), []).append)
    loan = _loans[id(reference)] = _Loan(reference, block, next(_loan_numbers))
    if not ended or not _loans.pop(id(ended.array), None):
        _make_room_for(loan)
    return array.reshape(shape)


def release_blocks() -> None:
    """Stop keeping any block for later, in a process whose memory is rationed."""
    _loans.clear()


def kept_bytes() -> int:
    return sum([_own_bytes(loan.block) for loan in _loans.copy().values()])


def _own_bytes(block: np.ndarray) -> int:
    """Count what letting go of a block would free: nothing, if it was cut from the shared one."""
    return 0 if block.base is _shared.base else len(block)


def _block_size(least: int) -> int:
    step = 1 << least.bit_length() - SIZE_BITS
    return -(-least // step) * step


def _ended_loan(least: int) -> _Loan | None:
    """Find a loan whose block is free again, and has about this size."""
    size = _block_size(least)
    for _ in range(1 + LARGER_SIZES):
        while references := _ended.get(size):
            try:
                reference = references.pop()
                return _loans[id(reference)]
            except LookupError:  # another thread took it, or the block has given way
                continue
        size = _block_size(size + 1)
    return None


def _new_block(size: int) -> np.ndarray:
    """Lay the blocks of a large input on huge pages, each of which spares 511 page faults.

    NumPy asks for such pages only for large arrays, so the first small blocks are cut from one.
    For a small input, clearing them would cost more than the faults do.
    """
    global _has_large_input
    _has_large_input |= size >= LARGE_BLOCK
    if _has_large_input and size < HUGE_PAGE:
        with contextlib.suppress(IndexError):  # it is used up, or another thread has it
            rest = _uncut.pop()
            _uncut.extend([rest[size:]] * (len(rest) - size >= HUGE_PAGE))
            return rest[:size]
    return _aligned(size, HUGE_PAGE if _has_large_input and size >= HUGE_PAGE else CACHE_LINE)


def _aligned(size: int, alignment: int) -> np.ndarray:
    block = np.empty(size + alignment, np.uint8)
    return block[-array_address(block) % alignment :][:size]


_shared = _aligned(SHARED_BYTES, HUGE_PAGE)
_uncut, _has_large_input = [_shared], False


def _make_room_for(new: _Loan) -> None:
    """Let go of the blocks that were lent longest ago, or else of the new one.

    If recent blocks gave way, a repeated evaluation that needs more than is kept would find none.
    """
    excess = kept_bytes() - MOST_KEPT_BYTES
    for key, loan in _loans.copy().items():
        if excess <= 0:
            return
        may_go = loan is new or loan.number < new.number - RECENT_LOANS
        if may_go and _own_bytes(loan.block) and _loans.pop(key, None) is not None:
            excess -= len(loan.block)
