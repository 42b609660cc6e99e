"""Attributes device work to the code that launched it, and explains it."""
