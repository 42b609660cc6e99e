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
# By compute capability, for one SM: FP32, and dense 16-bit tensor operations. Parts whose rates vary by model
# are left out.
_OPERATIONS_A_CYCLE: dict[tuple[float | None, ...], tuple[int, int]] = {
    (7, 0): (128, 1024),
    (8, 0): (128, 2048),
    (9, 0): (256, 4096),
}


@dataclass(frozen=True)
class Roofline:
    precision: str  # of the pipe that comes nearest its peak: fp32, fp64, fp16 or tensor
    flops_per_s: float  # zero for a kernel that only moves data
    bytes_per_s: float
    peak_flops_per_s: float
    peak_bytes_per_s: float
    estimated: bool = False  # from the activity of the pipes, for want of operation counts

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
    """From the roofline sections' operation counts, or else estimated from how busy the pipes were."""
    traffic, bandwidth = _dram_traffic(action), _dram_bandwidth(action)
    clock = reading(action, *(f"{unit}__cycles_elapsed.avg.per_second" for unit in ("smsp", "sm", "gpc")))
    if traffic is None or not bandwidth or not clock:
        return None
    counted = list(_counted(action, clock))
    points = [
        Roofline(precision, flops, traffic, peak, bandwidth, estimated=not counted)
        for precision, flops, peak in counted or _estimated(action, clock)
    ]
    return max(points, key=lambda point: point.flops_per_s / point.peak_flops_per_s, default=None)


def _dram_traffic(action: IAction) -> float | None:
    rate, nanoseconds = reading(action, labels.DRAM_BYTES_PER_SECOND), reading(action, labels.DURATION)
    read, written = reading(action, "dram__bytes_read.sum"), reading(action, "dram__bytes_write.sum")
    if rate is not None or read is None or written is None or not nanoseconds:
        return rate
    return (read + written) / nanoseconds * 1e9


def _dram_bandwidth(action: IAction) -> float:
    clock = reading(action, "dram__cycles_elapsed.avg.per_second") or 0
    bus_bits = reading(action, "device__attribute_global_memory_bus_width") or 0
    return clock * (reading(action, "dram__bytes.sum.peak_sustained") or 2 * bus_bits / 8)  # double data rate


def _estimated(action: IAction, clock: float) -> Iterator[tuple[str, float, float]]:
    """An upper bound: the FMA pipe also multiplies integers, and the tensor pipe's inputs may be wider."""
    capability = (
        reading(action, f"device__attribute_compute_capability_{part}") for part in ("major", "minor")
    )
    sms = reading(action, "device__attribute_multiprocessor_count")
    rates = _OPERATIONS_A_CYCLE.get(tuple(capability), ())
    for (precision, pipe), rate in zip((("fp32", "fma"), ("tensor", "tensor")), rates, strict=False):
        active = reading(action, f"sm__pipe_{pipe}_cycles_active.avg.pct_of_peak_sustained_elapsed")
        if active is not None and sms:
            yield precision, active / 100 * rate * sms * clock, rate * sms * clock


def _counted(action: IAction, clock: float) -> Iterator[tuple[str, float, float]]:
    """Each pipe's operations a second, and its peak."""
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
