"""What a `Gpu` says of its work and its state."""
