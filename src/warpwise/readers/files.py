"""Opens a user's file, whatever it was packed with and however its text is encoded."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from warpwise.errors import ConfigError, FormatError, MissingFileError, WarpwiseError

StrPath = str | os.PathLike[str]

MAX_TEXT_BYTES = 512 << 20

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NOT_TEXT = re.compile("[\ufeff\0]|\x1b\\[[0-9;]*m")  # marks, padding and a terminal's colours
_LINE_END = re.compile(r"\r\r\n|\r\n?")


def as_path(given: StrPath) -> Path:
    if not isinstance(given, str | os.PathLike):  # `open` would take a number for a file descriptor
        raise ConfigError(f"what to read is a path, as text or a Path; not {given!r:.60}")
    return Path(given)


def is_packed(head: bytes) -> bool:
    return head.startswith(tuple(_UNPACKERS))


def unpacked(file: Any) -> Any:
    """A reader of an open file's content. gzip, xz and bzip2 are told by their first bytes."""
    for _ in range(2):  # a download is sometimes packed again on its way
        head = file.peek(8)
        file = next((unpack(file) for magic, unpack in _UNPACKERS.items() if head.startswith(magic)), file)
    return file


@contextmanager
def open_unpacked(path: StrPath) -> Iterator[IO[bytes]]:
    """The file's content. Read errors become ours."""
    try:
        with open(as_path(path), "rb") as file, unpacked(file) as content:
            yield content
    except WarpwiseError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise FormatError(f"{path} is a folder; name a file in it") from None
    except EOFError:
        raise FormatError(f"{path} is cut off: its compressed data ends early. Copy it again") from None
    except (lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{path} is damaged and cannot be unpacked ({error}). Copy it again") from None
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror or error}") from None


def read_text(path: StrPath) -> str:
    """The text of a table, with \\n for every line end."""
    chunks, size = [], 0
    with open_unpacked(path) as file:
        while chunk := file.read(1 << 22):
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_TEXT_BYTES:
                raise FormatError(
                    f"{path} holds over {MAX_TEXT_BYTES >> 20} MiB of text; export a part of it"
                )
    data = b"".join(chunks)
    if data.startswith(_SPREADSHEETS):
        raise FormatError(f"{path} is a spreadsheet or a zip archive; save the table in it as CSV")
    text = decode_text(data)
    if not text.strip():
        raise FormatError(f"{path} is empty")
    return text


def decode_text(data: bytes) -> str:
    return _LINE_END.sub("\n", _NOT_TEXT.sub("", _decode(data)))


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    head = data[:2000]
    # UTF-16 without a mark: every other byte of ASCII text is zero.
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[offset::2].count(0) > 0.4 * len(head) > 4 * head[1 - offset :: 2].count(0):
            return data.decode(encoding, "replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
