"""A kernel that has been compiled for the CPU, and the memory that it needs beside its arguments."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpwise.compiler.diagnostics import error_at
from warpwise.compiler.render.numba import CpuKernel, Scratch, stored_as
from warpwise.compiler.types import FLOAT16
from warpwise.device.backends.cpu import native
from warpwise.device.backends.protocol import Dim3
from warpwise.errors import KernelError

_LARGEST_TALLY = 1 << 16  # elements; cores seldom meet in a larger array
_SMALL_TALLY = 1 << 12  # merging this many costs nothing to speak of


class OutOfBounds(KernelError, IndexError):
    """What the checked mode raises."""


def _address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # a third of the cost of `array.ctypes`
    except (TypeError, ValueError):  # read-only, or empty
        return array.ctypes.data


class NativeKernel:
    def __init__(self, kernel: CpuKernel) -> None:
        self._kernel = kernel
        types = ["int64"] * 8
        self._converters: list[Callable[[Any], Any]] = []
        for parameter in kernel.parameters:
            types.append(stored_as(parameter.dtype) + "*" * (parameter.role == "array"))
            if parameter.role == "array":
                self._converters.append(_address)
            elif parameter.dtype == FLOAT16:
                self._converters.append(lambda half: int(half.view(np.uint16)))
            else:
                self._converters.append(float if parameter.dtype.kind == "f" else int)
        for scratch in kernel.scratch:
            types += [f"{stored_as(scratch.dtype)}*", *["int64"] * (scratch.role == "tally")]
        self._function = native.load(kernel.source, kernel.entry_point, types)

    def bind(
        self, grid: Dim3, block: Dim3, shared_bytes: int, values: Sequence[Any]
    ) -> tuple[int, int, Callable[[int, int], None]]:
        """The launch's work units, its rough cost in operations, and what runs a range of the units."""
        kernel, function = self._kernel, self._function
        blocks, threads = grid[0] * grid[1] * grid[2], block[0] * block[1] * block[2]
        arguments = (
            *grid,
            *block,
            *[convert(value) for convert, value in zip(self._converters, values, strict=True)],
        )
        units = blocks * threads if kernel.flat else blocks
        # A few threads may stride over large arrays.
        cost = max([blocks * threads * kernel.cost, *[value.size for value in values]])
        if not kernel.scratch:
            return units, cost, lambda start, stop: function(start, stop, *arguments)

        def run(start: int, stop: int) -> None:
            work = cost * (stop - start) // units
            memory = [_memory(scratch, threads, values, work) for scratch in kernel.scratch]
            dynamic = np.zeros(shared_bytes // 8 + 1, np.int64)
            extra: list[int] = []
            for scratch, array in zip(kernel.scratch, memory, strict=True):
                extra.append(_address(dynamic if scratch.role == "dynamic" else array))
                extra += [array.size] * (scratch.role == "tally")
            function(start, stop, *arguments, *extra)
            if kernel.faults and memory[-1][0]:
                raise self._fault(memory[-1].tolist())

        return units, cost, run

    def _fault(self, report: list[int]) -> KernelError:
        fault = self._kernel.faults[report[0] - 1]
        thread, block = tuple(report[1:4]), tuple(report[4:7])
        message = (
            f"{fault.message.format(*report[7:])}, in thread {thread} of block {block} of {self._kernel.name}"
        )
        return error_at(fault.place, message, OutOfBounds if "{}" in fault.message else KernelError)


def _memory(scratch: Scratch, threads: int, values: Sequence[Any], work: int) -> NDArray[Any]:
    size = scratch.size
    if scratch.role == "per_thread":
        size *= threads
    elif scratch.role == "tally":
        target = values[size]
        alone = (
            sum(np.may_share_memory(target, value) for value in values if isinstance(value, np.ndarray)) == 1
        )
        size = target.size if alone and target.size <= min(_LARGEST_TALLY, max(_SMALL_TALLY, work)) else 0
    return np.zeros(size, scratch.dtype)
