"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """The cores in this process's affinity mask, or fewer under a cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *map(math.ceil, _quotas(Path("/sys/fs/cgroup"), _own_group()))]))


def _own_group() -> Path:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                return Path(path.lstrip("/"))
    return Path()


def _quotas(root: Path, group: Path) -> Iterator[float]:
    """In cores, of a group and those above it, under either version of cgroups."""
    for level in (group, *group.parents):
        with suppress(OSError, ValueError):  # "max" stands for no quota
            quota, period = (root / level / "cpu.max").read_text().split()
            yield int(quota) / int(period)
        with suppress(OSError, ValueError):
            folder = root / "cpu" / level
            if (microseconds := int((folder / "cpu.cfs_quota_us").read_text())) > 0:
                yield microseconds / int((folder / "cpu.cfs_period_us").read_text())
