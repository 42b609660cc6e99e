"""The back ends that tests run on, and a `gpu` fixture that gives a fresh `Gpu` on each."""

import pytest

import warpwise as ww

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu), "opencl", "webgpu"]


def open_gpu(backend, **config):
    """A `Gpu` on exactly that back end. The test is skipped where it is missing."""
    try:
        return ww.Gpu(ww.GpuConfig(preferred_backend=backend, allow_fallback=False, **config))
    except ww.GPUError as error:
        if "back end is not available" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(params=BACKENDS)
def gpu(request):
    with open_gpu(request.param) as opened:
        yield opened
