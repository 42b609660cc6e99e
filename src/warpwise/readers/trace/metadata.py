"""Reads the keys that stand beside the events."""

import re
from typing import Any, NamedTuple

import msgspec

from warpwise.errors import FormatError
from warpwise.readers.trace import lenient, limits
from warpwise.readers.trace.events import DECODE_ERRORS

_MAX_REPAIR_BYTES = 4 << 20
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*+:\s*+"?(\d{1,19})')


class Metadata(NamedTuple):
    keys: dict[str, Any]
    damaged: bool = False
    cut_off: bool = False


def read_metadata(header: bytes, trailer: bytes | None) -> Metadata:
    """`header` ends where the events begin. `trailer` follows their list, and is None if that never ends."""
    header = header.removeprefix(b"\xef\xbb\xbf").lstrip()
    if b'"' not in header:  # a bare list
        return Metadata({}, damaged=header + (trailer or b"").strip() != b"[", cut_off=trailer is None)
    text = header + b"]" + (b"}" if trailer is None else trailer)
    try:
        metadata = Metadata(msgspec.json.decode(text, type=dict), cut_off=trailer is None)
    except DECODE_ERRORS:
        cut_off = trailer is None or trailer.count(b"}") <= trailer.count(b"{")
        metadata = Metadata(_salvage(text), damaged=not cut_off, cut_off=cut_off)
    metadata.keys.pop("traceEvents", None)
    _check_version(metadata.keys.get("warpwise"))
    return metadata


def _salvage(text: bytes) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    rest = b"{" + text[text.find(b'"') : _MAX_REPAIR_BYTES]
    # A stray brace ends the object early; the keys after it still count.
    for _ in range(16):
        parsed = lenient.parse_object(rest)
        keys = parsed.value | keys
        rest = b"{" + rest[parsed.end :]
    if base := _BASE_TIME.search(text):
        keys["baseTimeNanoseconds"] = int(base[1])
    return keys


def _check_version(own: Any) -> None:
    version = own.get("format") if isinstance(own, dict) else None
    if isinstance(version, int | float) and version > limits.FORMAT_VERSION:
        raise FormatError(
            f"it is in run format {version}, and this Warpwise reads formats up to {limits.FORMAT_VERSION}; "
            "upgrade Warpwise"
        )
