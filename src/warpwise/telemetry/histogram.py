"""A latency histogram of bounded size, whose percentiles are within 2% of the exact ones."""

import math

# Each power of two is cut into 32 buckets, so the middle of a bucket is within 1/64 of all that it holds.
_KEPT_BITS = 6


class Histogram:
    """Durations in whole nanoseconds. Count, total, minimum and maximum are exact.

    It takes no lock: give each thread its own and merge them, or guard it. It can be pickled.
    """

    __slots__ = ("_buckets", "count", "maximum", "minimum", "total")

    def __init__(self) -> None:
        self._buckets: dict[int, int] = {}  # by the smallest value of the bucket
        self.count = 0
        self.total = 0
        self.minimum = 0
        self.maximum = 0

    def record(self, nanoseconds: int, times: int = 1) -> None:
        """Adds a duration, `times` times. A negative one counts as zero."""
        if nanoseconds < 0:
            nanoseconds = 0
        dropped = nanoseconds.bit_length() - _KEPT_BITS
        floor = nanoseconds >> dropped << dropped if dropped > 0 else nanoseconds
        self._buckets[floor] = self._buckets.get(floor, 0) + times
        if nanoseconds < self.minimum or not self.count:
            self.minimum = nanoseconds
        if nanoseconds > self.maximum:
            self.maximum = nanoseconds
        self.count += times
        self.total += nanoseconds * times

    def merge(self, other: "Histogram") -> None:
        """Adds all that `other` holds."""
        if not other.count:
            return
        for floor, count in other._buckets.copy().items():
            self._buckets[floor] = self._buckets.get(floor, 0) + count
        self.minimum = min(self.minimum, other.minimum) if self.count else other.minimum
        self.maximum = max(self.maximum, other.maximum)
        self.count += other.count
        self.total += other.total

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    def percentile(self, percent: float) -> int:
        """The duration that `percent` (0 to 100) of those recorded do not exceed; 0 if there are none."""
        remaining = max(1, math.ceil(self.count * percent / 100 - 1e-9))
        for floor, count in sorted(self._buckets.items()):
            remaining -= count
            if remaining <= 0:
                half_width = 1 << max(floor.bit_length() - _KEPT_BITS, 0) >> 1
                return min(max(floor + half_width, self.minimum), self.maximum)
        return self.maximum
