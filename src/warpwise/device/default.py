"""The `Gpu` that kernels, `gpu_map` and `@gpu` use when their arguments name none."""

import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warpwise.device.context import DeviceContext
    from warpwise.device.gpu import Gpu
    from warpwise.device.group import DeviceGroup

_lock = threading.Lock()
_gpus: dict[bool, "Gpu"] = {}  # by whether it may be a GPU
_allowed = True
_grouped: list["weakref.ref[Gpu]"] = []  # those with a device group, the latest last


def allow_gpu(allowed: bool) -> None:
    """The runtime's `enable_gpu`: without it the default device is the CPU."""
    global _allowed
    _allowed = bool(allowed)


def gpu_allowed() -> bool:
    return _allowed


def default_gpu() -> "Gpu":
    allowed = _allowed
    gpu = _gpus.get(allowed)
    if gpu is None or gpu._closed:
        from warpwise.device.config import GpuConfig
        from warpwise.device.gpu import Gpu

        with _lock:
            if _gpus.get(allowed) is gpu:
                _gpus[allowed] = Gpu(GpuConfig(preferred_backend=None if allowed else "cpu"))
            gpu = _gpus[allowed]
    return gpu


def offer_group(gpu: "Gpu") -> None:
    """From now until `gpu` is closed, its device group takes `gpu_map` over host data."""
    with _lock:
        _grouped[:] = [*(each for each in _grouped if each() not in (None, gpu)), weakref.ref(gpu)]


def default_group() -> "DeviceGroup | None":
    for reference in _grouped[::-1] if _allowed else ():
        if (gpu := reference()) and not gpu._closed and gpu.active_device_count():
            return gpu._group
    return None


def gpu_for(args: Iterable[Any], stream: Any = None) -> tuple["Gpu", "DeviceContext"]:
    """Where work runs: with the first buffer, the stream or a GPU array, or else by default."""
    on_gpu = None
    for value in (*args, stream):
        if (context := getattr(value, "_context", None)) is not None and hasattr(context, "owner"):
            return context.owner, context
        if on_gpu is None and hasattr(type(value), "__cuda_array_interface__"):
            on_gpu = value
    gpu = default_gpu()
    return gpu, gpu._context() if on_gpu is None else gpu._context_holding(on_gpu)
