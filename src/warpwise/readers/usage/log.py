"""A usage log in memory."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np
from numpy.typing import NDArray

from warpwise.readers.delimited import column_key
from warpwise.readers.trace.model import Ints, Mask

Floats = NDArray[np.float64]

NO_DEVICE = -1
CPU_METRIC = "cpu_active"

# Our name for each metric, and its names in nvidia-smi, its dmon, and DCGM.
_SPELLINGS = {
    "sm_active": "smutil smact",
    "tensor_active": "mmaact tenso",
    "dram_active": "dram drama",
    "fp32_active": "fp32 fp32a",
    "fp16_active": "fp16 fp16a",
    "fp64_active": "fp64 fp64a",
    "sm_occupancy": "smocc",
    "graphics_active": "gract gr_engine_active",
    "gpu_util": "utilization_gpu sm gputl",
    "memory_util": "utilization_memory mem mcutl mem_copy_util",
    CPU_METRIC: "",
}
_METRICS = {
    spelling.replace("_", ""): name
    for name, others in _SPELLINGS.items()
    for spelling in (name, *others.split())
}


def known_metric(header: str) -> str | None:
    """Our name for a column that some sampler is known to write."""
    key = column_key(header).replace("_", "")
    return _METRICS.get(
        key.removeprefix("dcgmfi").removeprefix("prof").removeprefix("dev").removeprefix("pipe")
    )


class Clock(Enum):
    WALL = auto()  # since 1970
    LOCAL = auto()  # since 1970, in a time zone that is not stated
    TIME_OF_DAY = auto()  # as LOCAL, and the day is not stated either
    ELAPSED = auto()  # since some moment of another run


@dataclass(frozen=True)
class UsageLog:
    """Samples sorted by device and time. Those of one device do not overlap."""

    source: str
    clock: Clock
    metrics: tuple[str, ...]
    device: Ints  # NO_DEVICE where the log names none
    start: Ints  # nanoseconds
    end: Ints
    values: Floats  # a column of fractions for each metric; NaN where there is no reading
    refresh_ns: int = 0  # how long the sampler's source holds a value, however often it is asked
    warnings: tuple[str, ...] = ()

    @property
    def devices(self) -> list[int]:
        return np.unique(self.device).tolist()

    @property
    def interval_ns(self) -> int:
        """The finest detail that the log can show."""
        return max(int(np.median(self.end - self.start)), self.refresh_ns)

    def take(self, rows: Ints | Mask) -> Self:
        return replace(
            self,
            device=self.device[rows],
            start=self.start[rows],
            end=self.end[rows],
            values=self.values[rows],
        )

    def of_device(self, device: int) -> Self:
        return self.take(self.device == device)

    def shifted(self, nanoseconds: int) -> Self:
        return replace(self, start=self.start + nanoseconds, end=self.end + nanoseconds)
