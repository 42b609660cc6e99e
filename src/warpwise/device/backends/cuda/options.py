"""How NVRTC is called. No fast math: results must match the other back ends'."""

# Line information lets Nsight Compute follow a kernel's `#line` marks back to Python.
NVRTC_OPTIONS = ("--std=c++17", "--generate-line-info")
