"""What changed between two runs, or between two Nsight Compute reports."""
