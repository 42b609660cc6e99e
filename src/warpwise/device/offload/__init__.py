"""Runs a NumPy function on a device's own array library, for `@gpu`."""
