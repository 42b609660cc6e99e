"""The `warpwise` command: arguments in, exit status out."""
