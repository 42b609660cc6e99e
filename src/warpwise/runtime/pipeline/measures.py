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
_JOSTLING_NS = 500_000  # of CPU time; a thread that sleeps more often than this passes the GIL back and forth
_LEAST_GAIN = 1.25  # that such threads must show over the caller alone


class GilWatch:
    """The watchdog's latest looks at the GIL, while something computed."""

    def __init__(self) -> None:
        self._looks: deque[Gil] = deque(maxlen=_GIL_WINDOW)
        self._latest: deque[Gil] = deque(maxlen=_GIL_WINDOW)  # idle ones too
        self.idle_looks = 0  # in a row
        self.held = False  # nearly always, so that more threads would gain nothing

    def hear(self, gil: Gil) -> None:
        self.idle_looks = self.idle_looks + 1 if gil is Gil.IDLE else 0
        self._latest.appendleft(gil)
        if gil is not Gil.IDLE:
            self._looks.appendleft(gil)
            busy = len(self._looks) - self._looks.count(Gil.FREE)
            self.held = busy >= _GIL_WINDOW - 1 or list(islice(self._looks, 5)).count(Gil.HOGGED) >= 3

    @property
    def seen(self) -> bool:
        return bool(self._latest)

    @property
    def saturated(self) -> bool:
        """Whether it is held, and so seldom let go that a second thread would find nothing to do."""
        hogged, looks = self._latest.count(Gil.HOGGED), len(self._latest)
        return hogged > looks / 2 and hogged + self._latest.count(Gil.HELD) >= looks * 7 / 8

    @property
    def just_hogged(self) -> bool:
        return self.seen and self._latest[0] is Gil.HOGGED

    @property
    def free(self) -> bool:
        return list(islice(self._looks, 3)).count(Gil.FREE) == 3

    @property
    def contended(self) -> bool:
        """Whether a thread may lately have slept only because another had the GIL."""
        latest = list(islice(self._latest, 4))
        return Gil.HOGGED in latest or latest.count(Gil.HELD) >= 2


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
        self._alone = 0.0  # an item's CPU time in the caller
        self._jostles = 0  # chunks in a row, on threads
        self._jostled_at = 0.0  # an item's CPU time then

    def __bool__(self) -> bool:
        return bool(self._recent)

    def learn(self, chunk: Chunk, threads: int, rivals: float, counts_sleeps: bool) -> Cost:
        """Time that `rivals` threads may have taken, in turns with the chunk's own, is not waiting."""
        outcome = chunk.outcome
        wait = (
            max(0.0, outcome.wall_ns - outcome.cpu_ns * rivals)
            if outcome.sleeps or not counts_sleeps
            else 0.0
        )
        self._recent.append(cost := Cost(outcome.cpu_ns / outcome.done / 1e9, wait / outcome.done / 1e9))
        if chunk.executor.name == "inline":
            self._alone = cost.cpu
        else:
            gains = outcome.wall_ns / outcome.done / 1e9 * _LEAST_GAIN < self._alone * threads
            jostles = not gains and not cost.waits and outcome.sleeps > 4 + outcome.cpu_ns / _JOSTLING_NS
            self._jostles, self._jostled_at = self._jostles + 1 if jostles else 0, cost.cpu
        return cost

    @property
    def jostled(self) -> bool:
        """Whether such items let go of the GIL so often and so briefly that threads gained nothing."""
        return self._jostles >= _RECENT_CHUNKS and self._recent[-1].total < 2 * self._jostled_at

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
        """Whether the item sleeps, rather than computes or queues for a core or for the GIL."""
        if gil.just_hogged:
            return False
        if self._cpu is None or (cpu := self._cpu_now()) is None:
            return gil.idle_looks >= 2
        return cpu - self._cpu < 0.05 * self.seconds and not is_runnable(self._thread.native_id)

    def _cpu_now(self) -> float | None:
        return None if self._thread.ident is None else thread_cpu_seconds(self._thread.ident)
