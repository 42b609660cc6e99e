"""A traced step, cut into segments that can each stretch on their own."""

from dataclasses import dataclass

import numpy as np

from warpwise.analysis.intervals import union
from warpwise.readers.trace.model import Ints, Kind, Work
from warpwise.readers.usage.log import Floats

_MOST_SEGMENTS = 60  # short ones, that is; a long kernel, copy or gap is always a segment of its own
_LEAST_CELLS = 3
_TAIL = 0.07  # of a long kernel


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


def choose_cuts(step: Work, cell_ns: int) -> Floats:
    """Where to cut, as positions among the starts and ends of the work, so that they suit any like step."""
    places = _ends_of_runs(step)
    moments = _moments(step)[places].tolist()
    least = max(_LEAST_CELLS * cell_ns, (moments[-1] - moments[0]) // _MOST_SEGMENTS)
    cuts = [0]
    for place in range(1, len(moments) - 1):
        since_cut, until_next = moments[place] - moments[cuts[-1]], moments[place + 1] - moments[place]
        if since_cut >= least or (until_next >= least and since_cut >= cell_ns):
            cuts.append(place)
    return _with_tails(step, places[[*cuts, -1]], cell_ns)


def _with_tails(step: Work, cuts: Ints, cell_ns: int) -> Floats:
    """A long kernel ends on a part-filled wave of blocks, which must not be taken for the next kernel."""
    moments = _moments(step)
    last_piece = moments[cuts[1:]] - moments[cuts[1:] - 1]
    tail = np.maximum(_TAIL * last_piece, 2 * cell_ns)
    is_long = (cuts[1:] % 2 == 1) & (step.kind[cuts[1:] // 2] == Kind.KERNEL) & (last_piece >= 5 * tail)
    return np.sort(np.r_[cuts, cuts[1:][is_long] - tail[is_long] / last_piece[is_long]])


def _ends_of_runs(step: Work) -> Ints:
    """A kernel that is repeated back to back has one level of usage, and is not cut."""
    length, gap = step.end - step.start, step.start[1:] - step.end[:-1]
    repeats = (step.name[1:] == step.name[:-1]) & (4 * (np.abs(np.diff(length)) + np.abs(gap)) < length[1:])
    return np.flatnonzero(np.column_stack([np.r_[True, ~repeats], np.r_[~repeats, True]]))


def cut(step: Work, cuts: Floats) -> Segments:
    moments = _moments(step)
    edges = moments[0] + np.interp(cuts, np.arange(len(moments)), moments - moments[0]).astype(np.int64)
    computing = step.kind != Kind.COPY
    kernels = union(step.start[computing], step.end[computing]).overlap(edges[:-1], edges[1:])
    busy = union(step.start, step.end).overlap(edges[:-1], edges[1:])
    return Segments(edges, kernels.astype(np.float64), (busy - kernels).astype(np.float64))
