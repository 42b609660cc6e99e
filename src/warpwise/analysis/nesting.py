"""Which span lies in which, for millions of spans at once."""

from functools import cached_property

import numpy as np

from warpwise.readers.trace.model import Ints, Spans


def search(group: Ints, time: Ints, asked_group: Ints, asked_time: Ints) -> Ints:
    """For rows sorted by group and time: how many come before each asked (group, time)."""
    found = np.zeros(len(asked_group), np.int32)
    order = np.argsort(asked_group, kind="stable")
    for asked in np.split(order, np.flatnonzero(np.diff(asked_group[order])) + 1):
        if len(asked):
            one = asked_group[asked[0]].astype(group.dtype)
            low, high = group.searchsorted(one, "left"), group.searchsorted(one, "right")
            found[asked] = low + time[low:high].searchsorted(asked_time[asked])
    return found


class Nest:
    """Spans sorted by group (a thread, mostly), then start, then longest first. They may cross."""

    def __init__(self, group: Ints, start: Ints, end: Ints) -> None:
        self.group, self.start, self.end = group, start, end

    @classmethod
    def of(cls, spans: Spans, rows: Ints) -> "Nest":
        return cls(spans.thread[rows], spans.start[rows], spans.end[rows])

    @cached_property
    def parent(self) -> Ints:
        """For each span, the latest to start of those that hold all of it."""
        parent = np.arange(-1, len(self.start) - 1, dtype=np.int32)
        parent[1:][self.group[1:] != self.group[:-1]] = -1
        reach = np.maximum(self.end, self.start + 1)
        seeking = np.flatnonzero(parent >= 0).astype(np.int32)
        # A candidate that ends too soon hands over its own candidate, so the distance covered doubles.
        while len(seeking := seeking[reach[parent[seeking]] < reach[seeking]]):
            parent[seeking] = parent[parent[seeking]]
            seeking = seeking[parent[seeking] >= 0]
        return parent

    def at(self, group: Ints, time: Ints) -> Ints:
        """The innermost span that holds each moment, or -1."""
        found = search(self.group, self.start, group, time + 1) - 1
        seeking = np.flatnonzero(found >= 0)
        found[seeking[self.group[found[seeking]] != group[seeking]]] = -1
        while len(seeking := seeking[found[seeking] >= 0]):
            seeking = seeking[self.end[found[seeking]] <= time[seeking]]
            found[seeking] = self.parent[found[seeking]]
        return found


def depths(parent: Ints) -> Ints:
    """How many ancestors each row has; -1 for a row whose ancestors go round in a circle."""
    depth = (parent >= 0).astype(np.int32)
    above = parent.copy()
    climbing = np.flatnonzero(above >= 0).astype(np.int32)
    for _ in range(len(parent).bit_length() + 1):
        next_up = above[climbing]
        depth[climbing] += depth[next_up]
        above[climbing] = next_up = above[next_up]
        climbing = climbing[next_up >= 0]
    depth[climbing] = -1
    return depth


def sums(group: Ints, values: Ints, count: int) -> Ints:
    """The total of each group, exactly: `bincount` would round through doubles."""
    totals = np.zeros(count, np.int64)
    np.add.at(totals, group, values.astype(np.int64, copy=False))
    return totals
