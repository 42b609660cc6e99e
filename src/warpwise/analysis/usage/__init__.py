"""Usage logs laid over a trace."""
