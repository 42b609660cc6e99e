"""Nsight Compute's counters laid over a trace."""
