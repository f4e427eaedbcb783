"""From frame-by-frame labels to what the vehicle does."""
