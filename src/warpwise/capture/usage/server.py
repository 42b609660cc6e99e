"""The main function of a sampler's process.

It prints one line when it is sampling, or why it cannot. It then waits for a line with the window that is
wanted, and prints its notes and the log. If its input just ends, the recorded program has died.
"""

import math
import sys

from warpwise.capture.usage.source import Source, Unavailable

READY = "sampling"
NOTE = "# "


def serve(kind: str, *numbers: str) -> None:
    try:
        source = _open(kind, *map(int, numbers))
    except Unavailable as reason:
        print(reason)
        return
    print(READY, flush=True)
    start_ns, end_ns = map(int, sys.stdin.readline().split() or (0, 0))
    rows = source.stop(start_ns, end_ns)
    device = {} if kind == "cpu" else {"device": numbers[0]}
    lines = [NOTE + note for note in source.notes]
    lines.append(",".join(("start_ns", "end_ns", *device, *source.metrics)))
    for row in rows:
        if row.end_ns > start_ns and row.start_ns < end_ns:
            values = (f"{value:.4f}" if math.isfinite(value) else "" for value in row.values)
            lines.append(",".join((str(row.start_ns), str(row.end_ns), *device.values(), *values)))
    print("\n".join(lines))


def _open(kind: str, *numbers: int) -> Source:
    """Imports only what this kind needs, since the program waits for the sampler to start."""
    if kind == "cpu":
        from warpwise.capture.usage.cpu import sample_cpu

        return sample_cpu(*numbers)
    ordinal, interval_ns = numbers
    if kind == "cupti":
        from warpwise.capture.usage.cupti import PmSampler

        return PmSampler(ordinal, interval_ns)
    from warpwise.capture.usage.nvml import sample_gpm, sample_utilisation

    return sample_gpm(ordinal) if kind == "gpm" else sample_utilisation(ordinal)
