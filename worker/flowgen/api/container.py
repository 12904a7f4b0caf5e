"""The CPUs and memory that this process may really use, and the defaults that follow from them."""

import functools
import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_LARGEST_DEFAULT_BUDGET = 64 * 2**20
# A batch is copied a few times on its way to a sink, and the worker itself needs room too.
_BUDGETS_IN_A_LIMIT = 8


@functools.cache
def cpu_count(cgroup: Path = _CGROUP) -> int:
    """The cores it may run on, lowered to a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, v1
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
        except OSError:
            continue
        if quota not in ("max", "-1"):
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


@functools.cache
def default_byte_budget(cgroup: Path = _CGROUP) -> int:
    """The `max_bytes` of a source that sets none: 64 MiB, or less under a small memory limit."""
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroup v2, v1
        try:
            limit = (cgroup / name).read_text().strip()
        except OSError:
            continue
        if limit != "max":
            return min(int(limit) // _BUDGETS_IN_A_LIMIT, _LARGEST_DEFAULT_BUDGET)
    return _LARGEST_DEFAULT_BUDGET
