"""One held-out approach to the sign, frame by frame, as the report steps through it."""
