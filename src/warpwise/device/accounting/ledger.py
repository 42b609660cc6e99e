"""A `Gpu`'s running totals. Device times are read late and in batches, so that no launch waits for them."""

import threading
from collections import defaultdict, deque

from warpwise.device.accounting.metrics import MetricsCollector
from warpwise.device.accounting.stats import GpuStats
from warpwise.device.backends.protocol import Finished, Work
from warpwise.errors import GPUError

_BATCH = 128
# A host that is this far ahead of the device waits for it, which bounds the memory held here.
_MOST_PENDING = 8192


class Ledger:
    def __init__(self) -> None:
        self.collector: MetricsCollector | None = None  # set while profiling is enabled
        self._pending: deque[tuple[str, str, int, Work, MetricsCollector | None, object]] = deque()
        self._lock = threading.Lock()
        self._totals: defaultdict[str, int] = defaultdict(int)
        self._entries_until_batch = _BATCH

    def enter(self, name: str, kind: str, nbytes: int, work: Work, in_use: object = None) -> None:
        """Notes work that was handed to a device. `in_use` is kept alive until it has ended."""
        self._pending.append((name, kind, nbytes, work, self.collector, in_use))
        self._entries_until_batch -= 1
        if self._entries_until_batch <= 0 or in_use is not None or type(work) is Finished:
            self._entries_until_batch = _BATCH
            self._settle(leave=_MOST_PENDING)

    def enter_buffer(self, nbytes: int) -> None:
        with self._lock:
            self._totals["buffers"] += 1
            self._totals["bytes"] += nbytes

    def enter_error(self) -> None:
        if collector := self.collector:
            collector._record_error()

    def settle(self) -> None:
        """Waits for all that was entered, and adds it up."""
        self._settle(leave=0)

    def stats(self) -> GpuStats:
        self.settle()
        with self._lock:
            names = ("kernel", "buffers", "bytes", "upload", "download", "kernel_ns")
            return GpuStats(*(self._totals[name] for name in names))

    def _settle(self, leave: int) -> None:
        """Adds up the work that has ended, and waits for as much as leaves `leave` entries."""
        if not self._lock.acquire(blocking=len(self._pending) > leave or not leave):
            return  # another thread is at it
        try:
            while self._pending and self._settle_oldest(must=len(self._pending) > leave):
                self._pending.popleft()
        finally:
            self._lock.release()

    def _settle_oldest(self, must: bool) -> bool:
        name, kind, nbytes, work, collector, _ = self._pending[0]
        try:
            if not (must or work.done()):
                return False
            nanoseconds = work.duration_ns()
        except GPUError:  # whoever reads the result or synchronizes is told
            self.enter_error()
            return True
        self._totals[kind] += 1
        if kind == "kernel":
            self._totals["kernel_ns"] += nanoseconds
        if collector:
            collector._record(name, kind, nbytes, nanoseconds)
        return True
