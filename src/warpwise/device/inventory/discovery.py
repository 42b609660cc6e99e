"""Finds the devices of this machine. A back end is imported only when its devices are needed."""

import glob
import os
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from warpwise.device.config import Backend
from warpwise.device.inventory.selection import Device, describe, is_gpu, rank
from warpwise.errors import GPUError, WarpwiseError
from warpwise.telemetry import spans

if TYPE_CHECKING:
    from warpwise.device.backends.protocol import Driver, Found

# Ids are given in this order, so that a CUDA device has its ordinal, and no id depends on a later back end.
_ID_ORDER = (Backend.cuda, Backend.cpu, Backend.opencl, Backend.webgpu)
# The files through which Linux reaches a GPU: of any maker, also under WSL and on boards.
_GPU_FILES = ("dri", "nv[ghi]*", "kfd", "dxg", "mali*", "kgsl*", "galcore")
_STARTING = "warpwise: start devices"

_lock = threading.RLock()
_inherited: set[Backend] = set()  # started before a fork, which their threads do not survive
_found: dict[Backend, dict[Device, "Found"]] = {}
_reasons: dict[Backend, str] = {}
_drivers: dict[Device, "Driver"] = {}


def devices_of(backend: Backend) -> list[Device]:
    with _lock:
        for each in _ID_ORDER[: _ID_ORDER.index(backend) + 1]:
            if each not in _found:
                with spans.span(_STARTING):
                    _found[each] = _discover(each, first_id=sum(map(len, _found.values())))
        return list(_found[backend])


def why_missing(backend: Backend) -> str | None:
    """Why a back end has no device, or None if it has one."""
    return None if devices_of(backend) else _reasons[backend]


def every_device() -> list[Device]:
    """Best first. A GPU that two back ends reach is here twice."""
    return sorted((device for backend in _ID_ORDER for device in devices_of(backend)), key=rank)


def distinct_devices() -> list[Device]:
    """Best first, and each GPU once, by its best back end."""
    devices = every_device()
    repeats = set(_repeats([device for device in devices if is_gpu(device)]))
    return [device for device in devices if device not in repeats]


def best_device() -> Device:
    if on_cuda := devices_of(Backend.cuda):
        return min(on_cuda, key=rank)
    if sys.platform == "linux" and not any(glob.glob(f"/dev/{name}") for name in _GPU_FILES):
        return devices_of(Backend.cpu)[0]  # starting OpenCL and WebGPU would find only software
    return every_device()[0]


def driver_of(device: Device) -> "Driver":
    """The process's one driver of a device, opened on first use."""
    if device.backend in _inherited:
        raise forked_error(device)
    with _lock:
        if device not in _drivers:
            with spans.span(_STARTING):
                _drivers[device] = _found[device.backend][device].open(device)
        return _drivers[device]


def forked_error(device: Device) -> GPUError:
    return GPUError(
        f"{describe(device)} was started before this process was forked, and cannot be used in it: "
        "start processes with multiprocessing.get_context('spawn'), or use the cpu back end"
    )


def known_cuda_address() -> str | None:
    """The PCI address of the best CUDA device, if CUDA has been started already."""
    found = _found.get(Backend.cuda)
    if not found:
        return None
    return next(f"{each[4:]}.0" for each in found[min(found, key=rank)].identities if each.startswith("pci:"))


def missing_cuda_notice() -> str | None:
    """What to tell a user who has an NVIDIA GPU and not the extra that drives it."""
    from warpwise.device.inventory import nvidia

    return nvidia.notice()


def _discover(backend: Backend, first_id: int) -> dict[Device, "Found"]:
    _reasons[backend] = f"{backend} found no device"
    try:
        found = import_module(f"warpwise.device.backends.{backend}").discover()
    except WarpwiseError as error:
        _reasons[backend] = str(error)
        return {}
    except Exception as error:  # a broken driver of one kind must not cost the user the others
        _reasons[backend] = f"{backend} could not start: {type(error).__name__}: {error}"
        return {}
    return {
        Device(
            id, backend, each.name, each.device_type, each.total_memory, each.compute_units, each.features
        ): each
        for id, each in enumerate(found, first_id)
    }


def _repeats(gpus: list[Device]) -> Iterator[Device]:
    """The devices that a better back end reaches too. Each of two equal cards is matched only once."""
    kept: list[Device] = []
    for backend in Backend:
        unmatched = list(kept)
        for device in (each for each in gpus if each.backend == backend):
            identities = _found[backend][device].identities
            shared = {other: len(identities & _found[other.backend][other].identities) for other in unmatched}
            if any(shared.values()):
                unmatched.remove(max(shared, key=shared.__getitem__))
                yield device
            else:
                kept.append(device)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited.update(set(_found) - {Backend.cpu})
    for device, driver in _drivers.items():
        driver.inherited = device.backend in _inherited


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
