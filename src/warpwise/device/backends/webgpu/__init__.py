"""The WebGPU back end, through wgpu: Vulkan, Metal and DirectX 12."""

from warpwise.device.backends.webgpu.discovery import discover

__all__ = ["discover"]
