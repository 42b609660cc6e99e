"""Shows on standard error how far a long read has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
# In a log, where a line cannot be redrawn.
SECONDS_BETWEEN_LINES = 5.0
BAR_WIDTH = 24


@contextmanager
def reading_progress() -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction that is done. A short read prints nothing."""
    redraws = sys.stderr.isatty()
    due, drawn = time.monotonic() + QUIET_SECONDS, 0

    def advance(fraction: float) -> None:
        nonlocal due, drawn
        if (now := time.monotonic()) < due:
            return
        if redraws:
            line = f"Reading [{'#' * round(fraction * BAR_WIDTH):<{BAR_WIDTH}}] {fraction:4.0%}"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            drawn = len(line)
        else:
            print(f"Reading: {fraction:.0%}", file=sys.stderr, flush=True)
            due = now + SECONDS_BETWEEN_LINES

    try:
        yield advance
    finally:
        if drawn:
            print(f"\r{' ' * drawn}\r", end="", file=sys.stderr, flush=True)
