"""What every back end must do. Inputs are random, outputs are poisoned, and references are float64."""

import threading
import time

import numpy as np
import pytest

import warpwise as ww
from tests.device.reference import TOLERANCE, assert_softmax, assert_sum, poison, random

FLOATS = ["float16", "float32", "float64"]
TYPES = [*FLOATS, "int32", "int64"]
SIZES = [0, 1, 7, 1023, 70_001]


def has(gpu, dtype):
    """Whether the device has the type. If not, it must refuse it by name."""
    if dtype in gpu.get_active_device().features:
        return True
    with pytest.raises(ww.GPUError, match=dtype):
        gpu.empty(4, dtype)
    return False


def buffers(gpu, *arrays):
    return [gpu.create_buffer_from_slice(array) for array in arrays]


@pytest.mark.parametrize("dtype", TYPES)
def test_vector_add(gpu, dtype):
    for size in SIZES if has(gpu, dtype) else ():
        x, y = random((2, size), dtype)
        a, b, out = buffers(gpu, x, y, poison(size, dtype))
        result = gpu.vector_add(a, b, out)
        np.testing.assert_array_equal(out.read(), x + y, strict=True)
        assert (result.elements_processed, result.bytes_transferred) == (size, 3 * x.nbytes)
        assert (result.backend, result.device_id) == (gpu.get_backend(), gpu.get_active_device().id)


@pytest.mark.parametrize("dtype", TYPES)
def test_sum_and_dot(gpu, dtype):
    wide = {"float16": "float32", "int32": "int64"}.get(dtype, dtype)
    for size in SIZES if has(gpu, dtype) else ():
        x, y = random((2, size), dtype)
        a, b = buffers(gpu, x, y)
        assert_sum(gpu.reduce_sum(a)[0], x)
        assert_sum(gpu.dot_product(a, b)[0], x.astype(wide) * y.astype(wide))


def test_a_long_sum_is_accurate_and_repeats(gpu):
    for x in (np.full(5_000_003, 0.1, np.float32), random(5_000_003, "float32") + 100):
        a = gpu.create_buffer_from_slice(x)
        total = gpu.reduce_sum(a)[0]
        assert_sum(total, x)
        assert gpu.reduce_sum(a)[0] == total
        assert_sum(gpu.dot_product(a, a)[0], x * x)


@pytest.mark.parametrize("size", [5, 5_000_003])
def test_sums_pass_on_infinity_and_nan(gpu, size):
    x = np.ones(size, np.float32)
    x[3] = np.inf
    assert gpu.reduce_sum(x)[0] == np.inf
    x[-1] = -np.inf
    assert np.isnan(gpu.reduce_sum(x)[0])


@pytest.mark.parametrize("dtype", TYPES)
def test_matrix_multiply(gpu, dtype):
    for m, n, k in [(1, 1, 1), (0, 3, 2), (3, 2, 0), (1, 5, 300), (67, 130, 33)] if has(gpu, dtype) else ():
        x, y = random((m, k), dtype), random((k, n), dtype, seed=1)
        a, b, out = buffers(gpu, x, y, poison((m, n), dtype))
        assert gpu.matrix_multiply(a, b, out).elements_processed == m * n
        if dtype in FLOATS:
            exact = x.astype(np.float64) @ y.astype(np.float64)
            np.testing.assert_allclose(out.read(), exact, atol=TOLERANCE[dtype] * 4 * k**0.5)
        else:
            np.testing.assert_array_equal(out.read(), x @ y)


def test_small_integers_multiply_exactly(gpu):
    x = random((40, 40), "int32") >> 12
    out = poison((40, 40), "int32")
    gpu.matrix_multiply(x, x, out)
    np.testing.assert_array_equal(out, x @ x)


def test_flat_buffers_multiply_with_dims(gpu):
    x, y = random((2, 3), "float32"), random((3, 5), "float32")
    out = gpu.create_buffer(40)
    gpu.matrix_multiply(*buffers(gpu, x.ravel(), y.ravel()), out, ww.MatrixDims(m=2, n=5, k=3))
    np.testing.assert_allclose(out.read(), (x @ y).ravel(), atol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(gpu, dtype):
    for shape in (
        [(0,), (0, 4), (1,), (300, 7), (2, 3, 128), (3, 5000), (2, 140_001)] if has(gpu, dtype) else ()
    ):
        x = 3 * random(shape, dtype)
        a, out = buffers(gpu, x, poison(shape, dtype))
        gpu.softmax(a, out)
        if x.size:
            assert_softmax(out.read(), x)


@pytest.mark.parametrize("width", [6, 2_200_000])
def test_softmax_survives_large_values_and_minus_infinity(gpu, width):
    x = random((4, width), "float32")
    x[0] += 1e4
    x[1, : width // 2] = -np.inf
    x[2, :2] = 3e38, -3e38
    x[3] = -np.inf
    a = gpu.create_buffer_from_slice(x)
    gpu.softmax(a, a)
    assert_softmax(a.read(), x)


def test_results_may_be_inputs(gpu):
    x = random((48, 48), "float32")
    a = gpu.create_buffer_from_slice(x)
    gpu.vector_add(a, a, a)
    gpu.matrix_multiply(a, a, a)
    np.testing.assert_allclose(a.read(), 4 * x @ x, atol=1e-3)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:],
        lambda x: x[::-3],
        lambda x: x.reshape(100, 100).T,
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(bytearray(b"\0" + x.tobytes()), np.float32, offset=1),
    ],
    ids=["offset", "strided", "transposed", "big-endian", "unaligned"],
)
def test_host_arrays_are_taken_as_they_lie(gpu, view):
    x, out = view(random(10_000, "float32")), view(poison(10_000, "float32"))
    x.flags.writeable = False
    gpu.vector_add(x, x, out)
    np.testing.assert_array_equal(out, x + x)
    assert_sum(gpu.reduce_sum(x)[0], x)
    gpu.softmax(x, out)
    assert_softmax(out, x)
    np.testing.assert_array_equal(gpu.create_buffer_from_slice(x).read(out), x)


