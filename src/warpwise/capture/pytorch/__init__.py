"""Records a PyTorch program through torch.profiler, without a change to the program."""
