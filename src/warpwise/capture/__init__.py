"""Records a running program into a run folder."""
