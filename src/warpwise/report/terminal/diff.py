"""A diff in the terminal: the headline, then the largest changes of each table."""

from collections.abc import Iterator

from rich.text import Text

from warpwise.report import changes
from warpwise.report.changes import Row
from warpwise.report.terminal.columns import grid
from warpwise.report.text import plain

ROWS = 6
WIDEST = 110
_STYLES = {"slower": "red", "appeared": "red", "faster": "green", "went": "green", "same": "dim"}


def _cells(name: str, row: Row) -> list[str | Text]:
    style = _STYLES[row["status"]]
    sides = [changes.side(row[key]) for key in ("before_us", "after_us")]
    return [name, *sides, plain(changes.growth(row), style), plain(changes.verdict(row), style)]


def lines(data: Row, width: int) -> Iterator[Text]:
    for side in ("before", "after"):
        yield Text.assemble(plain(f"{side:<7}", "dim"), plain(data[side]["source"]))
    yield from (plain(f"Warning: {warning}", "yellow") for warning in data["warnings"])
    yield from (plain(note, "dim") for note in data["notes"])
    # All tables are one grid, so that their columns line up.
    rows = [_cells(*headline) for headline in changes.headlines(data)]
    unchanged = len(rows)
    for _, title, table in changes.tables(data):
        if moved := [row for row in table if row["status"] != "same" or changes.diagnosis(row)]:
            rows += [_heading(""), _heading(title, "bold")]
            for row in moved[:ROWS]:
                rows.append(_cells(changes.label(row), row))
                rows += [_heading(f"  {note}", "dim")] if (note := changes.diagnosis(row)) else []
            if len(moved) > ROWS:
                rows.append(_heading(f"… and {len(moved) - ROWS:,} more (--html, --json)", "dim"))
    yield Text()
    yield from grid(["Overall", "before", "after", "change", ""], rows, min(width, WIDEST))
    if len(rows) == unchanged:
        yield from (Text(), plain("No change in any phase, module, operator or kernel."))


def _heading(text: str, style: str = "") -> list[str | Text]:
    return [plain(text, style), "", "", "", ""]
