"""The operations, in the kernel language. Each function closes a kernel over its types and constants.

A loop over a tuple is unrolled, which keeps small arrays in registers. No thread runs more than some thousands
of loop rounds, whatever the size of the work, because lavapipe ends every loop after 65,535.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from warpwise import lang

Kernel = Callable[..., None]

SIDE = 16
THREADS = SIDE * SIDE

PATCH = 4  # a thread of the product holds PATCH × PATCH results in registers
TILE = SIDE * PATCH
_ALONG_A_PATCH = tuple(range(PATCH))

HELD = 16  # elements that a thread of softmax holds in registers
PART = THREADS * HELD
_EACH_HELD = tuple(range(HELD))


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
    element: Any, binary: bool, filters: bool, combine: Any, neutral: np.generic, on_cpu: bool
) -> Kernel:
    """Each block reduces `rounds` elements a thread to one partial result, always in the same order."""
    total_type = neutral.dtype.type

    def over_block(value: Any, cells: Any, combine: Any) -> Any:
        """Thread 0 gets the result."""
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
        return value

    def reduction(first: Any, second: Any, partials: Any, counts: Any, rounds: int) -> None:
        thread, block = lang.threadIdx.x, lang.blockIdx.x
        if on_cpu:  # threads run one after another, so each takes neighbouring elements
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
        total = over_block(total, lang.shared.array(THREADS, total_type), combine)
        if thread == 0:
            partials[block] = total
        if filters:
            kept = over_block(kept, lang.shared.array(THREADS, np.int32), np.add)
            if thread == 0:
                counts[block] = kept

    return reduction


def multiplying(total_type: Any) -> Kernel:
    """A block makes a TILE × TILE square of the result, from the terms `begin` to `end` of its sums."""

    def product(a: Any, b: Any, c: Any, begin: int, end: int) -> None:
        rows, columns = c.shape
        across = (columns + TILE - 1) // TILE
        top, left = lang.blockIdx.x // across * TILE, lang.blockIdx.x % across * TILE
        y, x = lang.threadIdx.x // SIDE, lang.threadIdx.x % SIDE
        a_tile = lang.shared.array((TILE, SIDE), total_type)
        b_tile = lang.shared.array((SIDE, TILE), total_type)
        sums = lang.local.array((PATCH, PATCH), total_type)
        for i in _ALONG_A_PATCH:
            for j in _ALONG_A_PATCH:
                sums[i, j] = 0
        for depth in range(begin, end, SIDE):
            for i in _ALONG_A_PATCH:
                row, column = top + i * SIDE + y, left + i * SIDE + x
                a_value = b_value = total_type(0)
                if row < rows and depth + x < end:
                    a_value = total_type(a[row, depth + x])
                if column < columns and depth + y < end:
                    b_value = total_type(b[depth + y, column])
                a_tile[i * SIDE + y, x] = a_value
                b_tile[y, i * SIDE + x] = b_value
            lang.syncthreads()
            for k in range(SIDE):
                for i in _ALONG_A_PATCH:
                    for j in _ALONG_A_PATCH:
                        sums[i, j] += a_tile[i * SIDE + y, k] * b_tile[k, j * SIDE + x]
            lang.syncthreads()
        for i in _ALONG_A_PATCH:
            for j in _ALONG_A_PATCH:
                row, column = top + i * SIDE + y, left + j * SIDE + x
                if row < rows and column < columns:
                    if begin > 0:
                        sums[i, j] += total_type(c[row, column])
                    c[row, column] = sums[i, j]

    return product


class SoftmaxKernels(NamedTuple):
    short_rows: Kernel
    # A row longer than PART takes these three in turn.
    measure_parts: Kernel
    merge_parts: Kernel
    normalise_parts: Kernel


def normalising(real: Any) -> SoftmaxKernels:
    lowest = real(np.finfo(real).min)
    nothing = real(-math.inf)

    def over_team(value: Any, team: Any, combine: Any) -> Any:
        """Combines the values of `team` neighbouring threads, a power of two. All of them get the result."""
        cells = lang.shared.array(THREADS, real)
        thread = lang.threadIdx.x
        member = thread & (team - 1)
        cells[thread] = value
        lang.syncthreads()
        reach = team >> 1
        while reach > 0:
            if member < reach:
                cells[thread] = combine(cells[thread], cells[thread + reach])
            lang.syncthreads()
            reach >>= 1
        return cells[thread - member]

    def exponentiate(rows: Any, row: Any, start: Any, team: Any, held: Any) -> Any:
        """Fills `held` with exp(x - peak), and returns the team's peak and total."""
        peak = lowest  # finite, so that a part that is all -inf gives zeros
        for j in _EACH_HELD:
            held[j] = nothing
            if row < rows.shape[0] and start + j * team < rows.shape[1]:
                held[j] = rows[row, start + j * team]
            peak = max(peak, held[j])
        peak = over_team(peak, team, max)
        total = real(0)
        for j in _EACH_HELD:
            held[j] = math.exp(held[j] - peak)
            total += held[j]
        return peak, over_team(total, team, np.add)

    def short_rows(rows: Any, result: Any, team: int) -> None:
        row, start = lang.grid(1) // team, lang.threadIdx.x & (team - 1)
        held = lang.local.array(HELD, real)
        _, total = exponentiate(rows, row, start, team, held)
        scale = 1 / total
        for j in _EACH_HELD:
            if row < rows.shape[0] and start + j * team < rows.shape[1]:
                result[row, start + j * team] = held[j] * scale

    def measure_parts(rows: Any, peaks: Any, totals: Any) -> None:
        row, part = lang.blockIdx.x // peaks.shape[1], lang.blockIdx.x % peaks.shape[1]
        held = lang.local.array(HELD, real)
        peak, total = exponentiate(rows, row, part * PART + lang.threadIdx.x, THREADS, held)
        if lang.threadIdx.x == 0:
            peaks[row, part] = peak
            totals[row, part] = total

    def merge_parts(peaks: Any, totals: Any) -> None:
        """Leaves each row's figures in the place of its first part's."""
        row, thread = lang.blockIdx.x, lang.threadIdx.x
        peak, total = lowest, real(0)
        for part in range(thread, peaks.shape[1], THREADS):
            peak = max(peak, peaks[row, part])
        peak = over_team(peak, THREADS, max)
        for part in range(thread, peaks.shape[1], THREADS):
            total += totals[row, part] * math.exp(peaks[row, part] - peak)
        total = over_team(total, THREADS, np.add)
        if thread == 0:
            peaks[row, 0] = peak
            totals[row, 0] = total

    def normalise_parts(rows: Any, result: Any, peaks: Any, totals: Any) -> None:
        row, part = lang.blockIdx.x // peaks.shape[1], lang.blockIdx.x % peaks.shape[1]
        start = part * PART + lang.threadIdx.x
        peak, scale = peaks[row, 0], 1 / totals[row, 0]
        held = lang.local.array(HELD, real)
        for j in _EACH_HELD:  # all loads before any store, so that they overlap
            held[j] = rows[row, min(start + j * THREADS, rows.shape[1] - 1)]
        for j in _EACH_HELD:
            if start + j * THREADS < rows.shape[1]:
                result[row, start + j * THREADS] = math.exp(held[j] - peak) * scale

    return SoftmaxKernels(short_rows, measure_parts, merge_parts, normalise_parts)
