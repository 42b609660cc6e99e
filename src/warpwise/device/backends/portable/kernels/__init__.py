"""The operations, in the kernel language.

Short loops of constant length are unrolled, which keeps small arrays in registers. Whatever the size of the
work, a thread stays well under the 65,535 loop rounds after which lavapipe ends every loop.
"""

from collections.abc import Callable

Kernel = Callable[..., None]

SIDE = 16
THREADS = SIDE * SIDE  # of a block
