"""The look that all commands share. Names from a user's files are printed as text, never as markup."""

import codecs
import os
import re
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

PIPED_WIDTH = 120

# Control characters, bidirectional overrides, line separators, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_LOOKALIKES = "warpwise-lookalikes"
_IN_ASCII = dict(zip("µ×…├└│━─–→", "ux~|`|=-->", strict=True))


def _lookalike(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _IN_ASCII.get(error.object[error.start], "?"), error.start + 1


codecs.register_error(_LOOKALIKES, _lookalike)


def printable(text: str) -> str:
    """The text with whatever a terminal would act on written out as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def heading(text: str) -> Text:
    return Text.assemble("\n", plain(text, "bold"))


def console(stderr: bool = False) -> Console:
    """A console that reads no markup, and survives an output encoding that is not Unicode."""
    stream = sys.stderr if stderr else sys.stdout
    if getattr(stream, "errors", None) in ("strict", "surrogateescape") and hasattr(stream, "reconfigure"):
        stream.reconfigure(errors=_LOOKALIKES)
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal and not made.is_jupyter and "COLUMNS" not in os.environ:
        made.width = PIPED_WIDTH
    return made


def table(*headers: str) -> Table:
    """A light table. Its first column is a name, and the others are figures."""
    made = Table(
        box=box.SIMPLE_HEAD, header_style="dim", show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    for index, header in enumerate(headers):
        if index == 0:
            made.add_column(plain(header), overflow="fold")
        else:
            made.add_column(plain(header), justify="right", no_wrap=True)
    return made
