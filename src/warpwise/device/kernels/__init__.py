"""Kernels written in Python: the decorator, their arguments, and launching them on any back end."""
