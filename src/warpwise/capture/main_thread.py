"""Lets another thread have a function called on the main thread, between two bytecodes."""

import _thread
import signal
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

# Ignored by default, so that one which arrives after the recording does nothing.
_SIGNAL = getattr(signal, "SIGURG", None) or signal.SIGABRT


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
