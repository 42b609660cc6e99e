"""The examples of PyVeda's reference, with `import warpwise as veda`."""

import numpy as np

import warpwise as veda
from warpwise.deterministic import deterministic


def test_init_get_runtime_spawn_and_shutdown(capsys):
    config = veda.Config.builder().threads(4).build()
    veda.init(config)
    runtime = veda.get_runtime()
    print(runtime.config.num_threads)
    future = veda.spawn(str, 42)
    result = future.result()
    veda.shutdown()
    assert (capsys.readouterr().out, result) == ("4\n", "42")


def test_the_builder():
    config = veda.Config.builder().threads(8).gpu(True).telemetry(True).build()
    veda.init(config)
    assert isinstance(veda.get_runtime().gpu, veda.GPURuntime)
    assert isinstance(veda.get_runtime().telemetry.snapshot(), veda.MetricsSnapshot)


def test_scope():
    with veda.scope() as s:
        futures = [s.spawn(abs, i) for i in range(10)]
    assert [future.result(0) for future in futures] == list(range(10))


def test_the_gpu_decorators():
    @veda.gpu
    def matrix_multiply(A, B):
        return A @ B

    @veda.gpu_kernel
    def add_kernel(a, b, c):
        pass

    result = matrix_multiply(np.ones((1000, 1000)), np.ones((1000, 1000)))
    assert (result[0, 0], add_kernel.__name__) == (1000, "add_kernel")


def test_deterministic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with deterministic(seed=42, record=True) as trace:
        result = veda.par_iter([1, -2]).map(abs).collect()
        if trace:
            trace.save_to_file("execution.json")
    loaded = veda.ExecutionTrace()
    loaded.load_from_file("execution.json")
    assert result == [1, 2]
    assert loaded.get_events() == [
        veda.TaskScheduledEvent(0, "pipeline-0", "map(abs)", veda.TaskPriority.NORMAL)
    ]


def test_types_and_exceptions():
    assert [priority.value for priority in veda.TaskPriority] == [0, 1, 2]
    assert [state.name for state in veda.TaskState] == [
        "PENDING",
        "RUNNING",
        "COMPLETED",
        "FAILED",
        "CANCELLED",
    ]
    assert veda.Task(func=print).state is veda.TaskState.PENDING
    assert all(
        issubclass(kind, veda.VedaError) for kind in (veda.SchedulerError, veda.GPUError, veda.ConfigError)
    )
