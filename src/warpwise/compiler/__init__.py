"""Turns a Python function into typed IR and then into source text. It knows no device."""
