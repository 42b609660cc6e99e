"""What OpenCL and WebGPU share: the operations, written once in the kernel language, and a clock."""
