"""One metric of one kernel. Constants have the values that NVIDIA's module gives them."""

from abc import ABCMeta

from warpwise.ncu.labels import LABEL_OF

Value = str | int | float | None


class IMetric(metaclass=ABCMeta):  # noqa: B024
    """A metric read from CSV, which holds a value and a unit. Its type follows from its name."""

    ValueKind_UNKNOWN = 0
    ValueKind_ANY = 1
    ValueKind_STRING = 2
    ValueKind_FLOAT = 3
    ValueKind_DOUBLE = 4
    ValueKind_UINT32 = 5
    ValueKind_UINT64 = 6

    MetricType_OTHER = 0
    MetricType_COUNTER = 1
    MetricType_RATIO = 2
    MetricType_THROUGHPUT = 3

    MetricSubtype_NONE = 0
    MetricSubtype_PEAK_SUSTAINED = 1
    MetricSubtype_PEAK_SUSTAINED_ACTIVE = 2
    MetricSubtype_PEAK_SUSTAINED_ACTIVE_PER_SECOND = 3
    MetricSubtype_PEAK_SUSTAINED_ELAPSED = 4
    MetricSubtype_PEAK_SUSTAINED_ELAPSED_PER_SECOND = 5
    MetricSubtype_PEAK_SUSTAINED_FRAME = 6
    MetricSubtype_PEAK_SUSTAINED_FRAME_PER_SECOND = 7
    MetricSubtype_PEAK_SUSTAINED_REGION = 8
    MetricSubtype_PEAK_SUSTAINED_REGION_PER_SECOND = 9
    MetricSubtype_PER_CYCLE_ACTIVE = 10
    MetricSubtype_PER_CYCLE_ELAPSED = 11
    MetricSubtype_PER_CYCLE_IN_FRAME = 12
    MetricSubtype_PER_CYCLE_IN_REGION = 13
    MetricSubtype_PER_SECOND = 14
    MetricSubtype_PCT_OF_PEAK_SUSTAINED_ACTIVE = 15
    MetricSubtype_PCT_OF_PEAK_SUSTAINED_ELAPSED = 16
    MetricSubtype_PCT_OF_PEAK_SUSTAINED_FRAME = 17
    MetricSubtype_PCT_OF_PEAK_SUSTAINED_REGION = 18
    MetricSubtype_MAX_RATE = 19
    MetricSubtype_PCT = 20
    MetricSubtype_RATIO = 21

    RollupOperation_NONE = 0
    RollupOperation_AVG = 1
    RollupOperation_MAX = 2
    RollupOperation_MIN = 3
    RollupOperation_SUM = 4

    def __init__(self, name: str, value: Value, unit: str) -> None:
        self._name, self._value, self._unit = name, value, unit

    def name(self) -> str:
        return self._name

    def unit(self) -> str:
        return self._unit

    def description(self) -> str:
        """The label that the details page gives it, where it has one."""
        return LABEL_OF.get(self._name, "")

    def value(self, idx: int | None = None) -> Value:
        return self._value if idx is None else None

    def has_value(self, idx: int | None = None) -> bool:
        return self.value(idx) is not None

    def as_double(self, idx: int | None = None) -> float:
        value = self.value(idx)
        return float(value) if isinstance(value, int | float) else 0.0

    def as_uint64(self, idx: int | None = None) -> int:
        value = self.value(idx)
        return max(int(value), 0) if isinstance(value, int | float) else 0

    def as_string(self, idx: int | None = None) -> str | None:
        value = self.value(idx)
        return value if isinstance(value, str) else None

    def kind(self, idx: int | None = None) -> int:
        kinds = {str: self.ValueKind_STRING, int: self.ValueKind_UINT64, float: self.ValueKind_DOUBLE}
        return kinds.get(type(self.value(idx)), self.ValueKind_UNKNOWN)

    def metric_type(self) -> int:
        base, suffixes = self._parts()
        if not suffixes:
            return self.MetricType_OTHER
        if suffixes[0] in ("PCT", "RATIO", "MAX_RATE"):
            return self.MetricType_RATIO
        return self.MetricType_THROUGHPUT if base.endswith("throughput") else self.MetricType_COUNTER

    def metric_subtype(self) -> int | None:
        return getattr(self, "MetricSubtype_" + "_".join(self._parts()[1][1:]), None)

    def rollup_operation(self) -> int | None:
        return getattr(self, "RollupOperation_" + "".join(self._parts()[1][:1]), None)

    def num_instances(self) -> int:
        return 0

    def has_correlation_ids(self) -> bool:
        return False

    def correlation_ids(self) -> "IMetric | None":
        return None

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<IMetric {self._name} = {self._value!r} {self._unit}>"

    def _parts(self) -> tuple[str, list[str]]:
        """A hardware metric is named `unit__counter.rollup.subtype`."""
        counter = self._name.partition("__")[2]
        base, *suffixes = counter.split(".")
        return base, [] if self._name.startswith("derived__") else [suffix.upper() for suffix in suffixes]
