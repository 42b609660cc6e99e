"""Names and quantities as a person reads them."""

import re
import sys
from functools import lru_cache

from warpwise.readers.trace.model import MODULE_PREFIX

AUTOGRAD_NODE = "autograd::engine::evaluate_function: "  # then the node's name
OWN_SPAN = "warpwise: "  # then what Warpwise was doing for itself
COMPILE_SPAN = f"{OWN_SPAN}compile"

_FRAME = re.compile(r"(?P<file>.+)\((?P<line>-?\d+)\): (?P<function>.+)", re.DOTALL)
_BUILT_IN = re.compile(r"<built-in (?:function|method) (\w+)[^>]*>")
_WARPWISE_FRAME = re.compile(r"(?:.*/(?:src|(?:site|dist)-packages)/)?warpwise/.*\(\d+\): ")
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib/python\d[\d.]*t?|src(?=/warpwise/))/")
# PyTorch cuts sys.path off the front of file names, so only its name tells that a package is a library.
_LIBRARIES = {
    *(f"{module}.py" for module in sys.stdlib_module_names),
    *("asyncio", "collections", "concurrent", "ctypes", "email", "encodings", "html", "http", "importlib"),
    *(
        "json",
        "logging",
        "multiprocessing",
        "pathlib",
        "re",
        "sqlite3",
        "unittest",
        "urllib",
        "xml",
        "zipfile",
    ),
    *("torch", "torchvision", "torchaudio", "torchrec", "functorch", "triton", "apex", "deepspeed"),
    *("transformers", "diffusers", "accelerate", "peft", "timm", "datasets", "lightning"),
    *("pytorch_lightning", "lightning_fabric", "numpy", "scipy", "pandas", "sklearn", "PIL", "einops"),
    *(
        "numba",
        "llvmlite",
        "cupy",
        "cupyx",
        "cupti",
        "pynvml.py",
        "pyopencl",
        "wgpu",
        "dask",
        "distributed",
        "joblib",
    ),
    *("cloudpickle", "psutil", "threadpoolctl.py", "tqdm", "typer", "click", "rich", "warpwise"),
    *("IPython", "ipykernel", "tornado", "traitlets", "typing_extensions.py", "_pytest", "pluggy"),
}

_METRIC_LABELS = {
    "sm_active": "SM",
    "tensor_active": "Tensor",
    "dram_active": "DRAM",
    "fp32_active": "FP32",
    "fp16_active": "FP16",
    "fp64_active": "FP64",
    "gpu_util": "GPU",
    "memory_util": "Memory",
    "cpu_active": "CPU",
}

_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)")
_QUALIFIED_NAME = re.compile(r"(?:[\w:*& ]*[ :])?(\w+)(?: const)? *")
_CUTLASS_KERNEL = re.compile(r"cutlass::(?:Kernel2?|device_kernel)<(?:\w+::)*(\w+)")
_GENERIC_KERNEL = re.compile(r"elementwise_kernel|^reduce_kernel$|^multi_tensor_apply_kernel$")
# What one of PyTorch's generic kernels computes, by the naming habits of its functors; the first match wins.
_FUNCTORS = [
    re.compile(pattern)
    for pattern in (
        r"CUDAFunctor(?:OnSelf|OnOther)?_(\w+)",
        r"\b(?!gpu_|\w*elementwise_|reduce_kernel|multi_tensor)(\w+?)(?:_cuda|CUDA)?(?:_kernel|Kernel)\w*[<(]",
        r"\bstd::(multiplies|divides|plus|minus)\b",
        r"\b(?![AB]?(?:Unary|Binary)|Pointwise|Ternary)(\w+?)(?:Functor|_functor|Ops)\b",
        r"(?:Unary|Pointwise|Ternary)Op\w*<[^<>]*>, (?:\w+::)*(\w+)",
        r"\b(\w+)\((?:at|c10)::",
    )
]


def module_class(name: str) -> str:
    """`Linear` for `Linear_3`."""
    name = name.removeprefix(MODULE_PREFIX)
    stem, _, number = name.rpartition("_")
    return stem if stem and number.isdigit() else name


def frame_label(name: str) -> str:
    """A frame's function, or the file for code at the top of one; `sleep` for a built-in."""
    if frame := _FRAME.fullmatch(name):
        return _file_name(frame["file"]) if frame["function"] == "<module>" else frame["function"]
    built_in = _BUILT_IN.fullmatch(name)
    return built_in[1] if built_in else name


