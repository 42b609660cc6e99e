"""Runs every detector, and ranks what they find."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warpwise.analysis.findings.device import device_findings
from warpwise.analysis.findings.finding import Finding
from warpwise.analysis.findings.functions import slow_functions
from warpwise.analysis.findings.hardware import hardware_findings
from warpwise.analysis.findings.idle import idle_findings
from warpwise.analysis.findings.optimizers import host_optimizer_findings
from warpwise.analysis.findings.scene import Scene
from warpwise.analysis.findings.tasks import serial_python

if TYPE_CHECKING:
    from warpwise.analysis.counters.join import Counters


def find_all(scene: Scene, counters: Counters | None) -> list[Finding]:
    found = [
        *device_findings(scene),
        *idle_findings(scene),
        *host_optimizer_findings(scene),
        *serial_python(scene),
        *slow_functions(scene),
        *(hardware_findings(scene, counters) if counters else ()),
    ]
    return sorted(found, key=lambda finding: (-finding.cost_us, -(finding.wait_us or 0)))
