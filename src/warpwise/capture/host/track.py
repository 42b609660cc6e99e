"""What was seen of one thread, and how that becomes properly nested events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warpwise.capture.events import ANNOTATION, FRAME, LAUNCH, OWN_SPAN, Event
from warpwise.capture.host.stacks import Call, Zone

LAUNCH_NAME = "warpwiseLaunch"


@dataclass(slots=True, eq=False)
class Region:
    """A span with the exact stack at each of its ends. A device call also has a correlation id."""

    category: str
    name: str
    args: dict[str, Any] | None
    start: int
    first: Call | None
    end: int | None = None
    last: Call | None = None
    correlation: int | None = None

    @property
    def is_ours(self) -> bool:
        return self.category != ANNOTATION or self.name.startswith(OWN_SPAN)


class Sample(NamedTuple):
    """A stack that was first seen at `time`, and taken to hold from `since`, the look before that."""

    time: int
    since: int
    call: Call | None


@dataclass(slots=True)
class Track:
    regions: list[Region] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    marked: bool = False  # whether an exact stack has been taken since the last sample

    def events(self, pid: int, tid: int, end: int) -> list[Event]:
        nest = _Nest(pid, tid)
        for time, _, _, item in sorted(self._moments(end), key=lambda moment: moment[:3]):
            if isinstance(item, Sample):
                nest.sampled(item)
            else:
                nest.passed(item, time)
        nest.leave(None, end)
        return nest.events

    def _moments(self, end: int) -> Iterator[tuple[int, int, int, Region | Sample]]:
        """Of two regions that start together the longer opens first, and it closes last."""
        for region in tuple(self.regions):
            until = max(region.end or end, region.start + 1)
            yield region.start, 1, -until, region
            yield until, 0, -region.start, region
        for sample in tuple(self.samples):
            yield sample.time, 2, 0, sample


class _Nest:
    """Replays a thread. Each edge gets a nanosecond of its own, so that no reader has to break a tie."""

    def __init__(self, pid: int, tid: int) -> None:
        self.events: list[Event] = []
        self._thread = (pid, tid)
        self._clock = 0
        self._exact = True
        self._frames: list[tuple[Call, int]] = []
        self._regions: dict[Region, int] = {}
        self._launch: tuple[int, int] | None = None

    def sampled(self, sample: Sample) -> None:
        call, region = sample.call, next(reversed(self._regions), None)
        if call and call.zone is not Zone.USER and region and region.is_ours and region.first is call.caller:
            call = call.caller  # the region says better what Warpwise is doing
        self.leave(call, sample.since)
        self._enter(call, sample.since)
        self._exact = False

    def passed(self, region: Region, time: int) -> None:
        """Opens the region or, the second time, closes it."""
        start = self._regions.pop(region, None)
        call = region.last if start is not None and region.end is not None else region.first
        # Between two exact stacks, only what they share is known to have been running.
        self.leave(call, self._clock if self._exact else time)
        self._end_launch(time)
        if start is None or region.end is not None:
            self._enter(call, time)
        self._exact = True
        if start is not None:
            self._emit(region.category, region.name, start, time, region.args)
            return
        self._regions[region] = self._tick(time)
        if region.correlation is not None:
            self._launch = (region.correlation, self._tick(time))

    def leave(self, call: Call | None, time: int) -> None:
        """Closes the frames that are not part of `call`'s stack."""
        while self._frames:
            top, start = self._frames[-1]
            while call is not None and call.depth > top.depth:
                call = call.caller
            if call is top:
                return
            self._emit(FRAME, str(top.name), start, time)
            self._frames.pop()

    def _enter(self, call: Call | None, time: int) -> None:
        fresh = []
        while call is not None and call.depth > len(self._frames):
            fresh.append(call)
            call = call.caller
        self._frames.extend((call, self._tick(time)) for call in reversed(fresh))

    def _end_launch(self, time: int) -> None:
        if self._launch is not None:
            correlation, start = self._launch
            self._emit(LAUNCH, LAUNCH_NAME, start, time, {"correlation": correlation})
            self._launch = None

    def _emit(self, category: str, name: str, start: int, end: int, args: Any = None) -> None:
        self.events.append(Event(category, name, *self._thread, start, self._tick(end), args))

    def _tick(self, time: int) -> int:
        self._clock = max(self._clock + 1, time)
        return self._clock
