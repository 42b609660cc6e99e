"""The example kernels on an NVIDIA GPU, against numba-cuda's compilation of the same text."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import warpwise as ww
from benchmarks.bench_cuda import open_cuda
from benchmarks.harness import OURS, Row, Unavailable, race
from benchmarks.kernel_cases import Case, cases_without_barriers, example, product_case

PEER = "numba-cuda"
_LAUNCHES = 2000


def _numba_cuda() -> Any:
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda still uses this, which NumPy 2.5 removed
    if not find_spec("numba_cuda"):
        raise Unavailable("the peer is missing: run `pip install numba-cuda`")
    from numba import cuda

    if not cuda.is_available():
        raise Unavailable("numba-cuda finds no GPU")
    return cuda


def _repeated(
    kernel: Any, case: Case, move: Callable[[Any], Any], wait: Callable[[], Any], times: int
) -> Callable[[], None]:
    arguments = [move(each) if isinstance(each, np.ndarray) else each for each in case.arguments]

    def work() -> None:
        for _ in range(times):
            kernel[case.blocks, case.threads](*arguments)
        wait()

    return work


def _seconds(gpu: ww.Gpu, cuda: Any, case: Case, times: int) -> dict[str, float]:
    repeated = partial(_repeated, case=case, times=times)
    contenders = {
        OURS: repeated(example(case.name), move=gpu.create_buffer_from_slice, wait=gpu.synchronize),
        PEER: repeated(
            example(case.name, "from numba import cuda"), move=cuda.to_device, wait=cuda.synchronize
        ),
    }
    return {name: seconds / times for name, seconds in race(contenders).items()}


def rows() -> Iterator[Row]:
    with open_cuda() as gpu:
        cuda = _numba_cuda()
        values = np.random.default_rng(0).random(1 << 28, np.float32)
        reduction = Case("block_reduction", 1024, 256, (values, np.zeros(1, np.float32)))
        for case in (product_case(4096), reduction, *cases_without_barriers(16384)):
            yield Row(f"{case.name} kernel on the GPU", _seconds(gpu, cuda, case, 5), at_most=1.05)
        tiny = Case("block_reduction", 1, 256, (values[:256], np.zeros(1, np.float32)))
        yield Row("host cost of a kernel launch", _seconds(gpu, cuda, tiny, _LAUNCHES), at_most=0.5)
