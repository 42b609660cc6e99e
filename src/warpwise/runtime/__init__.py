"""Tasks, scopes, executors and parallel iterators."""
