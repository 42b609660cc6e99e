"""The four defects, each a check on one kernel's counters.

Nsight Compute's own speed-up estimates are not used: they promise 99% to a copy at the speed of DRAM.
A defect counts here for as much as the unit that it burdens holds the kernel back.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from warpwise.ncu import labels
from warpwise.ncu.interface import IAction
from warpwise.ncu.readings import memory_percent, reading, rule_message, signature
from warpwise.ncu.signature import is_library_kernel
from warpwise.ncu.source import SourceLine, costliest_line

WARP = 32
LEAST_EXCESS = 0.25  # of the traffic, the threads or the SMs
LEAST_WASTE = 0.10  # of the kernel's time
TINY_KERNEL_NS = 5_000

_SECTORS = "memory_l2_theoretical_sectors_global"
_WAVEFRONTS = "memory_l1_wavefronts_shared"

# For the kernel's author, and for someone who only calls it.
_ADVICE = {
    "uncoalesced": (
        "Have neighbouring threads touch neighbouring addresses: index the last dimension by threadIdx.x, "
        "or stage a tile through shared memory.",
        "Give this operator contiguous inputs: move a transpose, permute or strided slice out of the hot "
        "path, or store the tensor in the order in which it is read.",
    ),
    "bank_conflicts": (
        "Pad the rows of the shared array by one element (tile[32][33]), or swizzle its index, so that a "
        "warp's threads reach different banks.",
        "Try sizes that are multiples of 64, another memory layout or torch.compile, so that the library "
        "picks another kernel.",
    ),
    "divergence": (
        "Let the threads of a warp take the same branch: branch by warp or by block, group alike elements, "
        "and make the block size a multiple of 32.",
        "Make the innermost dimension a multiple of 32, or group alike elements, so that whole warps have "
        "work.",
    ),
    "small_grid": (
        "Launch at least a few blocks for each SM: size the grid from the data, or split the work finer.",
        "The library picks this grid from the operator's shapes. Try torch.compile, which can fuse it "
        "and split its work finer, or merge several calls into one.",
    ),
}
_TINY_KERNEL_ADVICE = (
    "There is too little work here to fill the GPU. Fuse it with its neighbours, batch the calls, or replay "
    "them in a CUDA graph."
)


@dataclass(frozen=True)
class Defect:
    kind: str
    waste: float  # a rough share of the kernel's time that mending it could save
    evidence: str
    advice: str
    source: SourceLine | None


class _Measure(NamedTuple):
    excess: float
    evidence: str = ""
    unit_percent: float | None = None  # how busy the burdened unit is
    per_instruction: dict[str, float] | None = None  # the metrics that place the excess, with weights


def find_defects(action: IAction) -> tuple[list[Defect], list[str]]:
    """The defects, the one worth fixing first at the front, and the kinds that the report cannot show."""
    busiest = _busiest_percent(action)
    defects, not_checked = [], []
    for kind, check in _CHECKS.items():
        measure = check(action)
        if measure is None:
            not_checked.append(kind)
            continue
        weight = (
            1.0 if measure.unit_percent is None or not busiest else min(measure.unit_percent / busiest, 1)
        )
        if measure.excess >= LEAST_EXCESS and measure.excess * weight >= LEAST_WASTE:
            source = costliest_line(action, measure.per_instruction or {})
            waste = min(measure.excess * weight, 1.0)
            defects.append(Defect(kind, waste, measure.evidence, _advice(kind, action), source))
    return sorted(defects, key=lambda defect: -defect.waste), not_checked


def _busiest_percent(action: IAction) -> float:
    return max(reading(action, labels.SM_THROUGHPUT) or 0, memory_percent(action) or 0)


def _advice(kind: str, action: IAction) -> str:
    if kind == "small_grid" and (reading(action, labels.DURATION) or TINY_KERNEL_NS) < TINY_KERNEL_NS:
        return _TINY_KERNEL_ADVICE
    return _ADVICE[kind][is_library_kernel(signature(action))]


def _excess(action: IAction, counter: str, rule: str) -> float | None:
    """The share of a counter that an ideal access pattern would spare."""
    total, ideal = reading(action, counter), reading(action, f"{counter}_ideal")
    if total is not None and ideal is not None:
        return max(1 - ideal / total, 0.0) if total else 0.0
    # The details page has these counters only in the words of a rule, which is silent when all is well.
    if stated := re.search(
        r"total of (\d{1,20}) excessive \w+ \(.*? total ([1-9]\d{0,19})", rule_message(action, rule)
    ):
        return min(int(stated[1]) / int(stated[2]), 1.0)
    rule_ran = reading(action, labels.BRANCHES) is not None and bool(action.rule_results())
    spoke = any(result.rule_identifier() == rule for result in action.rule_results())
    return 0.0 if rule_ran and not spoke else None


def _uncoalesced(action: IAction) -> _Measure | None:
    excess = _excess(action, _SECTORS, "UncoalescedGlobalAccess")
    if excess is None:
        return None
    evidence = f"{excess:.0%} of the sectors of global memory that it moves are in excess of what it uses"
    return _Measure(excess, evidence, memory_percent(action), {_SECTORS: 1, f"{_SECTORS}_ideal": -1})


def _bank_conflicts(action: IAction) -> _Measure | None:
    excess = _excess(action, _WAVEFRONTS, "UncoalescedSharedAccess")
    if excess is None:
        return None
    evidence = f"{excess:.0%} of its passes over shared memory are repeats forced by bank conflicts"
    l1 = reading(action, labels.L1_THROUGHPUT)
    return _Measure(excess, evidence, l1, {_WAVEFRONTS: 1, f"{_WAVEFRONTS}_ideal": -1})


def _divergence(action: IAction) -> _Measure | None:
    threads = reading(action, labels.WORKING_THREADS, labels.ACTIVE_THREADS)
    if not threads:
        return None
    evidence = f"on average {threads:.1f} of a warp's {WARP} threads do work"
    idle_threads = {"inst_executed": WARP, "thread_inst_executed_true": -1.0}
    return _Measure(1 - threads / WARP, evidence, reading(action, labels.SM_THROUGHPUT), idle_threads)


def _small_grid(action: IAction) -> _Measure | None:
    busiest = _busiest_percent(action)
    if 1 - busiest / 100 < LEAST_EXCESS:  # near a limit, more blocks would gain little
        return _Measure(0.0)
    blocks = reading(action, "launch__grid_size")
    if not blocks:
        return None
    grid = f"its grid of {blocks:,.0f} block{'s' * (blocks != 1)}"
    if sms := reading(action, "launch__sm_count", "device__attribute_multiprocessor_count"):
        room = 1 - max(blocks / sms, busiest / 100)
        return _Measure(room, f"{grid} leaves {sms - blocks:.0f} of {sms:.0f} SMs idle")
    # With the speed-of-light section alone, the rule knows the device and the cycles show the cost.
    active, elapsed = reading(action, "sm__cycles_active.avg"), reading(action, "gpc__cycles_elapsed.max")
    verdict = rule_message(action, "SOLBottleneck")
    if active is None or not elapsed or not verdict:
        return None
    idle = 1 - active / elapsed if "grid is too small" in verdict else 0.0
    return _Measure(idle, f"{grid} leaves the SMs idle {idle:.0%} of the time")


_CHECKS: dict[str, Callable[[IAction], _Measure | None]] = {
    "uncoalesced": _uncoalesced,
    "bank_conflicts": _bank_conflicts,
    "divergence": _divergence,
    "small_grid": _small_grid,
}
