"""Where the next chunk runs, how many run at once, and how large they are.

Work starts in the caller and is measured as it runs, so no item is spent on the choice:

    tiny items                      stay inline
    items that release the GIL      go to threads; more threads if they mostly wait
    items that hold the GIL         go to processes, if they have a passport
"""

import math
import time
from collections import Counter

from warpwise.runtime.executors.foreign import width_of
from warpwise.runtime.pipeline.backlog import Backlog
from warpwise.runtime.pipeline.chunk import Chunk
from warpwise.runtime.pipeline.measures import Cost, Costs, GilWatch, Stall
from warpwise.runtime.pipeline.passport import Passport
from warpwise.runtime.scheduler import Place, Scheduler

# How long a chunk should take: long enough to hide its trip, short enough to balance and to cancel.
_CHUNK_SECONDS = {
    "inline": 0.001,
    "threads": 0.004,
    "processes": 0.03,
    "executor": 0.05,
    "cluster": 0.25,
    "asyncio": math.inf,
}
_LAST_CHUNKS = 1 / 30  # of that time, which chunks shrink to toward the end
_GROWTH = 8  # of a chunk over the one before
_FIRST_INLINE = 32

_TINY = 4e-6  # seconds for an item, below which no worker pays
_SMALL = 25e-6  # below which threads lose more on handing over the GIL than they gain
_EVIDENCE_SECONDS = 0.001  # of work, before the first calls' one-off costs stop mattering
_WORTH_MOVING = 0.01  # seconds of work left
_WORTH_STARTING = 0.1  # the same, if workers must be started first
_PATIENCE = 0.1  # for one item to end, so that its writes can be checked before the move
# How many times slower than its CPU time an item may be, on a busy machine, without having waited.
_CORE_MARGIN = 2
_GIL_MARGIN = 8  # for each thread that takes turns on the GIL
_RAMP_SECONDS = 0.02  # while no item has ended and all are asleep, the threads double this often

_TOO_SHORT = "its items are too short to pay for a hand-over"


class Policy:
    """Keeps a pipeline in one place, and sizes its chunks and its share of the threads."""

    audit_due = False
    passport: Passport | None = None

    def __init__(self, scheduler: Scheduler, backlog: Backlog, place: Place, reason: str) -> None:
        self.place = place
        self.gil = GilWatch()
        self._scheduler, self._backlog = scheduler, backlog
        self._costs = Costs()
        self._threads = scheduler.threads.width
        self._last_news = time.perf_counter()
        self._item_seconds = math.inf  # in the latest chunk, travel included
        self._last_size = 0
        self._smallest = 1.0  # items whose work outweighs a chunk's own cost
        self._reasons = {self.name: reason}
        self._items: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}
        self._widest = 1

    @property
    def name(self) -> str:
        return self.place if isinstance(self.place, str) else "executor"

    @property
    def watched(self) -> bool:
        """Whether the watchdog's looks could change anything."""
        return self.place == "threads" and self._scheduler.threads.can_grow

    @property
    def width(self) -> int:
        if self.place == "threads":
            return self._threads
        return (
            self._scheduler.executor(self.place).width
            if isinstance(self.place, str)
            else width_of(self.place)
        )

    @property
    def chunk_seconds(self) -> float:
        return _CHUNK_SECONDS[self.name]

    def chunk_size(self) -> int:
        """Chunks grow until they take their time, and shrink again toward the end."""
        if not self._last_size:
            return _FIRST_INLINE if self.place == "inline" else 1
        size = min(self.chunk_seconds / self._item_seconds, _GROWTH * self._last_size)
        if self.place != "inline":
            size = min(size, max(self._backlog.left() / (2 * self.width), self._smallest))
        return max(1, int(size))

    def window(self, may_stop_early: bool) -> int:
        """How many chunks may be ahead of the values that are due."""
        return 2 * self.width + 2 if may_stop_early else 16 * self.width + 64

    def learn(self, chunk: Chunk) -> None:
        """Takes in a chunk that has run."""
        done, where = chunk.outcome.done, chunk.executor.name
        self._last_news, self._last_size = time.perf_counter(), done
        local = where in ("inline", "threads")
        self._item_seconds = max(chunk.outcome.wall_ns / 1e9 if local else chunk.round_trip, 1e-7) / done
        self._smallest = done * _CHUNK_SECONDS[where] * _LAST_CHUNKS / max(chunk.outcome.wall_ns / 1e9, 1e-7)
        self._items[where] += done
        self._seconds[where] = self._seconds.get(where, 0.0) + chunk.result.wall_ns / 1e9
        if local:
            self._learn_cost(chunk)

    def review(self, stall: Stall | None = None) -> None:
        """Decides again, after a chunk has ended or the watchdog has looked."""
        quiet = time.perf_counter() - self._last_news
        if self.gil.idle_looks >= 2 and self.place == "threads" and quiet > _RAMP_SECONDS:
            self._last_news = time.perf_counter()
            self._set_threads(2 * self._threads)

    def explain(self) -> str:
        where = max(self._seconds, key=self._seconds.__getitem__, default=self.name)
        facts = []
        if items := self._items[where]:
            total = self._items.total()
            facts.append(f"{items:,} items" if items == total else f"{items:,} of {total:,} items")
            facts.append(f"{_duration(self._seconds[where] / items)} each")
        if where == "threads":
            facts.append(f"up to {max(self._widest, self._scheduler.threads.width)} at once")
        shown = type(self.place).__name__ if where == "executor" else where
        return f"{shown}, because {self._reasons[where]}" + (f" ({', '.join(facts)})" if facts else "")

    def _learn_cost(self, chunk: Chunk) -> Cost:
        threads, contended = self._scheduler.threads, self.gil.contended
        rivals = _GIL_MARGIN * self._threads if contended else _CORE_MARGIN * self._threads / threads.width
        latest = self._costs.learn(chunk, rivals, self._scheduler.watchdog.counts_sleeps)
        if threads.can_grow and (latest.waits or (self._threads > threads.width and not contended)):
            cost = self._costs.typical
            cores = threads.width * self._scheduler.config.cpu_threshold_percent / 100
            keeps_busy = cores * (_CORE_MARGIN + cost.wait / max(cost.cpu, 1e-9))
            self._set_threads(math.ceil(min(keeps_busy, _GROWTH * self._threads)) if cost.waits else 0)
        return latest

    def _set_threads(self, wanted: int) -> None:
        threads = self._scheduler.threads
        self._threads = threads.width if wanted <= threads.width else min(wanted, threads.ceiling())
        self._widest = max(self._widest, self._threads)


