"""CUDA streams, and the events that time their work."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
from cupy.cuda import runtime

from warpwise.device.backends.cuda.calls import FAILURES, NOT_READY, on_device, translated
from warpwise.device.backends.protocol import Work
from warpwise.telemetry import spans

# CUDA gives the time between events as a float32 of milliseconds, which is exact only over a short stretch.
_ANCHOR_LIFE_NS = 1_000_000_000
_SPARE_EVENTS = 1024


class _Anchor(NamedTuple):
    event: Any
    wall_ns: int


class Clock:
    """A device's events, which cost more to make than to record, and its time against the wall clock."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.spare: deque[tuple[Any, Any]] = deque(maxlen=_SPARE_EVENTS)
        self._idle_stream = cupy.cuda.Stream(non_blocking=True)
        self._anchor: _Anchor | None = None

    def anchor(self) -> _Anchor:
        """A recent event whose wall time is known."""
        anchor = self._anchor
        if anchor is None or abs(time.time_ns() - anchor.wall_ns) > _ANCHOR_LIFE_NS:
            with on_device(self.ordinal):
                # The thread can lose the GIL between the event and the reading, so the quickest try counts.
                anchor = self._anchor = min((self._sample() for _ in range(3)), key=lambda each: each[0])[1]
        return anchor

    def _sample(self) -> tuple[int, _Anchor]:
        event, before = cupy.cuda.Event(), time.time_ns()
        event.record(self._idle_stream)
        event.synchronize()
        after = time.time_ns()
        return after - before, _Anchor(event, after)


class Timed(Work):
    """Work between two events, which go back to the clock when nothing refers to it."""

    __slots__ = ("_clock", "anchor", "ended", "events")

    def __init__(self, clock: Clock, events: tuple[Any, Any], anchor: _Anchor | None) -> None:
        self._clock = clock
        self.events = events
        self.anchor = anchor
        self.ended = False

    def __del__(self) -> None:
        self._clock.spare.append(self.events)

    def done(self) -> bool:
        # After a fault it is done too, and `wait` says why.
        return self.ended or runtime.eventQuery(self.events[1].ptr) != NOT_READY

    def wait(self) -> None:
        try:
            runtime.eventSynchronize(self.events[1].ptr)
        except FAILURES as error:
            raise translated(error) from error

    def duration_ns(self) -> int:
        return self._since(self.events[0])

    def ns_after(self, earlier: Work) -> int:
        assert isinstance(earlier, Timed)
        earlier.wait()
        return self._since(earlier.events[1])

    def interval(self) -> tuple[int, int]:
        duration = self.duration_ns()
        anchor = self.anchor = self.anchor or self._clock.anchor()
        end = anchor.wall_ns + self._since(anchor.event)
        return end - duration, end

    def _since(self, event: Any) -> int:
        self.wait()
        try:
            return round(runtime.eventElapsedTime(event.ptr, self.events[1].ptr) * 1e6)
        except FAILURES as error:
            raise translated(error) from error


class CudaQueue:
    def __init__(self, clock: Clock, stream: Any, allocate: Callable[[int], Any]) -> None:
        self.stream = stream
        self.ptr: int = stream.ptr
        self._clock = clock
        self._ordinal = clock.ordinal
        self._allocate = allocate
        self._lock = threading.Lock()
        self._scratch: tuple[int, Any] = (0, None)

    def run(self, action: Callable[..., object], *arguments: Any) -> Timed:
        """Calls `action`, which puts work on this stream, between two events, with other threads kept out."""
        clock = self._clock
        try:
            if runtime.getDevice() != self._ordinal:
                with on_device(self._ordinal):
                    return self.run(action, *arguments)
            try:
                events = clock.spare.pop()
            except IndexError:
                events = cupy.cuda.Event(), cupy.cuda.Event()
            work = Timed(clock, events, None if spans.sink is None else clock.anchor())
            with self._lock:
                runtime.eventRecord(events[0].ptr, self.ptr)
                action(*arguments)
                runtime.eventRecord(events[1].ptr, self.ptr)
        except FAILURES as error:
            raise translated(error) from error
        return work

    def run_cupy(self, function: Callable[..., object], *arguments: Any) -> Timed:
        """As `run`, for a function of CuPy's that works on the current stream."""

        def action() -> None:
            with self.stream:
                function(*arguments)

        return self.run(action)

    def scratch(self, nbytes: int) -> Any:
        """Device memory for use within one `run`. The stream keeps its users apart."""
        scratch = self._scratch
        if scratch[0] < nbytes:
            scratch = self._scratch = nbytes, self._allocate(nbytes)
        return scratch[1]

    def mark(self) -> Work:
        with on_device(self._ordinal):
            idle = self.stream.done
            work = self.run(lambda: None)
        work.ended = idle
        return work

    def wait_for(self, work: Work) -> None:
        assert isinstance(work, Timed)
        with on_device(self._ordinal):
            self.stream.wait_event(work.events[1])

    def synchronize(self) -> None:
        with on_device(self._ordinal):
            self.stream.synchronize()
