"""The disk cache of compiled code, keyed by a hash of the generated source."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warpwise.telemetry import spans

_DIGEST_BYTES = 32


class _Compilations(threading.local):
    count = 0
    marked = False


_compilations = _Compilations()


def note_compilation() -> None:
    """Drivers call this when a compiler really ran, so that the dispatcher can tell that from a load."""
    _compilations.count += 1


def compilations() -> int:
    """How often a compiler has run on this thread."""
    return _compilations.count


@contextmanager
def preparing() -> Iterator[None]:
    """Marks compiling or loading in a recording, so that its time is not laid at the user's function."""
    if _compilations.marked:
        yield
        return
    _compilations.marked = True
    try:
        with spans.span("warpwise: compile"):
            yield
    finally:
        _compilations.marked = False


def folder(kind: str) -> Path:
    """A writable folder of the cache. Where the user's cannot be written, one that lasts for this process."""
    with suppress(OSError, RuntimeError):  # RuntimeError: no home folder
        named = os.environ.get("WARPWISE_CACHE_DIR")
        root = named or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "warpwise")
        path = Path(root, kind).absolute()
        path.mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            return path
    path = _stand_in() / kind
    path.mkdir(exist_ok=True)
    return path


@functools.cache
def _stand_in() -> Path:
    path = tempfile.mkdtemp(prefix="warpwise-cache-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def write_atomically(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def binary(kind: str, parts: tuple[str, ...], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if it has run for these `parts` before. A damaged entry is rebuilt."""
    path = folder(kind) / f"{key(*parts)}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return content
    with preparing():
        content = build()
    note_compilation()
    with suppress(OSError):  # a full disk costs only the next process's time
        write_atomically(path, hashlib.sha256(content).digest() + content)
    return content
