"""Checks of settings and arguments. Each error names the one that is wrong."""

import operator
from enum import Enum
from typing import Any, TypeVar

from warpwise.errors import ConfigError

E = TypeVar("E", bound=Enum)
F = TypeVar("F")


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return operator.index(value)


def member(name: str, value: Any, kind: type[E]) -> E:
    """A member of an enum, given as itself, its value or its name."""
    for candidate in kind:
        named = isinstance(value, str) and value.upper() == candidate.name
        if named or value is candidate or (type(value) is int and value == candidate.value):
            return candidate
    choices = ", ".join(f"{kind.__name__}.{candidate.name}" for candidate in kind)
    raise ConfigError(f"{name} must be one of {choices}, not {value!r}")


class NotCallableError(ConfigError, TypeError):
    """A function was expected."""


def function(name: str, value: F) -> F:
    if not callable(value):
        raise NotCallableError(f"{name} takes a function, not {type(value).__name__}: pass f, not f(...)")
    return value
