"""Devices, buffers, streams, operations and kernels, over one narrow protocol for back ends."""
