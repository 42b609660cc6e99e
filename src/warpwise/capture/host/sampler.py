"""A thread that looks at the other threads' stacks, so that slow Python shows between launches."""

import sys
import threading
import time
from collections import defaultdict

from warpwise.capture.host.stacks import Call, observe_sample
from warpwise.capture.host.track import Sample, Track
from warpwise.capture.host.uninterrupted import uninterrupted
from warpwise.capture.untraced import run_untraced

INTERVAL_NS = 4_000_000  # each look stops the program for a hand-over of the GIL
MAX_FRAMES = 200_000
MAX_SHARE = 0.03  # of one core
# At Python's own 5 ms, a look would nearly always fall where the program next gives up the GIL.
SWITCH_INTERVAL_S = 0.0005


class StackSampler:
    """Keeps a sample only when a stack has changed, and samples half as often each time that it is full."""

    def __init__(self, tracks: defaultdict[int, Track], interval_ns: int, this_thread_only: bool) -> None:
        self.interval_ns = interval_ns
        self._tracks = tracks
        self._only = threading.current_thread() if this_thread_only else None
        self._frames = 0
        self._busy: set[int] = set()  # the threads that had a stack to show at the last look
        self._switch_interval = sys.getswitchinterval()
        self._running = threading.Lock()
        self._thread = threading.Thread(
            target=run_untraced, args=(self._run,), name="warpwise-stacks", daemon=True
        )

    def start(self) -> None:
        self._running.acquire()
        if self._switch_interval > SWITCH_INTERVAL_S:
            sys.setswitchinterval(SWITCH_INTERVAL_S)
        self._look(time.time_ns())
        self._thread.start()

    def stop(self) -> None:
        self._running.release()
        self._thread.join()
        if self._switch_interval > SWITCH_INTERVAL_S == round(sys.getswitchinterval(), 6):
            sys.setswitchinterval(self._switch_interval)

    def _run(self) -> None:
        since, cost = time.time_ns(), 0
        while not self._running.acquire(timeout=max(self.interval_ns, cost / MAX_SHARE) / 1e9):
            began = time.thread_time_ns()
            since = self._look(since)
            cost = min(time.thread_time_ns() - began, self.interval_ns)
            if self._frames > MAX_FRAMES:
                self._thin()

    def _look(self, since: int) -> int:
        threads = [self._only] if self._only else threading.enumerate()
        now, frames = uninterrupted(time.time_ns, sys._current_frames)
        stacks = {t.native_id or 0: observe_sample(frames.get(t.ident or 0)) for t in threads}
        frames.clear()  # it holds this very frame: a cycle would keep the program's locals alive
        busy = {tid for tid, call in stacks.items() if call is not None}
        for tid in busy | self._busy:
            self._note(self._tracks[tid], Sample(now, since, stacks.get(tid)))
        self._busy = busy
        return now

    def _note(self, track: Track, sample: Sample) -> None:
        previous = track.samples[-1].call if track.samples else None
        if track.marked or sample.call is not previous:
            track.marked = False
            track.samples.append(sample)
            self._frames += _size(sample.call, previous)

    def _thin(self) -> None:
        """Keeps the samples that a look at twice the interval would have taken."""
        self.interval_ns = step = 2 * self.interval_ns
        self._frames = 0
        for track in tuple(self._tracks.values()):
            pairs = zip(track.samples, track.samples[1:], strict=False)
            kept = [
                sample
                for sample, following in pairs
                if sample.call is None or sample.since // step != following.since // step
            ]
            track.samples = kept + track.samples[-1:]
            calls = [sample.call for sample in track.samples]
            self._frames += sum(map(_size, calls, [None, *calls]))


def _size(call: Call | None, previous: Call | None) -> int:
    """One for the sample, and one for each frame that the sample before it did not have."""
    size = 1
    while call is not None and call is not previous:
        if previous is not None and previous.depth >= call.depth:
            previous = previous.caller
        else:
            call, size = call.caller, size + 1
    return size
