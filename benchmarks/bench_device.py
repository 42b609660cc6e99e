"""The five operations and `gpu_map` on the CPU, beside NumPy, SciPy and PyTorch."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.special

import warpwise as ww
from benchmarks.harness import OURS, Row, race

SIZE = 1 << 25
SIDE = 2048
SETTLE = 0.15  # OpenBLAS's and PyTorch's idle threads spin for a while, on the cores that the next one needs


def timed(ours: Callable[[], object], with_torch: Callable[[Any], object], **peers: Any) -> dict[str, float]:
    if find_spec("torch"):
        import torch

        peers["PyTorch"] = lambda: with_torch(torch)
    return race({OURS: ours, **peers}, settle=SETTLE)


def eager_map_filter_sum(x: Any, library: Any) -> Any:
    y = library.sqrt(x * x + 1) * 0.5 + x
    return library.where(y > 1, y, 0).sum()


def fused_map_filter_sum(source: Any) -> Any:
    return ww.par_iter(source).gpu_map(lambda x: np.sqrt(x * x + 1) * 0.5 + x).filter(lambda y: y > 1).sum()


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    x, y, z = random.standard_normal((3, SIZE), dtype=np.float32)
    with ww.Gpu(ww.GpuConfig(preferred_backend="cpu")) as gpu:
        a, b, c = map(gpu.create_buffer_from_slice, (x, y, z))
        add = timed(
            lambda: gpu.vector_add(a, b, c),
            lambda torch: torch.add(torch.from_numpy(x), torch.from_numpy(y), out=torch.from_numpy(z)),
            NumPy=lambda: np.add(x, y, out=z),
        )
        yield Row("CPU: add, 2^25 float32", add, at_most=1.15)
        total = timed(lambda: gpu.reduce_sum(a), lambda torch: torch.from_numpy(x).sum(), NumPy=x.sum)
        yield Row("CPU: sum, 2^25 float32", total, at_most=1.15)
        dot = timed(
            lambda: gpu.dot_product(a, b),
            lambda torch: torch.from_numpy(x) @ torch.from_numpy(y),
            NumPy=lambda: x @ y,
        )
        yield Row("CPU: dot, 2^25 float32", dot, at_most=1.15)
        yield Row("CPU: product, 2048^3 float32", _product(gpu, x, y, z), at_most=1.15)
        softmax = timed(
            lambda: gpu.softmax(a, c),
            lambda torch: torch.softmax(torch.from_numpy(x), 0),
            SciPy=lambda: scipy.special.softmax(x),
        )
        yield Row("CPU: softmax of one vector, 2^25 float32", softmax, faster_by=2.5)
        fused = timed(
            lambda: fused_map_filter_sum(a),
            lambda torch: eager_map_filter_sum(torch.from_numpy(x), torch),
            NumPy=lambda: eager_map_filter_sum(x, np),
        )
        yield Row("CPU: map, filter, sum, 2^25 float32", fused, faster_by=15, against=("NumPy",))


def _product(gpu: ww.Gpu, *vectors: Any) -> dict[str, float]:
    x, y, z = (vector[: SIDE * SIDE].reshape(SIDE, SIDE) for vector in vectors)
    a, b, c = map(gpu.create_buffer_from_slice, (x, y, z))
    return timed(
        lambda: gpu.matrix_multiply(a, b, c),
        lambda torch: torch.mm(torch.from_numpy(x), torch.from_numpy(y), out=torch.from_numpy(z)),
        NumPy=lambda: np.matmul(x, y, out=z),
    )
