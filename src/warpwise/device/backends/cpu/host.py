"""Facts about this machine's processor and memory."""

import functools
import platform
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def processor_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine() or "CPU"


@functools.cache
def total_bytes() -> int:
    """The machine's memory, or the container's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # "max" stands for no limit
            limits.append(int(Path(path).read_text()))
    return min(limits)


def free_bytes() -> int:
    return min(psutil.virtual_memory().available, max(total_bytes() - psutil.Process().memory_info().rss, 0))
