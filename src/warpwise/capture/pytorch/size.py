"""Estimates how many events PyTorch's profiler holds, which it does not tell.

An event costs little while it is recorded and fifty times as much when the profiler stops, so the stop must
come early. The profiler's memory grows slowly and never shrinks; tensors come in large pieces and go again.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable

import psutil

TICK_S = 0.01
# What the profiler keeps of an average event: in plain Python, among operators, and where either may run.
CALL_BYTES, EVENT_BYTES, MIXED_BYTES = 30, 200, 80
MAX_BYTES_PER_S = 200e6  # the profiler cannot write faster
# Assumed while freed memory hides the growth.
BLIND_CALLS_PER_S, BLIND_EVENTS_PER_S = 500_000, 5_000
BLIND_BYTES = 2 << 20
_LAYERS = os.path.join("", "torch", "nn", "")


class SizeMeter:
    """Each `tick` sleeps a little. It is for one thread, which is not the recorded one."""

    def __init__(self, recorded: threading.Thread) -> None:
        self._recorded = recorded
        self.events = 0.0
        self.python_events = 0.0  # those from stretches in which only Python ran
        self._heap_bytes = _heap_meter()
        self._peak = self._heap_bytes()
        self._pause_s = TICK_S

    def tick(self, is_paused: Callable[[], bool]) -> None:
        began, switches, paused = time.monotonic(), _voluntary_switches(), is_paused()
        time.sleep(self._pause_s)
        # One switch is the sleep. Two more show that the GIL had to be fought for.
        held_the_gil = switches is None or (_voluntary_switches() or 0) - switches >= 3
        each = self._bytes_per_event() if held_the_gil else EVENT_BYTES
        seconds, cpu = time.monotonic() - began, time.thread_time()
        level = self._heap_bytes()
        self._pause_s = max(TICK_S, 30 * (time.thread_time() - cpu))
        growth, self._peak = level - self._peak, max(level, self._peak)
        if paused or is_paused():
            self._peak = level
        elif growth < -BLIND_BYTES:
            self.events += self._pause_s * (BLIND_CALLS_PER_S if each == CALL_BYTES else BLIND_EVENTS_PER_S)
        elif 0 < growth < MAX_BYTES_PER_S * min(seconds, 2 * self._pause_s):
            self.events += growth / each
            self.python_events += growth / each if each == CALL_BYTES else 0

    def _bytes_per_event(self) -> int:
        """A stream of tiny operators holds the GIL as plain Python does, so the running code decides."""
        frame = sys._current_frames().get(self._recorded.ident or 0)
        if frame is None or _LAYERS in frame.f_code.co_filename:
            return EVENT_BYTES
        return (
            MIXED_BYTES
            if "torch" in frame.f_code.co_names or frame.f_code.co_name == "forward"
            else CALL_BYTES
        )


def _voluntary_switches() -> int | None:
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class _Mallinfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def _heap_meter() -> Callable[[], int]:
    """glibc's count leaves out Python's small objects and large tensors. Other allocators get less exact."""
    process = psutil.Process()
    try:
        mallinfo = ctypes.PYFUNCTYPE(_Mallinfo)(("mallinfo2", ctypes.CDLL(None)))
    except (AttributeError, OSError, TypeError):
        return lambda: process.memory_info().rss
    before = mallinfo().in_use
    probe = bytes(50_000)
    if mallinfo().in_use - before < len(probe):
        return lambda: process.memory_info().rss
    return lambda: mallinfo().in_use
