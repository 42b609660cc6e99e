"""Runs code out of sight of Python's profile and trace hooks, PyTorch's among them."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_suspend = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_EnterTracing", ctypes.pythonapi))
_resume = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThreadState_LeaveTracing", ctypes.pythonapi))


def untraced(function: Callable[..., _Result], *args: Any) -> _Result:
    state = _thread_state()
    _suspend(state)
    try:
        return function(*args)
    finally:
        _resume(state)
