"""The memory that this process may use, within the limits of its container or SLURM job."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_free_bytes(device: str) -> int:
    """For "cuda", the sum over all GPUs."""
    if device == "cuda":
        return sum(torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count()))
    return min([psutil.virtual_memory().available, *_read_cgroup_limits()])


def get_total_bytes() -> int:
    """The main memory, regardless of the current load."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits()])


def _read_cgroup_limits() -> list[int]:
    """The limits of this process's cgroup and its ancestors, in version 1 or 2 of the interface."""
    limits = []
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        path = Path(group.lstrip("/"))
        for directory in (path, *path.parents):
            with suppress(OSError, ValueError):  # no limit at this level
                limits.append(int((CGROUP_ROOT / controllers / directory / file_name).read_text()))
    return limits
