"""IR to source text, one module for each dialect."""
