"""A one-line progress bar on stderr. It uses only a carriage return, so it also works in notebooks."""

import sys
import time

_WIDTH = 30
_LIVE_SECONDS = 0.1  # between redraws
_LOGGED_SECONDS = 10.0  # the same in a file, where each is a line of its own


class ProgressBar:
    def __init__(self, total: int | None) -> None:
        self._total = total
        self._done = 0
        self._stream = sys.stderr
        self._live = self._stream is not None and (self._stream.isatty() or "ipykernel" in sys.modules)
        self._began = self._drawn = time.monotonic()
        if self._live:
            self._draw("")

    def advance(self, items: int) -> None:
        self._done += items
        if time.monotonic() - self._drawn >= (_LIVE_SECONDS if self._live else _LOGGED_SECONDS):
            self._draw("" if self._live else "\n")

    def close(self) -> None:
        self._draw("\n")

    def _draw(self, end: str) -> None:
        self._drawn = time.monotonic()
        seconds = self._drawn - self._began
        text = f"{self._done} items"
        if self._total:
            share = min(1.0, self._done / self._total)
            text = (
                f"{int(100 * share):3}% [{'#' * int(share * _WIDTH):-<{_WIDTH}}] {self._done}/{self._total}"
            )
        text += f"  {seconds:.1f} s"
        if self._total and 0 < self._done < self._total and not end:
            text += f", {seconds * (self._total / self._done - 1):.0f} s left"
        if self._stream is not None:
            print(f"\r{text:<79}" if self._live else text, end=end, file=self._stream, flush=True)
