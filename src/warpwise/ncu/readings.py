"""Figures of an action, whichever reader made it and whichever sections were collected."""

import math

from warpwise.ncu import labels
from warpwise.ncu.interface import IAction
from warpwise.ncu.units import base_unit

Shape = tuple[int, int, int]


def reading(action: IAction, *names: str) -> float | None:
    """The first of these metrics that has a number, in base units."""
    for name in names:
        metric = action.metric_by_name(name)
        value = None if metric is None else metric.value()
        if metric is not None and isinstance(value, int | float) and math.isfinite(value) and value >= 0:
            return float(value) * base_unit(metric.unit() or "")[1]
    return None


def signature(action: IAction) -> str:
    """The demangled name; a graph or a range has only a plain one."""
    return action.name(IAction.NameBase_DEMANGLED) or action.name()


def shape(action: IAction, which: str) -> Shape | None:
    """`which` is `grid` or `block`."""
    x, y, z = (reading(action, f"launch__{which}_dim_{axis}") for axis in "xyz")
    return (int(x), int(y), int(z)) if x and y and z else None


def dram_percent(action: IAction) -> float | None:
    return reading(action, labels.DRAM_THROUGHPUT, labels.DRAM_THROUGHPUT.replace("gpu__dram_", "dram__"))


def memory_percent(action: IAction) -> float | None:
    """Memory Throughput is that of the busiest part of memory; failing it, of the parts collected."""
    overall = reading(action, labels.MEMORY_THROUGHPUT)
    if overall is not None or (dram := dram_percent(action)) is None:
        return overall
    l1 = reading(action, "l1tex__throughput.avg.pct_of_peak_sustained_elapsed")
    return max(dram, l1 or 0, reading(action, labels.L2_THROUGHPUT) or 0)


def rule_message(action: IAction, identifier: str) -> str:
    """All that one of Nsight Compute's rules said; empty if it said nothing."""
    said = [rule for rule in action.rule_results() if rule.rule_identifier() == identifier]
    return " ".join(rule.rule_message()["message"] for rule in said if rule.has_rule_message())
