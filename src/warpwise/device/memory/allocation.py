"""Makes buffers from what users give: a size, a shape, or data."""

import operator
from typing import Any

import numpy as np

from warpwise.device.config import Access, BufferOptions, MemoryMode
from warpwise.device.context import DeviceContext
from warpwise.device.memory.buffer import Buffer, as_source
from warpwise.errors import GPUTypeError, GPUValueError

_FLOAT32 = np.dtype("float32")
_MOST_AXES = 32


def zeroed(context: DeviceContext, size: Any, options: BufferOptions) -> Buffer:
    lengths = _shape(size, "the size in bytes")
    if len(lengths) != 1:
        raise GPUValueError(
            f"create_buffer takes a number of bytes; for shape {lengths}, use empty(shape, dtype)"
        )
    count, spare = divmod(lengths[0], _FLOAT32.itemsize)
    if spare:
        context.pool.check_room(lengths[0])
        raise GPUValueError(
            f"create_buffer reads its bytes as float32, and {size} is no multiple of 4: use empty()"
        )
    buffer = empty(context, count, _FLOAT32, options)
    context.clear(buffer._live())
    return buffer


def empty(context: DeviceContext, shape: Any, dtype: Any, options: BufferOptions) -> Buffer:
    element = _dtype(dtype)
    context.check_dtype(element, "the buffer's type")
    storage = context.allocate(_shape(shape, "a shape"), element, Access(options.access))
    context.ledger.enter_buffer(storage.array.nbytes)
    return Buffer(
        context, storage, MemoryMode(options.mode or "automatic"), placed=options.device is not None
    )


def filled(context: DeviceContext, data: Any, dtype: Any, options: BufferOptions) -> Buffer:
    element = None if dtype is None else _dtype(dtype)
    if element is not None:
        context.check_dtype(element, "the buffer's type")
    source = as_source(context, data, element, strict=False)
    buffer = empty(context, source.shape, source.dtype, options)
    buffer._fill(source)
    return buffer


def _dtype(dtype: Any) -> np.dtype[Any]:
    try:
        return np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise GPUTypeError(f"{dtype!r} is not a NumPy type: use one such as 'float32'") from None


def _shape(shape: Any, what: str) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError:
        raise GPUTypeError(f"{what} is made of whole numbers, not {shape!r}") from None
    if min(lengths, default=0) < 0 or len(lengths) > _MOST_AXES:
        raise GPUValueError(f"{what} cannot be negative, or have over {_MOST_AXES} axes: {shape!r}")
    return lengths
