"""Compiles CUDA C as the CUDA back end does, which needs NVRTC and no GPU."""

import pytest


def compile_sm90(text, architecture="sm_90"):
    """The cubin. A compile error fails the test with NVRTC's log."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    from warpwise.device.backends.cuda.options import NVRTC_OPTIONS

    options = [option.encode() for option in (*NVRTC_OPTIONS, f"--gpu-architecture={architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
