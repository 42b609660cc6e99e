"""The seam between running and recording.

While a recording runs, `sink` is its recorder, and devices and the runtime report to it. Otherwise it is
None, so that a hot path pays for one attribute read: `if (sink := spans.sink) is not None`.
All times are `time.time_ns()`, which every process on the machine shares.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, NamedTuple, Protocol


class DeviceWork(NamedTuple):
    """One operation, kernel or transfer that was handed to a device."""

    name: str
    kind: Literal["kernel", "upload", "download", "copy", "memset"]
    device_id: int
    device_name: str
    backend: str
    stream: int
    call_start_ns: int  # when the host call began; it ends as the work is reported
    interval: Callable[[], tuple[int, int]]  # start and end on the device; may wait, so it is called late
    nbytes: int = 0
    shapes: tuple[tuple[int, ...], ...] = ()
    dtypes: tuple[str, ...] = ()
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None


class Sink(Protocol):
    """What a recorder hears. Every method may be called from any thread."""

    def launched(self, work: DeviceWork) -> None:
        """Notes device work under the calling thread's Python stack."""

    def region(self, name: str) -> AbstractContextManager[object]:
        """Marks the block as a named span of the calling thread."""

    def spawned(self) -> int:
        """Notes the calling thread's Python stack, and returns the origin that its tasks carry."""

    def task(self, origin: int, name: str, executor: str, items: int) -> AbstractContextManager[object]:
        """Marks the block as a task, or a chunk of a pipeline, on the thread that runs it."""

    def for_worker(self) -> Callable[[], "WorkerSink"]:
        """Returns a picklable function that starts recording in a worker process."""

    def merge(self, spans: bytes) -> None:
        """Takes in what a worker's `finish` returned."""


class WorkerSink(Sink, Protocol):
    """The recorder inside a worker process. It lasts for one task or chunk."""

    def finish(self) -> bytes:
        """Stops recording, and returns the spans that travel back with the result."""


sink: Sink | None = None


@contextmanager
def span(name: str) -> Iterator[None]:
    """Marks a block, or a decorated function, as a named region. Outside a recording it does nothing."""
    if (recorder := sink) is None:
        yield
    else:
        with recorder.region(str(name)):
            yield
