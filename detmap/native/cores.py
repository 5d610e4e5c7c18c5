"""How many cores this process may use."""

import functools
import math
import os
from pathlib import Path, PurePosixPath

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_cores() -> int:
    """A container sees all the host's cores, but is paused once it has used up its CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota(OWN_CGROUPS, CGROUP_ROOT)))


@functools.cache
def cpu_quota(own_cgroups: Path, root: Path) -> float:
    """The lowest quota, in cores, of this process's cgroup and those above it; inf if none.

    A container may see its own cgroup at the root under a path that is the host's, so folders
    that do not exist are passed over.
    """
    quotas = [math.inf]
    for line in _read(own_cgroups).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # cgroup v2
                quotas.append(_ratio(*_read(root / folder / "cpu.max").partition(" ")[::2]))
            elif "cpu" in controllers.split(","):
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
                quotas.append(_ratio(*(_read(root / "cpu" / folder / name) for name in names)))
    return min(quotas)


def _ratio(quota: str, period: str) -> float:
    """No quota is written as "max" or as -1."""
    is_set = quota.isdecimal() and period.isdecimal() and int(quota) * int(period) > 0
    return int(quota) / int(period) if is_set else math.inf


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
