"""Whether work may move to processes unasked: it must pickle, pay for its trip, and write to nothing."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from warpwise.runtime.pipeline.chunk import Chunk
from warpwise.runtime.pipeline.work import Work
from warpwise.runtime.remote.errand import Parcel
from warpwise.runtime.remote.packing import OverBudget, fingerprint, pack, size_of
from warpwise.runtime.remote.serving import WRITES

_SECONDS_PER_BYTE = 2e-9  # to copy a buffer there, and to checksum it twice
_PACKING_SHARE = 0.1  # of the work that is left
_JUDGED_CHUNKS = 4
_TOO_LARGE = "its data would take longer to send than to work on"


class Passport:
    def __init__(self, work: Work, workers: int) -> None:
        self.parcel: Parcel | None = None
        self.refusal: str | None = None  # final
        self.check_seconds = 0.0  # that a worker spends on each chunk to see if it wrote
        self.audited = False
        self._work = work
        self._workers = workers
        self._retry_above = 0.0
        self._before: int | None = None
        self._trips: deque[tuple[int, int, bool]] = deque(maxlen=_JUDGED_CHUNKS)

    def apply(self, sample: Sequence[Any], item_seconds: float, seconds_left: float) -> bool:
        """Packs the work. False if it cannot move, or if too little is left to pay for that as yet."""
        if self.parcel is not None or self.refusal is not None or seconds_left <= self._retry_above:
            return self.parcel is not None and self.refusal is None
        budget, began = _PACKING_SHARE * seconds_left, time.thread_time()
        try:
            parcel = Parcel(self._work, checked=True, seconds=budget)
            check_seconds = time.thread_time() - began + _SECONDS_PER_BYTE * size_of(parcel.packet)
            item = pack(sample, parcel.keepsakes, thorough=True, seconds=budget).packet
            if (
                _SECONDS_PER_BYTE * size_of(parcel.packet) > budget
                or _SECONDS_PER_BYTE * size_of(item) > item_seconds
            ):
                raise OverBudget
        except OverBudget:
            self._retry_above = 4 * seconds_left
            return False
        except Exception as error:
            self.refusal = f"it cannot be pickled ({error})"
            return False
        self.parcel, self.check_seconds = parcel, check_seconds
        return True

    @property
    def obstacle(self) -> str | None:
        return self.refusal or (_TOO_LARGE if self._retry_above and self.parcel is None else None)

    def begin_audit(self, items: Sequence[Any]) -> None:
        """Call it before a chunk runs here, and `end_audit` after."""
        self._before = fingerprint((self._work, items))

    def end_audit(self, items: Sequence[Any]) -> None:
        self.audited = True
        if self._before is None:
            self.refusal = "its items, or something that it uses, cannot be pickled"
        elif fingerprint((self._work, items)) != self._before:
            self.refusal = WRITES

    def judge(self, chunk: Chunk) -> None:
        """Withdraws the passport if the latest chunks would have been quicker at home."""
        outcome = chunk.outcome
        waited = outcome.sleeps >= outcome.done and outcome.cpu_ns * self._workers < 0.8 * outcome.wall_ns
        self._trips.append((outcome.cpu_ns, chunk.result.carriage_ns, waited))
        if len(self._trips) < _JUDGED_CHUNKS:
            return
        cpu, carriage, waits = map(sum, zip(*self._trips, strict=True))
        # The workers' share of the carriage is about twice ours, and ours is not done in parallel.
        if carriage > 1e7 and (carriage > cpu or cpu + 3 * carriage > cpu * self._workers):
            self.refusal = _TOO_LARGE
        elif waits == _JUDGED_CHUNKS:
            self.refusal = "it also waits"
