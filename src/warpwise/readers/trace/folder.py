"""Finds the traces that a path stands for: a file, a run folder, or a folder of ranks."""

import os
import re
from pathlib import Path

from warpwise.errors import FormatError, MissingFileError

_TRACE_NAME = re.compile(r"[^.].*\.json(\.(gz|xz|bz2))?|[^.].*trace\.(gz|xz|bz2)", re.IGNORECASE)
_RUN_TRACE_NAMES = ("trace.json.gz", "trace.json", "trace.json.xz")
_RANK_IN_NAME = re.compile(r"rank[-_ ]?(\d{1,9})", re.IGNORECASE)


def find_traces(path: str | os.PathLike[str]) -> list[Path]:
    """One file, or one for each rank."""
    path = Path(path)
    try:
        if not path.exists():
            raise MissingFileError(f"cannot read {path}: there is no such file or folder")
        if not path.is_dir():
            return [path]
        files = [file for file in path.iterdir() if _TRACE_NAME.fullmatch(file.name) and file.is_file()]
    except OSError as error:
        if isinstance(error, FormatError):
            raise
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None
    for name in _RUN_TRACE_NAMES:
        if path / name in files:
            return [path / name]
    if not files:
        raise FormatError(
            f"{path} holds no trace (*.json, *.json.gz or *.json.xz); "
            "name a run folder, a folder of ranks or a trace file"
        )
    return sorted(files, key=lambda file: (rank_in_name(file) or 0, file.name))


def rank_in_name(file: Path) -> int | None:
    found = _RANK_IN_NAME.search(file.name)
    return int(found[1]) if found else None
