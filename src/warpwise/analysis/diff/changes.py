"""Pairs up named times from before and after."""

from collections.abc import Mapping
from typing import Any

Row = dict[str, Any]

FORMAT = 1
# Two runs of one program differ by about this much, so a smaller change is called the same.
NOISE = 0.01


def change(before_us: float | None, after_us: float | None) -> Row:
    """One time on both sides; None stands for a side that lacks it."""
    growth_us = (after_us or 0.0) - (before_us or 0.0)
    if before_us is None or after_us is None:
        status = "appeared" if before_us is None else "went"
    elif abs(growth_us) <= NOISE * before_us:
        status = "same"
    else:
        status = "slower" if growth_us > 0 else "faster"
    return {
        "before_us": before_us,
        "after_us": after_us,
        "change_us": growth_us,
        "change": growth_us / before_us if before_us else None,
        "status": status,
    }


def paired(before: Mapping[str, float], after: Mapping[str, float]) -> list[Row]:
    """A row for each name that takes time on either side, the largest change first."""
    rows = [
        {"name": name, **change(before.get(name), after.get(name))}
        for name in {**before, **after}
        if before.get(name) or after.get(name)
    ]
    return sorted(rows, key=lambda row: (-abs(row["change_us"]), -(row["after_us"] or 0)))
