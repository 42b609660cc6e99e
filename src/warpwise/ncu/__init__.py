"""Nsight Compute reports, behind the interface of NVIDIA's `ncu_report` module.

from warpwise import ncu as ncu_report

for action in ncu_report.load_report("profile.ncu-rep")[0]:
    print(action.name(), action["gpu__time_duration.sum"].value())
"""

from warpwise.ncu.files import load_report
from warpwise.ncu.interface import IAction, IContext, IRange, ISourceInfo
from warpwise.ncu.metric import IMetric
from warpwise.ncu.nvtx import INvtxState
from warpwise.ncu.rules import FocusSeverity, IRuleResult, MsgType, SpeedupType

__all__ = [
    "FocusSeverity",
    "IAction",
    "IContext",
    "IMetric",
    "INvtxState",
    "IRange",
    "IRuleResult",
    "ISourceInfo",
    "MsgType",
    "SpeedupType",
    "load_report",
]
