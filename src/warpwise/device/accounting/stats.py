"""What operations return, and what a `Gpu` says of itself."""

from dataclasses import dataclass

from warpwise.device.backends.protocol import Work
from warpwise.device.config import Backend, Choice
from warpwise.device.inventory.selection import Device


class ExecutionResult:
    """One operation or kernel. Reading its time waits for the device."""

    __slots__ = ("_device", "_work", "bytes_transferred", "elements_processed")

    def __init__(self, work: Work, elements: int, nbytes: int, device: Device) -> None:
        self._work = work
        self._device = device
        self.elements_processed = elements
        self.bytes_transferred = nbytes  # the size of its operands

    @property
    def execution_time_ns(self) -> int:
        return self._work.duration_ns()

    @property
    def backend(self) -> Backend:
        return self._device.backend

    @property
    def device_id(self) -> int:
        return self._device.id

    def throughput_gbps(self) -> float:
        """In 10⁹ bytes a second."""
        return self.bytes_transferred / elapsed if (elapsed := self.execution_time_ns) else 0.0

    def elements_per_second(self) -> float:
        return self.elements_processed * 1e9 / elapsed if (elapsed := self.execution_time_ns) else 0.0

    def __repr__(self) -> str:
        elapsed = self.execution_time_ns if self._work.done() else "pending"
        return (
            f"ExecutionResult(execution_time_ns={elapsed}, elements_processed={self.elements_processed}, "
            f"bytes_transferred={self.bytes_transferred}, backend='{self.backend}', "
            f"device_id={self.device_id})"
        )


@dataclass(frozen=True)
class GpuStats:
    """Totals since the `Gpu` was made, over all its devices."""

    kernels_launched: int
    buffers_created: int
    bytes_allocated: int
    host_to_device_transfers: int
    device_to_host_transfers: int
    total_execution_time_ns: int


@dataclass(frozen=True)
class MemoryInfo:
    """`used_bytes` counts this `Gpu`'s live buffers; `free_bytes` is what it could still allocate."""

    total_bytes: int
    used_bytes: int
    free_bytes: int
    peak_used_bytes: int


class HealthStatus(Choice):
    """Degraded is throttled or nearly out of memory; unhealthy is a failed probe; unknown is closed."""

    healthy = HEALTHY = "healthy"
    degraded = DEGRADED = "degraded"
    unhealthy = UNHEALTHY = "unhealthy"
    unknown = UNKNOWN = "unknown"
