"""Model files to networks, each with a copy that gives gradients."""
