"""What every source of usage figures is, and the loop that polls those that must be polled."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

MAX_ROWS = 100_000


class Unavailable(Exception):
    """This source cannot sample here. The message says why, and how to get it."""


class Row(NamedTuple):
    start_ns: int
    end_ns: int
    values: Sequence[float]  # fractions; NaN where there is no figure


class Source(Protocol):
    """It samples from the moment that it is made."""

    metrics: Sequence[str]
    notes: list[str]

    def stop(self, start_ns: int, end_ns: int) -> Iterable[Row]:
        """Stops sampling, and gives at least the rows that touch this window."""


class Polled:
    """Asks `read` for the usage since the call before."""

    def __init__(
        self, metrics: Sequence[str], read: Callable[[], Sequence[float]], interval_s: float
    ) -> None:
        self.metrics = metrics
        self.notes: list[str] = []
        self._read, self._interval_s = read, interval_s
        self._rows: list[Row] = []
        self._stopping = threading.Event()
        read()
        self._thread = threading.Thread(target=self._poll, args=(time.time_ns(),), daemon=True)
        self._thread.start()

    def stop(self, start_ns: int, end_ns: int) -> list[Row]:
        self._stopping.set()
        self._thread.join()
        return self._rows

    def _poll(self, since: int) -> None:
        last = False
        while not last:
            last = self._stopping.wait(self._interval_s)
            try:
                values = self._read()
            except Exception as error:
                self.notes.append(f"usage sampling ended early: {error}")
                return
            now = time.time_ns()
            self._rows.append(Row(since, now, values))
            since = now
            if len(self._rows) >= MAX_ROWS:
                self._rows = halved(self._rows)
                self._interval_s *= 2


def halved(rows: list[Row]) -> list[Row]:
    """Joins neighbours, weighted by their lengths."""
    joined = []
    for first, second in zip(rows[::2], rows[1::2], strict=False):
        share = (first.end_ns - first.start_ns) / max(second.end_ns - first.start_ns, 1)
        values = [a * share + b * (1 - share) for a, b in zip(first.values, second.values, strict=True)]
        joined.append(Row(first.start_ns, second.end_ns, values))
    return joined + rows[2 * len(joined) :]
