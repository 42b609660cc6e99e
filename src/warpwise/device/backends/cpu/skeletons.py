"""Map and map-reduce over chunks of fixed length, so that a sum does not depend on the number of threads.

A built-in operation runs through NumPy wherever a compiled loop would gain nothing, and so starts at once.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from warpwise.device.backends.cpu import loops, memory, threads
from warpwise.device.backends.cpu.memory import Array
from warpwise.device.backends.protocol import DeviceArray, Finished, Reduced, Reduction, Work, accumulator
from warpwise.device.expressions import Expression

_WORTH_COMPILING = 1 << 22  # elements
_GRAIN = 1 << 14  # elements of a user's function, whose cost is unknown


class Map:
    def __init__(self, expression: Expression) -> None:
        self._on_arrays = expression.on_arrays
        self._loop = None if expression.on_arrays else loops.map_loop(expression)

    def __call__(
        self, queue: Any, inputs: Sequence[DeviceArray], out: DeviceArray, kept: DeviceArray | None
    ) -> Work:
        arrays = [memory.flat(array) for array in (*inputs, out, kept) if array is not None]
        started = time.time_ns()
        if self._loop:
            threads.run(out.size, self._loop(arrays), _GRAIN)
        else:
            threads.run(out.size, self._through_numpy(arrays), memory.GRAIN_BYTES // out.dtype.itemsize)
        return Finished(started, time.time_ns())

    def _through_numpy(self, arrays: list[Array]) -> threads.Body:
        def part(start: int, stop: int) -> None:
            assert self._on_arrays is not None
            with np.errstate(all="ignore"):
                self._on_arrays(*[array[start:stop] for array in arrays])

        return part


class MapReduce:
    def __init__(self, expression: Expression, reduction: Reduction) -> None:
        self._expression = expression
        self._reduction = reduction
        self._combine: Callable[..., Any] = {"sum": np.sum, "min": np.min, "max": np.max}[reduction]
        wide = accumulator(expression.result)
        self._partial_dtype = np.dtype("float64") if wide.kind == "f" else wide
        if expression.on_arrays is None:
            _ = self._loop

    @cached_property
    def _loop(self) -> "loops.Loop":
        return loops.reduce_loop(self._expression, self._reduction)

    def __call__(self, queue: Any, inputs: Sequence[DeviceArray]) -> Reduced:
        arrays = [memory.flat(array) for array in inputs]
        size = inputs[0].size
        chunks = -(-size // loops.CHUNK)
        partials, counts = np.empty(chunks, self._partial_dtype), np.empty(chunks, np.int64)
        built_in = self._expression.on_arrays is not None
        if built_in and size < _WORTH_COMPILING:
            body = self._through_numpy(arrays, partials, counts)
        else:
            body = self._loop([*arrays, partials, counts], size)
        started = time.time_ns()
        threads.run(chunks, body, grain=4 if built_in else 1)
        with np.errstate(all="ignore"):
            value = self._combine(partials).item()
        return Reduced(value, int(counts.sum()), Finished(started, time.time_ns()))

    def _through_numpy(self, arrays: list[Array], partials: Array, counts: Array) -> threads.Body:
        on_arrays, wide = self._expression.on_arrays, accumulator(self._expression.result)
        assert on_arrays is not None

        def part(start: int, stop: int) -> None:
            with np.errstate(all="ignore"):
                for chunk in range(start, stop):
                    these = slice(chunk * loops.CHUNK, (chunk + 1) * loops.CHUNK)
                    values = on_arrays(*[array[these] for array in arrays])
                    partials[chunk] = self._combine(values.astype(wide, copy=False))
                    counts[chunk] = len(values)

        return part
