"""Turns a piece of text into events: all at once where it is sound, one by one where it is damaged."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from warpwise.readers.trace import lenient, limits
from warpwise.readers.trace.pieces import next_event_start

DECODE_ERRORS = (msgspec.MsgspecError, UnicodeDecodeError)
_STRETCH_BYTES = 1 << 14  # tried at once, in a piece that has damage somewhere
_MAX_REPAIR_BYTES = 1 << 20

_SEPARATORS = re.compile(rb"[\s,]*+")
_END_OF_LIST = re.compile(rb"\](?![\s,\[]*+\{)")
_END_AFTER_JUNK = re.compile(rb'\](?=\s*+(?:,\s*+"[^"]*+"\s*+:|\}?\s*+\Z))')
_STRICT = json.JSONDecoder(parse_int=str, parse_float=str)


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = math.nan
    id: int | str = -1
    args: msgspec.Raw = msgspec.Raw(b"{}")


class ExactEvent(Event):
    """Keeps the text of `ts`: a double cannot hold fractions of a microsecond since 1970."""

    ts: msgspec.Raw = msgspec.Raw(b"null")  # type: ignore[assignment]


_DECODERS = {form: msgspec.json.Decoder(list[form], strict=False) for form in (Event, ExactEvent)}  # type: ignore[valid-type]


@dataclass
class Ending:
    """How a piece went, and how it ended."""

    repaired: int = 0
    skipped: int = 0
    closed: bool = False  # whether the list of events ends in this piece
    rest: bytes = b""  # the text after the list if so, and otherwise an event that is unfinished


def decode_events(text: bytes, form: type[Event] = Event) -> tuple[list[Event], Ending]:
    scan = _Scan(text, _DECODERS[form])
    try:
        scan.run()
    except RecursionError:
        raise limits.too_deep() from None
    return scan.events, scan.ending


@dataclass
class _Scan:
    text: bytes
    decoder: msgspec.json.Decoder[Any]
    events: list[Event] = field(default_factory=list)
    ending: Ending = field(default_factory=Ending)

    def run(self) -> None:
        if self._take(self.text):
            return
        position = 0
        while position < len(self.text):
            stop = self._next_start(position + _STRETCH_BYTES)
            if self._take(self.text[position:stop]):
                position = stop
            while position < stop:
                position = self._step(position)

    def _take(self, text: bytes) -> bool:
        """Keeps the events of `text` if all of it is sound."""
        tail = text[-256:]
        end = len(text) - len(tail) + len(tail.rstrip(b", \t\r\n"))
        try:
            self.events += self.decoder.decode(b"".join((b"[", memoryview(text)[:end], b"]")))
        except DECODE_ERRORS:
            return False
        return True

    def _step(self, position: int) -> int:
        """Deals with the one thing at `position`, and returns where the next begins."""
        text = self.text
        if (start := _SEPARATORS.match(text, position).end()) > position:  # type: ignore[union-attr]
            return start
        if _END_OF_LIST.match(text, start):
            self.ending.closed = True
            return self._leave(start + 1)
        stop = self._next_start(start)
        if text[start] != ord("{"):
            self.ending.skipped += 1
            end_of_list = _END_AFTER_JUNK.search(text, start + 1, stop)
            return end_of_list.start() if end_of_list else stop
        if self._take(text[start:stop]):
            return stop
        # What looked like the next event may be inside this one, and the list may end after it.
        length = _length_of_object(text, start)
        if length is None:
            return self._repair(start, stop)
        if start + length > len(text):
            return self._leave(start)
        end = start + length
        return end if self._take(text[start:end]) else self._repair(start, end)

    def _repair(self, start: int, stop: int) -> int:
        if stop - start > _MAX_REPAIR_BYTES:
            self.ending.skipped += 1
            return stop
        parsed = lenient.parse_object(self.text[start:stop])
        if not parsed.closed and stop == len(self.text):
            if (end_of_list := _END_AFTER_JUNK.search(self.text, start)) is None:
                return self._leave(start)
            if self.text[start : end_of_list.start()].rstrip().endswith(b"}"):
                return self._repair(start, end_of_list.start())
            return self._leave(start)
        members = {key: value for key, value in parsed.value.items() if _fits(key, value)}
        if "ph" in members and self._take(msgspec.json.encode(members)):
            self.ending.repaired += 1
        else:
            self.ending.skipped += 1
        return start + parsed.end

    def _leave(self, start: int) -> int:
        self.ending.rest = self.text[start:]
        return len(self.text)

    def _next_start(self, position: int) -> int:
        return next_event_start(self.text, position) or len(self.text)


def _fits(key: str, value: Any) -> bool:
    if key in ("ph", "cat", "name"):
        return isinstance(value, str)
    if key in ("pid", "tid", "id"):
        return type(value) in (int, str)
    if key in ("ts", "dur"):
        return type(value) in (int, float)
    return key == "args" and isinstance(value, dict)


def _length_of_object(text: bytes, start: int) -> int | None:
    """None if it is not JSON. An object that is sound but unfinished is longer than the text."""
    size = 1 << 12
    while True:
        window = text[start : start + size].decode("latin-1")
        try:
            return _STRICT.raw_decode(window)[1]
        except json.JSONDecodeError as error:
            if error.pos < len(window) - 1 and not error.msg.startswith("Unterminated"):
                return None
        if start + size >= len(text):
            return len(text) - start + 1
        size *= 4
