"""Finds each step in the log of a separate run, and each of the traced step's segments within it.

The model: a segment has a steady level of usage, and idle time has none. Kernels take much the same time in
any run, while gaps and copies may shrink or grow, and the host may stall anywhere. Dynamic programming finds
the placing that explains most of the log. The first pass knows no levels and gives each segment the mean of
where it lands; later passes hold every step to the levels that the steps agree on.

All lengths here are in cells, the equal parts into which the log was resampled.
"""

from dataclasses import dataclass

import numpy as np

from warpwise.readers.trace.model import Ints
from warpwise.readers.usage.log import Floats

_KERNEL_RANGE = (0.6, 1.6)  # of its traced time
_GAP_RANGE = 2.0  # from nothing up to this
_LEAST_COPY = 0.4
_KERNEL_SPREAD, _GAP_SPREAD, _ROUNDING = 0.05, 0.5, 0.5
# Costs, in units of the log's variance over one cell.
_STRETCH_COST = 0.15  # for each squared standard deviation
_STALL_COST = 6.0
_COPY_CREDIT = 0.8  # where a copy and a kernel could both explain some usage, the kernel is likelier
_REFINEMENTS = 2


@dataclass(frozen=True)
class Template:
    """The traced step: for each segment its length, and how much of that is kernels and copies."""

    lengths: Floats
    kernels: Floats
    copies: Floats

    def spreads(self) -> tuple[Floats, Floats]:
        """The variance of each segment's kernel time between runs, and that of the rest of it."""
        rest = np.maximum(self.lengths - self.kernels, 0)
        return (_KERNEL_SPREAD * self.kernels) ** 2, (_GAP_SPREAD * rest) ** 2


@dataclass(frozen=True)
class Placing:
    """A row for each step found and a column for each segment."""

    start: Ints
    end: Ints
    levels: Floats  # by segment and metric
    residual: Floats  # by cell: the squared usage that the placing leaves unexplained


class StepSearch:
    def __init__(self, cells: Floats, template: Template, steps: int, wanted: int) -> None:
        """`cells` has a column for each metric and holds `steps` steps; the first `wanted` are found."""
        self._cells, self._template, self._wanted = cells, template, wanted
        self._running = np.vstack([np.zeros(cells.shape[1]), np.cumsum(cells, axis=0)])
        self._unit = float(cells.var(axis=0).sum())
        self._ceiling = cells.max(axis=0)
        # Every step holds the same share of the usage, however long the pauses between them are.
        share = self._running.sum(axis=1) / self._running[-1].sum() * steps
        reach = int(_GAP_RANGE * template.lengths.sum()) + 2
        self._windows = [
            (
                max(int(np.searchsorted(share, step - 0.75)) - (reach if step else len(share)), 0),
                min(int(np.searchsorted(share, min(step + 1.75, steps - 1e-9))) + reach, len(share)),
            )
            for step in range(wanted)
        ]

    def place(self) -> Placing | None:
        """None if the log is too short for that many steps."""
        placing = self._best_placing(None)
        for _ in range(_REFINEMENTS):
            placing = None if placing is None else self._best_placing(placing.levels)
        return placing

    def _best_placing(self, levels: Floats | None) -> Placing | None:
        segments = len(self._template.lengths)
        cost = np.zeros(len(self._running))  # of the best placing so far that is done by each cell
        choices = []
        for low, high in self._windows:
            within = cost[low:high]
            for segment in range(segments):
                within, lengths = self._extend(within, low, segment, levels)
                within, ends = _after_a_pause(
                    within, 0.0 if segment == segments - 1 else _STALL_COST * self._unit
                )
                choices.append((low, lengths, ends))
            cost = np.r_[np.full(low, np.inf), within, np.full(len(cost) - high, within[-1])]
        if not np.isfinite(cost[-1]):
            return None
        start, end = np.zeros((2, len(choices)), np.int64)
        position = len(cost) - 1
        for number, (low, lengths, ends) in reversed(list(enumerate(choices))):
            finish = ends[min(position - low, len(ends) - 1)]
            end[number] = low + finish
            position = start[number] = end[number] - lengths[finish]
        return self._placing(start.reshape(-1, segments), end.reshape(-1, segments))

    def _extend(self, cost: Floats, low: int, segment: int, levels: Floats | None) -> tuple[Floats, Ints]:
        """The least cost of ending this segment at each cell, and the length that gives it."""
        template = self._template
        usual, kernels, copies = (
            template.lengths[segment],
            template.kernels[segment],
            template.copies[segment],
        )
        longest = _KERNEL_RANGE[1] * kernels + _GAP_RANGE * max(usual - kernels, 0) + 1
        lengths = np.arange(int(_KERNEL_RANGE[0] * kernels + _LEAST_COPY * copies), int(longest) + 1)[:, None]
        ends = np.arange(len(cost))
        starts = np.maximum(ends - lengths, 0)
        running = self._running[low : low + len(cost)]
        sums = running[ends] - running[starts]
        if levels is None:
            busy_share = np.minimum(
                (_KERNEL_RANGE[1] * kernels + _GAP_RANGE * copies) / np.maximum(lengths, 1), 1
            )
            level = np.minimum(
                sums / np.maximum(lengths, 1)[..., None], busy_share[..., None] * self._ceiling
            )
            credit = 1 - (1 - _COPY_CREDIT) * copies / max(kernels + copies, 1e-9)
        else:
            level, credit = levels[segment], 1.0
        explained = (level * (2 * sums - level * lengths[..., None])).sum(axis=2)
        variance = sum(spread[segment] for spread in template.spreads()) + _ROUNDING**2
        stretch = _STRETCH_COST * self._unit * (lengths - usual) ** 2 / variance
        total = np.where(ends >= lengths, cost[starts] + stretch - credit * explained, np.inf)
        best = total.argmin(axis=0)
        return total[best, ends], lengths[best, 0].astype(np.int32)

    def _placing(self, start: Ints, end: Ints) -> Placing:
        means = (self._running[end] - self._running[start]) / np.maximum(end - start, 1)[..., None]
        levels = np.median(means, axis=0) * (self._template.kernels + self._template.copies > 0)[:, None]
        model = np.zeros_like(self._cells)
        for (step, segment), first in np.ndenumerate(start):
            model[first : end[step, segment]] = levels[segment]
        return Placing(start, end, levels, ((self._cells - model) ** 2).sum(axis=1))


def _after_a_pause(cost: Floats, price: float) -> tuple[Floats, Ints]:
    """The least cost of being done by each cell if a pause may follow, and where the segment then ended."""
    cells = np.arange(len(cost), dtype=np.int32)
    least = np.minimum.accumulate(cost)
    where_least = np.maximum.accumulate(np.where(cost <= least, cells, 0))
    pauses = least + price < cost
    return np.where(pauses, least + price, cost), np.where(pauses, where_least, cells)
