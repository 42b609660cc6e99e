"""Signals, which Python handles on the main thread between two bytecodes: to get there, and to hold off."""

import _thread
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Ignored by default, so that one which arrives after the recording does nothing.
_SIGNAL = getattr(signal, "SIGURG", None) or signal.SIGABRT
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Ctrl-C and the like take effect after the block, which would lose the recording if it were cut."""
    arrived: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, *ENDING_SIGNALS):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(arrived):
            signal.raise_signal(number)


class MainThreadCalls:
    """PyTorch's profiler must be stopped by the thread that started it, whatever that thread is doing."""

    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._previous: Any = None

    def open(self) -> None:
        if self._previous is None and threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(_SIGNAL, self._handle)

    def close(self) -> None:
        self._calls.clear()
        if self._is_open() and threading.current_thread() is threading.main_thread():
            signal.signal(_SIGNAL, self._previous)
            self._previous = None

    def ask(self, function: Callable[[], object]) -> None:
        if not self._is_open() or function in tuple(self._calls):
            return
        self._calls.append(function)
        if hasattr(signal, "pthread_kill"):  # a real signal also wakes a thread that sleeps or waits
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
        else:
            _thread.interrupt_main(_SIGNAL)

    def _is_open(self) -> bool:
        return signal.getsignal(_SIGNAL) == self._handle

    def _handle(self, *_: object) -> None:
        while self._calls:
            self._calls.popleft()()
