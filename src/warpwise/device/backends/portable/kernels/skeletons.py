"""Map and map-reduce, around a function `element` of one or two scalars that returns `(value, keep)`."""

from typing import Any

import numpy as np

from warpwise import lang
from warpwise.device.backends.portable.kernels import SIDE, THREADS, Kernel


def mapping(element: Any, binary: bool, filters: bool) -> Kernel:
    def elementwise(first: Any, second: Any, values: Any, flags: Any) -> None:
        i = lang.grid(1)
        if i < values.size:
            if binary:
                value, keep = element(first[i], second[i])
            else:
                value, keep = element(first[i])
            values[i] = value
            if filters:
                flags[i] = keep

    return elementwise


def reducing(
    element: Any, binary: bool, filters: bool, combine: Any, neutral: np.generic, threads_take_turns: bool
) -> Kernel:
    """Each block reduces `rounds` elements a thread to one partial result, always in the same order."""
    total_type: Any = neutral.dtype.type

    def reduction(first: Any, second: Any, partials: Any, counts: Any, rounds: int) -> None:
        thread, block = lang.threadIdx.x, lang.blockIdx.x
        # Elements that are read at the same time should be neighbours.
        if threads_take_turns:
            start, step = (block * THREADS + thread) * rounds, 1
        else:
            start, step = block * THREADS * rounds + thread, THREADS
        total, kept = neutral, np.int32(0)
        for i in range(start, min(start + rounds * step, first.size), step):
            if binary:
                value, keep = element(first[i], second[i])
            else:
                value, keep = element(first[i])
            if keep:
                total = combine(total, total_type(value))
                kept += 1
        _over_block(total, combine, partials)
        if filters:
            _over_block(kept, np.add, counts)

    return reduction


def _over_block(value: Any, combine: Any, results: Any) -> None:
    """Combines the threads' values down the columns of a square and then along its top: two barriers."""
    cells = lang.shared.array(THREADS, results.dtype)
    thread = lang.threadIdx.x
    cells[thread] = value
    lang.syncthreads()
    if thread < SIDE:
        for row in range(1, SIDE):
            value = combine(value, cells[row * SIDE + thread])
        cells[thread] = value
    lang.syncthreads()
    if thread == 0:
        for column in range(1, SIDE):
            value = combine(value, cells[column])
        results[lang.blockIdx.x] = value
