"""The sticker search, on the search and tuning splits."""
