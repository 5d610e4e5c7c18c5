"""The environment variables that say how kernels run, and where their code is cached."""

import os
from pathlib import Path

PRECOMPILED, JIT, PYTHON = MODES = ("precompiled", "jit", "python")
MODE = os.environ.get("DETMAP_KERNELS", "")  # unset: precompiled, or jit if that fails
BOUNDS_CHECKED = os.environ.get("DETMAP_BOUNDSCHECK") == "1"


def cache_folder() -> Path:
    if chosen := os.environ.get("DETMAP_CACHE"):
        return Path(chosen)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # A container's user may have no home, and code must not come from the working folder.
    return Path(caches if os.path.isabs(caches) else os.devnull, "detmap")
