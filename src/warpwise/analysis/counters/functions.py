"""The CUDA functions behind Warpwise's own launches, which a trace knows by their Python names."""

import re
from collections.abc import Collection

# Of an operation with several kernels, each pattern matches one, so that launches line up.
_OPERATIONS = {
    "vector_add": "vector_add_map",
    "copy": "copy_map",
    "reduce_sum": "reduce_sum_sum",
    "dot_product": "dot_product_sum",
    "gpu_map": "gpu_map_(map|sum|min|max)",
    "softmax": "softmax_(rows|normalise)",
    "matrix_multiply": ".*gem[mv].*|nvjet.*|Kernel2?",  # cuBLAS chooses among these
}


def function_pattern(traced: str) -> str:
    """A regular expression for the function that a trace names so, whoever launched it."""
    stem = "_".join(re.findall("[A-Za-z0-9]+", traced))
    own = [_OPERATIONS[traced]] if traced in _OPERATIONS else []
    return "|".join([re.escape(traced), f"{stem}_kernel", *own])


def traced_name(function: str, traced: Collection[str]) -> str:
    """What a run of ours, whose kernels have the names `traced`, calls a function."""
    if function in traced:
        return function
    # A user's `gemm_kernel` is theirs before it is cuBLAS's.
    names = sorted(traced, key=lambda name: name in _OPERATIONS)
    return next((name for name in names if re.fullmatch(function_pattern(name), function)), function)
