"""The sticker on held-out views."""
