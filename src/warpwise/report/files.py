"""Writes a report to a file or to standard output."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from warpwise.errors import ConfigError, StorageError


def print_json(report: dict[str, Any]) -> None:
    try:
        encoded = msgspec.json.encode(report)
    except UnicodeEncodeError:  # a file name that is not valid text
        encoded = json.dumps(report).encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(encoded + b"\n")
    sys.stdout.buffer.flush()


def refuse_overwrite(page: Path, *inputs: Path | None) -> None:
    """Stops a page from replacing a file that is read to make it. In a folder, that is any but a page."""
    if not page.is_file():
        return
    holder = None if page.suffix.lower() in (".html", ".htm") else page.resolve().parent
    for read in inputs:
        if read and read.exists() and (read.samefile(page) or read.resolve() == holder):
            raise ConfigError(
                f"--html would overwrite {page}, which is part of the input: name another file."
            )


def write_page(path: str | os.PathLike[str], html: str) -> Path:
    """Replaces the file only once the page is whole, so a full disk leaves the old one."""
    path = Path(path)
    content = html.encode(errors="replace")
    target = Path(os.path.realpath(path))
    draft = target.parent / f".warpwise-{os.urandom(6).hex()}.html"
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
            path.write_bytes(content)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(target)
    except OSError as error:
        raise StorageError(
            f"cannot write {path}: {error.strerror}. Name a file in a folder that has room."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return path
