"""What only a real NVIDIA GPU can show."""

import numpy as np
import pytest

import warpwise as ww
from tests.device.backends import open_gpu
from tests.device.reference import assert_softmax, assert_sum, random

pytestmark = pytest.mark.gpu


@pytest.fixture
def cuda():
    with open_gpu("cuda") as opened:
        yield opened


@pytest.fixture
def cupy(cuda):
    import cupy

    return cupy


def test_arrays_above_two_to_the_31(cuda, cupy):
    size = (1 << 31) + 4099
    if cuda.get_memory_info().free_bytes < 5 * size:
        pytest.skip("the GPU is too small")
    a = cuda.empty(size, "float16")
    view = cupy.from_dlpack(a)
    view.fill(1)
    view[-1] = 4
    cuda.vector_add(a, a, a)
    assert cuda.reduce_sum(a)[0] == 2 * size + 6
    view[-1] = 100
    cuda.softmax(a, a)
    assert (float(view[0]), float(view[-1])) == (0, 1)


@pytest.mark.parametrize("width", [2, 33, 100, 512, 1024, 4096, 9999, 32768, 32772, 131072])
def test_softmax_of_each_layout(cuda, width):
    x = random((37, width), "float32")
    out = np.empty_like(x)
    cuda.softmax(x, out)
    assert_softmax(out, x)


@pytest.mark.parametrize("view", [slice(1, None), slice(None, None, -3)])
def test_cupy_views_are_used_with_no_transfer(cuda, cupy, view):
    host = random(100_000, "float32")
    x, out = cupy.asarray(host), cupy.zeros(100_000, "float32")
    cuda.vector_add(x[view], x[view], out[view])
    np.testing.assert_array_equal(out.get()[view], 2 * host[view])
    assert_sum(cuda.reduce_sum(x[view])[0], host[view])
    assert cuda.get_stats().host_to_device_transfers == 0


def test_work_is_ordered_with_another_librarys_stream(cuda, cupy):
    ours = cuda.create_stream(ww.StreamOptions(non_blocking=True))
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.ones(1 << 26, "float32")
        for _ in range(5):
            x *= 2
            cuda.vector_add(x, x, x, stream=ours)
        assert float(x.min()) == float(x.max()) == 4**5


def test_pinned_memory_may_change_as_soon_as_it_is_written(cuda):
    import cupyx

    pinned = cupyx.zeros_pinned(1 << 26, "float32")
    buffer = cuda.create_buffer_from_slice(pinned)
    pinned[::-4096] = 1
    assert cuda.reduce_sum(buffer)[0] == 0


def test_a_gpu_array_is_refused_by_the_cpu(cpu, cupy):
    with pytest.raises(ww.GPUError, match="is on CUDA device 0"):
        cpu.reduce_sum(cupy.ones(3))


def test_gpu_map_takes_a_cupy_array(cupy):
    assert ww.par_iter(cupy.arange(1000)).gpu_map(lambda x: 2 * x).filter(lambda x: x < 10).sum() == 20


def test_the_decorator_runs_on_the_gpu_once(cupy):
    kinds = []

    @ww.gpu(min_bytes=0)
    def step(x):
        kinds.append(type(np.zeros(1)))
        x += np.ones(len(x))
        return x * 2, x[len(kinds) + 1]

    x = np.zeros(3)
    doubled, last = step(x)
    assert (kinds, x.tolist(), doubled.tolist(), type(last)) == ([cupy.ndarray], [1] * 3, [2] * 3, np.float64)
    with pytest.raises(ww.GPUError, match="IndexError"):
        step(cupy.zeros(3))
    assert len(kinds) == 2
    assert "2 calls ran on the GPU" in step.explain()


def test_the_runtime_reads_the_gpu(cuda):
    runtime = ww.GPURuntime()
    memory = runtime.get_memory_stats()
    assert memory["used_mb"] + memory["free_mb"] == pytest.approx(memory["total_mb"])
    assert 0 <= runtime.get_utilization() <= 100
