"""Reads what PyTorch's profiler exported, takes our own frames out of it, and fits our events to it."""

import gzip
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec

from warpwise.capture import events
from warpwise.capture.events import DeviceName, Event, Recorded
from warpwise.capture.host.stacks import Zone, place
from warpwise.capture.pytorch.module_paths import MODULE_PREFIX
from warpwise.capture.pytorch.steps import WRAPPER_NAME
from warpwise.capture.sources import COMPREHENSIONS, Owner, cell_name, owner_of, search_path

STEP_PREFIX = "ProfilerStep#"
_DASH_C = ("<string>", ["-c"])
_RUNTIME = os.path.join("warpwise", "runtime", "")
_FRAME_NAME = re.compile(r"(.*)\(\d+\): (.*)", re.DOTALL)


class _Links(msgspec.Struct, gc=False):
    own: int | None = msgspec.field(name="Python id", default=None)
    parent: int | None = msgspec.field(name="Python parent id", default=None)


class _Head(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    tid: int | str = 0
    args: _Links | None = None


@dataclass
class TorchTrace:
    start_ns: int
    end_ns: int
    module_paths: dict[str, str]
    is_a_part: bool  # whether it is of chosen steps, to which the whole run is then cut
    header: dict[str, Any] = field(default_factory=dict)
    encoded: list[bytes | msgspec.Raw] = field(default_factory=list)
    categories: set[str] = field(default_factory=set)
    framed_threads: set[int | str] = field(default_factory=set)

    @property
    def has_device_work(self) -> bool:
        return not self.categories.isdisjoint(events.DEVICE_WORK)

    def read(
        self, path: str, renames: Mapping[str, str], task_threads: Collection[int], own_steps: bool
    ) -> None:
        """Threads that ran our tasks keep our frames: PyTorch sees only those that are older than itself."""
        document = _document(path)
        raws = msgspec.json.decode(document.pop("traceEvents"), type=list[msgspec.Raw])
        self.header = {key: msgspec.json.decode(value) for key, value in document.items()}
        frames, decode = _FrameFilter(), msgspec.json.Decoder(_Head).decode
        for raw in raws:
            head = decode(raw)
            if head.cat == events.FRAME:
                if head.tid in task_threads or not frames.shows(head):
                    continue
                self.framed_threads.add(head.tid)
            elif own_steps and head.name.startswith(STEP_PREFIX):
                continue
            self.categories.add(head.cat)
            name = _with_cell_name(renames.get(head.name, head.name))
            self.encoded.append(
                raw if name == head.name else msgspec.json.encode(msgspec.json.decode(raw) | {"name": name})
            )

    def complement(self, recorded: Recorded) -> Recorded:
        """Our events without those that PyTorch has as well: exact frames, and work that CUPTI saw."""
        pid = os.getpid()
        on_cuda = {number for number, device in recorded.devices.items() if device.backend == "cuda"}
        ours = {
            events.correlation(e) for e in recorded.events if e.category == events.LAUNCH and self._saw(e)
        }
        twice = {
            events.correlation(event)
            for event in recorded.events
            if self.has_device_work and event.category in events.DEVICE_WORK and event.pid in on_cuda
        } & ours
        kept: list[Event] = []
        for event in recorded.events:
            if event.category == events.FRAME and event.pid == pid and event.tid in self.framed_threads:
                kept += events.outside(event, self.start_ns, self.end_ns)
            elif events.correlation(event) not in twice:
                kept.append(event)
        return self._renumbered(Recorded(kept, recorded.devices, recorded.left_out))

    def _saw(self, event: Event) -> bool:
        return event.pid == os.getpid() and self.start_ns <= event.start < self.end_ns

    def _renumbered(self, recorded: Recorded) -> Recorded:
        """Where only PyTorch reaches the GPU, our CPU is device 0 too, and has to move."""
        taken = {device["id"] for device in self.header.get("deviceProperties", ())}
        if not any(n in taken and device.backend != "cuda" for n, device in recorded.devices.items()):
            return recorded
        shift = max(taken) + 1
        devices: dict[int, DeviceName] = {n + shift: device for n, device in recorded.devices.items()}
        moved = [
            e._replace(pid=e.pid + shift, args={**(e.args or {}), "device": e.pid + shift})
            if e.category in events.DEVICE_WORK
            else e
            for e in recorded.events
        ]
        return Recorded(moved, devices, recorded.left_out)


def _with_cell_name(name: str) -> str:
    parts = _FRAME_NAME.fullmatch(name) if "ipy" in name else None
    cell = parts and cell_name(parts[1])
    return cell + name[parts.end(1) :] if parts and cell else name


def _document(path: str) -> dict[str, msgspec.Raw]:
    with open(path, "rb") as file:
        text = file.read()
    if text.startswith(b"\x1f\x8b"):
        text = gzip.decompress(text)
    if not text.isascii():
        text = text.decode(errors="replace").encode()
    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return msgspec.json.decode(_NAME_LINE.sub(_quoted, text), type=dict[str, msgspec.Raw])


_NAME_LINE = re.compile(rb'("name": ")(.*?)(",\s*"pid": )')


def _quoted(match: re.Match[bytes]) -> bytes:
    """Kineto does not escape the quotes and control characters of a name."""
    return match[1] + msgspec.json.encode(match[2].decode())[1:-1] + match[3]


class _FrameFilter:
    """Hides the frames that the recorder would hide. A frame comes after its caller in the export."""

    def __init__(self) -> None:
        self._zones: defaultdict[int | None, Zone] = defaultdict(lambda: Zone.HOST)
        self._folders = search_path()
        self._owner = cache(self._owner_of_frame)

    def shows(self, frame: _Head) -> bool:
        links = frame.args or _Links()
        above = self._zones[links.parent]
        shown, zone = place(self._owner(frame.name), above)
        if links.own is not None:
            self._zones[links.own] = zone
        # The call that enters our runtime stays, or the wait for tasks would be its caller's own time.
        return shown or (above is Zone.USER and _RUNTIME in frame.name)

    def _owner_of_frame(self, name: str) -> Owner:
        if name.startswith(MODULE_PREFIX):
            return Owner.USER
        if (parts := _FRAME_NAME.fullmatch(name)) is None:  # a built-in
            return Owner.STANDARD
        file, function = parts.groups()
        if function in COMPREHENSIONS:
            return Owner.PLUMBING
        if file.startswith(("<ipython", "<stdin>", "<python-input")) or (file, sys.argv[:1]) == _DASH_C:
            return Owner.USER
        paths = (os.path.join(folder, file) for folder in self._folders)
        owner = owner_of(next(filter(os.path.exists, paths), file))
        # Like the runtime's frames, these two lead into the program and into its optimizer.
        return Owner.RUNTIME if owner is Owner.OURS and function in (WRAPPER_NAME, "_execute") else owner
