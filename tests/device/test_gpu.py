"""`Gpu` above its back ends: choosing a device, refusing misuse, and keeping figures."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

import warpwise as ww
from tests.device.backends import open_gpu
from tests.support import run_cli, run_python
from warpwise.device import expressions
from warpwise.telemetry import spans

ADDITION = expressions.addition(np.dtype("float32"))
NO_CUDA = {"CUDA_VISIBLE_DEVICES": ""}


def test_the_default_is_never_a_software_adapter():
    with ww.Gpu.init() as gpu:
        device = gpu.get_active_device()
        assert device == gpu.list_devices()[0]
        assert device.device_type != "software"
        assert gpu.is_available() == (device.backend != "cpu")


def test_selectors_choose_the_best_device_that_fits(cpu):
    device, select = cpu.get_active_device(), ww.DeviceSelector
    for selector in (
        select.by_id(device.id),
        select.by_backend("cpu"),
        select.by_type("cpu"),
        device,
        device.id,
    ):
        cpu.select_device(selector)
        assert cpu.get_active_device() == device
    cpu.select_device(select.with_features("float64", "int8"))
    assert {"float64", "int8"} <= cpu.get_active_device().features
    cpu.select_device(select.custom(lambda each: each.name == device.name))
    with pytest.raises(ww.GPUError, match=r"no device meets .*min_memory"):
        cpu.select_device(select.min_memory(1 << 60))
    assert cpu.get_active_device() == device


def test_a_missing_back_end_warns_or_raises():
    program = """
