"""Photos of signs: their pixels, their frames, and the splits that their drives belong to."""
