"""Rewrites of the IR that every dialect, or the CPU alone, needs."""
