"""What Python did: exact stacks at launches, spawns and spans, and sampled stacks in between."""
