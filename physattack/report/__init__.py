"""The HTML report, from saved results only."""