def imported_package(name: str) -> str | None:
    """`numpy` for the frame in which a file of NumPy is imported."""
    frame = _FRAME.fullmatch(name)
    if frame is None or frame["function"] != "<module>" or frame["file"].startswith("<"):
        return None
    return _INSTALLED.sub("", frame["file"].replace("\\", "/")).partition("/")[0].removesuffix(".py") or None


def frame_source(name: str) -> str:
    """`train.py:12` for a frame of src/train.py; empty for a built-in."""
    frame = _FRAME.fullmatch(name)
    return f"{_file_name(frame['file'])}:{frame['line']}" if frame else ""


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def is_warpwise_frame(name: str) -> bool:
    """Whether this is a call into Warpwise, which our recorder keeps without what lies below it."""
    return _WARPWISE_FRAME.match(name) is not None


@lru_cache(maxsize=1 << 16)
def is_library_frame(name: str, recorded: frozenset[str] = frozenset()) -> bool:
    """Whether a Python frame is plumbing rather than the author's code or the model that they chose.

    `recorded` are the packages and files that our recorder knew to be installed.
    """
    frame = _FRAME.fullmatch(name)
    if frame is None:
        return name.startswith(("<built-in", "<method", "<slot"))
    file = frame["file"].replace("\\", "/")
    if file.startswith("<frozen") or "torchinductor_" in file:
        return True
    if file.startswith(("<string>", "<eval_with_key>")):
        return frame["function"] != "<module>" or file in recorded
    if "/models/" in file and "/models/auto/" not in file and frame["function"] != "<module>":
        return False
    if _INSTALLED.match(file) or file.partition("/")[0] in recorded:
        return True
    if "/" not in file and frame["function"] == "<module>":
        return False  # a script may share its name with a standard module
    return file.partition("/")[0] in _LIBRARIES


@lru_cache(maxsize=1 << 14)
def short_kernel(name: str) -> str:
    """A C++ kernel's name without its return type, namespaces, template arguments and parameters."""
    if name.startswith("_Z"):
        return _mangled_base(name) or name
    if name.startswith(("Memcpy ", "Memset ")) or not name.endswith((")", ">")):
        return name
    if wrapped := _CUTLASS_KERNEL.search(name):
        return wrapped[1]
    bare, removed = name.replace("(anonymous namespace)::", ""), 1
    while removed:
        bare, removed = _INNERMOST_BRACKETS.subn("", bare)
    qualified = _QUALIFIED_NAME.fullmatch(bare)
    if qualified is None:
        return name
    base = qualified[1]
    if base == "kernel":  # says nothing without its namespace
        return "::".join(bare.split()[-1].split("::")[-2:])
    if _GENERIC_KERNEL.search(base):
        arguments = name.partition(base)[2]
        for pattern in _FUNCTORS:
            if functor := pattern.search(arguments):
                return f"{base}<{functor[1].lower()}>"
    return base


def _mangled_base(name: str) -> str:
    """The last part of a mangled name's qualified name; each part follows its length."""
    position, last = 3 if name.startswith("_ZN") else 2, ""
    while length := re.match(r"\d{1,4}", name[position : position + 4]):
        position += length.end()
        last = name[position : position + int(length[0])]
        position += len(last)
    return last


def metric_label(metric: str) -> str:
    return _METRIC_LABELS.get(metric, metric)


def three_digits(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f}"


def duration(us: float) -> str:
    """Microseconds to three digits, in the unit that suits them."""
    if abs(us) >= 999_500:
        return f"{three_digits(us / 1e6)} s"
    if abs(us) >= 999.5:
        return f"{three_digits(us / 1e3)} ms"
    return f"{three_digits(us)} µs" if us else "0"


def size(byte_count: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(byte_count) >= scale:
            return f"{three_digits(byte_count / scale)} {unit}"
    return f"{byte_count:.0f} B"


def percent(fraction: float) -> str:
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 kernel`, `1,200 kernels`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count) or f"{count:,} times"


def function_name(name: str) -> str:
    """The bare function of a frame, `step` for `train.py(10): step`. Any other name is left whole."""
    frame = _FRAME.fullmatch(name)
    return frame["function"] if frame else name


def module_name(name: str) -> str:
    """`Linear_0` for `nn.Module: Linear_0`."""
    return name.removeprefix(MODULE_PREFIX)
