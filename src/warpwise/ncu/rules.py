"""What one of Nsight Compute's own rules said of a kernel."""

from abc import ABCMeta
from enum import IntEnum
from typing import Any


class MsgType(IntEnum):
    NONE = 0
    OK = 1
    OPTIMIZATION = 2
    WARNING = 3
    ERROR = 4


class SpeedupType(IntEnum):
    UNKNOWN = 0
    LOCAL = 1
    GLOBAL = 2


class FocusSeverity(IntEnum):
    DEFAULT = 0
    LOW = 1
    HIGH = 2


class IRuleResult(metaclass=ABCMeta):  # noqa: B024
    """A rule's row of the details page, which has no title, focus metrics or tables."""

    def __init__(
        self,
        identifier: str,
        section: str,
        message: str,
        kind: MsgType,
        speedup: tuple[SpeedupType, float] | None,
    ) -> None:
        self._identifier, self._section = identifier, section
        self._message, self._kind, self._speedup = message, kind, speedup

    def name(self) -> str:
        return self._identifier

    def rule_identifier(self) -> str:
        return self._identifier

    def section_identifier(self) -> str:
        return self._section

    def has_rule_message(self) -> bool:
        return bool(self._message)

    def rule_message(self) -> dict[str, Any]:
        return {"title": "", "message": self._message, "type": self._kind}

    def has_speedup_estimation(self) -> bool:
        return self._speedup is not None

    def speedup_estimation(self) -> dict[str, Any]:
        kind, speedup = self._speedup or (SpeedupType.UNKNOWN, 0.0)
        return {"type": kind, "speedup": speedup}

    def focus_metrics(self) -> list[dict[str, Any]]:
        return []

    def result_tables(self) -> list[dict[str, Any]]:
        return []

    def __str__(self) -> str:
        return self._identifier
