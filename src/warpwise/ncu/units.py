"""Undoes the scaling of `ncu --print-units auto`."""

import re
from functools import lru_cache

_PREFIXES = {"": 1, "K": 10**3, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
_NANOSECONDS = {"n": 1, "u": 10**3, "µ": 10**3, "m": 10**6, "": 10**9}
_TIME = re.compile(r"([nuµm]?)s(?:econds?)?")
_SCALED = re.compile(r"([KkMGTP]?)(byte|[Hh]z)")


@lru_cache(maxsize=256)
def base_unit(unit: str) -> tuple[str, int]:
    """The base unit, and the factor that brings a value to it: `("byte/s", 10**9)` for `Gbyte/s`."""
    top, slash, bottom = unit.partition("/")
    factor = 1
    if time := _TIME.fullmatch(top):
        top, factor = "ns", _NANOSECONDS[time[1]]
    elif scaled := _SCALED.fullmatch(top):
        top, factor = scaled[2].lower(), _PREFIXES[scaled[1]]
    if time := _TIME.fullmatch(bottom):
        bottom, factor = "s", factor * 10**9 // _NANOSECONDS[time[1]]
    elif scaled := _SCALED.fullmatch(bottom):
        # ncu divides the value whichever side of the slash takes the prefix.
        bottom, factor = scaled[2], factor * _PREFIXES[scaled[1]]
    return top + slash + bottom, factor
