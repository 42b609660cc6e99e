"""What is known of the work so far: the cost of an item, how much of it is waiting, and who holds the GIL."""

import threading
import time
from collections import deque
from itertools import islice
from typing import NamedTuple

from warpwise.runtime.pipeline.chunk import Chunk
from warpwise.runtime.watchdog import Gil
from warpwise.telemetry.machine import is_runnable, thread_cpu_seconds

_GIL_WINDOW = 16
_RECENT_CHUNKS = 5


class GilWatch:
    """The watchdog's latest looks at the GIL, while something computed."""

    def __init__(self) -> None:
        self._looks: deque[Gil] = deque(maxlen=_GIL_WINDOW)
        self._latest: deque[Gil] = deque(maxlen=4)  # idle ones too
        self.idle_looks = 0  # in a row
        self.held = False  # nearly always, so that more threads would gain nothing

    def hear(self, gil: Gil) -> None:
        self.idle_looks = self.idle_looks + 1 if gil is Gil.IDLE else 0
        self._latest.append(gil)
        if gil is not Gil.IDLE:
            self._looks.appendleft(gil)
            busy = len(self._looks) - self._looks.count(Gil.FREE)
            self.held = busy >= _GIL_WINDOW - 1 or list(islice(self._looks, 5)).count(Gil.HOGGED) >= 3

    @property
    def suspect(self) -> bool:
        """Whether a few more looks may well find it held."""
        return not self.held and bool(self._looks) and self._looks[0] is Gil.HOGGED and not self.idle_looks

    @property
    def free(self) -> bool:
        return list(islice(self._looks, 3)).count(Gil.FREE) == 3

    @property
    def contended(self) -> bool:
        """Whether a thread may lately have slept only because another had the GIL."""
        return Gil.HOGGED in self._latest or self._latest.count(Gil.HELD) >= 2


class Cost(NamedTuple):
    """Seconds for one item."""

    cpu: float
    wait: float  # asleep for reasons of its own: not for the GIL, and not for a core

    @property
    def total(self) -> float:
        return self.cpu + self.wait

    @property
    def waits(self) -> bool:
        return self.wait > self.cpu


class Costs:
    """The cost of an item in the latest chunks."""

    def __init__(self) -> None:
        self._recent: deque[Cost] = deque(maxlen=_RECENT_CHUNKS)

    def __bool__(self) -> bool:
        return bool(self._recent)

    def learn(self, chunk: Chunk, rivals: float, counts_sleeps: bool) -> Cost:
        """Time that `rivals` threads may have taken, in turns with the chunk's own, is not waiting."""
        outcome = chunk.outcome
        wait = (
            max(0.0, outcome.wall_ns - outcome.cpu_ns * rivals)
            if outcome.sleeps or not counts_sleeps
            else 0.0
        )
        self._recent.append(cost := Cost(outcome.cpu_ns / outcome.done / 1e9, wait / outcome.done / 1e9))
        return cost

    @property
    def typical(self) -> Cost:
        """That of the median chunk, by its share of waiting."""
        ranked = sorted(self._recent, key=lambda cost: cost.wait / max(cost.total, 1e-12))
        return ranked[len(ranked) // 2]


class Stall:
    """An item that the caller has been running for a while, as seen from the watchdog."""

    def __init__(self, thread: threading.Thread, position: int) -> None:
        self.position = position
        self._thread = thread
        self._began = time.perf_counter()
        self._cpu = self._cpu_now()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def waits(self, gil: GilWatch) -> bool:
        """Whether the item sleeps, rather than computes or queues for a core."""
        if self._cpu is None or (cpu := self._cpu_now()) is None:
            return gil.idle_looks >= 2
        return cpu - self._cpu < 0.05 * self.seconds and not is_runnable(self._thread.native_id)

    def _cpu_now(self) -> float | None:
        return None if self._thread.ident is None else thread_cpu_seconds(self._thread.ident)
