"""What bounds each kernel of a report, and what to fix first."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from warpwise.errors import QueryError
from warpwise.ncu import labels, nvtx, readings
from warpwise.ncu.defects import Defect, find_defects
from warpwise.ncu.files import load_report
from warpwise.ncu.interface import IAction
from warpwise.ncu.roofline import Roofline, roofline
from warpwise.ncu.source import SourceLine
from warpwise.readers.files import StrPath

__all__ = ["Defect", "DiagnosedReport", "Diagnosis", "Roofline", "SourceLine", "diagnose_file"]

BOUND_PERCENT = 60
_NAMES_SUGGESTED = 12


@dataclass(frozen=True)
class Diagnosis:
    """One profiled launch. A figure is None where the report lacks it."""

    index: int
    name: str
    signature: str
    device: str | None
    grid: readings.Shape | None
    block: readings.Shape | None
    nvtx: tuple[str, ...]
    duration_ns: float | None
    sm_percent: float | None
    memory_percent: float | None
    dram_percent: float | None
    occupancy_percent: float | None
    roofline: Roofline | None
    defects: tuple[Defect, ...]
    not_checked: tuple[str, ...]

    @property
    def bound(self) -> str | None:
        """Both throughputs are needed: the missing one might be the larger."""
        if self.sm_percent is None or self.memory_percent is None:
            return None
        if max(self.sm_percent, self.memory_percent) < BOUND_PERCENT:
            return "latency"
        return "compute" if self.sm_percent > self.memory_percent else "memory"

    def to_dict(self) -> dict[str, Any]:
        figures = ("sm_percent", "memory_percent", "dram_percent", "occupancy_percent")
        return {
            "index": self.index,
            "name": self.name,
            "signature": self.signature,
            "grid": self.grid and list(self.grid),
            "block": self.block and list(self.block),
            "nvtx": list(self.nvtx),
            "duration_ns": self.duration_ns,
            "bound": self.bound,
            **{name: getattr(self, name) for name in figures},
            "roofline": self.roofline and self.roofline.to_dict(),
            "findings": [self._finding(defect) for defect in self.defects],
            "not_checked": list(self.not_checked),
        }

    def _finding(self, defect: Defect) -> dict[str, Any]:
        return {
            "kind": defect.kind,
            "where": f"{self.name} at {defect.source}" if defect.source else self.name,
            "count": 1,
            "cost_us": (self.duration_ns or 0) / 1000,
            "waste": defect.waste,
            "summary": defect.evidence,
            "advice": defect.advice,
            "source": defect.source and asdict(defect.source),
        }


@dataclass(frozen=True)
class DiagnosedReport:
    source: str
    kernels: tuple[Diagnosis, ...]
    warnings: tuple[str, ...]

    @property
    def device(self) -> str | None:
        return ", ".join(sorted({kernel.device for kernel in self.kernels if kernel.device})) or None

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "source": self.source,
            "device": self.device,
            "warnings": list(self.warnings),
            "kernels": [kernel.to_dict() for kernel in self.kernels],
        }


def diagnose_file(path: StrPath, name: str | None = None, nvtx: str | None = None) -> DiagnosedReport:
    """Keeps the kernels whose signature has `name` in it (`a|b` is either), within the NVTX range `nvtx`."""
    actions = [action for actions in load_report(path) for action in actions]
    source = os.fspath(path)
    kernels = [diagnose(action, index) for index, action in enumerate(actions)]
    if name is not None:
        kernels = _named(source, kernels, name)
    if nvtx is not None:
        kernels = _within(source, kernels, actions, nvtx)
    warnings = []
    if unbounded := sum(kernel.bound is None for kernel in kernels):
        warnings.append(
            f"{source} lacks the SM or memory throughput of {unbounded} of {len(kernels)} kernels, so their "
            "bound is not checked; profile with `--section SpeedOfLight`"
        )
    return DiagnosedReport(source, tuple(kernels), tuple(warnings))


def diagnose(action: IAction, index: int) -> Diagnosis:
    defects, not_checked = find_defects(action)
    device = action.metric_by_name("device__attribute_display_name")
    return Diagnosis(
        index=index,
        name=action.name(IAction.NameBase_FUNCTION),
        signature=readings.signature(action),
        device=None if device is None else device.as_string(),
        grid=readings.shape(action, "grid"),
        block=readings.shape(action, "block"),
        nvtx=nvtx.range_names(action.nvtx_state()),
        duration_ns=readings.reading(action, labels.DURATION, "gpu__time_duration.avg"),
        sm_percent=readings.reading(action, labels.SM_THROUGHPUT),
        memory_percent=readings.memory_percent(action),
        dram_percent=readings.dram_percent(action),
        occupancy_percent=readings.reading(action, labels.OCCUPANCY),
        roofline=roofline(action),
        defects=tuple(defects),
        not_checked=tuple(not_checked),
    )


def _named(source: str, kernels: list[Diagnosis], name: str) -> list[Diagnosis]:
    parts = [part for part in name.casefold().split("|") if part]
    kept = [kernel for kernel in kernels if any(part in kernel.signature.casefold() for part in parts)]
    if not kept:
        names = _listed([kernel.name for kernel in kernels])
        raise QueryError(f"no kernel in {source} has {name!r} in its name; there are {names}")
    return kept


def _within(source: str, kernels: list[Diagnosis], actions: list[IAction], wanted: str) -> list[Diagnosis]:
    """A plain name matches a range of any sort, in any domain; ncu's own expressions work too."""
    kept = [
        kernel
        for kernel in kernels
        if wanted in kernel.nvtx or nvtx.matches(actions[kernel.index].nvtx_state(), wanted)
    ]
    if not kept:
        names = _listed([name for kernel in kernels for name in kernel.nvtx])
        there = f"the ranges are {names}" if names else "it has no ranges; profile with `ncu --nvtx`"
        raise QueryError(f"no kernel in {source} ran in the NVTX range {wanted!r}; {there}")
    return kept


def _listed(names: list[str]) -> str:
    distinct = [repr(name) for name in dict.fromkeys(names)]
    return ", ".join(distinct[:_NAMES_SUGGESTED]) + ", …" * (len(distinct) > _NAMES_SUGGESTED)
