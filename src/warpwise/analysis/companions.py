"""The usage log and the counters that lie beside a trace in a run folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from warpwise.readers.files import StrPath

_PACKINGS = ("", ".gz", ".xz")


def usage_beside(path: StrPath) -> Path | None:
    return _beside(Path(path), ["usage.csv"])


def counters_beside(path: StrPath) -> Path | None:
    return _beside(Path(path), ["counters.ncu-rep", "counters.ncu-repz", "counters.csv"])


def _beside(path: Path, names: Iterable[str]) -> Path | None:
    """`path` is a run folder or a rank's trace. Any other trace file stands alone."""
    if path.is_dir():
        folder, prefix = path, ""
    elif rank := re.match(r"rank-\d+\.", path.name):
        folder, prefix = path.parent, rank[0]
    else:
        return None
    files = (folder / f"{prefix}{name}{packing}" for name in names for packing in _PACKINGS)
    return next((file for file in files if file.is_file()), None)
