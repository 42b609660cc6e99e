"""The skeletons' compiled loops."""

CHUNK = 1 << 16
