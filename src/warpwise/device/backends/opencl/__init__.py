"""The OpenCL back end, through PyOpenCL."""

from warpwise.device.backends.opencl.discovery import discover

__all__ = ["discover"]
