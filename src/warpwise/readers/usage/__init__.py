"""Usage logs: what a sampler saw of the hardware, as NumPy columns."""
