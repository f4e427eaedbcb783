"""Held-out evidence: the second renderer, captured photos, and leakage checks."""
