"""What a recording is made of, before it becomes a trace file."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

FRAME = "python_function"
ANNOTATION = "user_annotation"
OPERATOR = "cpu_op"
LAUNCH = "cuda_runtime"
SPAWN = "warpwise_spawn"
TASK = "warpwise_task"
OWN_SPAN = "warpwise: "  # starts the name of a span in which Warpwise works for itself
KERNEL, COPY, MEMSET = DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


class Event(NamedTuple):
    """A span in wall-clock nanoseconds. For device work, `pid` is the device and `tid` the stream."""

    category: str
    name: str
    pid: int
    tid: int
    start: int
    end: int
    args: dict[str, Any] | None = None


class DeviceName(NamedTuple):
    name: str
    backend: str


@dataclass
class Recorded:
    events: list[Event] = field(default_factory=list)
    devices: dict[int, DeviceName] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)  # by category, past the recorder's limit


def within(events: list[Event], start: int, end: int) -> list[Event]:
    """The events of a window. Host spans are cut to it, and device work goes with its launch."""
    host = [
        event._replace(start=max(event.start, start), end=min(event.end, end))
        for event in events
        if event.category not in DEVICE_WORK and event.start < end and event.end > start
    ]
    launched = {correlation(event) for event in host if event.category == LAUNCH}
    return host + [e for e in events if e.category in DEVICE_WORK and correlation(e) in launched]


def outside(event: Event, start: int, end: int) -> list[Event]:
    """The parts of a span that lie before and after a window."""
    parts = (event._replace(end=min(event.end, start)), event._replace(start=max(event.start, end)))
    return [part for part in parts if part.start < part.end]


def correlation(event: Event) -> int | None:
    return (event.args or {}).get("correlation")
