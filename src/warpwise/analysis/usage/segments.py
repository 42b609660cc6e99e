"""A traced step, cut into segments that can each stretch on their own."""

from dataclasses import dataclass

import numpy as np

from warpwise.analysis.intervals import union
from warpwise.readers.trace.model import Ints, Kind, Work
from warpwise.readers.usage.log import Floats

_MOST_SEGMENTS = 60  # short ones, that is; a long kernel, copy or gap is always a segment of its own
_LEAST_CELLS = 3


@dataclass(frozen=True)
class Segments:
    """Lengths are in nanoseconds."""

    edges: Ints  # times on the trace's clock, one more than there are segments
    kernels: Floats  # how long kernels run in each, which is much the same in any run
    copies: Floats

    @property
    def lengths(self) -> Floats:
        return np.diff(self.edges).astype(np.float64)


def _moments(step: Work) -> Ints:
    """Each piece of work's start and end in turn, made never to go back where streams overlap."""
    return np.maximum.accumulate(np.column_stack([step.start, step.end]).ravel())


def choose_cuts(step: Work, cell_ns: int) -> Ints:
    """Where to cut, as positions among the starts and ends of the work, so that they suit any like step."""
    moments = _moments(step)
    least = max(_LEAST_CELLS * cell_ns, (moments[-1] - moments[0]) // _MOST_SEGMENTS)
    is_long = np.diff(moments) >= least
    cuts = [0]
    for position in range(1, len(moments) - 1):
        since_cut = moments[position] - moments[cuts[-1]]
        if since_cut >= least or (is_long[position] and since_cut >= cell_ns):
            cuts.append(position)
    return np.array([*cuts, len(moments) - 1])


def cut(step: Work, cuts: Ints) -> Segments:
    edges = _moments(step)[cuts]
    computing = step.kind != Kind.COPY
    kernels = union(step.start[computing], step.end[computing]).overlap(edges[:-1], edges[1:])
    busy = union(step.start, step.end).overlap(edges[:-1], edges[1:])
    return Segments(edges, kernels.astype(np.float64), (busy - kernels).astype(np.float64))
