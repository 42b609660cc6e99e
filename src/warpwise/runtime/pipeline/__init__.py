"""What runs a `ParallelIterator`: fused stages, chunks, and the choice of executor."""
