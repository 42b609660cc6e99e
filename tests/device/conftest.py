import pytest

from tests.device.backends import gpu, open_gpu

__all__ = ["cpu", "gpu"]


@pytest.fixture
def cpu():
    with open_gpu("cpu") as opened:
        yield opened
