"""Findings that cost idle device time. Each nanosecond of a gap goes to one cause at most."""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from warpwise.analysis.findings.finding import Finding
from warpwise.analysis.findings.gaps import blockers, filled_ns, starved_gaps
from warpwise.analysis.findings.scene import Scene, Words
from warpwise.analysis.findings.waits import mid_step_waits
from warpwise.analysis.grouping import heaviest, matching
from warpwise.analysis.intervals import union
from warpwise.analysis.names import counted, duration, frame_label
from warpwise.analysis.places import ROOT
from warpwise.readers.trace.matching import lookup
from warpwise.readers.trace.model import Ints, Kind

# A longer gap is not the cost of launching: the host was doing something else.
LONG_GAP_NS = 500_000
# Fewer short gaps than this are chance, and no sign that launching is the limit.
FEWEST_LAUNCHES = 10

_PROFILER = r"(^|/)(torch/profiler/profiler\.py|warpwise/capture/)|^Activity Buffer Request|^Buffer Flush"
# Advice for a long gap, by the first of these that the path to its place matches.
_CAUSES = [
    (re.compile(pattern), advice)
    for pattern, advice in (
        (
            r"DataLoader|utils/data/",
            "The device waits for data. Give the DataLoader more num_workers, with persistent_workers=True, or "
            "do the preprocessing ahead of time.",
        ),
        (
            r"importlib|numba/|warpwise/compiler/|_dynamo/convert_frame|_inductor/compile_fx|ModuleLoad",
            "This is importing or compiling, which a first call pays for. Warm up before the part you measure.",
        ),
        (
            r"(cuda|hip)(Malloc|Free|HostAlloc)|empty_cache",
            "The allocator is going to the driver. Drop calls of empty_cache(), reuse buffers, and keep shapes "
            "the same from step to step.",
        ),
        (r"\bsleep\b", "Remove the sleep, or launch the next work before it."),
    )
]


def idle_findings(scene: Scene) -> Iterator[Finding]:
    if len(scene.analysis.work) and len(scene.analysis.spans):
        idle = _Idle(scene)
        yield from idle.host_sync()
        yield from idle.gpu_idle()
        yield from idle.launch_bound()


