"""The operations, in the kernel language.

A loop over a tuple is unrolled, which keeps small arrays in registers. Whatever the size of the work, no
thread runs more than some thousands of loop rounds, because lavapipe ends every loop after 65,535.
"""

from collections.abc import Callable

Kernel = Callable[..., None]

SIDE = 16
THREADS = SIDE * SIDE  # of a block
