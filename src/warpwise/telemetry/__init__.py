"""Counters, latency histograms, their exports, and the sink that spans go to during a recording."""
