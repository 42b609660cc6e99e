"""A trace in memory: tables of NumPy columns, with each text stored once.

Times are integer nanoseconds since 1970. An index of -1 means none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

MODULE_PREFIX = "nn.Module: "
NO_TIME = np.iinfo(np.int64).min  # while reading, for a time that is missing or cannot be right


class Kind(IntEnum):
    """What a span or a node of the tree stands for. Of spans that coincide, the earlier kind is outer."""

    ROOT = 0  # in the tree only
    STEP = 1  # ProfilerStep#N
    TASK = 2
    ANNOTATION = 3
    MODULE = 4  # "nn.Module: Linear_0"
    FRAME = 5  # "file.py(12): function"
    SPAWN = 6
    OPERATOR = 7
    RUNTIME = 8  # a call of the runtime or the driver, whether or not it launches work
    KERNEL = 9
    COPY = 10
    MEMSET = 11
    UNATTRIBUTED = 12  # in the tree only


class Inputs(NamedTuple):
    """An operator's inputs, an entry for each. A list that was not recorded is empty."""

    dims: list[Any]
    types: list[Any]
    concrete: list[Any]


class Thread(NamedTuple):
    pid: str
    tid: str


@dataclass(frozen=True)
class Table:
    """Columns of equal length."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Ints | Mask) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class Spans(Table):
    """What the host did, sorted by thread, then start, then longest first. A span excludes its end."""

    name: Ints  # into Trace.names
    kind: Ints
    thread: Ints  # into Trace.threads
    start: Ints
    end: Ints
    inputs: Ints  # into Trace.inputs
    link: Ints  # an operator's sequence number, a runtime call's correlation id, a task's or spawn's origin
    task: Ints  # into Trace.tasks

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The first start and the last end. Empty spans may have lost their clock, and do not count."""
        lasting = self.end > self.start
        if not lasting.any():
            return 0, 0
        last = int(self.end.max())
        return int(self.start.min(where=lasting, initial=last)), last


@dataclass(frozen=True)
class Work(Table):
    """Kernels, copies and memsets, sorted by start."""

    name: Ints
    kind: Ints
    device: Ints  # the device's own id
    stream: Ints
    start: Ints
    end: Ints
    timed: Mask  # false where the clock was lost: the duration holds, the start does not
    correlation: Ints
    launch: Ints  # into Spans
    grid: Ints  # three columns; zeros where not recorded
    block: Ints
    bytes: Ints  # 0 where not recorded


@dataclass(frozen=True)
class Flows(Table):
    """Autograd's arrows, from where a node was made to where it ran."""

    forward_thread: Ints
    forward_time: Ints
    backward_thread: Ints
    backward_time: Ints


@dataclass(frozen=True)
class Memory(Table):
    """The allocator's totals in bytes after each allocation and release, sorted by time."""

    time: Ints
    thread: Ints
    device: Ints  # -1 is the host
    allocated: Ints
    reserved: Ints


@dataclass(frozen=True)
class Trace:
    source: str  # the path that it was read from
    names: list[str]
    threads: list[Thread]
    inputs: Sequence[Inputs]
    tasks: list[dict[str, Any]]  # each task's `executor`, `items` and `cpu_us`
    spans: Spans
    work: Work
    flows: Flows
    memory: Memory
    metadata: dict[str, Any]  # the keys beside traceEvents, as they were written
    has_frames: bool  # whether Python stacks were recorded
    partial: bool  # whether the file was cut off
    warnings: list[str]

    @property
    def own(self) -> dict[str, Any]:
        """What our recorder says of the run; empty for the traces of others."""
        return self._section("warpwise")

    @property
    def rank(self) -> int | None:
        rank = self._section("distributedInfo").get("rank")
        return rank if isinstance(rank, int) and rank >= 0 else None

    @property
    def device_properties(self) -> dict[int, dict[str, Any]]:
        listed = self.metadata.get("deviceProperties")
        return {
            entry["id"]: entry
            for entry in (listed if isinstance(listed, list) else [])
            if isinstance(entry, dict) and isinstance(entry.get("id"), int)
        }

    @property
    def settings(self) -> dict[str, Any]:
        """The recording options that slow the host, and so bear on any comparison."""
        own = self.own.get("settings")
        return {
            "with_stack": self.has_frames,
            "record_shapes": bool(self.inputs),
            "profile_memory": len(self.memory) > 0,
            **(own if isinstance(own, dict) else {}),
        }

    def _section(self, key: str) -> dict[str, Any]:
        section = self.metadata.get(key)
        return section if isinstance(section, dict) else {}
