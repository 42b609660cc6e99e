"""A thread that looks at running work now and then, and learns who holds the GIL from its own naps."""

import sys
import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from warpwise.telemetry.machine import counts_switches, voluntary_switches

_SHORT_NAP = 0.001
_LONG_NAP = 0.01
_ALERT_SECONDS = 0.03  # naps are short for this long after `alert`
_IDLE_NAPS = 10  # with nothing to watch for this many naps, it sleeps until there is


class Gil(Enum):
    """What the watchdog found when it woke."""

    IDLE = auto()  # no thread had used a core
    FREE = auto()  # some thread computed without the GIL
    HELD = auto()  # it had to wait for the GIL
    HOGGED = auto()  # for longer than the brief holds between calls that release it


Watcher = Callable[[Gil], None]


class Watchdog:
    def __init__(self) -> None:
        self.counts_sleeps = True  # whether this system says how often a thread has slept
        self._watchers: set[Watcher] = set()
        self._alert_until = 0.0
        self._asleep = True
        self._closed = False
        self._wake = threading.Event()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def alert(self) -> None:
        """Says that new work has begun, about which little is known."""
        self._alert_until = time.monotonic() + _ALERT_SECONDS

    def add(self, watcher: Watcher) -> None:
        self._watchers.add(watcher)
        if self._asleep:
            self._rouse()

    def discard(self, watcher: Watcher) -> None:
        self._watchers.discard(watcher)

    def close(self, patience: float | None) -> None:
        with self._lock:
            self._closed = True
            self._wake.set()
        if self._thread is not None:
            self._thread.join(patience)

    def _rouse(self) -> None:
        with self._lock:
            self._asleep = False
            self._wake.set()
            if self._thread is None and not self._closed:
                thread = threading.Thread(target=self._watch, name="warpwise-watchdog", daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # out of threads: work goes on, unwatched
                    return
                self._thread = thread

    def _watch(self) -> None:
        exact = self.counts_sleeps = counts_switches()
        idle_naps = 0
        while not self._closed:
            gil = _nap(_SHORT_NAP if time.monotonic() < self._alert_until else _LONG_NAP, exact)
            idle_naps = 0 if self._tell(gil) else idle_naps + 1
            if idle_naps >= _IDLE_NAPS:
                self._wake.clear()
                self._asleep = True
                if not self._watchers and not self._closed:
                    self._wake.wait()
                self._asleep, idle_naps = False, 0

    def _tell(self, gil: Gil) -> bool:
        watchers = list(self._watchers)
        for watcher in watchers:
            watcher(gil)
        return bool(watchers)


def _nap(seconds: float, exact: bool) -> Gil:
    """A nap is one voluntary switch, and a wait for the GIL adds more; a busy machine adds none."""
    switches, others_cpu = voluntary_switches(), time.process_time() - time.thread_time()
    began = time.perf_counter()
    time.sleep(seconds)
    late = time.perf_counter() - began - seconds
    if voluntary_switches() - switches > 1 if exact else late >= sys.getswitchinterval():
        return Gil.HOGGED if late >= sys.getswitchinterval() / 3 else Gil.HELD
    computed = time.process_time() - time.thread_time() - others_cpu > seconds / 4
    return Gil.FREE if computed else Gil.IDLE
