"""Which part of a program is recorded."""

from dataclasses import dataclass

SKIP, STEPS, MAX_EVENTS = 5, 3, 500_000


@dataclass(frozen=True)
class Plan:
    by_steps: bool = False  # whether an optimizer's steps choose the window, in a program that has one
    skip: int = SKIP
    steps: int = STEPS
    delay: float = 0.0
    seconds: float | None = None
    stop: bool = False  # end the program when the window closes
    max_events: int = MAX_EVENTS  # of PyTorch's, each of which takes about 1.5 kB while it is saved
