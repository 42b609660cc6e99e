"""Turns trace files and usage logs into NumPy columns."""
