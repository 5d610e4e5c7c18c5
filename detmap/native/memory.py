"""Memory for large arrays, which is used again once they are freed.

The system takes longer to supply a fresh page than kernels take to fill it. So a freed array
leaves its block here, and the next evaluation finds its pages ready.
"""

import contextlib
import math
import os
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from detmap.native.arguments import array_address

try:
    from numpy._core.multiarray import _set_madvise_hugepage  # type: ignore[attr-defined]
except ImportError:  # the name is private, and only speed depends on it

    def _set_madvise_hugepage(_enabled: bool) -> bool:
        return False


MOST_KEPT_BYTES = 128 << 20
SMALLEST_BLOCK = 1 << 17  # the C library reuses smaller ones by itself
SIZE_BITS = 3  # the sizes of blocks have so many leading bits, so that like arrays share them
LARGER_SIZES = 2  # that an array may take, where none of its own is free
CACHE_LINE = 64

# Each step on these is one operation on a dict or a list. So they need no lock, which a forked
# child might inherit held, or the garbage collector might make a thread ask for twice.
_kept: dict[int, list[np.ndarray]] = {}  # the free blocks by size, those freed last at the end
_lent: dict[int, tuple[weakref.ref[Any], np.ndarray]] = {}  # by the id of the reference


def empty(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """As `np.empty`. A block is reused only after the array and every view of it have gone."""
    count = int(math.prod(shape) if isinstance(shape, tuple) else shape)
    size = count * np.dtype(dtype).itemsize
    if not SMALLEST_BLOCK <= size <= MOST_KEPT_BYTES or np.dtype(dtype).hasobject:
        return np.empty(shape, dtype)
    block = _take_block(size)
    array = np.frombuffer(block.data, dtype, count)
    reference = weakref.ref(array, _keep_block)  # every view of the array refers to it
    _lent[id(reference)] = reference, block
    return array.reshape(shape)


def kept_bytes() -> int:
    return sum([size * len(blocks) for size, blocks in _kept.copy().items()])


def _block_size(least: int) -> int:
    step = 1 << least.bit_length() - SIZE_BITS
    return -(-least // step) * step


def _take_block(least: int) -> np.ndarray:
    size = own_size = _block_size(least)
    for _ in range(1 + LARGER_SIZES):
        try:
            return _kept[size].pop()
        except LookupError:
            size = _block_size(size + 1)
    block = np.empty(own_size + CACHE_LINE, np.uint8)
    return block[-array_address(block) % CACHE_LINE :][:own_size]


def _keep_block(reference: weakref.ref[Any]) -> None:
    """Keep a freed array's block, and let go of the sizes that were freed longest ago."""
    block = _lent.pop(id(reference))[1]
    blocks = _kept[len(block)] = _kept.pop(len(block), [])
    blocks.append(block)
    while kept_bytes() > MOST_KEPT_BYTES:
        oldest = next(iter(_kept.copy()), 0)
        try:
            _kept[oldest].pop()
        except LookupError:
            _kept.pop(oldest, None)


@contextlib.contextmanager
def small_pages() -> Iterator[None]:
    """Keep NumPy from asking Linux for huge pages, unless the user has set its variable.

    Virtual machines often hand free huge pages back to their host. Fetching one again costs more
    than it saves in columns that are written once and read a few times.
    """
    were_huge = "NUMPY_MADVISE_HUGEPAGE" not in os.environ and _set_madvise_hugepage(False)
    try:
        yield
    finally:
        if were_huge:
            _set_madvise_hugepage(True)
