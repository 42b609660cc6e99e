"""A kernel as loops for the CPU, and those loops as Numba source."""
