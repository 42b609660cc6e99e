"""The example kernels with inputs of a size worth timing, for the CPU suite and the GPU suite alike."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "kernels"


class Case(NamedTuple):
    name: str
    blocks: Any
    threads: Any
    arguments: tuple[Any, ...]


def example(name: str, language: str = "from warpwise import lang as cuda") -> Any:
    """An example's kernel. With `from numba import cuda`, it is Numba's kernel of the same text."""
    path = EXAMPLES / f"{name}.py"
    namespace: dict[str, Any] = {"__name__": name}
    exec(
        compile(path.read_text().replace("from warpwise import lang as cuda", language), path, "exec"),
        namespace,
    )
    return namespace[name]


def product_case(side: int) -> Case:
    a, b, out = np.random.default_rng(0).random((3, side, side), np.float32)
    return Case("tiled_product", (side // 16, side // 16), (16, 16), (a, b, out))


def cases_without_barriers(side: int) -> Iterator[Case]:
    """Each has about `side` squared elements."""
    rng, size = np.random.default_rng(0), side * side
    values, counts = rng.standard_normal(size, np.float32), np.zeros(256, np.int32)
    yield Case("histogram", 1024, 256, (values, -4.0, 4.0, counts))
    now, later = rng.random((2, side, side), np.float32)
    yield Case("stencil", (side // 32, side // 8), (32, 8), (now, np.float32(0.2), later))
    image = np.zeros((side // 4, side // 2), np.int32)
    yield Case("mandelbrot", (side // 32, side // 64), (16, 16), (-2.2, -1.5, 6 / side, 100, image))
    spot, strike, years, call, put = 0.5 + rng.random((5, size // 4), np.float32)
    rate, volatility = np.float32(0.05), np.float32(0.2)
    yield Case("black_scholes", size // 1024, 256, (spot, strike, years, rate, volatility, call, put))
