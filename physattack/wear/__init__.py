"""Damage without an attacker, and the search for its worst placement."""
