"""Stickers: their constraints, the search for the worst one, and printing it."""
