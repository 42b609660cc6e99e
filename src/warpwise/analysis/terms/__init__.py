"""Puts calls and kernels in an author's terms: names, places, categories, shapes and rates."""
