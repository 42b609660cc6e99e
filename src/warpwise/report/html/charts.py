"""The calling tree and the timeline as compact columns, for the scripts that draw them."""

from typing import Any

import numpy as np

from warpwise.analysis.core import Analysis
from warpwise.analysis.names import metric_label, short_kernel
from warpwise.analysis.usage.attribution import Usage
from warpwise.readers.trace.model import Ints, Kind

Columns = dict[str, list[Any]]

# With these, a trace of any size gives a page of a few megabytes that opens at once.
MOST_NODES = 60_000
MOST_DEVICE_BOXES = 100_000
MOST_HOST_BOXES = 30_000
MOST_THREADS = 12
MOST_HOST_ROWS = 10


def tree_columns(root: dict[str, Any], measure: str) -> dict[str, Any]:
    """The heaviest nodes, each after its parent, with every name stored once."""
    nodes, pending = [], [(root, -1)]
    while pending:
        node, parent = pending.pop()
        nodes.append((node, parent))
        pending += [(child, node["id"]) for child in reversed(node["children"])]
    left_out = max(0, len(nodes) - MOST_NODES)
    if left_out:
        nodes = _heaviest(nodes, measure)
    names: dict[str, int] = {}
    columns = {
        key: [node.get(key) for node, _ in nodes]
        for key in ("id", "kind", "calls", "host_us", "device_us", "usage", "counters")
    }
    columns["parent"] = [parent for _, parent in nodes]
    columns["library"] = [int(node["library"]) for node, _ in nodes]
    columns["name"] = [names.setdefault(node["name"], len(names)) for node, _ in nodes]
    kernels = {node["name"] for node, _ in nodes if node["kind"] == "kernel"}
    labels = [short_kernel(name) if name in kernels else name.removeprefix("nn.Module: ") for name in names]
    return {**columns, "names": list(names), "labels": labels, "left_out": left_out}


def _heaviest(nodes: list[tuple[dict[str, Any], int]], measure: str) -> list[tuple[dict[str, Any], int]]:
    ranked = sorted(nodes, key=lambda pair: (-pair[0][f"{measure}_us"], -pair[0]["host_us"]))
    heavy = {node["id"] for node, _ in ranked[:MOST_NODES]}
    kept, reachable = [], {-1}
    for node, parent in nodes:
        if parent == -1 or (parent in reachable and node["id"] in heavy):
            reachable.add(node["id"])
            kept.append((node, parent))
    return kept


def timeline(analysis: Analysis, usage: Usage | None, tree: dict[str, Any]) -> dict[str, Any] | None:
    """Lanes of boxes and usage curves, in microseconds from the first box."""
    hidden = [node for node, library in zip(tree["id"], tree["library"], strict=True) if library]
    lanes = [*_host_lanes(analysis, hidden), *_device_lanes(analysis)]
    if not lanes:
        return None
    origin = min(int(lane["start"].min()) for lane in lanes)
    for lane in lanes:
        lane["length"] = _microseconds(lane.pop("end") - lane["start"])
        lane["start"] = _microseconds(lane["start"] - origin)
        lane["node"] = lane["node"].tolist()
    curves = [
        {
            "name": metric_label(metric) + ("" if len(analysis.devices) < 2 else f", device {series.device}"),
            "time": _microseconds(series.time_ns - origin),
            "value": [None if np.isnan(value) else round(value, 3) for value in values.tolist()],
        }
        for series in (usage.series(points=4000) if usage else [])
        for metric, values in series.values.items()
    ]
    return {"lanes": lanes, "curves": curves}


def _microseconds(nanoseconds: Ints) -> list[float]:
    return (nanoseconds / 1000).round(1).tolist()


def _longest(rows: Ints, lengths: Ints, most: int) -> Ints:
    """At most `most` of the rows, in their order."""
    return rows if len(rows) <= most else np.sort(rows[np.argsort(-lengths[rows], kind="stable")[:most]])


def _device_lanes(analysis: Analysis) -> list[dict[str, Any]]:
    work = analysis.work
    timed = np.flatnonzero(work.timed)
    lanes = []
    for device, stream in np.unique(np.stack([work.device[timed], work.stream[timed]], axis=1), axis=0):
        rows = timed[(work.device[timed] == device) & (work.stream[timed] == stream)]
        # Where there are too many, neighbours share a box, which is named after the longest of them.
        together = -(-len(timed) // MOST_DEVICE_BOXES)
        firsts = np.arange(0, len(rows), together)
        lengths = np.pad(analysis.duration[rows], (0, -len(rows) % together), constant_values=-1)
        leaders = rows[firsts + lengths.reshape(-1, together).argmax(axis=1)]
        lanes.append(
            {
                "name": f"device {device}, stream {stream}",
                "start": work.start[rows[firsts]],
                "end": np.maximum.reduceat(work.end[rows], firsts),
                "node": analysis.tree.node_of_work[leaders],
                "row": [0] * len(firsts),
                "together": together,
            }
        )
    return lanes


def _host_lanes(analysis: Analysis, hidden_nodes: list[int]) -> list[dict[str, Any]]:
    spans, node = analysis.spans, analysis.tree.node_of_span
    shown = (
        (node >= 0) & (spans.end > spans.start) & ~np.isin(node, hidden_nodes) & (spans.kind != Kind.RUNTIME)
    )
    rows = _longest(np.flatnonzero(shown), spans.end - spans.start, MOST_HOST_BOXES)
    threads, counts = np.unique(spans.thread[rows], return_counts=True)
    lanes = []
    for thread in np.sort(threads[np.argsort(-counts, kind="stable")[:MOST_THREADS]]):
        own = rows[spans.thread[rows] == thread]
        depths = _depths(spans.start[own].tolist(), spans.end[own].tolist())
        own = own[depths < MOST_HOST_ROWS]
        lanes.append(
            {
                "name": f"thread {analysis.trace.threads[thread].tid}",
                "start": spans.start[own],
                "end": spans.end[own],
                "node": node[own],
                "row": depths[depths < MOST_HOST_ROWS].tolist(),
                "together": 1,
            }
        )
    return lanes


def _depths(starts: list[int], ends: list[int]) -> Ints:
    """For spans sorted by start, the row of each: one below the last that is still open."""
    depths: list[int] = []
    open_ends: list[int] = []
    for start, end in zip(starts, ends, strict=True):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        depths.append(len(open_ends))
        open_ends.append(end)
    return np.array(depths)