class AsyncPolicy(Policy):
    """One item a chunk, and a fixed number of them in flight."""

    def __init__(self, scheduler: Scheduler, backlog: Backlog, concurrency: int) -> None:
        super().__init__(scheduler, backlog, "asyncio", f"it awaits, up to {concurrency} items at once")
        self._concurrency = concurrency

    @property
    def width(self) -> int:
        return self._concurrency

    def chunk_size(self) -> int:
        return 1


class AdaptivePolicy(Policy):
    """Also chooses the place. With no passport the work stays in this process, and `homebound` says why."""

    def __init__(
        self, scheduler: Scheduler, backlog: Backlog, passport: Passport | None, homebound: str
    ) -> None:
        super().__init__(scheduler, backlog, "inline", "there is too little work to hand over")
        self.passport = passport
        self._homebound = homebound
        self._latest = Cost(0.0, 0.0)
        self._evidence = 0.0  # seconds spent on items that were not tiny, in a row

    @property
    def watched(self) -> bool:
        return self.place != "processes"

    @property
    def chunk_seconds(self) -> float:
        if self.place == "processes" and self.passport is not None:
            return max(_CHUNK_SECONDS["processes"], 40 * self.passport.check_seconds)
        return super().chunk_seconds

    def learn(self, chunk: Chunk) -> None:
        super().learn(chunk)
        if chunk.executor.name == "processes" and self.passport is not None:
            self.passport.judge(chunk)

    def review(self, stall: Stall | None = None) -> None:
        if self.place == "processes":
            if self.passport is not None and self.passport.refusal is not None:
                self._go("threads", self._why_home())
        elif stall is not None:
            self._review_stall(stall)
        elif self._costs:
            self._review_costs()
        super().review()

    def _learn_cost(self, chunk: Chunk) -> Cost:
        self._latest = super()._learn_cost(chunk)
        spent = self._latest.total * chunk.outcome.done
        self._evidence = 0.0 if self._latest.total < _TINY else self._evidence + spent
        if self._evidence and self.gil.held:
            self._scheduler.serial_seconds += self._latest.cpu * chunk.outcome.done
        return self._latest

    def _review_costs(self) -> None:
        cost = self._latest
        if cost.total < _TINY:
            self._go("inline", _TOO_SHORT)
        elif self._evidence < _EVIDENCE_SECONDS:
            return
        elif self._costs.typical.waits and cost.total >= _SMALL:
            self._go("threads", "it mostly waits")
        elif self.gil.held and self._try_processes(cost.cpu, stalled=None):
            return
        elif self.gil.suspect and self.passport is not None and self.passport.refusal is None:
            self._scheduler.watchdog.alert()
        elif cost.total < _SMALL:
            self._go("inline", _TOO_SHORT)
        else:
            self._go("threads", self._why_home())

    def _review_stall(self, stall: Stall) -> None:
        """A long item that holds the GIL stays alone: a second on a thread would only slow both."""
        if stall.waits(self.gil):
            self._go("threads", "it mostly waits")
        elif self.gil.held:
            moving = self._try_processes(stall.seconds, stall.seconds)
            if not moving and (
                self.passport is None or self.passport.refusal or stall.seconds > 2 * _PATIENCE
            ):
                self._go("threads", self._why_home())
        elif self.gil.free or stall.seconds > 2 * _PATIENCE:
            self._go("threads", self._why_home())

    def _try_processes(self, item_seconds: float, stalled: float | None) -> bool:
        """Takes the next step toward processes, if there is one to take."""
        passport, pool, left = self.passport, self._scheduler.processes, self._backlog.left()
        if passport is None or pool is None or (seconds_left := item_seconds * left) < _WORTH_MOVING:
            return False
        if not pool.pids() and seconds_left + self._scheduler.serial_seconds < _WORTH_STARTING:
            return False
        if not passport.apply(self._backlog.peek(), item_seconds, seconds_left):
            return False
        # An audit takes an item's time on one core. Where that is dear, the workers' own check must do.
        dear = (item_seconds > _PATIENCE) or (item_seconds > _WORTH_MOVING and left < 4 * pool.width)
        if passport.audited or dear:
            self._go("processes", "it is pure Python that holds the GIL")
        elif stalled is None:
            self.place, self.audit_due = "inline", True
        return True

    def _why_home(self) -> str:
        obstacle = self.passport.obstacle if self.passport is not None else self._homebound
        if self.passport is not None and self.passport.refusal is not None:
            return str(obstacle)
        if self.gil.held:
            return f"it holds the GIL, but {obstacle or 'too little is left to pay for a move'}"
        return "it releases the GIL" if self.gil.free else "it may release the GIL"

    def _go(self, place: str, reason: str) -> None:
        self.place, self.audit_due = place, False
        if place not in self._reasons or self._backlog.left():  # the last items say little of the whole
            self._reasons[place] = reason


def _duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.1f} s"
