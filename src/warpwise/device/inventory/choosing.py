"""Which devices a `Gpu` works on."""

import warnings
from typing import Any

from warpwise.device.config import Backend, GpuConfig, MultiGpuConfig
from warpwise.device.inventory import discovery
from warpwise.device.inventory.selection import Device, DeviceSelector, describe, is_gpu, rank
from warpwise.errors import ConfigError, GPUError


def first_device(config: GpuConfig) -> Device:
    """The best device of the preferred back end. Anything else comes with a warning, or is refused."""
    if config.preferred_backend is None:
        return discovery.best_device()
    backend = Backend(config.preferred_backend)
    if devices := discovery.devices_of(backend):
        return min(devices, key=rank)
    problem = f"the {backend} back end is not available: {discovery.why_missing(backend)}"
    if not config.allow_fallback:
        raise GPUError(problem)
    device = discovery.best_device()
    warnings.warn(f"{problem}. Using {describe(device)} instead", RuntimeWarning, stacklevel=3)
    return device


def named_device(named: Any) -> Device:
    """The device that a selector, a `Device` or an id stands for."""
    if isinstance(named, str) or callable(named):
        raise ConfigError(
            f"name a device by its id, or as in DeviceSelector.by_backend('cpu'), not by {named!r}"
        )
    if not isinstance(named, DeviceSelector):
        named = DeviceSelector.by_id(named.id if isinstance(named, Device) else named)
    return named._choose(discovery.every_device())


def group_devices(config: MultiGpuConfig, active: Device) -> list[Device]:
    """Those that were named; else every real GPU, or without one every device of the active back end."""
    if config.devices:
        devices = [named_device(each) for each in config.devices]
        if len(set(devices)) < len(devices):
            raise ConfigError(f"a group takes each device once, not {[device.id for device in devices]}")
        return devices
    if is_gpu(active):
        return [device for device in discovery.distinct_devices() if is_gpu(device)]
    peers = discovery.devices_of(active.backend)
    return [device for device in peers if device == active or "simulator" not in device.features]
