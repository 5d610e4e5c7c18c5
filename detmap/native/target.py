"""The system and the processor that machine code is for."""

import functools
import os
import sys
from typing import NamedTuple

AVX2, GENERIC = "x86-64-v3", "generic"  # LLVM's names for broad instruction sets
OLDEST_MACOS = {"arm64": "11.0", "x86_64": "10.15"}


class Target(NamedTuple):
    system: str  # as `sys.platform`
    machine: str  # as `uname -m`
    cpu: str = GENERIC

    def __str__(self) -> str:
        return "-".join(self)

    def variants(self) -> list["Target"]:
        """This target, and then the others that a wheel for its platform must serve."""
        cpus = [self.cpu, AVX2, GENERIC] if self.machine == "x86_64" else [self.cpu]
        return [self._replace(cpu=cpu) for cpu in dict.fromkeys(cpus)]


@functools.cache
def this_target() -> Target:
    if sys.platform == "win32":  # the `platform` module would ask WMI, which is slow
        machine = "arm64" if "(ARM64)" in sys.version else "x86_64"
    else:
        machine = os.uname().machine
    return Target(sys.platform, machine, AVX2 if machine == "x86_64" and _has_avx2() else GENERIC)


def _has_avx2() -> bool:
    """NumPy knows already, under a private name. Starting LLVM to ask takes much longer."""
    try:
        from numpy._core._multiarray_umath import __cpu_features__ as features

        return features["AVX2"] and features["FMA3"]
    except (ImportError, KeyError):
        from llvmlite.binding import get_host_cpu_features

        host = get_host_cpu_features()
        return bool(host.get("avx2") and host.get("fma"))
