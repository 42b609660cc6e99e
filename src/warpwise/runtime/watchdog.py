"""A thread that looks at running work now and then, and learns who holds the GIL from its own naps."""

import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from warpwise.telemetry.machine import voluntary_switches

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
        self.counts_sleeps = True  # whether this system says how often a thread has slept; sandboxes may not
        self._watchers: set[Watcher] = set()
        self._alert_until = self._rung_at = 0.0
        self._asleep = True
        self._closed = False
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()  # ends a nap
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def alert(self) -> None:
        """Says that new work has begun, about which little is known."""
        was_calm = (now := time.monotonic()) > self._alert_until
        self._alert_until = now + _ALERT_SECONDS
        if was_calm and not self._asleep:
            self._ring()

    def add(self, watcher: Watcher) -> None:
        self._watchers.add(watcher)
        if self._asleep:
            self._rouse()

    def discard(self, watcher: Watcher) -> None:
        self._watchers.discard(watcher)

    def close(self, patience: float | None) -> None:
        with self._lock:
            self._closed = True
            self._ring()
        if self._thread is not None:
            self._thread.join(patience)

    def _ring(self) -> None:
        self._rung_at = time.perf_counter()
        self._bell.put(None)

    def _rouse(self) -> None:
        with self._lock:
            self._ring()
            if self._thread is None and not self._closed:
                thread = threading.Thread(target=self._watch, name="warpwise-watchdog", daemon=True)
                with suppress(RuntimeError):  # out of threads: work goes on, unwatched
                    thread.start()
                    self._thread = thread
            self._asleep = False

    def _watch(self) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():  # Ctrl-C cut its start short
                return
        idle_naps = 0
        while not self._closed:
            seconds: float | None = _SHORT_NAP if time.monotonic() < self._alert_until else _LONG_NAP
            if idle_naps >= _IDLE_NAPS:
                self._asleep = True  # before the look at the watchers, so that `add` cannot slip between
                seconds = seconds if self._watchers else None
            gil = self._nap(seconds)
            self._asleep = False
            idle_naps = 0 if gil is None or self._tell(gil) else idle_naps + 1

    def _tell(self, gil: Gil) -> bool:
        watchers = list(self._watchers)
        for watcher in watchers:
            watcher(gil)
        return bool(watchers)

    def _nap(self, seconds: float | None) -> Gil | None:
        """A nap is one voluntary switch, and a wait for the GIL adds more; a busy machine adds none."""
        switches, others_cpu = voluntary_switches(), time.process_time() - time.thread_time()
        began, rung = time.perf_counter(), False
        with suppress(queue.Empty):
            self._bell.get(timeout=seconds)
            rung = True
        due = max(began, self._rung_at) if rung or seconds is None else began + seconds
        late = time.perf_counter() - due
        self.counts_sleeps = (now := voluntary_switches()) > 0 or (rung and self.counts_sleeps)
        waited = now - switches > 1 if self.counts_sleeps else late >= sys.getswitchinterval()
        if waited and late >= sys.getswitchinterval() / 3:
            return Gil.HOGGED
        if rung:  # by a thread that had the GIL, before its work began
            return None
        computed = time.process_time() - time.thread_time() - others_cpu > (due - began) / 4
        return Gil.HELD if waited else Gil.FREE if computed else Gil.IDLE