import warpwise as ww
print(ww.Gpu(ww.GpuConfig("cuda")).get_backend() != "cuda")
ww.Gpu(ww.GpuConfig("cuda", allow_fallback=False))
"""
    run = run_python("-c", program, env=NO_CUDA)
    assert run.stdout == "True\n"
    assert "<string>:3: RuntimeWarning: the cuda back end is not available: CUDA" in run.stderr
    assert "GPUError: the cuda back end is not available: CUDA" in run.stderr


def test_buffers_stay_on_their_device(cpu):
    with open_gpu("opencl") as other:
        elsewhere, stream = other.get_active_device(), other.create_stream()
        here, placed = cpu.create_buffer(8), cpu.create_buffer(8, ww.BufferOptions(device=elsewhere))
        assert cpu.vector_add(placed, placed, placed).device_id == elsewhere.id
        with pytest.raises(ww.GPUError, match="b is on device"):
            cpu.dot_product(placed, here)
        with pytest.raises(ww.GPUError, match="the stream belongs to"):
            cpu.reduce_sum(here, stream=stream)
        with pytest.raises(ww.GPUError, match="select its device"):
            other.reduce_sum(here)


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda gpu, out: gpu.vector_add(gpu.empty(4), gpu.empty(5), out), ValueError, r"\(4,\) and \(5,\)"),
        (lambda gpu, out: gpu.vector_add(gpu.empty(5), gpu.empty(5), out), ValueError, "result has shape"),
        (lambda gpu, out: gpu.vector_add(out, gpu.empty(4, "int32"), out), TypeError, "float32 and int32"),
        (lambda gpu, out: gpu.vector_add(np.ones(4), np.ones(4), out), TypeError, "gives float64"),
        (lambda gpu, out: gpu.vector_add([1] * 4, out, out), TypeError, "not list"),
        (lambda gpu, out: gpu.vector_add(out, out, out, stream=1), TypeError, "must be a Stream"),
        (lambda gpu, out: gpu.softmax(out, np.broadcast_to(np.float32(0), 4)), ValueError, "read-only"),
        (lambda gpu, out: gpu.softmax(gpu.empty(4, "int32"), out), TypeError, "not int32"),
        (lambda gpu, out: gpu.reduce_sum(gpu.empty(4, "bool")), TypeError, "not bool"),
        (lambda gpu, out: gpu.matrix_multiply(out, out, out), ValueError, "MatrixDims"),
        (lambda gpu, out: gpu.matrix_multiply(out, out, out, (2, 2, 3)), ValueError, r"a of shape \(2, 3\)"),
        (lambda gpu, out: gpu.matrix_multiply(*[gpu.empty((2, 3))] * 2, out), ValueError, "inner sizes"),
        (lambda gpu, out: gpu.create_event().elapsed_ms(gpu.create_event()), ValueError, "record"),
        (lambda gpu, out: gpu.create_event(ww.EventOptions(False)).elapsed_ms(None), ValueError, "timing"),
    ],
)
def test_misuse_raises_before_anything_is_written(cpu, misuse, kind, message):
    out = cpu.create_buffer_from_slice([1, 2, 3, 4], "float32")
    with pytest.raises(kind, match=message) as caught:
        misuse(cpu, out)
    assert isinstance(caught.value, ww.GPUError)
    assert cpu.reduce_sum(out)[0] == 10


@pytest.mark.parametrize(
    "make",
    [
        lambda: ww.GpuConfig(preferred_backend="metal"),
        lambda: ww.GpuConfig(max_memory_bytes=-1),
        lambda: ww.BufferOptions(access="append"),
        lambda: ww.StreamOptions(priority="urgent"),
        lambda: ww.MatrixDims(1, 2, 3.5),
        lambda: ww.MultiGpuConfig(weights=[float("nan")]),
        lambda: ww.Gpu("cuda"),
        lambda: ww.Gpu().select_device("cpu"),
    ],
)
def test_bad_options_are_config_errors(make):
    with pytest.raises(ww.ConfigError):
        make()


def test_destroyed_buffers_and_closed_gpus_say_so(cpu):
    gone, kept = cpu.create_buffer(8), cpu.create_buffer(8)
    cpu.destroy_buffer(gone)
    for use in (gone.read, gone.to_device, lambda: gone.write([1, 2]), lambda: cpu.softmax(kept, gone)):
        with pytest.raises(ww.GPUError, match="destroyed"):
            use()
    cpu.deinit()
    with pytest.raises(ww.GPUError, match="destroyed"):
        kept.read()
    with pytest.raises(ww.GPUError, match="closed"):
        cpu.reduce_sum(np.ones(2))
    assert (cpu.check_health(), cpu.get_stats().buffers_created) == (ww.HealthStatus.unknown, 2)


def test_statistics_and_metrics_add_up(gpu):
    assert gpu.get_metrics_summary() is gpu.get_metrics_collector() is None
    a = gpu.create_buffer(4000)
    unprofiled = gpu.vector_add(a, a, a)
    gpu.enable_profiling()
    a.write(np.ones(1000))
    times = [gpu.vector_add(a, a, a).execution_time_ns for _ in range(3)]
    a.read()
    assert gpu.get_stats() == ww.GpuStats(4, 1, 4000, 1, 1, sum(times) + unprofiled.execution_time_ns)
    metrics = gpu.get_kernel_metrics("vector_add")
    assert (metrics.invocation_count, metrics.min_time_ns, metrics.max_time_ns) == (3, min(times), max(times))
    assert metrics.percentiles.p50 == metrics.percentiles["p50"] == pytest.approx(np.median(times), rel=0.02)
    summary = gpu.get_metrics_summary()
    assert (summary.total_kernels, summary.total_h2d_transfers, summary.peak_memory_usage) == (1, 1, 4000)
    assert summary.avg_kernel_time_ns == sum(times) / 3
    assert gpu.get_kernel_metrics("softmax") is None
    gpu.reset_metrics()
    assert gpu.get_metrics_summary().total_kernel_invocations == 0
    gpu.disable_profiling()
    assert not gpu.is_profiling_enabled()


def test_the_interface_by_its_names():
    config = ww.GpuConfig(enable_profiling=True, load_balance_strategy=ww.LoadBalanceStrategy.ROUND_ROBIN)
    gpu = ww.Gpu.init(config)
    gpu.select_device(ww.DeviceSelector.best())
    a = gpu.create_buffer_from_slice([1, 2, 3, 4], dtype="float32")
    result = gpu.vector_add(a, a, a)
    assert isinstance(result, ww.ExecutionResult) and a.read().tolist() == [2, 4, 6, 8]
    assert result.throughput_gbps() == 48 / result.execution_time_ns
    assert result.elements_per_second() == 4e9 / result.execution_time_ns
    metrics, summary = gpu.get_kernel_metrics("vector_add"), gpu.get_metrics_summary()
    assert metrics.avg_time_ns == metrics.total_time_ns == result.execution_time_ns
    assert metrics.percentiles.p999 == pytest.approx(result.execution_time_ns, rel=0.02)
    assert (summary.current_memory_usage, summary.total_d2h_transfers, summary.total_errors) == (16, 1, 0)
    assert min(summary.uptime_seconds, summary.avg_h2d_bandwidth_gbps, summary.avg_d2h_bandwidth_gbps) > 0
    assert isinstance(gpu.compile_kernel(ww.PortableKernelSource("k", "def k(): pass")), ww.CompiledKernel)
    assert isinstance(gpu.get_dispatcher(), ww.KernelDispatcher)
    assert isinstance(gpu.get_metrics_collector(), ww.MetricsCollector)
    assert (gpu.is_multi_gpu_enabled(), gpu.get_device_group(), gpu.get_multi_gpu_stats()) == (
        False,
        None,
        None,
    )
    assert gpu.distribute_work(5) == [ww.WorkDistribution(result.device_id, 0, 5)]
    gpu.enable_multi_gpu()
    assert gpu.is_multi_gpu_enabled() and isinstance(gpu.get_device_group(), ww.DeviceGroup)
    assert "round_robin" in repr(gpu.get_device_group())
    gpu.deinit()


def test_a_device_that_adds_wrongly_is_unhealthy(cpu, monkeypatch):
    monkeypatch.setattr(expressions, "addition", lambda dtype: replace(ADDITION, on_arrays=np.subtract))
    assert cpu.check_health() == "unhealthy"


def test_the_dispatcher_counts_first_and_later_uses(cpu):
    a = cpu.create_buffer(8)
    for _ in range(4):
        cpu.vector_add(a, a, a)
    stats = cpu.get_dispatcher_stats()
    assert (stats.kernels_executed, stats.cache_misses, stats.cache_hit_rate) == (4, 1, 0.75)
    cpu.get_dispatcher().clear()
    cpu.get_dispatcher().reset()
    cpu.vector_add(a, a, a)
    assert (cpu.get_dispatcher().stats().cache_misses, cpu.get_dispatcher().stats().cache_hits) == (1, 0)


def test_work_is_reported_to_the_recorder_on_the_wall_clock(gpu, monkeypatch):
    class Heard(list):
        launched = list.append

    x = np.ones((2, 3), np.float32)
    gpu.vector_add(x, x, x)
    monkeypatch.setattr(spans, "sink", heard := Heard())
    began = time.time_ns()
    a = gpu.create_buffer_from_slice(x)
    gpu.vector_add(a, a, a)
    a.read()
    ended = time.time_ns()
    assert [(work.kind, work.nbytes) for work in heard] == [("upload", 24), ("kernel", 72), ("download", 24)]
    assert (heard[1].name, heard[1].shapes, heard[1].dtypes) == (
        "vector_add",
        ((2, 3),) * 3,
        ("float32",) * 3,
    )
    slack = 20_000_000
    assert all(began - slack <= work.interval()[0] <= work.interval()[1] <= ended + slack for work in heard)


def test_the_devices_command_lists_and_explains():
    listing = json.loads(run_cli("devices", "--json", env=NO_CUDA).stdout)
    (processor,) = [device for device in listing["devices"] if device["backend"] == "cpu"]
    assert "float32" in processor["features"]
    assert [device["default"] for device in listing["devices"]].count(True) == 1
    table = run_cli("devices", env=NO_CUDA).stdout
    assert processor["name"].split()[0] in table
    assert listing["unavailable"]["cuda"] in table


def test_starting_a_device_is_marked_in_a_recording():
    program = """
import contextlib, types, warpwise as ww
from warpwise.telemetry import spans
spans.sink = types.SimpleNamespace(region=lambda name: contextlib.nullcontext(print(name)))
ww.Gpu()
print("again")
ww.Gpu()
"""
    *first, last = run_python("-c", program).stdout.splitlines()
    assert (set(first), last) == ({"warpwise: start devices"}, "again")
