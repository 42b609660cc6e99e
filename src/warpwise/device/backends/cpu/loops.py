"""The skeletons' compiled loops: Numba source around an expression, written so that LLVM vectorises it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpwise.compiler import ir
from warpwise.compiler.render.numba import Numba, stored_as
from warpwise.device.backends.cpu import native
from warpwise.device.backends.protocol import Reduction, accumulator, neutral, partial_dtype
from warpwise.device.expressions import Expression

# Terms are added in their own type for this long. Over 32 vector lanes that is 16 each, as in NumPy's sum.
_STRETCH = 512

_ELEMENT = """{source}

from numba import njit

element = njit(error_model="numpy", forceinline=True)({entry_point})
"""

_MAP = """
def loop(start, stop, {parameters}, out, kept):
    for i in range(start, stop):
        out[i], {keep} = element({arguments})
"""

_REDUCE = """
# Only this step may be reordered: the expression itself keeps its exact arithmetic.
@njit(fastmath={flags}, forceinline=True)
def step(a, b):
    return {step}


def loop(first, last, {parameters}, partials, counts, size):
    for chunk in range(first, last):
        end = min((chunk + 1) * {chunk}, size)
        total, lost, count, unordered = {far}({neutral}), {far}(0), 0, False
        for start in range(chunk * {chunk}, end, {stretch}):
            near, kept = {neutral}, int32(0)
            for i in range(start, min(start + {stretch}, end)):
                value, keep = element({arguments})
                term = ww.select(keep, {widen}(value), {neutral})
                {take}
                kept = ww.add(kept, int32(keep))
            count += kept
            {fold}
        partials[chunk] = {result}
        counts[chunk] = count
"""

_PLAIN = {"take": "near = step(near, term)", "fold": "total = step(total, near)", "result": "total"}
_REAL_SUM = _PLAIN | {
    # Knuth's two-sum keeps what each addition rounds away.
    "fold": "t = total + near; part = t - total; lost += (total - (t - part)) + (near - part); total = t",
    "result": "total + lost if lost == lost else total",
}
_REAL_EXTREME = {
    # A comparison vectorises only if it may assume that there is no NaN, so those are tracked apart.
    "take": "unordered |= term != term; near = step(near, ww.select(term == term, term, {neutral}))",
    "fold": "total = step(total, float64(near))",
    "result": "np.nan if unordered else total",
}


def map_loop(expression: Expression) -> Callable[..., None]:
    """`loop(start, stop, *inputs, out, kept)`, on addresses."""
    text = _MAP.format(**_inputs(expression), keep="kept[i]" if expression.filters else "_")
    return _load(expression, text, [f"{stored_as(expression.result)}*", "uint8*"])


def reduce_loop(expression: Expression, reduction: Reduction, chunk: int) -> Callable[..., None]:
    """`loop(first chunk, last chunk, *inputs, partials, counts, size)`, on addresses."""
    near = accumulator(expression.result)
    far, real = partial_dtype(near), near.kind == "f"
    start = Numba().constant(ir.Const(neutral(near, reduction), near))
    if reduction == "sum":
        lines, flags, step = _REAL_SUM if real else _PLAIN, {"reassoc"}, "a + b" if real else "ww.add(a, b)"
    else:
        lines, flags = _REAL_EXTREME if real else _PLAIN, {"nnan", "nsz"}
        step = f"{reduction}(a, b)"
    text = _REDUCE.format(
        **_inputs(expression),
        **{name: line.format(neutral=start) for name, line in lines.items()},
        flags=f"set({sorted(flags)})",
        step=step,
        chunk=chunk,
        stretch=_STRETCH,
        neutral=start,
        far=far.name,
        widen="ww.from_half" if expression.result == np.float16 else near.name,
    )
    return _load(expression, text, [f"{far.name}*", "int64*", "int64"])


def _inputs(expression: Expression) -> dict[str, str]:
    names = "ab"[: len(expression.inputs)]
    loads = (
        f"{name}[i]{' != 0' * (dtype.kind == 'b')}"
        for name, dtype in zip(names, expression.inputs, strict=True)
    )
    return {"parameters": ", ".join(names), "arguments": ", ".join(loads)}


def _load(expression: Expression, loop: str, other_types: list[str]) -> Any:
    rendered = expression.render(Numba)
    text = _ELEMENT.format(source=rendered.source, entry_point=rendered.entry_point) + loop
    inputs = [f"{stored_as(dtype)}*" for dtype in expression.inputs]
    return native.load(text, "loop", ["int64", "int64", *inputs, *other_types])
