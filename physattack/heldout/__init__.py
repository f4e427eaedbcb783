"""The second renderer, which the search cannot reach, and the checks for leakage."""
