"""How kernels are compiled, cached and spread over threads.

A kernel is an ordinary Numba function under `@kernel`; the functions it calls are under
`@helper`. Numba normally runs only in a child process (`compiler`, `codegen`), which turns all the
kernels of one module into machine code. `calling` finds that code, and calls it without the GIL.
A kernel can also run under `jit`, or as Python: see docs/platforms.md.

Rules for a kernel:

- Annotate each parameter: `int`, `float`, `bool`, an array type from here, or a `NamedTuple`
  of those. Return an `int` or nothing.
- Do not allocate or raise. Take buffers as arguments, and return a status.
- Indices are never negative: they do not count from the end.
- Keep bit patterns in `int64`, since Numba turns `uint64` mixed with `int64` into a float.
- Read only constants (upper-case globals) from outside, and give arrays among them a dtype.
- Import no package but NumPy at the top of its module, since the build of a wheel has no other.
- Write `not flag`, never `~flag`, which in Python is a number.
- Do without `:=`, whose type Numba may fail to infer.

With `DETMAP_BOUNDSCHECK=1`, kernels check every index and raise `IndexError`.
"""

from detmap.native.arguments import (
    ByteGrid,
    Bytes,
    FlagGrid,
    Flags,
    FloatGrid,
    Floats,
    IndexGrid,
    Indices,
    IntGrid,
    Ints,
    SingleGrid,
    array_of,
    empty,
    helper,
    rare_helper,
    scratch,
)
from detmap.native.calling import kernel
from detmap.native.threads import (
    chunk_ranges,
    parallel_for,
    parallel_for_rows,
    parallel_map,
    parallel_map_in_order,
    rows_of_task,
    use_threads,
)

__all__ = [
    "ByteGrid",
    "Bytes",
    "FlagGrid",
    "Flags",
    "FloatGrid",
    "Floats",
    "IndexGrid",
    "Indices",
    "IntGrid",
    "Ints",
    "SingleGrid",
    "array_of",
    "chunk_ranges",
    "empty",
    "helper",
    "kernel",
    "parallel_for",
    "parallel_for_rows",
    "parallel_map",
    "parallel_map_in_order",
    "rare_helper",
    "rows_of_task",
    "scratch",
    "use_threads",
]
