"""Moves the end of a step from the optimizer's call to the end of the loop's body.

With `for batch in data: train_step(batch)`, a step is then one whole call of `train_step`. Cut at the
optimizer, it would be the tail of one call and most of the next.
"""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import NoReturn

from warpwise.capture.host.stacks import RESUMABLE, Call, observe


class IterationEnds:
    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._previous: list[tuple[CodeType, object]] = []
        self._body_depth = 0
        self._waiting = False
        self._reliable = True

    def optimizer_stepped(self, caller: FrameType | None) -> None:
        if self._waiting:  # the last body never returned, or something has kept its frame
            self._waiting = self._reliable = False
            self._on_end()
        body = self._body(caller) if self._reliable else None
        if body is None or body.f_back is None:
            self._on_end()
        else:
            self._waiting = True
            body.f_trace = _AtReturn(self._returned, body.f_back)

    def _returned(self) -> None:
        if self._waiting:
            self._waiting = False
            self._on_end()

    def _body(self, frame: FrameType | None) -> FrameType | None:
        """The outermost function that is called anew for every step, not just for every epoch."""
        observe(frame)
        stack: list[FrameType] = []
        while frame is not None:
            stack.insert(0, frame)
            frame = frame.f_back
        previous, self._previous = self._previous, [(frame.f_code, frame.f_trace) for frame in stack]
        pairs = enumerate(zip(self._previous, previous, strict=False))
        depth = next((depth for depth, (now, before) in pairs if now[1] is not before[1]), len(stack))
        self._body_depth = depth = max(depth, self._body_depth) if previous else 0
        if depth >= min(len(stack), len(previous)) or stack[depth].f_code is not previous[depth][0]:
            return None
        body = stack[depth]
        return body if type(body.f_trace) is Call and not body.f_code.co_flags & RESUMABLE else None


class _AtReturn:
    """Lives in a frame's `f_trace`, and so goes when the function returns. It costs nothing until then."""

    def __init__(self, action: Callable[[], None], caller: FrameType) -> None:
        self._action, self._caller = action, caller
        self._thread = threading.get_ident()

    def __call__(self, *_: object) -> None:
        """A debugger that starts later takes this object for the frame's trace function."""

    def __del__(self) -> None:
        if threading.get_ident() != self._thread or sys.is_finalizing():
            return
        try:
            self._action()
        except (SystemExit, KeyboardInterrupt) as ending:
            _raise_at_next_line(self._caller, ending)


def _raise_at_next_line(frame: FrameType, ending: BaseException) -> None:
    """An exception cannot leave a finalizer, but it can leave a trace function."""

    def trace(*_: object) -> NoReturn:
        raise ending

    frame.f_trace = trace
    sys.settrace(lambda *_: None)
