"""Shows a suite's rows: in the terminal, and as a table and a chart in the manual."""

import math
import re
from html import escape
from importlib import import_module
from pathlib import Path

from benchmarks.harness import OURS, Row, Unavailable

DOCS = Path(__file__).resolve().parent.parent / "docs"
OUTCOMES = {True: "met", False: "MISSED", None: ""}


def run_suite(name: str) -> list[Row]:
    print(f"\n== {name}", flush=True)
    rows = []
    try:
        for row in import_module(f"benchmarks.bench_{name}").rows():
            verdict = ", ".join(filter(None, [_ratio(row), _target(row), OUTCOMES[row.met]]))
            print(f"{row.work}\n    {OURS} {_figure(row, OURS)}; {_peers(row)}\n    {verdict}", flush=True)
            rows.append(row)
    except Unavailable as reason:
        print(f"not run: {reason}", flush=True)
    return rows


def publish(name: str, rows: list[Row]) -> None:
    """Rewrites what stands between the suite's two marks in the performance page."""
    lines = ["| Work | Warpwise | Peers | Result | Target |", "| --- | --- | --- | --- | --- |"]
    for row in rows:
        target = _target(row).removeprefix("target ") + (": **missed**" if row.met is False else "")
        lines.append(f"| {row.work} | {_figure(row, OURS)} | {_peers(row)} | {_ratio(row)} | {target} |")
    if len(timed := [row for row in rows if row.ratio and row.unit == "s"]) > 3:
        (DOCS / "images" / f"{name}.svg").write_text(_chart(timed))
        lines += ["", f"![Speed against the peer](images/{name}.svg)"]
    page = DOCS / "performance.md"
    marked = re.compile(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    text, found = marked.subn(lambda match: match[1] + "\n".join(lines) + "\n" + match[2], page.read_text())
    if not found:
        raise SystemExit(f"{page} has no place for this suite: add <!-- {name} --> and <!-- /{name} -->")
    page.write_text(text)


def _amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _figure(row: Row, contender: str) -> str:
    return _amount(row.figures[contender], row.unit)


def _peers(row: Row) -> str:
    return ", ".join(f"{name} {_figure(row, name)}" for name in row.figures if name != OURS)


def _times(factor: float) -> str:
    return f"{factor:,.{0 if factor >= 100 else 1 if factor >= 10 else 2}f}×"


def _ratio(row: Row) -> str:
    if not row.ratio:
        return ""
    if row.faster_by is not None:
        return f"{_times(1 / row.ratio)} as fast as {row.peer}"
    return f"{_times(row.ratio)} {row.peer}"


def _target(row: Row) -> str:
    if row.limit is not None:
        return f"target at most {_amount(row.limit, row.unit)}"
    if row.faster_by is not None:
        return f"target {row.faster_by:,g}× as fast"
    return "" if row.at_most is None else f"target at most {row.at_most:g}×"


def _chart(rows: list[Row]) -> str:
    """Bars of speed against the peer, on a logarithmic scale: to the right, we are faster."""
    middle, line = 560, 22
    shapes = []
    for index, row in enumerate(rows):
        speed, top = 1 / (row.ratio or 1), 10 + index * line
        length = max(-80, min(150, 30 * math.log2(speed)))
        colour = "#2458c9" if speed >= 1 else "#d9822b"
        label = f"{_times(speed)} the speed of {row.peer}"
        shapes += [
            f'<text x="10" y="{top + 12}">{escape(row.work)}</text>',
            f'<path d="M{middle} {top}h{length:.0f}v15H{middle}z" fill="{colour}"/>',
            f'<text x="{middle + max(length, 0) + 6:.0f}" y="{top + 12}">{escape(label)}</text>',
        ]
    height = 16 + len(rows) * line
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 {height}">',
            "<style>text { font: 12px sans-serif }</style>",
            f'<rect width="1000" height="{height}" fill="#fff"/>',
            *shapes,
            f'<path d="M{middle} 4V{height - 4}" stroke="#555"/>',
            "</svg>\n",
        ]
    )
