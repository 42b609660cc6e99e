"""The one type that every kind of finding has."""

from dataclasses import asdict, dataclass
from typing import Any

# Below this share of the total, a cost is not worth a reader's attention.
SMALLEST_SHARE = 0.01


@dataclass(frozen=True)
class Place:
    """One of the places that a merged finding stands for."""

    where: str
    node: int | None
    count: int
    cost_us: float


@dataclass(frozen=True)
class Finding:
    kind: str
    where: str  # the tree path, or the kernel
    count: int
    cost_us: float
    advice: str  # what to try
    summary: str = ""  # what was measured
    share: float = 0.0  # of the total
    node: int | None = None  # the id of its tree node
    frame: str | None = None  # the nearest frame of the author's
    kernel: str | None = None
    module_class: str | None = None
    wait_us: float | None = None  # how long the host was blocked
    upper_bound: bool = False  # the cost includes idle time that the profiler itself caused
    places: tuple[Place, ...] = ()  # the costliest few
    place_count: int = 1
    pooled: bool = False  # it gathers unrelated places, each too small alone

    def to_dict(self) -> dict[str, Any]:
        row = asdict(self)
        row["places"] = list(row["places"])
        if self.wait_us is None:
            del row["wait_us"]
        return row
