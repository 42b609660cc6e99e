"""The five operations, transfers and `gpu_map` on an NVIDIA GPU, beside CuPy and PyTorch.

Each figure is wall time until the GPU is idle, so the host's share counts for every contender alike.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import warpwise as ww
from benchmarks.bench_device import eager_map_filter_sum, fused_map_filter_sum
from benchmarks.harness import OURS, Row, Unavailable, race

SIZE = 1 << 28
SIDE = 8192
ROW_LENGTHS = (128, 1024, 4096, 32768, 131072)
SMALL_CALLS = 2000
COMPILED = "torch.compile"


class Bench:
    """Three vectors, which Warpwise, CuPy and PyTorch (if it has CUDA) each get as their own kind."""

    def __init__(self, gpu: ww.Gpu) -> None:
        import cupy

        self.gpu, self.cupy, self.torch = gpu, cupy, _torch_with_cuda()
        self._vectors = [cupy.random.standard_normal(SIZE, dtype=cupy.float32) for _ in range(3)]

    def timed(
        self, shape: tuple[int, ...], ours: Any, with_cupy: Any, repeat: int = 10, **with_torch: Any
    ) -> dict[str, float]:
        """Seconds for one call of each contender, which takes two inputs and a result of that shape."""
        arrays = [vector[: np.prod(shape)].reshape(shape) for vector in self._vectors]
        calls = {OURS: partial(ours, *map(self.gpu.create_buffer_from_slice, arrays))}
        calls["CuPy"] = partial(with_cupy, *arrays)
        for name, call in with_torch.items() if self.torch else ():
            calls[COMPILED if name == "compiled" else name] = partial(
                call, *map(self.torch.from_dlpack, arrays)
            )
        seconds = race({name: partial(self._until_idle, call, repeat) for name, call in calls.items()})
        return {name: figure / repeat for name, figure in seconds.items()}

    def _until_idle(self, call: Callable[[], object], repeat: int) -> None:
        for _ in range(repeat):
            call()
        self.cupy.cuda.runtime.deviceSynchronize()


def open_cuda() -> ww.Gpu:
    try:
        return ww.Gpu(ww.GpuConfig(preferred_backend="cuda", allow_fallback=False))
    except ww.GPUError as error:
        raise Unavailable(str(error)) from None


def rows() -> Iterator[Row]:
    with open_cuda() as gpu:
        bench = Bench(gpu)
        yield from _arithmetic(bench)
        yield from _softmax(bench)
        yield from _host_side(bench)
        yield from _fusion(bench)


def _arithmetic(bench: Bench) -> Iterator[Row]:
    gpu, cupy, torch = bench.gpu, bench.cupy, bench.torch
    add = bench.timed((SIZE,), gpu.vector_add, cupy.add, PyTorch=lambda a, b, c: torch.add(a, b, out=c))
    yield Row("GPU: add, 2^28 float32", add, at_most=1.05)

    # Ours returns a number on the host, so the peers do too.
    def total(a: Any, b: Any, c: Any) -> float:
        return a.sum().item()

    def dot(a: Any, b: Any, c: Any) -> float:
        return a.dot(b).item()

    sums = bench.timed((SIZE,), lambda a, b, c: gpu.reduce_sum(a), total, PyTorch=total)
    yield Row("GPU: sum, 2^28 float32", sums, at_most=1.05)
    dots = bench.timed((SIZE,), lambda a, b, c: gpu.dot_product(a, b), dot, PyTorch=dot)
    yield Row("GPU: dot, 2^28 float32", dots, at_most=1.05)
    product = bench.timed(
        (SIDE, SIDE), gpu.matrix_multiply, cupy.dot, repeat=2, PyTorch=lambda a, b, c: torch.mm(a, b, out=c)
    )
    yield Row("GPU: product, 8192^3 float32", product, at_most=1.05)


def _softmax(bench: Bench) -> Iterator[Row]:
    from cupyx.scipy.special import softmax

    def eager(a: Any, b: Any, c: Any) -> Any:
        return a.softmax(-1)

    timed = partial(
        bench.timed,
        ours=lambda a, b, c: bench.gpu.softmax(a, c),
        with_cupy=lambda a, b, c: softmax(a, axis=-1),
        PyTorch=eager,
    )
    for length in ROW_LENGTHS:
        yield Row(f"GPU: softmax of rows of {length}", timed((SIZE // length, length)), at_most=1.05)
    vector = timed((SIZE,), repeat=3, compiled=bench.torch and bench.torch.compile(eager))
    yield Row("GPU: softmax of one vector", vector, faster_by=3.5, against=("CuPy", "PyTorch"))
    yield Row("GPU: softmax of one vector, against torch.compile", vector, at_most=1.0, against=(COMPILED,))


def _host_side(bench: Bench) -> Iterator[Row]:
    torch = bench.torch
    host = np.random.default_rng(0).standard_normal(SIZE, dtype=np.float32)
    upload = bench.timed(
        (SIZE,),
        lambda a, b, c: c.write(host),
        lambda a, b, c: c.set(host),
        repeat=1,
        PyTorch=lambda a, b, c: c.copy_(torch.from_numpy(host)),
    )
    yield Row("GPU: upload of 1 GiB from ordinary memory", upload, faster_by=2.5)
    small = bench.timed((1024,), bench.gpu.vector_add, bench.cupy.add, repeat=SMALL_CALLS)
    yield Row("GPU: host cost of a small add", small, at_most=1.6)


def _fusion(bench: Bench) -> Iterator[Row]:
    torch = bench.torch
    compiled = torch and torch.compile(eager_map_filter_sum)
    figures = bench.timed(
        (SIZE,),
        lambda a, b, c: fused_map_filter_sum(a),
        lambda a, b, c: eager_map_filter_sum(a, bench.cupy).item(),
        PyTorch=lambda a, b, c: eager_map_filter_sum(a, torch).item(),
        compiled=lambda a, b, c: compiled(a, torch).item(),
    )
    yield Row("GPU: map, filter, sum, 2^28 float32", figures, faster_by=12, against=("CuPy", "PyTorch"))
    yield Row("GPU: map, filter, sum, against torch.compile", figures, at_most=1.1, against=(COMPILED,))
    first = {name: _first_call_in_new_process(name) for name in ([OURS, COMPILED] if torch else [OURS])}
    yield Row("GPU: map, filter, sum, first call with empty caches", first, at_most=0.25)


def _first_call_in_new_process(contender: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("WARPWISE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"), folder)
        command = [sys.executable, "-m", __name__, contender]
        return float(subprocess.check_output(command, env=os.environ | caches | {"CUDA_CACHE_DISABLE": "1"}))


def _first_call(contender: str) -> float:
    """Imports and the start of CUDA are left out."""
    if contender == OURS:
        call = partial(fused_map_filter_sum, ww.Gpu().create_buffer(4 * SIZE))
    else:
        torch = _torch_with_cuda()
        vector, compiled = torch.zeros(SIZE, device="cuda"), torch.compile(eager_map_filter_sum)
        call = partial(compiled, vector, torch)
    start = time.perf_counter()
    float(call())
    return time.perf_counter() - start


def _torch_with_cuda() -> Any:
    if not find_spec("torch"):
        return None
    import torch

    return torch if torch.cuda.is_available() else None


if __name__ == "__main__":
    print(_first_call(sys.argv[1]))
