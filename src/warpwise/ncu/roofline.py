"""A kernel's arithmetic and DRAM traffic against the device's peaks."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from warpwise.ncu import labels
from warpwise.ncu.interface import IAction
from warpwise.ncu.readings import reading

# The letter of each precision's instructions, and the values that one instruction works on.
_PIPES = (("fp32", "f", 1), ("fp64", "d", 1), ("fp16", "h", 2))
_TENSOR_INPUTS = ("bf16_dst_fp32", "fp16", "tf32_dst_fp32", "fp8", "fp8_sparsity_off", "fp64", "int8")


@dataclass(frozen=True)
class Roofline:
    precision: str  # of the pipe that comes nearest its peak: fp32, fp64, fp16 or tensor
    flops_per_s: float  # zero for a kernel that only moves data
    bytes_per_s: float
    peak_flops_per_s: float
    peak_bytes_per_s: float

    @property
    def flops_per_byte(self) -> float:
        return self.flops_per_s / max(self.bytes_per_s, 1.0)

    @property
    def ridge(self) -> float:
        """The intensity at which the bandwidth roof meets the arithmetic one."""
        return self.peak_flops_per_s / self.peak_bytes_per_s

    @property
    def share_of_roof(self) -> float:
        return max(self.flops_per_s / self.peak_flops_per_s, self.bytes_per_s / self.peak_bytes_per_s)

    def to_dict(self) -> dict[str, Any]:
        derived = ("flops_per_byte", "ridge", "share_of_roof")
        return asdict(self) | {name: getattr(self, name) for name in derived}


def roofline(action: IAction) -> Roofline | None:
    """None unless the report has operation counts, which its roofline sections collect."""
    traffic = reading(action, labels.DRAM_BYTES_PER_SECOND)
    width = reading(action, "dram__bytes.sum.peak_sustained")
    clock = reading(action, "dram__cycles_elapsed.avg.per_second")
    if traffic is None or not width or not clock:
        return None
    points = [
        Roofline(name, flops, traffic, peak, width * clock) for name, flops, peak in _arithmetic(action)
    ]
    return max(points, key=lambda point: point.flops_per_s / point.peak_flops_per_s, default=None)


def _arithmetic(action: IAction) -> Iterator[tuple[str, float, float]]:
    """Each pipe's operations a second, and its peak."""
    clock = reading(action, *(f"{unit}__cycles_elapsed.avg.per_second" for unit in ("smsp", "sm", "gpc")))
    if not clock:
        return
    for precision, letter, lanes in _PIPES:
        add, multiply, fused = (
            reading(action, f"smsp__sass_thread_inst_executed_op_{letter}{op}_pred_on.sum.per_cycle_elapsed")
            for op in ("add", "mul", "fma")
        )
        peak = reading(action, f"sm__sass_thread_inst_executed_op_{letter}fma_pred_on.sum.peak_sustained")
        if fused is not None and peak:
            per_cycle = (add or 0) + (multiply or 0) + 2 * fused
            yield precision, lanes * per_cycle * clock, lanes * 2 * peak * clock
    for inputs in _TENSOR_INPUTS:
        counter = f"sm__ops_path_tensor_src_{inputs}.sum"
        done, peak = reading(action, f"{counter}.per_second"), reading(action, f"{counter}.peak_sustained")
        if done and peak:
            yield "tensor", done, peak * clock
