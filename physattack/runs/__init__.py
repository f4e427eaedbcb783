"""The run folder: cache keys, the audit record, the runner, and checks on what it saved."""
