"""Turns a live Python frame into the chain of calls that the user should see.

Each frame that has been seen carries its `Call` in `f_trace`, a slot that lies unused without a debugger.
That tells one call of a function from the next without keeping the frame and its locals alive, and lets
a walk stop at the first frame that it knows.
"""

import dis
from enum import Enum
from functools import cache
from types import CodeType, FrameType

from warpwise.capture.host.uninterrupted import caller_of
from warpwise.capture.sources import CAPTURE, COMPREHENSIONS, Owner, frame_name, owner_of

MAX_DEPTH = 200
SLEEP = "<built-in function sleep>"  # as PyTorch names it
RESUMABLE = 0x20 | 0x80 | 0x200  # CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR


class Zone(Enum):
    """Who is in charge at a frame, which decides whether the library frames below it are shown."""

    HOST = "what started the user's code: a thread's start-up, a notebook, a test runner"
    USER = "the user"
    RUNTIME = "our runtime: a library that it calls directly may be a task's function"
    OURS = "Warpwise"


class Call:
    """One call of one function. It has no name if it is hidden; `caller` is the nearest that is shown.

    Within Warpwise, `entry` is the call by which the user's code came in.
    """

    __slots__ = ("caller", "depth", "entry", "latest", "name", "zone")

    def __init__(self, name: str | None, caller: "Call | None", zone: Zone) -> None:
        self.name = name
        self.caller = caller
        self.zone = zone
        self.depth: int = (caller.depth if caller else 0) + (name is not None)
        self.entry: Call | None = None
        self.latest: Call | None = None

    @property
    def shown(self) -> "Call | None":
        return self if self.name else self.caller

    def __call__(self, *_: object) -> None:
        """A debugger that starts later takes this object for the frame's trace function."""


_THREAD = Call(None, None, Zone.HOST)


def hide_stack(frame: FrameType | None, zone: Zone) -> None:
    """Hides `frame` and its callers, and puts all that they call in `zone`."""
    while frame is not None:
        if frame.f_trace is None or type(frame.f_trace) is Call:
            frame.f_trace = Call(None, None, zone)
        frame = frame.f_back


def observe(frame: FrameType | None) -> Call | None:
    """The innermost shown call of the stack that ends in `frame`."""
    return _innermost(frame, of_this_thread=True).shown


def observe_sample(frame: FrameType | None) -> Call | None:
    """As `observe`, but time in Warpwise or in a sleep goes to that call, and not to the user's function."""
    call = _innermost(frame, of_this_thread=False)
    if call.name and frame and "sleep" in frame.f_code.co_names and _sleeps_at(frame.f_code, frame.f_lineno):
        if call.latest is None or call.latest.name != SLEEP:
            call.latest = Call(SLEEP, call, Zone.USER)
        return call.latest
    return call.entry or call.shown


@cache
def _sleeps_at(code: CodeType, line: int) -> bool:
    """A built-in has no frame, and this one would pass for slow Python."""
    return any(
        step.argval == "sleep"
        and step.opcode in dis.hasname
        and step.positions
        and step.positions.lineno == line
        for step in dis.get_instructions(code)
    )


def _innermost(frame: FrameType | None, of_this_thread: bool) -> Call:
    unknown = []
    call = _THREAD
    while frame is not None:
        known = frame.f_trace
        # A generator may have another caller each time that it is resumed.
        if type(known) is Call and not frame.f_code.co_flags & RESUMABLE:
            call = known
            break
        unknown.append(frame)
        frame = frame.f_back if of_this_thread else caller_of(frame)
    for frame in reversed(unknown):
        call = _call_of(frame, call)
    return call


def _call_of(frame: FrameType, parent: Call) -> Call:
    mark, caller = frame.f_trace, parent.shown
    if type(mark) is Call and mark.caller is caller:
        return mark
    code = frame.f_code
    file = code.co_filename
    if file == "<dynamic-code>":  # cloudpickle's name for all that it sends
        file = str(frame.f_globals.get("__file__", file))
    # The main program of a notebook or of `python -c` has no file.
    typed_in = file.startswith("<") and frame.f_globals.get("__name__") == "__main__"
    shown, zone = place(Owner.USER if typed_in else owner_of(file), parent.zone)
    shown = shown and parent.depth < MAX_DEPTH and code.co_name not in COMPREHENSIONS
    name = frame_name(file, code.co_firstlineno, code.co_name) if shown else None
    call = Call(name, caller, zone)
    if not shown and caller is not None:
        call.entry = parent.entry
        if parent.zone is Zone.USER and zone is not Zone.USER and not file.startswith(CAPTURE):
            call.entry = Call(frame_name(file, code.co_firstlineno, code.co_qualname), caller, zone)
    is_free = mark is None or type(mark) is Call
    if frame.f_trace is not mark:  # the sampler and the frame's own thread came upon it at once
        return _call_of(frame, parent)
    if is_free:
        frame.f_trace = call
    elif name is not None:
        # A debugger or a coverage tool has the slot: calls in a row of one function then count as one.
        holder = caller or _THREAD
        if holder.latest is not None and holder.latest.name == name:
            return holder.latest
        holder.latest = call
    return call


def place(owner: Owner, zone: Zone) -> tuple[bool, Zone]:
    """Whether a frame of `owner` that is called from `zone` is shown, and the zone below it."""
    if owner is Owner.USER:
        return True, Zone.USER
    if owner is Owner.OURS:
        return False, Zone.OURS
    if owner is Owner.RUNTIME:
        return False, Zone.RUNTIME
    if owner is Owner.PLUMBING:
        return False, zone
    if zone is Zone.USER or (zone is Zone.RUNTIME and owner is Owner.LIBRARY):
        return True, Zone.USER
    return False, Zone.HOST if zone is Zone.HOST else Zone.OURS
