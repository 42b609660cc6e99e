"""Softmax in blocks that stay in the cache. A long row is cut into blocks, each with its own maximum."""

import time
from typing import Any

import numpy as np

from warpwise.device.backends.cpu import memory, threads
from warpwise.device.backends.cpu.memory import Array
from warpwise.device.backends.protocol import DeviceArray, Finished, Work

_BLOCK = 1 << 16  # elements


def softmax(queue: Any, source: DeviceArray, target: DeviceArray) -> Work:
    width = source.shape[-1]
    rows, out = memory.flat(source).reshape(-1, width), memory.flat(target).reshape(-1, width)
    started = time.time_ns()
    if rows.dtype == np.float16:
        wide = rows.astype(np.float32)
        _normalise(wide, wide)
        with np.errstate(under="ignore"):
            out[...] = wide
    else:
        _normalise(rows, out)
    return Finished(started, time.time_ns())


def _normalise(rows: Array, out: Array) -> None:
    (_long_rows if rows.shape[1] > _BLOCK else _short_rows)(rows, out)


def _short_rows(rows: Array, out: Array) -> None:
    height = _BLOCK // rows.shape[1]

    @np.errstate(all="ignore")
    def part(start: int, stop: int) -> None:
        for first in range(start, stop, height):
            these = slice(first, min(first + height, stop))
            block = np.subtract(rows[these], rows[these].max(axis=1, keepdims=True), out=out[these])
            np.exp(block, out=block)
            block /= block.sum(axis=1, keepdims=True)

    threads.run(len(rows), part, grain=height)


def _long_rows(rows: Array, out: Array) -> None:
    per_row = -(-rows.shape[1] // _BLOCK)
    maxima, sums = np.empty((2, len(rows), per_row))
    lowest = np.finfo(rows.dtype).min

    def block_of(array: Array, index: int) -> Array:
        row, position = divmod(index, per_row)
        return array[row, position * _BLOCK : (position + 1) * _BLOCK]

    @np.errstate(all="ignore")
    def exponentiate(start: int, stop: int) -> None:
        for index in range(start, stop):
            values, block = block_of(rows, index), block_of(out, index)
            top = maxima.flat[index] = np.maximum(values.max(), lowest)  # a block of -inf must give zeros
            np.exp(np.subtract(values, top, out=block), out=block)
            sums.flat[index] = block.sum()

    @np.errstate(all="ignore")
    def rescale(start: int, stop: int) -> None:
        for index in range(start, stop):
            block_of(out, index)[...] *= scales.flat[index]

    threads.run(maxima.size, exponentiate)
    with np.errstate(all="ignore"):
        weights = np.exp(maxima - maxima.max(axis=1, keepdims=True))
        scales = (weights / (weights * sums).sum(axis=1, keepdims=True)).astype(rows.dtype)
    threads.run(maxima.size, rescale)
