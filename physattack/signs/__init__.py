"""Sign faces in millimetres, and finding their pose and light in a photo."""
