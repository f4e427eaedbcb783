"""The work behind each command: run, init, train, harden, certify, sweep and doctor."""
