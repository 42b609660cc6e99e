"""Finds the training steps of an unchanged script, by the calls of its optimizers' `step`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from warpwise.capture.pytorch.iterations import IterationEnds
from warpwise.capture.pytorch.patches import Patches

WRAPPER_NAME = "counted_step"


def in_backward(torch: Any) -> bool:
    """Autograd puts back the profiler state that it began with, so no profiler may start or stop there."""
    return torch._C._current_graph_task_id() != -1


def uses_cuda(torch: Any) -> bool:
    return torch.cuda.is_initialized()


def synchronize(torch: Any) -> None:
    if uses_cuda(torch):
        torch.cuda.synchronize()


def is_capturing_graph(torch: Any) -> bool:
    """While a CUDA graph is captured nothing runs, and to synchronize would be an error."""
    return uses_cuda(torch) and torch.cuda.is_current_stream_capturing()


class StepWatch:
    """Calls `on_step` with the number of steps that have ended.

    PyTorch's own hook for this runs inside the optimizer's annotation, which a profiler that starts or stops
    there would cut. With several optimizers one of them marks the steps, so each step holds a turn of all.
    """

    def __init__(self, torch: Any, patches: Patches, on_step: Callable[[int], None]) -> None:
        self._torch, self._on_step = torch, on_step
        self._count = self._depth = 0
        self._iterations: IterationEnds | None = None
        self._leader: int | None = None
        self._others: set[int] = set()  # the optimizers that have stepped since the leader did
        self._watching = True  # classes that have been wrapped stay so
        patches.callback(setattr, self, "_watching", False)
        annotate = torch.optim.Optimizer.profile_hook_step
        patches.put(
            torch.optim.Optimizer,
            "profile_hook_step",
            staticmethod(lambda step: self._count_calls(annotate(step))),
        )

    def _count_calls(self, step: Callable[..., Any]) -> Callable[..., Any]:
        entered, left = map(self._torch.compiler.disable, (self._entered, self._left))
        self._iterations = self._iterations or IterationEnds(self._torch.compiler.disable(self._ended))

        @functools.wraps(step)
        def counted_step(optimizer: object, /, *args: Any, **kwargs: Any) -> Any:
            entered()
            try:
                result = step(optimizer, *args, **kwargs)
            except BaseException:
                left(None)
                raise
            left(optimizer)
            return result

        return counted_step

    def _entered(self) -> None:
        self._depth += 1

    def _left(self, optimizer: object) -> None:
        self._depth -= 1
        if optimizer is None or self._depth or not self._watching:
            return
        if in_backward(self._torch) or is_capturing_graph(self._torch):
            return
        if self._leader not in (None, id(optimizer)) and id(optimizer) not in self._others:
            self._others.add(id(optimizer))
            return
        self._leader = id(optimizer)
        self._others.clear()
        caller = sys._getframe()
        while caller.f_code.co_name != WRAPPER_NAME and caller.f_back is not None:
            caller = caller.f_back
        assert self._iterations is not None
        self._iterations.optimizer_stepped(caller.f_back)

    def _ended(self) -> None:
        self._count += 1
        self._on_step(self._count)
