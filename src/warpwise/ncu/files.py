"""Tells a report's format by its content, and hands it to the right reader."""

import os
import tempfile
import weakref

from warpwise.errors import FormatError, StorageError
from warpwise.ncu.container import MAGIC, check_whole
from warpwise.ncu.csv_pages import has_table, read_pages
from warpwise.ncu.interface import IContext
from warpwise.ncu.native import load_native
from warpwise.readers.files import StrPath, as_path, decode_text, open_unpacked, read_text

MAX_UNPACKED_BYTES = 16 << 30

_ZSTD = b"\x28\xb5\x2f\xfd"  # .ncu-repz, which NVIDIA's reader unpacks itself
_HEAD_BYTES = 1 << 20


class _ReportFile:
    """A binary report where NVIDIA's reader can open it: in place, or in a copy that dies with this."""

    def __init__(self, path: StrPath) -> None:
        self.source = self.path = os.fspath(path)
        with open_unpacked(path) as file:
            is_zstd = file.read(len(_ZSTD)) == _ZSTD
        with open(path, "rb") as file:
            is_plain = file.read(len(MAGIC)) == MAGIC
        # The reader trusts the suffix, and wants a path that is text.
        if (
            not (is_plain or is_zstd)
            or self.source.endswith(".ncu-repz") != is_zstd
            or not self.source.isascii()
        ):
            self.path = self._copy(".ncu-repz" if is_zstd else ".ncu-rep")
        self.path = os.path.abspath(self.path)
        if not is_zstd:
            with open(self.path, "rb") as file:
                check_whole(self.source, file)

    def _copy(self, suffix: str) -> str:
        handle, path = tempfile.mkstemp(suffix, "warpwise-")
        weakref.finalize(self, _remove, path, os.getpid())
        with open(handle, "wb", buffering=0) as copy, open_unpacked(self.source) as file:
            while chunk := file.read(1 << 22):
                if copy.tell() > MAX_UNPACKED_BYTES:
                    raise FormatError(f"{self.source} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
                try:
                    copy.write(chunk)
                except OSError as error:
                    raise StorageError(
                        f"cannot unpack {self.source} to {path}: {error.strerror}. Point TMPDIR elsewhere"
                    ) from None
        return path


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner and os.path.exists(path):
        os.remove(path)


def load_report(path: StrPath) -> IContext:
    """Loads a .ncu-rep, or the details or raw page of `ncu --csv`; either may be compressed.

    Raises FormatError for a file that is empty, foreign or cut off, where NVIDIA's reader finds no kernels or
    too few.
    """
    if not (os.path.isfile(as_path(path)) and _is_binary_report(path)):  # a pipe can be read only once
        return read_pages(os.fspath(path), read_text(path))
    file = _ReportFile(path)
    return load_native(file.source, file.path, keep_alive=file)


def _is_binary_report(path: StrPath) -> bool:
    with open_unpacked(path) as file:
        head = file.read(len(MAGIC))
    return head == _ZSTD or (bool(head) and MAGIC.startswith(head))


def is_ncu_report(path: StrPath) -> bool:
    """Whether the file begins as a report does, in any format."""
    try:
        with open_unpacked(path) as file:
            head = file.read(_HEAD_BYTES)
    except FormatError:
        return False
    is_packed = head.startswith(_ZSTD) and os.fspath(path).endswith(".ncu-repz")
    return is_packed or head.startswith(MAGIC) or has_table(decode_text(head))
