"""One thin file per link of the chain."""
