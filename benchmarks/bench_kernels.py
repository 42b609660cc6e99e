"""Kernels on the CPU, against the same loops written by hand and against Numba's CUDA simulator."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import warpwise as ww
from benchmarks.harness import OURS, Row, race
from benchmarks.kernel_cases import EXAMPLES, cases_without_barriers, example, product_case

_by_hand = numba.njit(parallel=True, error_model="numpy")
_SIMULATED = """
import time
from benchmarks.kernel_cases import example, product_case
case, kernel = product_case(128), example("tiled_product", "from numba import cuda")
start = time.perf_counter()
kernel[case.blocks, case.threads](*case.arguments)
print(time.perf_counter() - start)
"""
_COMPILED = """
import warpwise as ww
from benchmarks.kernel_cases import example, product_case
with ww.Gpu(ww.GpuConfig(preferred_backend="cpu")) as gpu:
    case = product_case(32)
    example(case.name)[case.blocks, case.threads, gpu.create_stream()](*case.arguments)
    print(gpu.get_dispatcher_stats().kernels_compiled)
"""


@_by_hand
def histogram(values: Any, low: float, high: float, counts: Any) -> None:
    """A private histogram for each thread, since `prange` has no atomics."""
    parts, scale = numba.get_num_threads(), counts.size / (high - low)
    private = np.zeros((parts, counts.size), np.int32)
    for part in numba.prange(parts):
        for i in range(part * values.size // parts, (part + 1) * values.size // parts):
            if low <= values[i] < high:
                private[part, min(int((values[i] - low) * scale), counts.size - 1)] += 1
    for part in range(parts):
        counts += private[part]


@_by_hand
def stencil(now: Any, rate: Any, later: Any) -> None:
    for i in numba.prange(1, now.shape[0] - 1):
        for j in range(1, now.shape[1] - 1):
            neighbours = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
            later[i, j] = now[i, j] + rate * (neighbours - np.float32(4) * now[i, j])


@_by_hand
def mandelbrot(left: float, top: float, step: float, limit: int, image: Any) -> None:
    for y in numba.prange(image.shape[0]):
        for x in range(image.shape[1]):
            c, z, escaped = complex(left + x * step, top + y * step * 2), 0j, limit
            for n in range(limit):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag >= 4:
                    escaped = n
                    break
            image[y, x] = escaped


@_by_hand
def black_scholes(
    spot: Any, strike: Any, years: Any, rate: Any, volatility: Any, call: Any, put: Any
) -> None:
    half, root = np.float32(0.5), np.float32(math.sqrt(0.5))
    for i in numba.prange(spot.size):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(spot[i] / strike[i]) + (rate + half * volatility * volatility) * years[i]) / spread
        d2 = d1 - spread
        discounted = strike[i] * math.exp(-rate * years[i])
        call[i] = half * (spot[i] * math.erfc(-d1 * root) - discounted * math.erfc(-d2 * root))
        put[i] = half * (discounted * math.erfc(d2 * root) - spot[i] * math.erfc(d1 * root))


def _printed(script: str, **environment: str) -> float:
    command, root = [sys.executable, "-c", script], EXAMPLES.parent.parent
    return float(subprocess.check_output(command, cwd=root, env=os.environ | environment, text=True))


def rows() -> Iterator[Row]:
    with ww.Gpu(ww.GpuConfig(preferred_backend="cpu")) as gpu:
        stream = gpu.create_stream()
        for name, blocks, threads, arguments in cases_without_barriers(4096):
            contenders = {
                OURS: partial(example(name)[blocks, threads, stream], *arguments),
                "numba.prange": partial(globals()[name], *arguments),
            }
            yield Row(f"{name} kernel on the CPU", race(contenders, settle=0.05), at_most=1.3)
        name, blocks, threads, arguments = product_case(128)
        figures = race({OURS: partial(example(name)[blocks, threads, stream], *arguments)})
    figures["CUDA simulator"] = _printed(_SIMULATED, NUMBA_ENABLE_CUDASIM="1")
    yield Row("tiled 128 × 128 product on the CPU", figures, faster_by=10_000)
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (_printed(_COMPILED, WARPWISE_CACHE_DIR=cache) for _ in range(2))
    yield Row("a cached kernel in a new process", {OURS: warm, "empty cache": cold}, "compilations", limit=0)
