"""The source line on which a kernel loses the most."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from warpwise.ncu.interface import IAction

_TOOLKIT_HEADER = re.compile(r"[/\\](?:targets[/\\][^/\\]+|cuda[^/\\]*|v\d+\.\d+|usr)[/\\]include[/\\]")


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    text: str  # empty unless the report was recorded with --import-source

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def costliest_line(action: IAction, weights: Mapping[str, float]) -> SourceLine | None:
    """The line with the largest weighted sum of these per-instruction metrics. The author's files lead."""
    by_address: Counter[int] = Counter()
    for name, weight in weights.items():
        metric = action.metric_by_name(name)
        if metric is None or (addresses := metric.correlation_ids()) is None:
            return None
        for instance in range(metric.num_instances()):
            by_address[addresses.as_uint64(instance)] += round(weight * metric.as_double(instance))
    by_line: Counter[tuple[str, int]] = Counter()
    for address, cost in by_address.items():
        if cost > 0 and (info := action.source_info(address)) is not None:
            by_line[info.file_name(), info.line()] += cost
    if not by_line:
        return None
    file, line = max(by_line, key=lambda place: (not _TOOLKIT_HEADER.search(place[0]), by_line[place]))
    lines = dict(action.source_files()).get(file, "").split("\n")
    return SourceLine(file, line, lines[line - 1].strip() if 0 < line <= len(lines) else "")
