"""Reads one trace, on all cores when it is large enough to pay for starting them."""

import os

from warpwise.readers.trace.model import Trace
from warpwise.readers.trace.reader import Progress, read_trace


def read(file: str | os.PathLike[str], progress: Progress | None = None) -> Trace:
    return read_trace(file, progress=progress)
