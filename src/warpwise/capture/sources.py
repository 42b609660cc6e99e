"""Whose code a file holds, and what its frames are called in a trace."""

import os
import site
import sys
import sysconfig
from enum import Enum
from functools import cache

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.path.abspath(os.__file__)) + os.sep
_INSTALLED = tuple(
    os.path.abspath(folder) + os.sep
    for folder in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib"))
)
# These only pass a call on, and a frame of contextlib would cross the span that it opens.
_PLUMBING = ("<frozen importlib.", "<frozen runpy>", f"{_STANDARD_LIBRARY}contextlib.py")

_adopted: set[str] = set()


class Owner(Enum):
    USER = "user"
    LIBRARY = "library"
    STANDARD = "standard library"
    PLUMBING = "plumbing"
    RUNTIME = "our runtime, which calls the user's functions"
    OURS = "the rest of Warpwise"


def adopt(file: str) -> None:
    """Counts the installed package that holds `file` as the user's own: it is what they are profiling."""
    for folder in _INSTALLED:
        if file.startswith(folder):
            top, separator, _ = file.removeprefix(folder).partition(os.sep)
            _adopted.add(folder + top + separator)
            owner_of.cache_clear()


@cache
def owner_of(file: str) -> Owner:
    if file.startswith((f"{PACKAGE}runtime{os.sep}", "<warpwise ")):
        return Owner.RUNTIME
    if file.startswith(PACKAGE):
        return Owner.OURS
    if file.startswith(_PLUMBING):
        return Owner.PLUMBING
    if file.startswith(tuple(_adopted)):
        return Owner.USER
    if file.startswith(_INSTALLED):
        return Owner.LIBRARY
    return Owner.STANDARD if file.startswith((_STANDARD_LIBRARY, "<")) else Owner.USER


def search_path() -> list[str]:
    """The folders that PyTorch cuts from the front of a file's name, longest first."""
    folders = {os.path.join(os.path.abspath(folder), "") for folder in sys.path if isinstance(folder, str)}
    return sorted(folders.union(_INSTALLED), key=len, reverse=True)


@cache
def short_name(file: str) -> str:
    return next((file.removeprefix(folder) for folder in search_path() if file.startswith(folder)), file)


@cache
def frame_name(file: str, line: int, function: str) -> str:
    return f"{short_name(file)}({line}): {function}"
