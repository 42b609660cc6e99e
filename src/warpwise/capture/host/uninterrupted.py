"""Reads other threads' frames without letting those threads run meanwhile.

Python 3.11 may collect garbage while it makes a frame object. A finalizer can then hand over the GIL, and the
frame's own thread return from it: the object points at freed memory, and the next use of it crashes.
"""

import gc
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from operator import call
from types import FrameType
from typing import Any

_RESTORE: dict[bool, Callable[[], None]] = {True: gc.enable, False: gc.disable}


def uninterrupted(*built_ins: Callable[[], Any]) -> list[Any]:
    """Calls each with the collector off. It takes one bytecode, so the program never sees it switched off."""
    was_on: list[bool] = []
    remember = partial(was_on.extend, map(call, [gc.isenabled]))
    steps: Iterable[Any] = chain((remember, gc.disable), built_ins, map(_RESTORE.__getitem__, was_on))
    return [*map(call, steps)][2:-1]


def caller_of(frame: FrameType) -> FrameType | None:
    """`f_back`, for a frame of another thread."""
    return uninterrupted(partial(getattr, frame, "f_back"))[0]
