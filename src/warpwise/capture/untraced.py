"""Runs code out of sight of Python's profile and trace hooks, PyTorch's among them."""

import ctypes
from collections.abc import Callable
from typing import ClassVar

_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_suspend = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_EnterTracing", ctypes.pythonapi))
_resume = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_LeaveTracing", ctypes.pythonapi))


def run_untraced(function: Callable[..., object], *args: object) -> None:
    """The whole life of one of our threads."""
    _suspend(_thread_state())
    try:
        function(*args)
    finally:
        _resume(_thread_state())


class Untraced:
    """For a block. A hook sees one call, which starts in `__enter__` and ends in `__exit__`."""

    under_way: ClassVar[set["Untraced"]] = set()

    def __enter__(self) -> None:
        self.under_way.add(self)
        _suspend(_thread_state())

    def __exit__(self, *_: object) -> None:
        _resume(_thread_state())
        self.under_way.discard(self)
