"""How many threads to use by default."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path


def usable_cores() -> int:
    """Those that the process may run on, within its container's quota, unless Python is told."""
    told = sys._xoptions.get("cpu_count") or os.environ.get("PYTHON_CPU_COUNT", "")
    if str(told).isdecimal() and int(told):
        return int(told)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, quota()))


@functools.cache
def quota(root: Path = Path("/")) -> float:
    """In cores: the least that Linux allows the process's control groups, or those above them."""
    least = math.inf
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = root / "sys/fs/cgroup" / controllers
                # In a container only the top may be there, and is then its own group.
                own = Path(group.lstrip("/"))
                least = min(least, *(_quota_in(mount / folder) for folder in (own, *own.parents)))
    return least


def _quota_in(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # With no limit it is "max", or -1.
            time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            return time / period if time > 0 else math.inf
    return math.inf