def test_overlapping_views_give_what_numpy_gives(gpu):
    x = random(600_000, "float32")
    expected = x[:-1] + x[:-1]
    gpu.vector_add(x[:-1], x[:-1], x[1:])
    np.testing.assert_array_equal(x[1:], expected)


def test_large_transfers_arrive_whole(gpu):
    x = np.arange(9_000_001, dtype=np.int32)
    buffer = gpu.create_buffer_from_slice(x)
    x_before, x[:] = x.copy(), 0
    np.testing.assert_array_equal(buffer.read(), x_before)


def test_a_new_buffer_is_zero_also_in_reused_memory(gpu):
    gpu.destroy_buffer(gpu.create_buffer_from_slice(poison(1000, "float32")))
    np.testing.assert_array_equal(gpu.create_buffer(4000).read(), np.zeros(1000, np.float32), strict=True)


def test_streams_see_each_others_writes(gpu):
    streams = [gpu.create_stream(ww.StreamOptions(priority, non_blocking=True)) for priority in ("high", 0)]
    a, b = buffers(gpu, np.ones(500_000, np.float32), poison(500_000, "float32"))
    for _ in range(5):
        gpu.vector_add(a, a, b, stream=streams[0])
        gpu.vector_add(b, b, a, stream=streams[1])
    assert (a.read() == 4**5).all()
    gpu.synchronize()
    assert all(stream.done() for stream in streams)


def test_events_order_and_time_work(gpu):
    first, second = gpu.create_stream(), gpu.create_stream()
    start, end = gpu.create_event(), gpu.create_event()
    a = gpu.create_buffer(4_000_000)
    gpu.vector_add(a, a, a)
    began = time.perf_counter()
    start.record(first)
    result = gpu.vector_add(a, a, a, stream=first)
    end.record(first)
    second.wait_event(end)
    second.synchronize()
    end.synchronize()
    assert end.done()
    assert 0 < result.execution_time_ns / 1e6 <= end.elapsed_ms(start) + 0.01
    assert end.elapsed_ms(start) <= (time.perf_counter() - began) * 1e3
    assert result.throughput_gbps() == pytest.approx(12_000_000 / result.execution_time_ns)
    assert result.elements_per_second() == pytest.approx(1e15 / result.execution_time_ns)


def test_threads_share_one_gpu(gpu):
    totals = {}

    def work(number):
        stream = gpu.create_stream() if number % 2 else None
        for _ in range(10):
            a, out = gpu.create_buffer_from_slice(np.full(3000, number, np.float32)), gpu.empty(3000)
            gpu.vector_add(a, a, out, stream=stream)
            gpu.destroy_buffer(a)
            totals.setdefault(number, set()).add(gpu.reduce_sum(out, stream=stream)[0])

    threads = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {number: {6000.0 * number} for number in range(6)}
    assert gpu.get_stats().kernels_launched == gpu.get_dispatcher_stats().kernels_executed == 120
    assert gpu.get_memory_info().used_bytes == 0


def test_too_large_a_buffer_is_refused(gpu):
    with pytest.raises(MemoryError, match="out of memory on device") as caught:
        gpu.create_buffer(1 << 50)
    assert isinstance(caught.value, ww.GPUError)
    assert gpu.reduce_sum(np.ones(3, np.float32))[0] == 3


def test_dlpack_gives_the_contents(gpu):
    x = random((3, 4), "float32")
    np.testing.assert_array_equal(np.from_dlpack(gpu.create_buffer_from_slice(x), device="cpu"), x)


def test_health_leaves_no_trace_in_the_statistics(gpu):
    assert gpu.check_health() in ("healthy", "degraded")
    assert gpu.get_stats() == ww.GpuStats(0, 0, 0, 0, 0, 0)