class _Idle:
    """Splits each gap between a wait just before it, long host work in it, and the cost of launching."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.analysis = scene, scene.analysis
        self.gaps = starved_gaps(self.analysis)
        self.waits = mid_step_waits(scene)
        self.upper_bound = scene.unprofiled_step_us is None or not self.analysis.steps
        self.blocker = np.full(len(self.gaps), -1)
        self.blocker[self._long] = blockers(self.analysis, self.gaps.take(self._long))
        self.sync_ns, self.stall_ns, self.launch_ns = self._split()
        if scene.unprofiled_step_us is not None and self.analysis.steps:
            self._cap(scene.unprofiled_step_us * 1e3 * len(self.analysis.steps))

    @cached_property
    def _long(self) -> Ints:
        return np.flatnonzero(self.gaps.end - self.gaps.start >= LONG_GAP_NS)

    @cached_property
    def _wait_of_gap(self) -> Ints:
        """The wait that each gap follows: no other launch comes between it and the gap's next work."""
        spans, launch = self.analysis.spans, self.analysis.work.launch
        launched = np.sort(spans.start[launch[launch >= 0]])
        wait_before = np.full(len(launched) + 1, -1)
        wait_before[np.searchsorted(launched, spans.end[self.waits.span])] = np.arange(len(self.waits.span))
        return wait_before[np.searchsorted(launched, spans.start[launch[self.gaps.after]])]

    def _split(self) -> tuple[Ints, Ints, Ints]:
        gaps, tree = self.gaps, self.analysis.tree
        length = gaps.end - gaps.start
        waited = self._wait_of_gap >= 0
        stall = np.where(length >= LONG_GAP_NS, length, 0)
        # After a wait, the stall is what its blocker fills; the rest is the restart that the wait forced.
        filled = np.minimum(filled_ns(self.analysis, gaps, self.blocker), stall)
        stall = np.where(waited & (self.blocker >= 0), filled, stall)
        sync = np.where(waited, length - stall, 0)
        launch = length - stall - sync

        profiler = self.scene.places.nearest(matching(tree.names, tree.name, _PROFILER)) != ROOT
        stall[(self.blocker >= 0) & profiler[tree.node_of_span[self.blocker]]] = 0
        # The cores that run our tasks are busy, and are the device itself on the CPU back end.
        spans = self.analysis.spans
        tasks = union(spans.start[spans.kind == Kind.TASK], spans.end[spans.kind == Kind.TASK])
        in_tasks = np.where(self.scene.on_gpu[gaps.after], 0, tasks.overlap(gaps.start, gaps.end))
        return sync, np.maximum(stall - in_tasks, 0), launch

    def _cap(self, unprofiled_ns: float) -> None:
        """Keeps no more idle time than the steps have with the profiler off. It inflates launching most."""
        analysis = self.analysis
        for device in analysis.devices:
            here = analysis.work.device[self.gaps.after] == device
            room = max(unprofiled_ns - analysis.busy(device).length, 0)
            for costs in (self.stall_ns, self.sync_ns, self.launch_ns):
                costs[here] = costs[here] * min(room / max(costs[here].sum(), 1), 1)
                room -= costs[here].sum()

    def host_sync(self) -> list[Finding]:
        waits, places = self.waits, self.scene.places
        costs = np.bincount(self._wait_of_gap + 1, self.sync_ns, len(waits.span) + 1)[1:].astype(np.int64)
        nodes = self.analysis.tree.node_of_span[waits.span]

        def describe(members: Ints) -> Words:
            node = heaviest(nodes[members], waits.blocked_ns[members])
            call = places.name(int(places.operator[node]) or node)
            blocked_us = int(waits.blocked_ns[members].sum()) / 1e3
            if waits.uploads[members].all():
                advice = "Make this tensor on the device, once, or copy it from pinned memory with non_blocking=True."
            elif places.operator[node] == ROOT:
                advice = (
                    "Remove the synchronize, or move it to the end of the step. To time code, use events."
                )
            else:
                advice = (
                    "Keep the value on the device: no .item(), .cpu(), `if tensor:` or boolean-mask indexing here "
                    "(torch.where and clamp do without). Read what you must at the end of the step."
                )
            summary = (
                f"The host blocked in {call} for {duration(blocked_us)} in all ({counted(len(members), 'wait')} "
                "in mid-step), which leaves the device with nothing queued."
            )
            return Words(summary, advice, wait_us=blocked_us)

        return self.scene.merge(
            "host_sync", nodes, costs, describe, smallest_share=0, upper_bound=self.upper_bound
        )

    def gpu_idle(self) -> list[Finding]:
        rows = np.flatnonzero(self.stall_ns)
        tree, places = self.analysis.tree, self.scene.places
        costs, after = self.stall_ns[rows], self.gaps.after[rows]
        nodes = lookup(tree.node_of_span, self.blocker[rows])
        # A step or nothing at all says little; the work that was waited for at least marks the spot.
        known = (nodes >= 0) & (tree.kind[nodes] != Kind.STEP)
        nodes = np.where(known, nodes, places.of_work[after])

        def describe(members: Ints) -> Words:
            main = members[costs[members].argmax()]
            node = int(nodes[main])
            doing = (
                f"was in {frame_label(places.name(node))}" if known[main] else "was late to launch this work"
            )
            path = "\n".join(places.name(step) for step in tree.path(node)) if known[main] else ""
            advice = next((advice for cause, advice in _CAUSES if cause.search(path)), None)
            times = f"{counted(len(members), 'time')}, for up to {duration(costs[main] / 1e3)}"
            return Words(
                f"The device ran dry {times}, while the host {doing}.",
                advice or self._stall_advice(int(after[main])),
            )

        return self.scene.merge("gpu_idle", nodes, costs, describe, upper_bound=self.upper_bound)

    def _stall_advice(self, work: int) -> str:
        if not self.scene.on_gpu[work]:
            return "Speed this host code up: whole-array operations, ww.par_iter over its items, or a kernel."
        advice = (
            "Take this host work out of the loop, do it in another process, or queue device work before it."
        )
        return advice if self.analysis.trace.has_frames else f"{advice} Record with stacks to see what it is."

    def launch_bound(self) -> list[Finding]:
        rows = np.flatnonzero(self.launch_ns)
        scene, after = self.scene, self.gaps.after[rows]

        def describe(members: Ints) -> Words:
            work = after[members]
            runs = duration(float(np.median(self.analysis.duration[work])) / 1e3)
            waits = duration(float(np.median(self.launch_ns[rows[members]])) / 1e3)
            summary = (
                f"The device waited for {counted(len(members), 'launch', 'launches')}: typically {waits} "
                f"of waiting for {runs} of work."
            )
            if scene.ours[work].all():
                advice = (
                    "Make fewer, larger calls: batch the arrays, or join the steps in one kernel or gpu_map."
                )
            else:
                advice = (
                    'Launch fewer, larger kernels: torch.compile(mode="reduce-overhead") or a CUDA graph, one '
                    "tensor operation in place of a Python loop, or a larger batch."
                )
            return Words(summary, advice)

        nodes, costs = scene.places.of_work[after], self.launch_ns[rows]
        found = scene.merge("launch_bound", nodes, costs, describe, upper_bound=self.upper_bound)
        return found if len(rows) >= FEWEST_LAUNCHES else []
