"""Pickling for another process: large buffers apart, and objects that keep their identity on the way back."""

import io
import marshal
import os
import pickle
import sys
import time
import types
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import cloudpickle

Frame = bytes | bytearray | memoryview
Packet = list[Frame]  # a pickle, then the buffers that it refers to

_LARGE_BUFFER = 1 << 16
_GLOBAL_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}
_PLAIN_DATA = (int, float, str, bytes, tuple, list, dict, set, type(None))


class Packed(NamedTuple):
    packet: Packet
    keepsakes: list[Any]  # objects that `unpack` also hands out, so that the other side can refer to them


class OverBudget(Exception):
    """Pickling took more CPU time than it was given."""


class _TimedFile(io.BytesIO):
    def __init__(self, seconds: float) -> None:
        self._deadline = time.thread_time() + seconds

    def write(self, data: Any) -> int:
        if self.tell() and time.thread_time() > self._deadline:
            raise OverBudget
        return super().write(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """With `thorough`, the user's functions go by value even where the worker could import them.

    They then see their globals as they are now, and a write to those globals shows in a fingerprint.
    """

    def __init__(self, file: io.BytesIO, thorough: bool) -> None:
        self.buffers: list[Frame] = []
        super().__init__(file, protocol=5, buffer_callback=_setting_aside(self.buffers))
        self.thorough = thorough
        self.classes: list[type] = []

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is types.CodeType:  # cloudpickle would drop the file name, which tracebacks and profiles need
            return marshal.loads, (marshal.dumps(obj),)
        if kind is types.FunctionType:
            if self.thorough and _is_users(obj.__globals__.get("__name__")):
                return self._dynamic_function_reduce(obj)
        elif callable(obj) and (home := _global_generator_of(obj)) is not None:
            return _draw_from, (home, obj.__name__)
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type):
            self.classes.append(obj)
        return reduced


class _Auditor(_Pickler):
    """Also looks into the user's classes, whose methods may write. Its output is never loaded."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            return str, (id(obj),)
        if not isinstance(obj, type) or not _is_users(obj.__module__):
            return super().reducer_override(obj)
        visible = (*_PLAIN_DATA, types.FunctionType, staticmethod, classmethod, property)
        members = {
            name: value
            for name, value in vars(obj).items()
            if isinstance(value, visible) and (callable(value) or not name.startswith("__"))
        }
        return str, (id(obj),), (obj.__bases__, members)


def _setting_aside(buffers: list[Frame]) -> Callable[[pickle.PickleBuffer], bool]:
    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes < _LARGE_BUFFER:
            return True
        buffers.append(view)
        return False

    return keep_in_band


def pack(obj: Any, known: Sequence[Any] = (), thorough: bool = False, seconds: float | None = None) -> Packed:
    """Objects among `known` go as references to the other side's own list of them.

    The keepsakes are every object if `thorough`, and else the classes that went by value: loading such a
    class again where it came from would replace its methods with copies.
    """
    file = io.BytesIO() if seconds is None else _TimedFile(seconds)
    pickler = _Pickler(file, thorough)
    if known:
        place = {id(thing): index for index, thing in enumerate(known)}.get
        pickler.persistent_id = lambda thing: place(id(thing))
    pickler.dump(obj)
    keepsakes = [thing for _, thing in pickler.memo.copy().values()] if thorough else pickler.classes.copy()
    pickler.dump(keepsakes)
    return Packed([file.getvalue(), *pickler.buffers], keepsakes)


class _Unpickler(pickle.Unpickler):
    known: Sequence[Any] = ()

    def persistent_load(self, pid: Any) -> Any:
        return self.known[pid]


def unpack(packet: Packet, known: Sequence[Any] = ()) -> tuple[Any, list[Any]]:
    """The object, and this side's copies of the keepsakes."""
    unpickler = _Unpickler(io.BytesIO(packet[0]), buffers=packet[1:])
    unpickler.known = known
    return unpickler.load(), unpickler.load()


def size_of(packet: Packet) -> int:
    return sum(map(len, packet))


def fingerprint(obj: Any) -> int | None:
    """Changes when anything that `obj` reaches is written to. Comparable within one process only."""
    file = io.BytesIO()
    auditor = _Auditor(file, thorough=True)
    try:
        auditor.dump(obj)
    except Exception:
        return None
    checksum = 0
    for frame in (file.getvalue(), *auditor.buffers):
        checksum = zlib.crc32(frame, checksum)
    return checksum


def _global_generator_of(method: Any) -> str | None:
    """After `from random import random`, each worker must use its own generator, not a copy of ours."""
    if isinstance(method, (types.MethodType, types.BuiltinMethodType)):
        for home, name in _GLOBAL_GENERATORS.items():
            if home in sys.modules and method.__self__ is getattr(sys.modules[home], name, ...):
                return home
    return None


def _draw_from(home: str, method: str) -> Any:
    return getattr(getattr(import_module(home), _GLOBAL_GENERATORS[home]), method)


@cache
def _is_users(module: str | None) -> bool:
    """Whether a module is the user's own, as opposed to Python's, ours or an installed library's."""
    package = (module or "").partition(".")[0]
    if package == "warpwise" or package in sys.stdlib_module_names:
        return False
    folders = (getattr(sys.modules.get(module or ""), "__file__", None) or "").split(os.sep)
    return package == "__main__" or not {"site-packages", "dist-packages"}.intersection(folders)
