"""Buffers, the pool behind them, and other libraries' arrays."""
