"""How large arrays get their pages."""

import contextlib
import os
from collections.abc import Iterator

try:
    from numpy._core.multiarray import _set_madvise_hugepage  # type: ignore[attr-defined]
except ImportError:  # the name is private, and only speed depends on it

    def _set_madvise_hugepage(_enabled: bool) -> bool:
        return False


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
