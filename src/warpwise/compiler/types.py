"""The types of a kernel's arguments, and how numbers combine: NumPy 2's rules, within what a device has."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

SUPPORTED = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))  # noqa: SIM905

_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


class ScalarType(NamedTuple):
    """A number. A weak one is a Python number: it takes the width of what it meets."""

    dtype: DType
    weak: bool = False


class ArrayType(NamedTuple):
    """A C-contiguous array in device memory."""

    dtype: DType
    ndim: int


class TupleType(NamedTuple):
    items: "tuple[ArgumentType, ...]"
    names: tuple[str, ...] = ()  # of a named tuple


ArgumentType: TypeAlias = ScalarType | ArrayType | TupleType | None


def part_of(dtype: DType) -> DType:
    """The type of a complex number's two parts; any other type is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@dataclass(frozen=True)
class Numbers:
    """The widest numbers of a device. Indices and Python numbers get them, and promotion stops at them."""

    integer: DType = INT64
    real: DType = FLOAT64

    def widest(self, kind: str) -> DType:
        if kind in "iu":
            return np.dtype(f"{kind}{self.integer.itemsize}")
        return {"b": BOOL, "f": self.real, "c": np.dtype(f"c{2 * self.real.itemsize}")}[kind]

    def fit(self, dtype: DType) -> DType:
        """`dtype`, or the widest of its kind if the device lacks it."""
        widest = self.widest(dtype.kind)
        return widest if dtype.itemsize > widest.itemsize else dtype

    def join(self, first: ScalarType, second: ScalarType) -> ScalarType:
        """The type in which two numbers meet."""
        if first.weak and second.weak and {first.dtype.kind, second.dtype.kind} == {"i", "u"}:
            return first if first.dtype.kind == "u" else second  # a Python integer that needs the top bit
        if first.weak == second.weak:
            joined = np.promote_types(first.dtype, second.dtype)
            widest = self.widest(joined.kind)
            if joined.itemsize > widest.itemsize and joined not in (first.dtype, second.dtype):
                joined = widest
            return ScalarType(joined, first.weak)
        weak, strong = (first.dtype, second.dtype) if first.weak else (second.dtype, first.dtype)
        if _RANK[weak.kind] <= _RANK[strong.kind]:
            return ScalarType(strong)
        if weak.kind == "c" and strong.kind == "f":
            return ScalarType(np.promote_types(strong, np.complex64))
        return ScalarType(weak)


WIDE = Numbers()
NARROW = Numbers(INT32, FLOAT32)
