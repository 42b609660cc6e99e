"""The places where a job can run, each behind `protocol.Executor`."""
